//! The one thing that every source yields.

use std::sync::Arc;

use super::{
    Body, Breakdown, Bytes, Census, CleanupLevel, CleanupOutcome, Extras, Failure, Health, HealthChange,
    Origin, PhaseMark, Reading, Severity, SlurmJob, Stall, Timestamp,
};

/// A record's `event_type`. The set is open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    Start,
    Stop,
    Sample,
    /// A sample of a limit watched beside the devices. The Python package passes over it.
    LimitSample,
    Peak,
    Allocation,
    Deallocation,
    Warning,
    Critical,
    Error,
    Cleanup,
    CollectorDegraded,
    CollectorRecovered,
    PhaseEnter,
    PhaseExit,
    /// An alert of ours has ended.
    AlertCleared,
    /// A process that the recorder watched has ended without stopping cleanly.
    Died,
    /// A job ended with an error that is not about memory. The Python package would count an `error` as an OOM.
    Failed,
    /// A warning about the recording itself, or with no context, the end of one.
    Notice,
    /// What holds a process's memory.
    Census,
    /// What a training job's memory is made of.
    Breakdown,
    /// A process has not stepped for a while, or has gone on after that.
    Stall,
    /// The summary of a PyTorch memory snapshot.
    Snapshot,
    /// The Slurm job that a run is part of, and how that ended.
    SlurmJob,
    Other(Arc<str>),
}

impl EventKind {
    const KNOWN: [Self; 24] = [
        Self::Sample,
        Self::PhaseEnter,
        Self::PhaseExit,
        Self::Allocation,
        Self::Deallocation,
        Self::Peak,
        Self::LimitSample,
        Self::Warning,
        Self::Critical,
        Self::Start,
        Self::Stop,
        Self::Error,
        Self::Cleanup,
        Self::CollectorDegraded,
        Self::CollectorRecovered,
        Self::AlertCleared,
        Self::Died,
        Self::Failed,
        Self::Notice,
        Self::Census,
        Self::Breakdown,
        Self::Stall,
        Self::Snapshot,
        Self::SlurmJob,
    ];

    pub fn from_name(name: &str) -> Self {
        Self::KNOWN
            .iter()
            .find(|kind| kind.name() == name)
            .cloned()
            .unwrap_or_else(|| Self::Other(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Sample => "sample",
            Self::LimitSample => "limit_sample",
            Self::Peak => "peak",
            Self::Allocation => "allocation",
            Self::Deallocation => "deallocation",
            Self::Warning => "warning",
            Self::Critical => "critical",
            Self::Error => "error",
            Self::Cleanup => "cleanup",
            Self::CollectorDegraded => "collector_degraded",
            Self::CollectorRecovered => "collector_recovered",
            Self::PhaseEnter => "phase_enter",
            Self::PhaseExit => "phase_exit",
            Self::AlertCleared => "alert_cleared",
            Self::Died => "died",
            Self::Failed => "failed",
            Self::Notice => "notice",
            Self::Census => "census",
            Self::Breakdown => "breakdown",
            Self::Stall => "stall",
            Self::Snapshot => "memory_snapshot",
            Self::SlurmJob => "slurm_job",
            Self::Other(name) => name,
        }
    }

    /// The severity that its type alone gives an event.
    pub fn severity(&self) -> Option<Severity> {
        match self {
            Self::Warning => Some(Severity::Warning),
            Self::Critical | Self::Error | Self::Died => Some(Severity::Critical),
            _ => None,
        }
    }

    /// The body of an event of which only the type is known.
    pub fn empty_body(&self) -> Body {
        let health = |health| Body::Health(Arc::new(HealthChange { health, ..HealthChange::default() }));
        match self {
            Self::Sample | Self::LimitSample => Body::Sample,
            Self::Died | Self::Failed => Body::Failure(Arc::default()),
            Self::CollectorDegraded => health(Health::Unhealthy),
            Self::CollectorRecovered => health(Health::Healthy),
            Self::Stop => Body::Stop { exit_status: None },
            _ => Body::Other,
        }
    }

    /// Whether its counters were measured for it, which makes it a point on the chart.
    pub fn is_measurement(&self) -> bool {
        matches!(
            self,
            Self::Sample
                | Self::LimitSample
                | Self::Peak
                | Self::Allocation
                | Self::Deallocation
                | Self::Warning
                | Self::Critical
        )
    }

    /// Whether a healthy run writes these all the time.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Warning | Self::Critical => false,
            Self::PhaseEnter
            | Self::PhaseExit
            | Self::Census
            | Self::Breakdown
            | Self::Stall
            | Self::Other(_) => true,
            _ => self.is_measurement(),
        }
    }
}

