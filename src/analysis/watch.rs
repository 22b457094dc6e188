//! Everything that analysis keeps about one series, and how each event changes it.

use std::cell::OnceCell;

use super::cache::CacheGauge;
use super::clock::Clock;
use super::floor::Low;
use super::latch::{CALM, Latch};
use super::leak::Leak;
use super::life::{Life, Pulse};
use super::peaks::Peaks;
use super::phases::{Boundary, Ledger};
use super::pressure::{Mark, PressureGauge};
use super::trend::{Observation, Trend};
use super::{Alerts, alert, oom};
use crate::model::{AlertKind, Bytes, Event, EventKind, Finding, Health, Levels, Pool, Reading, Severity};
use crate::store::{Point, Series, Store};

/// The last OOM of a series, or its death.
#[derive(Debug)]
pub struct Incident {
    pub event: Event,
    pub at: f64,
    /// The last sample before it, which history may thin away.
    pub last: Option<Point>,
    /// How many such events there were.
    pub count: u64,
    /// The last alert about it, and when that was.
    pub alerted: (Severity, f64),
    /// Explaining reads the error's text, which is too slow for every review.
    pub account: OnceCell<Option<Finding>>,
}

impl Incident {
    /// Whether the job is not known to have survived it.
    pub fn is_fatal(&self) -> bool {
        self.alerted.0 == Severity::Critical
    }
}

#[derive(Debug, Default)]
pub struct Watch {
    pub clock: Clock,
    pub levels: Levels,
    pub pressure: PressureGauge,
    pub cache: CacheGauge,
    pub peaks: Peaks,
    pub ledger: Ledger,
    /// Of allocated, or else used.
    pub trend: Trend,
    /// Of used less reserved, once that is more than nothing.
    pub outside: Option<Box<Trend>>,
    pub oom: Option<Box<Incident>>,
    pub death: Option<Box<Incident>>,
    /// How often the collector failed, and when it last did.
    pub failures: Option<(u64, f64)>,
    health: Health,
    /// Whether phase marks carry counters that were read for them, not those of the last sample.
    fresh_marks: bool,
    /// Whether the store holds series of other hosts too.
    pub among_hosts: bool,

    // What reviews conclude.
    pub pulse: Pulse,
    pub life: Life,
    pub leak: Option<Leak>,
    pub leak_alert: Latch,
    pub silent_alert: bool,
}

impl Watch {
    pub fn new(series: &Series, levels: Levels) -> Self {
        let fresh_marks = series.origin.is_ours() || series.origin.collector.ends_with("cpu_tracker");
        Self { levels, fresh_marks, ..Self::default() }
    }

    /// What sentences call the series. A device that is not a rank needs its host in a fleet, and
    /// under `run` a rank has its host memory beside its card.
    pub fn subject(&self, series: &Series) -> String {
        let origin = &series.origin;
        match (origin.identity.world_size, origin.device.pool) {
            (..=1, _) if self.among_hosts => format!("{} on {}", origin.subject(), origin.host),
            (2.., Pool::Device) if origin.is_ours() && origin.device.is_host() => {
                format!("{} (host memory)", origin.subject())
            }
            _ => origin.subject(),
        }
    }

    /// The worst alert that is up.
    pub fn alert_state(&self) -> Option<Severity> {
        let warned = self.cache.latch.is_up()
            || self.leak_alert.is_up()
            || self.silent_alert
            || self.health == Health::Unhealthy;
        let died = matches!(self.life, Life::Vanished(_)).then_some(Severity::Critical);
        let incident = self.fresh_incidents().map(|incident| incident.alerted.0).max();
        self.pressure.state().max(warned.then_some(Severity::Warning)).max(died).max(incident)
    }

    /// Whether it has just died, or had an OOM from which it did not recover.
    pub fn has_crashed(&self) -> bool {
        self.fresh_incidents().any(Incident::is_fatal)
    }

    /// Whether that crash was an OOM, as of the last review.
    pub fn ended_in_oom(&self) -> bool {
        self.life == Life::Crashed && self.oom.as_deref().is_some_and(Incident::is_fatal)
    }

    /// An OOM or a death after which the series has not gone on for long.
    fn fresh_incidents(&self) -> impl Iterator<Item = &Incident> {
        let is_fresh = |incident: &&Incident| self.clock.seconds() - incident.at < CALM.as_secs_f64();
        [self.oom.as_deref(), self.death.as_deref()].into_iter().flatten().filter(is_fresh)
    }

    pub fn measure(&mut self, event: &Event, point: Point, series: &Series, alerts: &mut Alerts) {
        let Some(value) = point.pressing() else { return };
        let at = self.clock.advance(event.time, series.interval());
        let peak =
            series.extras.interval_peak.filter(|_| point.allocated.is_some()).unwrap_or(value).max(value);
        let mark = Mark { at, value: peak, limit: point.limit };
        let before = self.gauges();
        self.pressure.update(mark, &self.levels);
        self.peaks.update(mark);
        self.ledger.sample(at, value, peak);
        self.follow_floor(at, value, peak, point.limit);
        // The CPU's "reserved" adds the page cache, which the kernel takes back by itself.
        if !series.origin.device.is_host() {
            let in_phases = !self.ledger.phases().is_empty();
            self.cache.update(series, at, self.peaks.recent(), in_phases, &self.levels);
            self.follow_outside(at, &series.reading, point.limit);
        }
        self.announce(before, mark, series, alerts);
    }

