//! What a dashboard asks of a recorder, and what that answers.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::Run;
use super::socket::{self, Reply};
use crate::model::{CallSite, CleanupLevel, JobState, Process, Thresholds};
use crate::source::host_name;

/// The job's own time to answer, and a bundle's or a command's after that.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlRequest {
    /// Answered with a [`RecorderStatus`].
    Status,
    /// Answered with whether they were taken, which nobody waits for.
    Thresholds(Thresholds),
    /// The same, but only what differs between the two is taken.
    ChangeThresholds { before: Thresholds, after: Thresholds },
    /// Answered with a `CleanupOutcome`, or why there is none.
    CleanUp(CleanupLevel),
    /// Answered with a [`SnapshotReply`], or why there is none.
    Snapshot,
}

impl ControlRequest {
    /// The quick ones are answered in order, so that the last thresholds win.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::CleanUp(_) | Self::Snapshot)
    }
}

/// What a recorder knows that its sink does not hold. A recorder outlives an upgrade, so a field
/// that the first release lacks needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecorderStatus {
    pub note: Option<String>,
    /// Why a cleanup would reach nothing.
    pub unreachable: Option<String>,
    pub thresholds: Thresholds,
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
    /// Whether the recorder understands [`ControlRequest::ChangeThresholds`].
    #[serde(default)]
    pub takes_changes: bool,
    /// Whether its sink has failed, so that no new figures come.
    #[serde(default)]
    pub is_recording_off: bool,
    /// Whether a process of the job is reading input that has not been typed yet.
    #[serde(default)]
    pub awaits_input: bool,
}

/// A snapshot's bundle, sites and note.
pub type SnapshotReply = (PathBuf, Vec<CallSite>, Option<String>);

/// Why a recorder gives no answer, or what it refuses.
#[derive(Debug, thiserror::Error)]
pub enum RecorderError {
    #[error(
        "the recorder's socket cannot be seen from here: its temporary folder is another container's or allocation's, or was deleted"
    )]
    SocketHidden,
    #[error("the recorder is out of reach: attach on {host}, within the job's allocation")]
    OnOtherHost { host: String },
    #[error("the recorder has gone; the job (pid {job_pid} on {host}) may still run")]
    Gone { job_pid: u32, host: String },
    #[error("the job has ended")]
    JobEnded,
    #[error("the inspection has ended")]
    InspectionEnded,
    #[error("the recorder (pid {pid}) does not answer; is it stopped?")]
    Silent { pid: u32 },
    #[error("the recorder cannot be reached: {0}")]
    Connection(io::Error),
    /// In its own words.
    #[error("{0}")]
    Refused(String),
}

/// Fails where it is plain without trying that the run's recorder cannot be asked anything.
pub fn check_reach(run: &Run) -> Result<(), RecorderError> {
    Err(match run.state {
        JobState::Running if run.is_here() => return Ok(()),
        JobState::Running if run.host == host_name() => RecorderError::SocketHidden,
        JobState::Running => RecorderError::OnOtherHost { host: run.host.clone() },
        JobState::Lost => RecorderError::Gone { job_pid: run.job_pid, host: run.host.clone() },
        JobState::Inspected => RecorderError::InspectionEnded,
        _ => RecorderError::JobEnded,
    })
}

pub fn ask<T: DeserializeOwned>(
    run: &Run,
    request: &ControlRequest,
    timeout: Duration,
) -> Result<T, RecorderError> {
    check_reach(run)?;
    socket::exchange(&run.control_socket(), request, timeout).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            RecorderError::Silent { pid: run.recorder_pid }
        }
        _ => RecorderError::Connection(error),
    })
}

/// Has the job do something, which may fail.
pub fn command<T: DeserializeOwned>(run: &Run, request: &ControlRequest) -> Result<T, RecorderError> {
    match ask(run, request, COMMAND_TIMEOUT)? {
        Reply::Ok(result) => Ok(result),
        Reply::Err(why) => Err(RecorderError::Refused(why)),
    }
}
