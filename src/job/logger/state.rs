//! `logger.json`: what a logger tells dashboards, even on a full disk and after it has gone.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::model::Bytes;
use crate::system::owned;

const NAME: &str = "logger.json";
/// The file has this length from the start, so that writing it again needs no new room.
const LENGTH: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoggerState {
    /// The socket that takes the job's input, until that has been ended.
    pub input: Option<PathBuf>,
    /// How much of the job's output is not in the file.
    pub missing_bytes: u64,
    /// Why the latest of it is not.
    pub cause: String,
}

impl LoggerState {
    /// Makes the file beside the job's `log`.
    pub fn create(log: &Path) -> io::Result<()> {
        owned::create(&log.with_file_name(NAME), |out| write!(out, "{:LENGTH$}", "{}"))
    }

    pub fn save(&self, log: &Path) -> io::Result<()> {
        owned::overwrite_json(&log.with_file_name(NAME), owned::in_own_folder, &serde_json::to_string(self)?)
    }

    pub fn read(log: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(log.with_file_name(NAME)).ok()?).ok()
    }

    pub fn warning(&self) -> Option<String> {
        let (missing, cause) = (Bytes(self.missing_bytes), &self.cause);
        (missing.0 > 0).then(|| format!("{missing} of the job's output could not be saved: {cause}"))
    }
}
