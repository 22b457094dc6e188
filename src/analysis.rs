//! Conclusions from the store: alerts, leaks, forecasts and findings. No clock and no I/O.

mod alert;
mod clock;
mod latch;
pub mod oom;
mod pressure;

pub use pressure::would_fire;

use self::clock::Clock;
use self::pressure::{Mark, PressureGauge};
use crate::model::{
    Alert, Event, Finding, Levels, Now, Outlook, PhaseFigures, SeriesId, Severity, Thresholds,
};
use crate::store::{Recorded, Store};

#[derive(Debug)]
struct Watch {
    clock: Clock,
    levels: Levels,
    pressure: PressureGauge,
}

/// Follows a store event by event.
#[derive(Debug, Default)]
pub struct Analyst {
    watches: Vec<Watch>,
    thresholds: Thresholds,
}

impl Analyst {
    /// Takes in an event that the store has just recorded, and adds any changes of alert state.
    pub fn observe(
        &mut self,
        event: &Event,
        recorded: Recorded,
        store: &Store,
        thresholds: &Thresholds,
        alerts: &mut Vec<(SeriesId, Alert)>,
    ) {
        let Some(point) = recorded.point else { return };
        self.adopt(store, thresholds, alerts);
        let (series, watch) = (store.series(recorded.series), &mut self.watches[recorded.series.0]);
        let at = watch.clock.advance(event.time, series.interval());
        let Some(value) = point.pressing().max(series.extras.interval_peak) else { return };
        let (mark, old) = (Mark { at, value, limit: point.limit }, watch.pressure.state());
        watch.pressure.update(mark, &watch.levels);
        let new = watch.pressure.state();
        if new != old {
            alerts.push((series.id, alert::pressure(series, (old, new), mark, &watch.levels, event.time)));
        }
    }

    /// Renews the findings, and adds the alerts that time alone raises. Says whether the findings
    /// changed. It is called about once a second, and when loading ends.
    pub fn review(
        &mut self,
        store: &Store,
        thresholds: &Thresholds,
        _now: Now,
        alerts: &mut Vec<(SeriesId, Alert)>,
    ) -> bool {
        self.adopt(store, thresholds, alerts);
        false
    }

    fn adopt(&mut self, store: &Store, thresholds: &Thresholds, alerts: &mut Vec<(SeriesId, Alert)>) {
        for series in &store.all()[self.watches.len()..] {
            let levels = *thresholds.of(&series.origin);
            self.watches.push(Watch { clock: Clock::default(), levels, pressure: PressureGauge::default() });
        }
        if *thresholds == self.thresholds {
            return;
        }
        self.thresholds = thresholds.clone();
        for (series, watch) in store.all().iter().zip(&mut self.watches) {
            let (levels, old) = (*thresholds.of(&series.origin), watch.pressure.state());
            let mark = watch.pressure.move_levels(&watch.levels, &levels, series, watch.clock.seconds());
            watch.levels = levels;
            let (new, time) = (watch.pressure.state(), watch.clock.wall_at(watch.clock.seconds()));
            if let Some(mark) = mark.filter(|_| new != old) {
                alerts.push((series.id, alert::pressure(series, (old, new), mark, &levels, time)));
            }
        }
    }

    /// The findings of the last review, worst first.
    pub fn findings(&self) -> &[Finding] {
        &[]
    }

    pub fn outlook(&self, _series: SeriesId) -> Outlook {
        Outlook::Unknown
    }

    /// The worst alert that is up for the series.
    pub fn alert_state(&self, series: SeriesId) -> Option<Severity> {
        self.watches.get(series.0)?.pressure.state()
    }

    /// The series' phases, in the order of first appearance.
    pub fn phases(&self, _series: SeriesId) -> Vec<PhaseFigures> {
        Vec::new()
    }
}
