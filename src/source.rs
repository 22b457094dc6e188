//! What feeds a session. Every source yields the same updates, from threads of its own.

pub mod demo;
mod feed;
pub mod follow;
pub mod probe;
pub mod prometheus;
mod remote;
pub mod sampler;
pub mod ssh;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use feed::Feed;

use crate::config::Settings;
use crate::model::{
    Alert, CallSite, CleanupLevel, CleanupOutcome, Event, JobView, Process, SessionId, SessionSummary,
    SkippedLine, SourceStatus, Thresholds,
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
    /// New lines of the job's output.
    Output(Vec<String>),
    /// The thresholds that a recorder is using.
    Thresholds(Thresholds),
}

/// Something that produces updates.
pub trait Source: Send {
    /// Starts the source's threads and returns at once. They end when the feed closes, and nobody
    /// waits for them. One that must be waited for says so in a status before this returns.
    fn start(&mut self, feed: Feed);

    /// Whether it measures this machine. Such a source records under [`Feed::session`], and is
    /// ended and started anew with each session. Any other is started once, and only paused.
    fn is_local(&self) -> bool {
        false
    }

    /// Releases what outlives threads, such as child processes. The feed is closed by then.
    fn stop(&mut self) {}

    /// The way to the job behind this source, if there is one.
    fn control(&self) -> Option<Arc<dyn Control>> {
        None
    }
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
pub const NO_JOB: &str =
    "nothing to clean up from here: start the job with `stormlog-tui run`, or pass --on-cleanup COMMAND";

/// Commands to a job.
pub trait Control: Send + Sync {
    /// Whether a recorder at the other end runs the watchdog and records cleanups itself.
    fn has_own_watchdog(&self) -> bool;

    /// Why a cleanup would reach nothing now, if it would not. Returns at once.
    fn unreachable(&self) -> Option<String>;

    /// Cleans up, waiting a bounded time for the answer.
    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome;

    /// Writes a bundle now, waiting a bounded time for it.
    fn snapshot(&self) -> Result<Snapshot, String>;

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

    /// Passes on a change of alert state. Returns at once.
    fn alert(&self, _alert: &Alert) {}
}

/// The source that the settings ask for, or why they cannot be followed.
pub fn choose(settings: &Settings) -> Result<Box<dyn Source>, String> {
    Ok(match settings {
        Settings { demo: true, .. } => Box::new(demo::Demo),
        Settings { ssh: Some(_), .. } => Box::new(ssh::Ssh::new(settings)?),
        Settings { follow, .. } if !follow.is_empty() => Box::new(follow::Follow::new(follow.clone())),
        Settings { prometheus: Some(_), .. } => Box::new(prometheus::Prometheus::new(settings)?),
        _ => Box::new(sampler::Sampler::new(settings)?),
    })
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
