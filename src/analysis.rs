//! Conclusions from the store: alerts, leaks, forecasts and findings. No clock and no I/O.
//!
//! Each event moves a small state for its series (`watch`). A review compares the series, and
//! writes the findings from that state alone.

pub mod advice;
mod alert;
mod attempts;
mod blame;
mod cache;
mod clock;
mod findings;
mod floor;
mod growth;
mod latch;
mod leak;
mod life;
pub mod oom;
mod peaks;
mod peers;
mod phases;
mod pressure;
mod statistics;
mod trend;
mod watch;

pub use pressure::would_fire;

use self::findings::{Case, Purpose};
use self::leak::Leak;
use self::life::Life;
use self::peers::Peers;
use self::phases::MAX_PHASES;
use self::watch::Watch;
use crate::model::{Alert, Event, Finding, Now, Outlook, PhaseFigures, SeriesId, Severity, Thresholds};
use crate::store::{Recorded, Series, Store};

/// Changes of alert state, in order.
pub type Alerts = Vec<(SeriesId, Alert)>;

/// Follows a store event by event.
#[derive(Debug, Default)]
pub struct Analyst {
    /// By series.
    watches: Vec<Watch>,
    peers: Peers,
    /// Those that the watches' levels come from.
    thresholds: Thresholds,
    findings: Vec<Finding>,
    changed_since_review: bool,
}

impl Analyst {
    /// Takes in an event that the store has just recorded, and adds any changes of alert state.
    pub fn observe(
        &mut self,
        event: &Event,
        recorded: Recorded,
        store: &Store,
        thresholds: &Thresholds,
        alerts: &mut Alerts,
    ) {
        self.changed_since_review = true;
        if recorded.point.is_some() || recorded.series.0 >= self.watches.len() {
            self.catch_up(store, thresholds, alerts);
        }
        let (series, watch) = (store.series(recorded.series), &mut self.watches[recorded.series.0]);
        match recorded.point {
            Some(point) => watch.measure(event, point, series, alerts),
            None => watch.note(event, series, store, alerts),
        }
    }

    /// Renews the findings, and adds the alerts that time alone raises. Says whether anything
    /// changed. It is called about once a second, and when loading ends.
    pub fn review(&mut self, store: &Store, thresholds: &Thresholds, now: Now, alerts: &mut Alerts) -> bool {
        self.catch_up(store, thresholds, alerts);
        for (series, watch) in store.all().iter().zip(&mut self.watches) {
            let pulse = watch.pulse.take(series, &watch.levels, store, now);
            self.changed_since_review |= std::mem::replace(&mut watch.pulse, pulse) != pulse;
        }
        if !std::mem::take(&mut self.changed_since_review) {
            return false;
        }
        let lives: Vec<_> = self.watches.iter().map(|watch| watch.life).collect();
        self.peers.regroup(store);
        self.judge_lives(store, now);
        self.peers.compare_peaks(&self.watches);
        self.judge_leaks(store);
        for (series, life_before) in store.all().iter().zip(lives) {
            alert::review(series, &mut self.watches[series.id.0], life_before, store, now, alerts);
        }
        let findings = self.write(store, Purpose::Review);
        std::mem::replace(&mut self.findings, findings) != self.findings
    }

    /// The findings of the last review, worst first. Of a kind that many series have, only the worst.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The same with none left out.
    pub fn every_finding(&self, store: &Store) -> Vec<Finding> {
        self.write(store, Purpose::FullList)
    }

    /// Every finding of a recording, which is judged by its worst moment even while it grows.
    pub fn retrospect(&self, store: &Store) -> Vec<Finding> {
        self.write(store, Purpose::Retrospect)
    }

    pub fn outlook(&self, series: SeriesId) -> Outlook {
        match self.watches.get(series.0) {
            Some(watch @ Watch { leak: Some(leak), .. }) => leak.outlook(watch),
            Some(watch) if watch.trend.is_steady() => Outlook::Steady,
            _ => Outlook::Unknown,
        }
    }

    /// The bytes a second by which the floor climbs, where that is too brief or too small to call a leak.
    pub fn unjudged_rise(&self, series: SeriesId) -> Option<f64> {
        let climb = self.watches.get(series.0)?.trend.climb()?;
        (self.outlook(series) == Outlook::Unknown).then(|| climb.growth.rate())
    }

