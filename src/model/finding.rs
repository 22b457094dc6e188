//! What analysis concludes.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Bytes, NamedHolder, Origin, SeriesId, Severity, Site, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Oom,
    Died,
    /// An error that is not about memory.
    Failed,
    /// Alive, but its steps have stopped.
    Stalled,
    Leak,
    Silent,
    Pressure,
    Fragmentation,
    Imbalance,
    Spike,
    Collector,
    /// Growth that will stop, or that is no leak for another reason.
    Growth,
}

impl FindingKind {
    /// Whether it is an OOM or a death. A job may have survived the first.
    pub(crate) fn is_incident(self) -> bool {
        matches!(self, Self::Oom | Self::Died)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Oom => "oom",
            Self::Died => "died",
            Self::Failed => "failed",
            Self::Stalled => "stalled",
            Self::Leak => "leak",
            Self::Pressure => "pressure",
            Self::Silent => "silent",
            Self::Fragmentation => "fragmentation",
            Self::Imbalance => "imbalance",
            Self::Spike => "spike",
            Self::Collector => "collector",
            Self::Growth => "growth",
        }
    }
}

/// Which memory ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OomCause {
    Device,
    Host,
    Shm,
}

/// Which limit an OOM met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OomLimit {
    Device,
    /// The job's own cap on its share of a device.
    MemoryFraction,
    /// The on-chip memory, registers or threads that one kernel can have.
    KernelResources,
    Ram,
    Cgroup,
    /// What was asked of Slurm, where no cgroup enforces it.
    Slurm,
    /// `ulimit -v` or `ulimit -d`.
    AddressSpace,
    /// `vm.max_map_count`.
    Mappings,
    /// `ulimit -l`.
    LockedMemory,
    PinnedMemory,
    Shm,
}

/// Why it ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OomReason {
    /// Other processes held what was missing.
    Neighbour,
    TooLargeRequest,
    Fragmentation,
    Full,
    Leak,
    /// A setting, such as a memory fraction, left too little from the start.
    StartupSetting,
    Unknown,
}

/// One conclusion about one series, with its evidence and what to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub series: SeriesId,
    pub origin: Arc<Origin>,
    /// The moment that shows it best.
    pub time: Timestamp,
    /// One sentence that can stand as the headline.
    pub message: String,
    /// The figures behind it, a short line each.
    pub evidence: Vec<String>,
    /// What to try, in order.
    pub advice: Vec<String>,
    pub phase: Option<String>,
    pub bytes_per_s: Option<f64>,
    /// Counted from the series' last sample.
    pub seconds_to_limit: Option<f64>,
    pub cause: Option<OomCause>,
    pub limit: Option<OomLimit>,
    pub reason: Option<OomReason>,
    pub requested_bytes: Option<Bytes>,
    /// Where an error was raised, or a leak is made.
    pub site: Option<Site>,
    /// The process that it is about.
    pub pid: Option<u32>,
    pub holder: Option<Box<NamedHolder>>,
    /// The step at which it was seen.
    pub step: Option<u64>,
    pub bytes_per_step: Option<f64>,
}

impl Finding {
    /// A finding with no evidence, advice or figures yet.
    pub fn new(
        kind: FindingKind,
        severity: Severity,
        series: SeriesId,
        origin: &Arc<Origin>,
        time: Timestamp,
        message: String,
    ) -> Self {
        Self {
            kind,
            severity,
            series,
            origin: Arc::clone(origin),
            time,
            message,
            evidence: Vec::new(),
            advice: Vec::new(),
            phase: None,
            bytes_per_s: None,
            seconds_to_limit: None,
            cause: None,
            limit: None,
            reason: None,
            requested_bytes: None,
            site: None,
            pid: None,
            holder: None,
            step: None,
            bytes_per_step: None,
        }
    }

    /// Whether it tells of a process's end.
    pub fn is_fatal(&self) -> bool {
        self.kind.is_incident() && self.severity == Severity::Critical
    }
}

/// Whether there is a memory risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// A finding is a warning or critical.
    Risk,
    Clear,
    /// No risk was found, but something that matters could not be seen.
    #[serde(other)]
    Unknown,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Risk => "risk",
            Self::Clear => "clear",
            Self::Unknown => "unknown",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Risk => "Memory risk",
            Self::Clear => "No memory risk found",
            Self::Unknown => "Memory risk unknown",
        }
    }
}

/// When a series' peaks will reach its limit, counted from its last sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub likely: Duration,
    pub earliest: Duration,
    pub latest: Duration,
}

/// Where a series is heading.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outlook {
    /// Too little evidence to say.
    #[default]
    Unknown,
    /// No sustained growth.
    Steady,
    /// The floor rises. `peak` is the height of the peaks now, where the projection starts.
    /// There is no forecast without a limit.
    Growing { bytes_per_s: f64, peak: Bytes, forecast: Option<Forecast> },
}

impl Outlook {
    pub fn forecast(self) -> Option<Forecast> {
        match self {
            Self::Growing { forecast, .. } => forecast,
            Self::Unknown | Self::Steady => None,
        }
    }
}

/// A row of the phase table.
#[derive(Clone, Debug, PartialEq)]
pub struct PhaseFigures {
    pub path: Arc<str>,
    pub count: u64,
    pub time: Duration,
    pub peak: Option<Bytes>,
    /// Its part in the series' leak: 0 if the floor is steady, `None` if the evidence is too thin.
    pub kept_bytes: Option<i64>,
}
