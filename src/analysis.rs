//! Conclusions from the store: alerts, leaks, forecasts and findings. No clock and no I/O.

pub mod oom;

use crate::model::{
    Alert, Event, Finding, Level, Now, Outlook, PhaseFigures, SeriesId, Severity, Thresholds, Timestamp,
};
use crate::store::{Recorded, Series, Store};

/// Follows a store event by event.
#[derive(Debug, Default)]
pub struct Analyst {}

impl Analyst {
    /// Takes in an event that the store has just recorded, and adds any changes of alert state.
    pub fn observe(
        &mut self,
        _event: &Event,
        _recorded: Recorded,
        _store: &Store,
        _thresholds: &Thresholds,
        _alerts: &mut Vec<(SeriesId, Alert)>,
    ) {
    }

    /// Renews the findings, and adds the alerts that time alone raises. Says whether the findings
    /// changed. It is called about once a second, and when loading ends.
    pub fn review(
        &mut self,
        _store: &Store,
        _thresholds: &Thresholds,
        _now: Now,
        _alerts: &mut Vec<(SeriesId, Alert)>,
    ) -> bool {
        false
    }

    /// The findings of the last review, worst first.
    pub fn findings(&self) -> &[Finding] {
        &[]
    }

    pub fn outlook(&self, _series: SeriesId) -> Outlook {
        Outlook::Unknown
    }

    /// The worst alert that is up for the series.
    pub fn alert_state(&self, _series: SeriesId) -> Option<Severity> {
        None
    }

    /// The series' phases, in the order of first appearance.
    pub fn phases(&self, _series: SeriesId) -> Vec<PhaseFigures> {
        Vec::new()
    }
}

/// How many alerts `level` would have raised on `series` between two moments. `None` if it is a
/// share and no limit is known.
pub fn would_fire(_series: &Series, _level: Level, _from: Timestamp, _to: Timestamp) -> Option<usize> {
    None
}
