//! Why a session could not do what was asked.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::model::{Level, Thresholds};
use crate::output::export::ExportError;
use crate::output::sink::SinkError;
use crate::source::SourceError;

/// Why a session could not do what was asked. The text names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<SessionError>);

// As released. The errors inside are only ever read.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    pub(super) fn new(cause: impl Into<SessionError>) -> Self {
        Self(Box::new(cause.into()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("warn ({warn}) is not below critical ({critical}); lower it")]
    LevelsOutOfOrder { warn: Level, critical: Level },
    #[error("rank {rank} needs a world size above it, not {world_size}")]
    WorldTooSmall { rank: u32, world_size: u32 },
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Sink(#[from] SinkError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Cleanup(#[from] CleanupError),
}

/// Why no cleanup took place.
#[derive(Debug, thiserror::Error)]
pub enum CleanupError {
    /// In the words of the source that has no job to reach.
    #[error("{0}")]
    Unreachable(String),
    #[error("a cleanup is still under way")]
    Busy,
    #[error("{}", .0.join("; "))]
    EveryStepFailed(Vec<String>),
    #[error("the cleanup reached nothing")]
    ReachedNothing,
}

pub fn check_levels(thresholds: &Thresholds) -> Result<(), Error> {
    let mut all = thresholds.devices.values().chain([&thresholds.levels]);
    match all.find(|levels| levels.warn.reaches(levels.critical, None)) {
        Some(levels) => {
            Err(Error::new(SessionError::LevelsOutOfOrder { warn: levels.warn, critical: levels.critical }))
        }
        None => Ok(()),
    }
}