    /// Takes in an event that is not a point on the chart.
    pub fn note(&mut self, event: &Event, series: &Series, store: &Store, alerts: &mut Alerts) {
        let mut advance = || self.clock.advance(event.time, series.interval());
        match (&event.kind, &event.phase) {
            (kind, Some(mark)) => {
                let (at, entering) = (advance(), *kind == EventKind::PhaseEnter);
                let value = event.reading.pressing().filter(|value| self.fresh_marks && value.0 > 0);
                self.ledger.cross(&Boundary { mark, entering, at, elapsed: self.clock.elapsed(), value });
                if let Some(value) = value {
                    self.follow_floor(at, value, value, series.latest.and_then(|latest| latest.limit));
                }
            }
            (EventKind::Start | EventKind::Stop, _) => {
                advance();
                self.trend.refit();
            }
            (EventKind::CollectorDegraded, _) => {
                self.failures = Some((self.failures.map_or(1, |(count, _)| count + 1), advance()));
                self.note_health(event, series, alerts);
            }
            (EventKind::CollectorRecovered, _) => self.note_health(event, series, alerts),
            (kind, _) if *kind == EventKind::Died || event.is_oom() => {
                // Its ruling takes seconds, so it may follow later samples. That is no step of the clock.
                self.clock.advance(event.time.max(self.clock.wall()), series.interval());
                self.trend.refit();
                self.note_incident(event, series, store, alerts);
            }
            _ => {}
        }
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
            self.leak_alert = Latch::Calming(f64::NEG_INFINITY);
        }
        if let Some(mark) = self.pressure.move_levels(&old, &new, series, self.clock.seconds()) {
            self.announce(before, mark, series, alerts);
        }
    }

    pub fn set_leak(&mut self, leak: Option<Leak>) {
        let gist = |leak: &Option<Leak>| leak.as_ref().map(|leak| leak.phase.clone());
        if gist(&leak) != gist(&self.leak) {
            for incident in [&mut self.oom, &mut self.death].into_iter().flatten() {
                incident.account.take();
            }
        }
        self.leak = leak;
    }

    fn gauges(&self) -> (Option<Severity>, bool) {
        (self.pressure.state(), self.cache.latch.is_up())
    }

    fn announce(&self, before: (Option<Severity>, bool), mark: Mark, series: &Series, alerts: &mut Alerts) {
        let now = self.gauges();
        if now.0 != before.0 {
            let alert = alert::pressure(series, (before.0, now.0), mark, self);
            alerts.push((series.id, alert));
        }
        if now.1 != before.1 {
            alerts.push((series.id, alert::fragmentation(series, self)));
        }
    }

    fn follow_floor(&mut self, at: f64, value: Bytes, peak: Bytes, limit: Option<Bytes>) {
        // What is freed in a crash must not erase the leak that led to it.
        if !self.has_crashed() {
            self.trend.push(Observation {
                low: self.low(at, value, peak),
                ceiling: limit.map(Bytes::as_f64),
                in_phases: !self.ledger.phases().is_empty(),
            });
        }
    }

    fn follow_outside(&mut self, at: f64, reading: &Reading, limit: Option<Bytes>) {
        let Some(outside) = outside_allocator(reading) else { return };
        // It grows at the cost of the room between the allocator's peaks and its limit.
        let ceiling = limit.map(|limit| outside.as_f64() + (limit.as_f64() - self.peaks.recent()).max(0.0));
        let seen = Observation { low: self.low(at, outside, outside), ceiling, in_phases: false };
        self.outside.get_or_insert_default().push(seen);
    }

    fn low(&self, at: f64, value: Bytes, peak: Bytes) -> Low {
        Low { at, level: value.as_f64(), tooth: (peak.0 - value.0) as f32, steps: self.ledger.steps() }
    }

    fn note_health(&mut self, event: &Event, series: &Series, alerts: &mut Alerts) {
        let was_lost = std::mem::replace(&mut self.health, series.health) == Health::Unhealthy;
        if was_lost != (series.health == Health::Unhealthy) {
            alerts.push((series.id, alert::collector(series, self, event.time)));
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
        alerted = alerted.filter(|(_, since)| at - since < CALM.as_secs_f64());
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

/// What the device holds beyond the allocator's pool. The Python package copies reserved into
/// used, so nothing there means that it is not known.
pub fn outside_allocator(reading: &Reading) -> Option<Bytes> {
    reading.allocated.and(reading.used?.checked_sub(reading.pool()?)).filter(|outside| outside.0 > 0)
}
