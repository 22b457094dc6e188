//! How each event changes the state of its series.

use std::cell::OnceCell;

use super::alert::{self, Alerts};
use super::climb::{Counted, Observation};
use super::floor::Low;
use super::hysteresis::{CLEAR_AFTER, Hysteresis};
use super::oom;
use super::phases::Boundary;
use super::pressure::MemoryUse;
use super::state::{Incident, SeriesState, outside_allocator};
use crate::model::{AlertKind, Body, Bytes, Event, EventKind, Levels, Memory, Severity, step_part};
use crate::store::{Point, Series, Store};

impl SeriesState {
    pub fn measure(&mut self, event: &Event, point: Point, series: &Series, alerts: &mut Alerts) {
        let Some(value) = point.pressing() else { return };
        let at = self.clock.advance(event.time, series.interval());
        let peak =
            series.extras.interval_peak.filter(|_| point.allocated.is_some()).unwrap_or(value).max(value);
        let usage = MemoryUse { at, value: peak, limit: point.limit };
        let before = self.gauges();
        self.pressure.update(usage, &self.levels);
        self.peaks.update(usage);
        self.phases.sample(at, value, peak);
        if let Some(step) = event.step() {
            self.step_curve.add(step, value, false);
        }
        // A leak goes on in swap, while what is resident stays at the limit.
        let (swapped, swap_limit) = swap_beyond(series);
        let reach = point.limit.map(|limit| limit.saturating_add(swap_limit));
        if !series.extras.peak_counter {
            self.follow_floor(series, at, value.saturating_add(swapped), peak.saturating_add(swapped), reach);
        }
        if let Some(held) = series.extras.ranks_used.filter(|_| !self.has_crashed()) {
            let (ceiling, counted) = (reach.map(Bytes::as_f64), Counted::Resident);
            let seen = Observation { ceiling, counted, ..self.observation(series, at, held, held) };
            self.ranks.get_or_insert_default().push(seen);
        }
        // The CPU's "reserved" adds the page cache, which the kernel takes back by itself.
        if !series.origin.device.is_host() {
            let in_phases = !self.phases.all().is_empty();
            self.cache.update(series, at, self.peaks.recent(), in_phases, &self.levels);
            self.follow_outside(series, at, point.limit);
        }
        self.announce(before, usage, series, alerts);
    }

    /// Takes in an event that is not a point on the chart. If it ends a step, gives that step's seconds.
    pub fn note(
        &mut self,
        event: &Event,
        series: &Series,
        store: &Store,
        alerts: &mut Alerts,
    ) -> Option<f64> {
        match &event.body {
            Body::Census(census) => {
                // The host memory of a rank on a card has no samples to keep its time.
                if series.latest.is_none() {
                    self.clock.advance(event.time, series.interval());
                }
                self.censuses.get_or_insert_default().add(census);
            }
            Body::Stall(stall) => self.pauses.get_or_insert_default().add(event.time, stall),
            Body::Breakdown(breakdown) => {
                for (part, peak) in breakdown.part_peaks.iter().take(8) {
                    let known = self.part_peaks.entry(part.clone()).or_insert(*peak);
                    *known = (*known).max(*peak);
                }
            }
            _ => {}
        }
        let mut advance = || self.clock.advance(event.time, series.interval());
        match (&event.kind, event.phase()) {
            (kind, Some(mark)) => {
                // A mark that comes after later samples is no step of the clock.
                let at = self.clock.advance(event.time.max(self.clock.wall()), series.interval());
                let (entering, elapsed) = (*kind == EventKind::PhaseEnter, self.clock.elapsed());
                let stamp = (event.time, self.clock.setbacks);
                let value = event.taken().filter(|value| self.fresh_marks && value.0 > 0);
                let has_counter =
                    value.is_some() && series.origin.is_ours() && !series.origin.device.is_host();
                self.phases.note_counter(event.extras.as_ref().and_then(|it| it.interval_peak), has_counter);
                if let Some(value) = value.filter(|_| entering && step_part(&mark.path) == Some("backward")) {
                    self.step_curve.add(event.step().unwrap_or(0).saturating_add(1), value, true);
                }
                let step = self.phases.cross(&Boundary { mark, entering, at, elapsed, stamp, value });
                self.steps.are_marked = true;
                if let Some(seconds) = step {
                    self.add_step(seconds);
                }
                if let Some(value) = value {
                    self.follow_floor(
                        series,
                        at,
                        value,
                        value,
                        series.latest.and_then(|latest| latest.limit),
                    );
                }
                return step;
            }
            (EventKind::Start | EventKind::Stop, _) => {
                advance();
                self.trend.refit();
            }
            (EventKind::CollectorDegraded | EventKind::CollectorRecovered, _) => {
                advance();
                if self.collector.note(series.health, &self.clock) {
                    alerts.push((series.id, alert::collector(series, self, event.time)));
                }
            }
            (EventKind::Died, _) if store.jobs.explains_end(&event.origin, event.time) => {}
            (EventKind::Failed, _) => self.error = Some(Box::new(event.clone())),
            (kind, _) if *kind == EventKind::Died || event.is_oom() => {
                // Deciding its cause takes seconds, so it may follow later samples. That is no step of the clock.
                self.clock.advance(event.time.max(self.clock.wall()), series.interval());
                self.trend.refit();
                self.note_incident(event, series, store, alerts);
            }
            _ => {}
        }
        None
    }

