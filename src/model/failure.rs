//! An OOM, a death or another error of a job, as its event records it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Bytes, CallSite, OomCause, Site};

/// The body of an OOM (`error`), a `died` or a `failed` event.
///
/// A new field is stored without further code. The skipped ones have keys of the Python package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// Which memory ran out, if the recorder could tell.
    pub cause: Option<OomCause>,
    /// The evidence points to an OOM without proving it.
    pub suspected: bool,
    /// Its file does not say when it happened, so the event has the file's own time.
    pub is_untimed: bool,
    /// The process caught the error and lived on.
    pub recovered: bool,
    /// How the process ended, to follow its name: `was killed by SIGKILL`.
    pub ending: Option<String>,
    pub phase: Option<String>,
    /// The first and the last step that it may have failed in, counted from 1.
    pub steps: Option<(u64, u64)>,
    /// The process that failed.
    pub pid: Option<u32>,
    /// Where in the user's code the error was raised.
    pub site: Option<Site>,
    pub requested: Option<Bytes>,
    /// What was free on the device, exactly, as the allocator told when it failed.
    pub free: Option<Bytes>,
    /// The process's `RLIMIT_AS`, if it had one.
    pub address_limit: Option<Bytes>,
    /// How many mappings the process had, and `vm.max_map_count`.
    pub mappings: Option<u64>,
    pub mapping_limit: Option<u64>,
    /// The process's `RLIMIT_MEMLOCK`, if it had one.
    pub locked_limit: Option<Bytes>,
    /// Other processes on the device, or the job's largest on the host.
    pub holders: Vec<Holder>,
    /// Further evidence, a line each.
    pub facts: Vec<String>,
    /// What marked it as an OOM: `torch.OutOfMemoryError`, `oom_kill`, `message_pattern:…`.
    #[serde(skip)]
    pub trigger: Option<String>,
    #[serde(skip)]
    pub exception: Option<Exception>,
    /// The job's own name for the place, as given to `capture_oom`.
    #[serde(skip)]
    pub label: Option<String>,
    /// What held the memory, the largest first.
    #[serde(skip)]
    pub call_sites: Vec<CallSite>,
    /// The folder of its bundle.
    #[serde(skip)]
    pub bundle: Option<String>,
}

impl Failure {
    /// Whether the process was ended from outside, rather than by an error or a crash of its own.
    pub fn was_killed(&self) -> bool {
        let is_own =
            |ending: &str| ["SIGABRT", "SIGSEGV", "SIGBUS", "failed"].iter().any(|own| ending.contains(own));
        self.ending.as_deref().is_some_and(|ending| !is_own(ending))
    }
}

/// A Python exception. A part that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Exception {
    #[serde(rename = "type")]
    pub name: String,
    pub module: String,
    pub message: String,
}

/// A process and what it held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    #[serde(rename = "process")]
    pub name: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub bytes: Bytes,
}

/// Names the process: `python (pid 7, rank 1)`, or `pid 7`.
impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        match (&self.name, self.pid) {
            (Some(name), Some(pid)) => write!(formatter, "{name} (pid {pid}{rank})"),
            (None, Some(pid)) => write!(formatter, "pid {pid}{rank}"),
            (name, None) => write!(formatter, "{}{rank}", name.as_deref().unwrap_or("a process")),
        }
    }
}
