//! What feeds a session. Every source yields the same updates, from threads of its own.

mod choice;
pub mod demo;
mod feed;
pub mod follow;
pub mod prometheus;
mod remote;
pub mod sampler;
pub mod ssh;

use std::path::PathBuf;

use std::time::Duration;

pub use choice::{SourceError, choose};
pub use feed::{Feed, Source};

use crate::config::Settings;
use crate::model::{
    Alert, CallSite, CleanupLevel, CleanupOutcome, Event, JobView, Process, RunSummary, SessionId,
    SessionSummary, SkippedLine, SourceStatus, Thresholds, Typed, Writer,
};

/// News from a source.
#[derive(Debug)]
pub enum Update {
    /// `live` is false for what was there before the source started: it fires no hooks, and its
    /// age is judged by its timestamps.
    Events {
        events: Vec<Event>,
        live: bool,
    },
    /// What a manifest says about a session, or how one that the source ran has ended.
    Session(SessionSummary),
    /// Follows the `Session` that it is about.
    Writer(SessionId, Writer),
    /// Replaces the process table.
    Processes(Vec<Process>),
    Status(SourceStatus),
    /// `count` lines could not be read. `examples` may hold only the first few.
    Skipped {
        count: u64,
        examples: Vec<SkippedLine>,
    },
    /// Shows a warning until a later one with the same topic replaces it or, with `None`, ends it.
    Warning {
        topic: String,
        text: Option<String>,
    },
    Job(JobView),
    /// What runs' folders and Slurm say of them. Their sinks may or may not be read too.
    Runs(Vec<RunSummary>),
    /// New lines of the job's output.
    Output(Vec<String>),
    /// The thresholds that a recorder is using.
    Thresholds(Thresholds),
}

/// What holds a job's memory at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub bundle: PathBuf,
    /// The largest first.
    pub sites: Vec<CallSite>,
    /// Why there are no sites, or what they cover.
    pub note: Option<String>,
}

/// Why a cleanup reaches nothing where there is no job.
pub const NO_JOB: &str = "nothing to clean up from here: start the job with `stormlog-tui run`, `inspect` it, or pass --on-cleanup COMMAND";

/// Why a command did not reach a job, or failed there.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no job is attached; start one with `stormlog-tui run -- python train.py`, or `inspect` one")]
    NoJob,
    #[error("the job takes no input")]
    NoInput,
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

impl ControlError {
    pub fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Failed(error.into())
    }
}

/// Commands to a job.
pub trait Control: Send + Sync {
    /// Whether a recorder at the other end runs the watchdog and records cleanups itself.
    fn has_own_watchdog(&self) -> bool;

    /// Why a cleanup would reach nothing now, if it would not. Returns at once.
    fn unreachable(&self) -> Option<String>;

    /// Cleans up, waiting a bounded time for the answer.
    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome;

    /// Writes a bundle now, waiting a bounded time for it.
    fn snapshot(&self) -> Result<Snapshot, ControlError>;

    /// Gives the job input, waiting a bounded time for it to be taken.
    fn send_input(&self, _typed: &Typed) -> Result<(), ControlError> {
        Err(ControlError::NoInput)
    }

    /// Passes on what has changed in the thresholds. Returns at once.
    fn change_thresholds(&self, _before: &Thresholds, _after: &Thresholds) {}

    /// How many recorders such a change reaches.
    fn recorders(&self) -> usize {
        0
    }

    /// The fingerprints of the hooks that a recorder at the other end calls for a session's alerts.
    fn hooks_for(&self, _session: &SessionId) -> Vec<u64> {
        Vec::new()
    }

    /// Begins to read the sinks of a job that has only been listed. Returns at once.
    fn load_job(&self, _name: &str) {}

    /// Passes on a change of alert state. Returns at once.
    fn alert(&self, _alert: &Alert) {}
}

/// This machine's name, as records give it.
pub fn host_name() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if host.trim().is_empty() { "unknown".to_owned() } else { host }
}

/// A new session of this machine.
pub fn local_session(settings: &Settings) -> SessionSummary {
    let pid = settings.pid.unwrap_or_else(std::process::id);
    SessionSummary::begin(&host_name(), pid.into(), settings.identity.clone(), crate::model::Timestamp::now())
}

/// The wait after so many failures in a row: 1, 2, 4 … 30 s.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs((1 << failures.saturating_sub(1).min(5)).min(30))
}

#[test]
fn retries_double_up_to_half_a_minute() {
    assert_eq!([1, 2, 3, 4, 5, 6, u32::MAX].map(|count| backoff(count).as_secs()), [1, 2, 4, 8, 16, 30, 30]);
}