/// A record's `metadata` as it was read, carried along so that an export loses nothing.
/// Only `format` looks inside, and a test holds the other modules to that. They use [`Body`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(Option<Arc<str>>);

impl Metadata {
    /// Keeps `json`, which must be an object that `serde_json` reads.
    pub fn from_stored_json(json: Arc<str>) -> Self {
        Self(Some(json))
    }

    pub fn stored_json(&self) -> &str {
        self.0.as_deref().unwrap_or("{}")
    }
}

/// FNV-1a. It is the same in every release, so it may go into what is stored.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// One telemetry record, whichever source and schema it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub(crate) time: Timestamp,
    pub(crate) kind: EventKind,
    pub(crate) origin: Arc<Origin>,
    pub(crate) reading: Reading,
    /// Allocated, less that of the previous tick.
    pub(crate) change: Option<i64>,
    pub(crate) context: Option<Arc<str>>,
    pub(crate) metadata: Metadata,
    pub(crate) extras: Option<Arc<Extras>>,
    pub(crate) body: Body,
    /// Set on an alert: by its type, or by `metadata.severity`.
    pub(crate) severity: Option<Severity>,
}

impl Event {
    /// An event with no counters, text or metadata.
    pub(crate) fn new(time: Timestamp, kind: EventKind, origin: Arc<Origin>) -> Self {
        Self {
            time,
            origin,
            reading: Reading::default(),
            change: None,
            context: None,
            metadata: Metadata::default(),
            extras: None,
            body: kind.empty_body(),
            severity: kind.severity(),
            kind,
        }
    }

    /// An OOM if `kind` is `Error`, and else a `Died` or `Failed` event.
    pub(crate) fn failed(
        time: Timestamp,
        kind: EventKind,
        origin: Arc<Origin>,
        mut failure: Failure,
    ) -> Self {
        if kind == EventKind::Error {
            // Without one, it would not be read back as an OOM.
            failure.trigger.get_or_insert_with(|| "out_of_memory".to_owned());
        }
        Self::new(time, kind, origin).with_body(Body::Failure(Arc::new(failure)))
    }

    #[must_use]
    pub(crate) fn with_reading(self, reading: Reading) -> Self {
        Self { reading, ..self }
    }

    /// A session's first event.
    pub(crate) fn start(time: Timestamp, origin: Arc<Origin>) -> Self {
        Self::new(time, EventKind::Start, origin).with_context("Memory tracking started")
    }

    /// A session's last event.
    pub(crate) fn stop(time: Timestamp, origin: Arc<Origin>, why: Option<&str>) -> Self {
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        Self::new(time, EventKind::Stop, origin).with_context(format!("Memory tracking stopped{why}"))
    }

    #[must_use]
    pub(crate) fn with_context(self, context: impl Into<Arc<str>>) -> Self {
        Self { context: Some(context.into()), ..self }
    }

