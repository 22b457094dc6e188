//! Everything that analysis keeps about one series.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::cache::CacheGauge;
use super::censuses::Censuses;
use super::clock::Clock;
use super::collector::CollectorState;
use super::held_growth::HeldGrowth;
use super::hysteresis::{CLEAR_AFTER, Hysteresis};
use super::leak::Leak;
use super::pauses::{JobStall, Pauses};
use super::peaks::PeakHistory;
use super::phases::PhaseHistory;
use super::pressure::PressureGauge;
use super::run_state::{Activity, RunState};
use super::step_curve::StepCurve;
use super::steps::Steps;
use super::trend::Trend;
use crate::model::{Bytes, Event, Finding, Levels, Pool, Reading, SeriesId, Severity};
use crate::store::{Point, Series};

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
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct SeriesState {
    pub clock: Clock,
    pub levels: Levels,
    pub pressure: PressureGauge,
    pub cache: CacheGauge,
    pub peaks: PeakHistory,
    pub phases: PhaseHistory,
    /// Those of its process, whichever of that process's series has the marks.
    pub steps: Steps,
    /// Its process's place in the analysis' list.
    pub process: usize,
    /// Of allocated, or else used.
    pub trend: Trend,
    /// Of used less reserved, once that is more than nothing.
    pub outside: Option<Box<Trend>>,
    /// On a host, of what a job with ranks holds there.
    pub ranks: Option<Box<Trend>>,
    /// On a host, the series of a rank on a card that leaks there.
    pub leaking_rank: Option<SeriesId>,
    pub oom: Option<Box<Incident>>,
    pub death: Option<Box<Incident>>,
    /// Its last `failed` event.
    pub error: Option<Box<Event>>,
    pub collector: CollectorState,
    pub censuses: Option<Box<Censuses>>,
    pub pauses: Option<Box<Pauses>>,
    pub step_curve: StepCurve,
    /// The highest peak that a trace of allocations has shown for each part of a step.
    pub part_peaks: BTreeMap<String, Bytes>,
    /// Whether it is a recorded run, which is judged as a whole. Of a machine, only the present counts.
    pub is_recording: bool,
    /// Whether phase marks carry counters that were read for them, not those of the last sample.
    pub fresh_marks: bool,
    /// Whether the store holds series of other hosts too.
    pub among_hosts: bool,

    // What reviews conclude.
    pub activity: Activity,
    pub run_state: RunState,
    /// It ran out of host memory, and its recorder was killed too.
    pub killed_with_recorder: bool,
    pub leak: Option<Leak>,
    pub held: Option<Box<HeldGrowth>>,
    /// A host's growth that is not the job's.
    pub filling: Option<Box<Leak>>,
    pub leak_alert: Hysteresis,
    pub silent_alert: bool,
    pub stall: Option<Box<JobStall>>,
    pub stall_alert: bool,
}

impl SeriesState {
    pub fn new(series: &Series, levels: Levels) -> Self {
        let fresh_marks = series.origin.is_ours() || series.origin.collector.ends_with("cpu_tracker");
        Self { levels, fresh_marks, ..Self::default() }
    }

    /// What sentences call the series. A device that is not a rank needs its host in a fleet, and
    /// under `run` a rank has its host memory beside its card.
    pub fn subject(&self, series: &Series) -> String {
        let origin = &series.origin;
        match (origin.identity.world_size, origin.device.memory.pool()) {
            (..=1, _) if self.among_hosts => format!("{} on {}", origin.subject(), origin.host),
            (2.., Pool::Device) if origin.is_ours() && origin.device.is_host() => {
                format!("{} (host memory)", origin.subject())
            }
            _ => origin.subject(),
        }
    }

    /// The worst alert that is up.
    pub fn alert_state(&self) -> Option<Severity> {
        let warned = self.cache.alert.is_up()
            || self.leak_alert.is_up()
            || self.silent_alert
            || self.stall_alert
            || self.collector.is_alerting;
        let died = matches!(self.run_state, RunState::Vanished(_)).then_some(Severity::Critical);
        let incident = self.fresh_incidents().map(|incident| incident.alerted.0).max();
        self.pressure.state().max(warned.then_some(Severity::Warning)).max(died).max(incident)
    }

    /// Whether it has just died, or had an OOM from which it did not recover.
    pub fn has_crashed(&self) -> bool {
        self.fresh_incidents().any(Incident::is_fatal)
    }

    /// Whether it ended in an OOM, as of the last review.
    pub fn ended_in_oom(&self) -> bool {
        self.killed_with_recorder
            || self.run_state == RunState::Crashed && self.oom.as_deref().is_some_and(Incident::is_fatal)
    }

    /// An OOM or a death after which the series has not gone on for long.
    fn fresh_incidents(&self) -> impl Iterator<Item = &Incident> {
        let is_fresh = |incident: &&Incident| self.clock.seconds() - incident.at < CLEAR_AFTER.as_secs_f64();
        [self.oom.as_deref(), self.death.as_deref()].into_iter().flatten().filter(is_fresh)
    }

    /// What will fill it, be that the job's leak or not.
    pub fn growth(&self) -> Option<&Leak> {
        self.leak.as_ref().or(self.filling.as_deref())
    }

    /// The holder of a leak: one that censuses prove, or that accounts for the one in the samples.
    pub fn held_leak(&self) -> Option<&HeldGrowth> {
        let accounts_for = |held: &HeldGrowth, leak: &Leak| !leak.outside && held.rate >= 0.3 * leak.rate();
        let held = self.held.as_deref()?;
        (held.is_leak() || self.leak.as_ref().is_some_and(|leak| accounts_for(held, leak))).then_some(held)
    }

    /// Until it is full. The samples' forecast allows for the peaks, and so comes first.
    pub fn time_left(&self) -> Option<Duration> {
        let sampled = self.growth().and_then(|growth| growth.forecast).map(|forecast| forecast.likely);
        sampled.or_else(|| self.held_leak()?.time_left())
    }

    pub fn set_held(&mut self, held: HeldGrowth) {
        let gist = |held: &HeldGrowth| (held.census.taken_at, held.class);
        if self.held.as_deref().map(gist) != Some(gist(&held)) {
            self.forget_accounts();
        }
        self.held = Some(Box::new(held));
    }

    fn forget_accounts(&mut self) {
        for incident in [&mut self.oom, &mut self.death].into_iter().flatten() {
            incident.account.take();
        }
    }

    pub fn usual_peak(&self) -> f64 {
        self.peaks.usual(self.run_state != RunState::Running)
    }

    pub fn add_step(&mut self, seconds: f64) {
        if self.steps.count == 0 {
            self.peaks.forget_start_up();
        }
        self.steps.add(self.clock.seconds(), seconds);
    }

    pub fn set_leak(&mut self, leak: Option<Leak>) {
        let gist = |leak: &Option<Leak>| leak.as_ref().map(|leak| leak.phase.clone());
        if gist(&leak) != gist(&self.leak) {
            self.forget_accounts();
        }
        self.leak = leak;
    }
}

/// What the device holds beyond the allocator's pool. The Python package copies reserved into
/// used, so nothing there means that it is not known.
pub fn outside_allocator(reading: &Reading) -> Option<Bytes> {
    reading.allocated.and(reading.used?.checked_sub(reading.pool()?)).filter(|outside| outside.0 > 0)
}
