//! The warning and critical levels, applied to one series.

use super::clock::Clock;
use super::latch::{self, Latch};
use crate::model::{Bytes, Level, Levels, Severity, Timestamp};
use crate::store::Series;

/// How finely history is replayed for the threshold editor.
const REPLAY_COLUMNS: u64 = 2048;

/// A value that was judged against the levels.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// By the series' own clock.
    pub at: f64,
    pub value: Bytes,
    pub limit: Option<Bytes>,
}

impl Mark {
    pub fn share(self) -> Option<f64> {
        self.value.share_of(self.limit?)
    }

    fn or_fuller(self, other: Option<Self>) -> Self {
        let is_as_full = |other: &Self| {
            if other.limit == self.limit { other.value >= self.value } else { other.share() >= self.share() }
        };
        other.filter(is_as_full).unwrap_or(self)
    }

    /// The worst level that it is over.
    pub fn severity(self, levels: &Levels) -> Option<Severity> {
        [(levels.critical, Severity::Critical), (levels.warn, Severity::Warning)]
            .into_iter()
            .find(|(level, _)| level.resolve(self.limit).is_some_and(|level| self.value > level))
            .map(|(_, severity)| severity)
    }
}

#[derive(Debug, Default)]
pub struct PressureGauge {
    warning: Latch,
    critical: Latch,
    /// The fullest moment of the whole run, and the highest. They differ where the limit moves.
    pub fullest: Option<Mark>,
    highest: Option<Mark>,
    /// The fullest moment since the alert that is up was raised.
    pub episode: Option<Mark>,
}

impl PressureGauge {
    pub fn state(&self) -> Option<Severity> {
        let warning = self.warning.is_up().then_some(Severity::Warning);
        self.critical.is_up().then_some(Severity::Critical).or(warning)
    }

    /// The moment of the whole run that passed the worst level, be that a share or a size.
    pub fn worst(&self, levels: &Levels) -> Option<(Mark, Severity)> {
        let marks = [self.highest, self.fullest].into_iter().flatten();
        marks.filter_map(|mark| Some((mark, mark.severity(levels)?))).max_by_key(|(_, passed)| *passed)
    }

    pub fn update(&mut self, mark: Mark, levels: &Levels) {
        for (latch, level) in [(&mut self.warning, levels.warn), (&mut self.critical, levels.critical)] {
            if let Some(level) = level.resolve(mark.limit) {
                latch.update(mark.value.as_f64(), level.as_f64(), mark.at);
            }
        }
        self.fullest = Some(mark.or_fuller(self.fullest));
        self.highest = self.highest.filter(|highest| highest.value >= mark.value).or(Some(mark));
        self.episode = self.state().map(|_| mark.or_fuller(self.episode));
    }

    /// Judges the latest peak afresh against each level that the user moved, and gives that peak.
    pub fn move_levels(&mut self, old: &Levels, new: &Levels, series: &Series, now: f64) -> Option<Mark> {
        let latest = series.latest?;
        let recent = series.history.columns(latest.time.minus(latch::CALM), latest.time, 1).pop()??;
        let mark = Mark { at: now, value: recent.pressing()?.high, limit: latest.limit };
        for (latch, old, new) in
            [(&mut self.warning, old.warn, new.warn), (&mut self.critical, old.critical, new.critical)]
        {
            if old != new {
                let level = new.resolve(mark.limit).map_or(f64::INFINITY, Bytes::as_f64);
                *latch = Latch::at(mark.value.as_f64(), level);
            }
        }
        self.episode = self.state().map(|_| mark.or_fuller(self.episode));
        Some(mark)
    }
}

/// How many alerts `level` would have raised on `series` between two moments. `None` if it is a
/// share and no limit is known.
pub fn would_fire(series: &Series, level: Level, from: Timestamp, to: Timestamp) -> Option<usize> {
    level.resolve(series.latest?.limit)?;
    let width = (to.since(from).as_millis() as u64 / 100).clamp(1, REPLAY_COLUMNS);
    let (mut latch, mut clock, mut alerts) = (Latch::Down, Clock::default(), 0);
    for column in series.history.columns(from, to, width as usize).into_iter().flatten() {
        let resolved = level.resolve(column.limit().map(|limit| limit.high));
        let Some((extent, level)) = column.pressing().zip(resolved) else { continue };
        let was_up = latch.is_up();
        for time in [column.first, column.last] {
            let interval = series.interval().max(column.last.since(column.first));
            latch.update(extent.high.as_f64(), level.as_f64(), clock.advance(time, interval));
        }
        alerts += usize::from(latch.is_up() && !was_up);
    }
    Some(alerts)
}
