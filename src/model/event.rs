//! The one thing that every source yields.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Bytes, Extras, Origin, Reading, Severity, Timestamp};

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
    Other(Arc<str>),
}

impl EventKind {
    const KNOWN: [Self; 17] = [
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
            Self::Other(name) => name,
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
            Self::PhaseEnter | Self::PhaseExit | Self::Other(_) => true,
            _ => self.is_measurement(),
        }
    }
}

/// A record's `metadata`: the text of a valid JSON object, parsed only when someone looks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(Option<Arc<str>>);

impl Metadata {
    /// Keeps `json`, which must be an object that `serde_json` reads.
    pub fn from_json(json: Arc<str>) -> Self {
        Self(Some(json))
    }

    /// Keeps `object`, as made by `serde_json::json!`.
    pub fn from_value(object: &Value) -> Self {
        Self(object.is_object().then(|| object.to_string().into()))
    }

    pub fn as_json(&self) -> &str {
        self.0.as_deref().unwrap_or("{}")
    }

    /// Parses the object. Too slow for every sample.
    pub fn parse(&self) -> Map<String, Value> {
        serde_json::from_str(self.as_json()).unwrap_or_default()
    }
}

/// What pairs a phase's two events. The full `phase_scope` stays in the metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct PhaseMark {
    /// Names from the outermost inwards, joined by ` / `.
    pub path: Arc<str>,
    pub depth: u32,
    /// The [`stable_hash`] of the `scope_id`, so that pairing allocates nothing.
    pub scope: u64,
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
    /// Set on a well-formed `phase_enter` or `phase_exit`.
    pub(crate) phase: Option<PhaseMark>,
    /// Set on an alert: by its type, or by `metadata.severity`.
    pub(crate) severity: Option<Severity>,
}

impl Event {
    /// An event with no counters, text or metadata.
    pub(crate) fn new(time: Timestamp, kind: EventKind, origin: Arc<Origin>) -> Self {
        let severity = match kind {
            EventKind::Warning => Some(Severity::Warning),
            EventKind::Critical | EventKind::Error | EventKind::Died => Some(Severity::Critical),
            _ => None,
        };
        Self {
            time,
            kind,
            origin,
            reading: Reading::default(),
            change: None,
            context: None,
            metadata: Metadata::default(),
            extras: None,
            phase: None,
            severity,
        }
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
    pub(crate) fn with_metadata(self, object: &Value) -> Self {
        Self { metadata: Metadata::from_value(object), ..self }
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

    /// Whether it reports running out of memory.
    pub(crate) fn is_oom(&self) -> bool {
        self.kind == EventKind::Error && {
            let metadata = self.metadata.parse();
            ["oom_reason", "oom_dump_path"]
                .iter()
                .any(|key| metadata.get(*key).is_some_and(|value| !value.is_null()))
        }
    }
}
