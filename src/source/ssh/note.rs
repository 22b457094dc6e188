//! The lines that `record --stdout --relay` puts between its records.

use serde::{Deserialize, Serialize};

use super::error::ConnectionError;
use crate::model::{SessionSummary, SkippedLine, SourceState, Timestamp};

/// Begins a note of any version.
const MARK: &str = "#stormlog-tui/";
const VERSION: &str = "1 ";

/// What a dashboard needs to know and no record says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// Comes first. `session_id` is that of the host's own sampling.
    Hello {
        host: String,
        session_id: String,
        clock: Timestamp,
    },
    /// Whether the records that follow were there before the relay started.
    History(bool),
    Session(SessionSummary),
    State(SourceState),
    Warning {
        topic: String,
        text: Option<String>,
    },
    Skipped {
        count: u64,
        examples: Vec<SkippedLine>,
    },
}

impl Note {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(format!("{MARK}{VERSION}{}\n", serde_json::json!(self)).bytes());
    }

    /// `None` if the line is no note, or one that a later release has added to this version.
    pub fn read(line: &[u8]) -> Result<Option<Self>, ConnectionError> {
        let Some(rest) = line.strip_prefix(MARK.as_bytes()) else { return Ok(None) };
        match rest.strip_prefix(VERSION.as_bytes()) {
            Some(json) => Ok(serde_json::from_slice(json).ok()),
            None => Err(ConnectionError::OtherVersion),
        }
    }
}