    /// Applies levels that the user changed to the latest figures, without waiting for a sample.
    pub fn move_levels(&mut self, new: Levels, series: &Series, alerts: &mut Alerts) {
        let (before, old) = (self.gauges(), std::mem::replace(&mut self.levels, new));
        if old == new {
            return;
        }
        if (old.fragmentation, old.fragmentation_jax) != (new.fragmentation, new.fragmentation_jax) {
            self.cache.move_level(series, &new);
        }
        if old.time_to_oom != new.time_to_oom && self.leak_alert.is_up() {
            self.leak_alert = Hysteresis::Clearing(f64::NEG_INFINITY);
        }
        if let Some(usage) = self.pressure.move_levels(&old, &new, series, self.clock.seconds()) {
            self.announce(before, usage, series, alerts);
        }
    }

    fn gauges(&self) -> (Option<Severity>, bool) {
        (self.pressure.state(), self.cache.alert.is_up())
    }

    fn announce(
        &self,
        before: (Option<Severity>, bool),
        usage: MemoryUse,
        series: &Series,
        alerts: &mut Alerts,
    ) {
        let now = self.gauges();
        if now.0 != before.0 {
            let alert = alert::pressure(series, (before.0, now.0), usage, self);
            alerts.push((series.id, alert));
        }
        if now.1 != before.1 {
            alerts.push((series.id, alert::fragmentation(series, self)));
        }
    }

    fn follow_floor(&mut self, series: &Series, at: f64, value: Bytes, peak: Bytes, limit: Option<Bytes>) {
        // What is freed in a crash must not erase the leak that led to it.
        if self.has_crashed() {
            return;
        }
        let counted = match series.origin.device.memory {
            Memory::Device if series.peaks.allocated.is_some() => Counted::Tensors,
            Memory::Tree | Memory::Cpu | Memory::Host => Counted::Resident,
            Memory::Device | Memory::AddressSpace | Memory::Shm => Counted::Other,
        };
        let ceiling = limit.map(Bytes::as_f64);
        self.trend.push(Observation { ceiling, counted, ..self.observation(series, at, value, peak) });
    }

    fn follow_outside(&mut self, series: &Series, at: f64, limit: Option<Bytes>) {
        let Some(outside) = outside_allocator(&series.reading) else { return };
        // It grows at the cost of the room between the allocator's peaks and its limit.
        let ceiling = limit.map(|limit| outside.as_f64() + (limit.as_f64() - self.peaks.recent()).max(0.0));
        let seen = Observation { ceiling, ..self.observation(series, at, outside, outside) };
        self.outside.get_or_insert_default().push(seen);
    }

    fn observation(&self, series: &Series, at: f64, value: Bytes, peak: Bytes) -> Observation {
        Observation {
            low: Low { at, level: value.as_f64(), tooth: (peak.0 - value.0) as f32, steps: self.steps.count },
            ceiling: None,
            counted: Counted::Other,
            steps: self.steps,
            is_rank: series.origin.identity.world_size > 1,
        }
    }

    fn note_incident(&mut self, event: &Event, series: &Series, store: &Store, alerts: &mut Alerts) {
        let (kind, slot) = match event.kind {
            EventKind::Died => (AlertKind::Died, &mut self.death),
            _ => (AlertKind::Oom, &mut self.oom),
        };
        let at = self.clock.seconds();
        let last = series.history.at(event.time).filter(|(_, is_exact)| *is_exact).map(|(point, _)| point);
        let (count, mut alerted) =
            slot.as_ref().map_or((0, None), |before| (before.count, Some(before.alerted)));
        // A job that retries can fail many times a second. That is one alert, unless it gets worse.
        alerted = alerted.filter(|(_, since)| at - since < CLEAR_AFTER.as_secs_f64());
        if alerted.is_none_or(|(severity, _)| severity < Severity::Critical)
            && let Some(account) = oom::explain(event, last, series, store, None)
            && alerted.is_none_or(|(severity, _)| severity < account.severity)
        {
            alerted = Some((account.severity, at));
            alerts
                .push((series.id, alert::about(series, kind, account.severity, event.time, account.message)));
        }
        let alerted = alerted.unwrap_or((Severity::Critical, at));
        let incident =
            Incident { event: event.clone(), at, last, count: count + 1, alerted, account: OnceCell::new() };
        *slot = Some(Box::new(incident));
    }
}

/// What is in swap beyond a series' own figures, and how much can be.
fn swap_beyond(series: &Series) -> (Bytes, Bytes) {
    let swap = series.extras.swapped.zip(series.extras.swap_limit);
    swap.filter(|_| series.origin.device.memory != Memory::Tree).unwrap_or((Bytes(0), Bytes(0)))
}
