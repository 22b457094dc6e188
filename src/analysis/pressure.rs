//! The warning and critical levels, applied to one series.

use super::clock::Clock;
use super::hysteresis::{self, Hysteresis};
use crate::model::text::percent;
use crate::model::{Bytes, Level, Levels, LimitKind, Memory, Severity, Timestamp};
use crate::store::Series;

/// How finely history is replayed for the threshold editor.
const REPLAY_COLUMNS: u64 = 2048;

/// A value that was judged against the levels.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    /// By the series' own clock.
    pub at: f64,
    pub value: Bytes,
    pub limit: Option<Bytes>,
}

impl MemoryUse {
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
    warning: Hysteresis,
    critical: Hysteresis,
    /// The fullest moment of the whole run, and the highest. They differ where the limit moves.
    pub fullest: Option<MemoryUse>,
    highest: Option<MemoryUse>,
    /// The fullest moment since the alert that is up was raised.
    pub episode: Option<MemoryUse>,
}

impl PressureGauge {
    pub fn state(&self) -> Option<Severity> {
        let warning = self.warning.is_up().then_some(Severity::Warning);
        self.critical.is_up().then_some(Severity::Critical).or(warning)
    }

    /// The moment of the whole run that passed the worst level, be that a share or a size.
    pub fn worst(&self, levels: &Levels) -> Option<(MemoryUse, Severity)> {
        let usages = [self.highest, self.fullest].into_iter().flatten();
        usages.filter_map(|usage| Some((usage, usage.severity(levels)?))).max_by_key(|(_, passed)| *passed)
    }

    pub fn update(&mut self, usage: MemoryUse, levels: &Levels) {
        for (alert, level) in [(&mut self.warning, levels.warn), (&mut self.critical, levels.critical)] {
            if let Some(level) = level.resolve(usage.limit) {
                alert.update(usage.value.as_f64(), level.as_f64(), usage.at);
            }
        }
        self.fullest = Some(usage.or_fuller(self.fullest));
        self.highest = self.highest.filter(|highest| highest.value >= usage.value).or(Some(usage));
        self.episode = self.state().map(|_| usage.or_fuller(self.episode));
    }

    /// Judges the latest peak afresh against each level that the user moved, and gives that peak.
    pub fn move_levels(
        &mut self,
        old: &Levels,
        new: &Levels,
        series: &Series,
        now: f64,
    ) -> Option<MemoryUse> {
        let latest = series.latest?;
        let recent =
            series.history.columns(latest.time.minus(hysteresis::CLEAR_AFTER), latest.time, 1).pop()??;
        let usage = MemoryUse { at: now, value: recent.pressing()?.high, limit: latest.limit };
        for (alert, old, new) in
            [(&mut self.warning, old.warn, new.warn), (&mut self.critical, old.critical, new.critical)]
        {
            if old != new {
                let level = new.resolve(usage.limit).map_or(f64::INFINITY, Bytes::as_f64);
                *alert = Hysteresis::at(usage.value.as_f64(), level);
            }
        }
        self.episode = self.state().map(|_| usage.or_fuller(self.episode));
        Some(usage)
    }
}

/// How many alerts `level` would have raised on `series` between two moments. `None` if it is a
/// share and no limit is known.
pub fn would_fire(series: &Series, level: Level, from: Timestamp, to: Timestamp) -> Option<usize> {
    level.resolve(series.latest?.limit)?;
    let width = (to.since(from).as_millis() as u64 / 100).clamp(1, REPLAY_COLUMNS);
    let (mut alert, mut clock, mut alerts) = (Hysteresis::Down, Clock::default(), 0);
    for column in series.history.columns(from, to, width as usize).into_iter().flatten() {
        let resolved = level.resolve(column.limit().map(|limit| limit.high));
        let Some((extent, level)) = column.pressing().zip(resolved) else { continue };
        let was_up = alert.is_up();
        for time in [column.first, column.last] {
            let interval = series.interval().max(column.last.since(column.first));
            alert.update(extent.high.as_f64(), level.as_f64(), clock.advance(time, interval));
        }
        alerts += usize::from(alert.is_up() && !was_up);
    }
    Some(alerts)
}

/// The level that a pressure state stands for.
pub fn level_of(state: Option<Severity>, levels: &Levels) -> Level {
    if state == Some(Severity::Critical) { levels.critical } else { levels.warn }
}

/// `64.1 GiB of 79.6 GiB allocated (81 %)`.
pub fn fullness(series: &Series, usage: MemoryUse) -> String {
    let figure = pressing_name(series);
    // It is named, since a job can stay above it.
    let name = limit_name(series, usage).filter(|_| series.extras.limit_kind == Some(LimitKind::MemoryHigh));
    let name = name.map(|name| format!(" of {name}")).unwrap_or_default();
    match usage.limit {
        Some(limit) => format!("{} of {limit} {figure} ({}{name})", usage.value, percent(usage.share())),
        None => format!("{} {figure}", usage.value),
    }
}

/// What set the limit at `usage`. Only the latest is known.
pub fn limit_name(series: &Series, usage: MemoryUse) -> Option<String> {
    series
        .origin
        .device
        .limit_name(&series.extras)
        .filter(|_| usage.limit == series.latest.and_then(|latest| latest.limit))
}

/// The name of the figure that alerts judge.
fn pressing_name(series: &Series) -> &'static str {
    match series.reading.allocated.filter(|_| !series.origin.device.is_host()) {
        None if series.origin.device.memory == Memory::AddressSpace => "mapped",
        None => "used",
        Some(_) if series.extras.set_aside.is_some() => "taken",
        Some(_) => "allocated",
    }
}
