//! The job of a run: a command to start, or a process that runs already.

use std::ffi::OsString;
use std::process::Child;
use std::time::Duration;

use parking_lot::Mutex;

use crate::collect::process::{process_state, real_system};
use crate::job::running::RunningJob;
use crate::model::{JobState, Process, ProcessIdentity};

/// Another's child shows how it ended only while it gives up its memory, and until it is collected.
const LOOK_FOR_THE_END_EVERY: Duration = Duration::from_millis(10);

/// Where the job's standard streams lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// It keeps the recorder's, and its process group.
    Inherited,
    /// To a logger, which dashboards read and write through.
    Logged,
}

pub enum Subject {
    Command(Vec<OsString>, Streams),
    Running(RunningJob),
}

impl Subject {
    /// With its secrets masked.
    pub(super) fn command(&self) -> String {
        match self {
            Self::Command(words, _) => Process::command_line(&texts(words)),
            Self::Running(job) => job.command.clone(),
        }
    }
}

pub(super) fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// A job that is being recorded.
pub enum Job {
    Child(Mutex<Child>),
    Running(ProcessIdentity),
}

impl Job {
    /// A second caller gets the same answer.
    pub(super) fn wait(&self) -> JobState {
        let ProcessIdentity { pid, started } = match self {
            Self::Child(child) => return child.lock().wait().map_or(JobState::Lost, JobState::from),
            Self::Running(identity) => *identity,
        };
        // The kernel shows a status of 0 to anyone who may not look into the process.
        let (system, may_look) = (real_system(), std::fs::read_link(format!("/proc/{pid}/exe")).is_ok());
        loop {
            match system.stat(pid).filter(|stat| stat.started == started) {
                Some(stat) if stat.is_exiting || stat.has_ended => {
                    return process_state(pid).filter(|_| may_look).unwrap_or(JobState::Ended);
                }
                Some(_) => std::thread::sleep(LOOK_FOR_THE_END_EVERY),
                None => return JobState::Ended,
            }
        }
    }
}
