//! What analysis concludes.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Bytes, Origin, SeriesId, Severity, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Oom,
    Died,
    Leak,
    Silent,
    Pressure,
    Fragmentation,
    Imbalance,
    Spike,
    Collector,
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
            Self::Leak => "leak",
            Self::Pressure => "pressure",
            Self::Silent => "silent",
            Self::Fragmentation => "fragmentation",
            Self::Imbalance => "imbalance",
            Self::Spike => "spike",
            Self::Collector => "collector",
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
    pub requested_bytes: Option<Bytes>,
}

impl Finding {
    /// Whether it tells of a process's end.
    pub fn is_fatal(&self) -> bool {
        self.kind.is_incident() && self.severity == Severity::Critical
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
