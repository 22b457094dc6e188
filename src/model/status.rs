//! What a source says about itself.

use serde::{Deserialize, Serialize};

/// A warning or notice whose topic holds this tells of figures that are missing, which makes the
/// verdict `unknown`. A topic passes unchanged through recordings and ssh.
pub const UNSEEN_TOPIC: &str = "unseen:";

/// What a reader knows about the writer of a session that has no stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Writer {
    #[default]
    Unknown,
    /// It holds its sink's lock.
    Alive,
    Gone,
    /// The lock is free, but it ran on another host, whose locks may not show here.
    ProbablyGone,
    /// The records are a copy, such as a bundle's, and end where it was made.
    Copied,
}

/// How a source is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    Connecting,
    /// There is nothing to read yet; the text says what is awaited.
    Waiting(String),
    /// Reading what was already there. Both figures are bytes.
    Loading {
        done: u64,
        total: Option<u64>,
    },
    Live,
    /// Nothing more will come.
    Ended,
    /// The text names the cause and the way out. The source may still recover.
    Failed(String),
}

/// The state of one source, or of one host of a remote source.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceStatus {
    /// A later status with the same name replaces this one: a path, a host, a back end.
    pub name: String,
    /// For a source that is one remote machine: the `host` of its records, else its name.
    pub host: Option<String>,
    pub state: SourceState,
}

/// A line that could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedLine {
    pub path: String,
    /// Counted from 1.
    pub line: u64,
    pub reason: String,
}

impl std::fmt::Display for SkippedLine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}: {}", self.path, self.line, self.reason)
    }
}