    /// The series with the greatest [`Self::unjudged_rise`], and that rise.
    pub fn fastest_rise<'a>(&self, among: impl Iterator<Item = &'a Series>) -> Option<(f64, &'a Series)> {
        let rises = among.filter_map(|series| Some((self.unjudged_rise(series.id)?, series)));
        rises.max_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// The worst alert that is up for the series.
    pub fn alert_state(&self, series: SeriesId) -> Option<Severity> {
        self.watches.get(series.0)?.alert_state()
    }

    /// Whether the series ended in a fatal OOM or a death, as of the last review.
    pub fn is_dead(&self, series: SeriesId) -> bool {
        self.watches
            .get(series.0)
            .is_some_and(|watch| matches!(watch.life, Life::Vanished(_)) || watch.has_crashed())
    }

    /// How many OOMs the series recorded. One finding stands for them all.
    pub fn ooms(&self, series: SeriesId) -> u64 {
        self.watches.get(series.0).and_then(|watch| watch.oom.as_ref()).map_or(0, |oom| oom.count)
    }

    /// The fragmentation at the series' latest peak, if it reaches its level and is enough to do harm.
    pub fn harmful_fragmentation(&self, series: &Series) -> Option<f64> {
        let watch = self.watches.get(series.id.0)?;
        watch.cache.at_level(series, &watch.levels)
    }

    /// The series' phases, in the order of first appearance.
    pub fn phases(&self, series: SeriesId) -> Vec<PhaseFigures> {
        let Some(watch) = self.watches.get(series.0) else { return Vec::new() };
        let kept = |path: &str| match watch.leak.as_ref().filter(|leak| !leak.outside) {
            Some(leak) => {
                let inner = leak.phase.as_ref()?.strip_prefix(path);
                let guilty = inner.is_some_and(|inner| inner.is_empty() || inner.starts_with(" / "));
                Some(if guilty { leak.gained().0 as i64 } else { 0 })
            }
            None => watch.trend.is_steady().then_some(0),
        };
        let rows = watch.ledger.figures(watch.clock.elapsed());
        rows.map(|row| PhaseFigures { kept_bytes: kept(&row.path), ..row }).collect()
    }

    /// Says that phases are missing from [`Self::phases`], if any are.
    pub fn phase_warning(&self) -> Option<String> {
        self.watches.iter().any(|watch| watch.ledger.overflowed).then(|| {
            format!(
                "only the first {MAX_PHASES} phases of a series are listed or blamed; keep step and layer numbers out of their names"
            )
        })
    }

    fn write(&self, store: &Store, purpose: Purpose) -> Vec<Finding> {
        findings::write(&store.all().iter().zip(&self.watches).map(|(series, watch)| Case {
            series,
            watch,
            store,
            group: self.peers.group_of(series.id),
            purpose,
        }))
    }

    /// Takes in new series and changed levels.
    fn catch_up(&mut self, store: &Store, thresholds: &Thresholds, alerts: &mut Alerts) {
        for series in &store.all()[self.watches.len()..] {
            let mut watch = Watch::new(series, *thresholds.of(&series.origin));
            watch.among_hosts = self.watches.first().is_some_and(|first| first.among_hosts);
            if !watch.among_hosts && series.origin.host != store.all()[0].origin.host {
                self.watches.iter_mut().chain([&mut watch]).for_each(|watch| watch.among_hosts = true);
            }
            self.watches.push(watch);
        }
        if *thresholds != self.thresholds {
            (self.thresholds, self.changed_since_review) = (thresholds.clone(), true);
            for (series, watch) in store.all().iter().zip(&mut self.watches) {
                watch.move_levels(*thresholds.of(&series.origin), series, alerts);
            }
        }
    }

    fn judge_lives(&mut self, store: &Store, now: Now) {
        for (series, watch) in store.all().iter().zip(&mut self.watches) {
            watch.life = Life::of(series, watch, store);
        }
        for job in self.peers.groups.iter_mut().filter(|group| group.is_job) {
            let vanished = life::vanished(&job.members, &self.watches, store, now);
            let first = vanished.iter().max_by(|a, b| a.1.total_cmp(&b.1));
            job.first_to_die = first.filter(|_| vanished.len() > 1).map(|&(rank, _)| rank);
            for (rank, lead) in vanished {
                self.watches[rank.0].life = Life::Vanished(lead);
            }
        }
    }

    fn judge_leaks(&mut self, store: &Store) {
        for id in store.all().iter().map(|series| series.id) {
            let neighbours = self.peers.neighbours(id).map(|peer| &self.watches[peer.0]);
            let leak = Leak::find(store.series(id), &self.watches[id.0], neighbours);
            self.watches[id.0].set_leak(leak);
        }
    }
}

#[cfg(test)]
mod tests;