    #[must_use]
    pub(crate) fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }

    /// When it happened.
    #[must_use]
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Its type, such as `sample`, `warning` or `phase_enter`.
    #[must_use]
    pub fn event_type(&self) -> &str {
        self.kind.name()
    }

    /// Its counters.
    #[must_use]
    pub fn reading(&self) -> Reading {
        self.reading
    }

    /// Its text for people, as the source gave it.
    #[must_use]
    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    /// The short name of its device, such as `cuda:3` or `cpu`.
    #[must_use]
    pub fn device_label(&self) -> String {
        self.origin.device.label()
    }

    /// How far [`Reading::pressing`] could grow at that moment.
    #[must_use]
    pub fn limit(&self) -> Option<Bytes> {
        self.reading.limit(self.extras.as_ref().and_then(|extras| extras.cap))
    }

    /// [`Reading::pressing`], and the memory that is set aside beyond it.
    pub(crate) fn taken(&self) -> Option<Bytes> {
        let set_aside = self.extras.as_ref().and_then(|extras| extras.set_aside);
        Some(self.reading.pressing()?.saturating_add(set_aside.unwrap_or(Bytes(0))))
    }

    /// A later notice on the same topic replaces this one.
    pub(crate) fn notice(time: Timestamp, origin: Arc<Origin>, topic: &str, text: Option<String>) -> Self {
        let event = Self::new(time, EventKind::Notice, origin);
        let event = text.into_iter().fold(event, Self::with_context);
        event.with_body(Body::Notice { topic: topic.into() })
    }

    pub(crate) fn of_census(time: Timestamp, origin: Arc<Origin>, census: Arc<Census>) -> Self {
        let growing =
            census.growth.as_ref().map(|growth| growth.holder.name.as_deref().unwrap_or("native memory"));
        let context = match (growing, census.largest().first()) {
            (Some(name), _) => format!("Census of pid {}: {name} grows", census.pid),
            (None, Some(row)) => format!("Census of pid {}: {} holds {}", census.pid, row.name, row.bytes),
            (None, None) => format!("Census of pid {}", census.pid),
        };
        Self::new(time, EventKind::Census, origin).with_context(context).with_body(Body::Census(census))
    }

    pub(crate) fn of_breakdown(time: Timestamp, origin: Arc<Origin>, breakdown: Breakdown) -> Self {
        let context = format!("Breakdown after step {}: {}", breakdown.step, breakdown.batch_summary());
        let event = Self::new(time, EventKind::Breakdown, origin).with_context(context);
        event.with_body(Body::Breakdown(Arc::new(breakdown)))
    }

    pub(crate) fn of_stall(time: Timestamp, origin: Arc<Origin>, stall: Stall) -> Self {
        let context = match (&stall.reason, &stall.site) {
            _ if stall.is_over => format!("The pause after step {} is over", stall.step),
            (Some(reason), _) => format!("No step since step {}: {reason}", stall.step),
            (None, Some(site)) => format!("No step since step {}: waiting at {site}", stall.step),
            (None, None) => format!("No step since step {}", stall.step),
        };
        Self::new(time, EventKind::Stall, origin)
            .with_context(context)
            .with_body(Body::Stall(Arc::new(stall)))
    }

    pub(crate) fn of_slurm_job(time: Timestamp, origin: Arc<Origin>, job: SlurmJob) -> Self {
        let ending = job.answer.map(|answer| format!(": {}", answer.ending.label())).unwrap_or_default();
        Self::new(time, EventKind::SlurmJob, origin)
            .with_context(format!("Slurm job {}, step {}{ending}", job.name, job.step))
            .with_body(Body::SlurmJob(Arc::new(job)))
    }

    /// How many steps its process had ended, where it says.
    pub(crate) fn step(&self) -> Option<u64> {
        self.extras.as_ref()?.step
    }

    pub(crate) fn phase(&self) -> Option<&PhaseMark> {
        if let Body::Phase(mark) = &self.body { Some(mark) } else { None }
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        if let Body::Failure(failure) = &self.body { Some(failure) } else { None }
    }

    /// Whether it reports running out of memory.
    pub(crate) fn is_oom(&self) -> bool {
        self.kind == EventKind::Error && self.failure().is_some()
    }
}

impl CleanupOutcome {
    /// The `cleanup` event that records it. `why` is such as `over the maximum`.
    pub fn event(
        &self,
        time: Timestamp,
        origin: Arc<Origin>,
        level: CleanupLevel,
        why: Option<&str>,
    ) -> Event {
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        Event::new(time, EventKind::Cleanup, origin)
            .with_context(format!("Performed {} memory cleanup{why}: {}", level.name(), self.summary()))
            .with_body(Body::Cleanup(Arc::new(self.clone())))
    }
}
