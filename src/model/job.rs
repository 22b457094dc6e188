//! A job under `run`, as the dashboard shows it.

use serde::{Deserialize, Serialize};

use super::Bytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Exited(i32),
    Signalled(i32),
    /// The recorder went away, so the ending is not known.
    Lost,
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

/// A run of the recorder.
#[derive(Clone, Debug, PartialEq)]
pub struct JobView {
    /// What `attach` takes.
    pub id: String,
    pub command: String,
    pub state: JobState,
    /// What the user should know about the probe, such as why none has connected.
    pub note: Option<String>,
}
