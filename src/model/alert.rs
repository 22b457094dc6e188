//! A change of alert state, as callbacks, `--on-alert` and `--webhook` receive it.

use serde::{Deserialize, Serialize};

use super::{Bytes, Site, Timestamp};

/// How much something matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Worth knowing; also an alert that has cleared.
    Info,
    /// A risk.
    Warning,
    /// Failure is near, or has happened.
    Critical,
}

impl Severity {
    /// The word used on screen and in JSON.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// What an alert is about. The names are those of the matching findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AlertKind {
    /// Memory is over the warning or critical level.
    Pressure,
    /// A leak will reach the limit sooner than the time-to-OOM level.
    Leak,
    /// Fragmentation is over its level.
    Fragmentation,
    /// A series has sent nothing for too long.
    Silent,
    /// A job ran out of memory.
    Oom,
    /// A job's process ended abnormally.
    Died,
    /// A device or host can no longer be read.
    Collector,
    /// A job is alive, but its steps have stopped.
    Stalled,
}

impl AlertKind {
    /// The word used on screen and in JSON.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::Pressure => "pressure",
            Self::Leak => "leak",
            Self::Fragmentation => "fragmentation",
            Self::Silent => "silent",
            Self::Oom => "oom",
            Self::Died => "died",
            Self::Collector => "collector",
            Self::Stalled => "stalled",
        }
    }
}

/// One change of alert state. It serialises to the object that hooks get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// What it is about.
    pub kind: AlertKind,
    /// The new state; [`Severity::Info`] means that the alert has cleared.
    pub severity: Severity,
    /// When the state changed.
    #[serde(rename = "timestamp_ns")]
    pub time: Timestamp,
    /// The machine.
    pub host: String,
    /// The launcher's id for the job.
    pub job_id: Option<String>,
    /// The rank.
    pub rank: u32,
    /// The device's index; -1 is the CPU.
    pub device_id: i32,
    /// The device's short name, such as `cuda:3` or `shm`.
    pub device: String,
    /// One sentence that names the rank or device and gives the figures.
    pub message: String,
    /// Bytes in live tensors.
    pub allocated_bytes: Option<Bytes>,
    /// Bytes that the allocator holds.
    pub reserved_bytes: Option<Bytes>,
    /// The device's own figure.
    pub used_bytes: Option<Bytes>,
    /// The limit at that moment.
    pub limit_bytes: Option<Bytes>,
    /// How full it is, from 0 to 100.
    pub percent: Option<f64>,
    /// The forecast, where there is one.
    pub seconds_to_limit: Option<f64>,
    /// From 0 (none) to 1.
    pub fragmentation: Option<f64>,
    /// What holds the memory that leaks, if a census has found it.
    #[serde(default)]
    pub holder: Option<String>,
    /// The line that keeps it.
    #[serde(default)]
    pub(crate) site: Option<Site>,
}
