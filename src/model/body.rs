//! What an event says beyond its counters and its text.

use std::sync::Arc;
use std::time::Duration;

use super::{
    AlertKind, Breakdown, Census, CleanupOutcome, Failure, Health, MemorySnapshot, Severity, SlurmJob, Stall,
};

/// The facts of an event, as data. Only `format` knows how they are stored.
///
/// The rare cases are behind a pointer, which keeps every event small.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// A periodic measurement, which has nothing but its counters.
    Sample,
    /// A well-formed `phase_enter` or `phase_exit`.
    Phase(PhaseMark),
    /// An alert that this program raised or cleared. Those of the Python package have only a severity.
    Alert(Arc<AlertChange>),
    /// An OOM, a death, or an error that is not about memory. The event's kind says which.
    Failure(Arc<Failure>),
    /// A cleanup that this program ran.
    Cleanup(Arc<CleanupOutcome>),
    Health(Arc<HealthChange>),
    Census(Arc<Census>),
    Breakdown(Arc<Breakdown>),
    Stall(Arc<Stall>),
    Snapshot(Arc<MemorySnapshot>),
    SlurmJob(Arc<SlurmJob>),
    Stop {
        /// The job's, as a shell would report it.
        exit_status: Option<i64>,
    },
    /// A later notice on the same topic replaces this one.
    Notice {
        topic: Arc<str>,
    },
    Other,
}

/// What pairs a phase's two events.
#[derive(Clone, Debug, PartialEq)]
pub struct PhaseMark {
    /// Names from the outermost inwards, joined by ` / `.
    pub path: Arc<str>,
    pub depth: u32,
    /// The `stable_hash` of the `scope_id`, so that pairing allocates nothing.
    pub scope: u64,
}

/// A change in the state of one alert. Its series and its kind identify the alert.
#[derive(Clone, Debug, PartialEq)]
pub struct AlertChange {
    pub kind: AlertKind,
    /// [`Severity::Info`] means that it has cleared.
    pub severity: Severity,
    /// How full the memory was, from 0 to 100.
    pub percent: Option<f64>,
}

/// A collector has failed or recovered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthChange {
    pub health: Health,
    pub before: Option<Health>,
    /// What went wrong; after a recovery, what had.
    pub error: Option<String>,
    /// How many attempts in a row failed.
    pub failures: Option<u64>,
    /// The time until the next attempt.
    pub retry: Option<Duration>,
}
