//! A job under `run`, as the dashboard shows it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::{Bytes, Process};

/// What the user agrees to.
pub const WHAT_INSPECTING_DOES: &str = "This loads the probe into the process and its descendants, as a \
    debugger would. Each stops for a moment, and briefly again for each census. Nothing is restarted, and \
    the probe leaves when you quit.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Exited(i32),
    Signalled(i32),
    /// The recorder went away, so the ending is not known.
    Lost,
    /// `inspect` has left a job that went on.
    Inspected,
    /// An inspected job has ended, and only its parent learnt how.
    Ended,
}

impl JobState {
    /// The status that a shell would report: 128 + N after signal N.
    pub fn exit_code(&self) -> Option<u8> {
        match self {
            Self::Exited(status) => Some(*status as u8),
            Self::Signalled(signal) => Some((128 + signal) as u8),
            Self::Running | Self::Lost | Self::Inspected | Self::Ended => None,
        }
    }
}

impl From<ExitStatus> for JobState {
    fn from(status: ExitStatus) -> Self {
        status.code().map(Self::Exited).or(status.signal().map(Self::Signalled)).unwrap_or(Self::Lost)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [(Signal, &str); 14] = [
            (Signal::HUP, "SIGHUP"),
            (Signal::INT, "SIGINT"),
            (Signal::QUIT, "SIGQUIT"),
            (Signal::ILL, "SIGILL"),
            (Signal::ABORT, "SIGABRT"),
            (Signal::BUS, "SIGBUS"),
            (Signal::FPE, "SIGFPE"),
            (Signal::KILL, "SIGKILL"),
            (Signal::USR1, "SIGUSR1"),
            (Signal::SEGV, "SIGSEGV"),
            (Signal::USR2, "SIGUSR2"),
            (Signal::PIPE, "SIGPIPE"),
            (Signal::TERM, "SIGTERM"),
            (Signal::XCPU, "SIGXCPU"),
        ];
        formatter.pad(&match self {
            Self::Running => "running".to_owned(),
            Self::Exited(0) => "finished".to_owned(),
            Self::Exited(status) => format!("failed with status {status}"),
            Self::Signalled(number) => match NAMES.iter().find(|(signal, _)| signal.as_raw() == *number) {
                Some((_, name)) => format!("killed by {name}"),
                None => format!("killed by signal {number}"),
            },
            Self::Lost => "recorder lost".to_owned(),
            Self::Inspected => "inspected".to_owned(),
            Self::Ended => "ended".to_owned(),
        })
    }
}

/// A line of code and the memory that it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallSite {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub bytes: Bytes,
    /// Since the previous snapshot, if there was one.
    #[serde(default)]
    pub growth: Option<i64>,
}

impl CallSite {
    /// Adds up the sites of the same line, and puts the largest first.
    pub fn merge(sites: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sites: Vec<_> = sites.into_iter().collect();
        sites.sort_by(|a, b| a.place().cmp(&b.place()));
        sites.dedup_by(|later, kept| {
            let same = later.place() == kept.place();
            if same {
                kept.bytes = kept.bytes.saturating_add(later.bytes);
            }
            same
        });
        sites.sort_by_key(|site| std::cmp::Reverse(site.bytes));
        sites
    }

    /// The first twenty of merged sites, without those under a thousandth of the largest.
    pub fn worth_listing(sites: &[Self]) -> Vec<Self> {
        sites.iter().take_while(|site| site.bytes.0 >= sites[0].bytes.0 / 1000).take(20).cloned().collect()
    }

    pub fn place(&self) -> (&str, u32, &str) {
        (&self.file, self.line, &self.function)
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{} ({})", self.file, self.line, self.function)
    }
}

/// A run of the recorder.
#[derive(Clone, Debug, PartialEq)]
pub struct JobView {
    /// What `attach` takes.
    pub id: String,
    pub command: String,
    pub state: JobState,
    /// What the user should know about the probe, such as why none has connected.
    pub note: Option<String>,
    /// Whether the dashboard shows this run and nothing else.
    pub is_alone: bool,
    /// Whether its recording has stopped while it ran.
    pub is_recording_off: bool,
    pub input: JobInput,
    /// What it has printed since its last newline, such as a prompt.
    pub open_line: String,
}

impl JobView {
    pub fn new(id: &str, command: &str, state: JobState) -> Self {
        Self {
            id: id.to_owned(),
            command: command.to_owned(),
            state,
            note: None,
            is_alone: false,
            is_recording_off: false,
            input: JobInput::Closed,
            open_line: String::new(),
        }
    }

    /// Whether its prompt asks for something that must not be shown or kept.
    pub fn asks_for_secret(&self) -> bool {
        self.open_line.split(|character: char| !character.is_alphanumeric()).any(Process::names_secret)
    }
}

/// Whether a dashboard can give a job input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobInput {
    Closed,
    Open,
    /// It has stopped until it gets some.
    Awaited,
}

/// What the user gives a job as input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Typed {
    /// A secret is left out of the job's output.
    Line { text: String, is_secret: bool },
    /// The end of its input, for good.
    End,
}
