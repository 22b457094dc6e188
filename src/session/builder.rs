//! How an embedding program sets up a session.

use std::path::PathBuf;
use std::time::Duration;

use super::error::{Error, SessionError, check_levels};
use super::{Backend, TrackerSession};
use crate::config::Settings;
use crate::model::{Identity, Thresholds};

/// The settings of a [`TrackerSession`] to be. No config file is read.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionBuilder(Settings);

impl TrackerSession {
    /// A session over this machine's accelerators, or its CPU if it has none.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }
}

impl SessionBuilder {
    /// The time between samples: 0.5 s by default, and at least 10 ms.
    pub fn interval(self, interval: Duration) -> Self {
        Self(Settings { interval: interval.max(Duration::from_millis(10)), ..self.0 })
    }

    /// Which collectors to use.
    pub fn backend(self, backend: Backend) -> Self {
        Self(Settings { backend: backend.name(), ..self.0 })
    }

    /// Tracks this process and its descendants rather than the whole host.
    pub fn pid(self, pid: u32) -> Self {
        Self(Settings { pid: Some(pid), ..self.0 })
    }

    /// Follows a telemetry file, a sink or a folder of them rather than devices. May be repeated.
    pub fn follow(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.follow.push(path.into());
        self
    }

    /// Records to a sink that the Python package `stormlog` reads.
    pub fn sink(self, folder: impl Into<PathBuf>) -> Self {
        Self(Settings { sink: Some(folder.into()), ..self.0 })
    }

    /// The alert levels and the watchdog's settings.
    pub fn thresholds(self, thresholds: Thresholds) -> Self {
        Self(Settings { thresholds, ..self.0 })
    }

    /// Job id and ranks, in place of what torchrun, Open MPI or Slurm put in the environment.
    pub fn identity(self, identity: Identity) -> Self {
        Self(Settings { identity, ..self.0 })
    }

    /// How many routine events to retain for polling: 10,000 by default.
    pub fn event_capacity(self, event_capacity: usize) -> Self {
        Self(Settings { event_capacity, ..self.0 })
    }

    /// Makes the session, not yet started.
    ///
    /// # Errors
    /// If the process does not exist, or the levels or ranks contradict each other.
    pub fn build(self) -> Result<TrackerSession, Error> {
        check_levels(&self.0.thresholds)?;
        let Identity { rank, local_rank, world_size, .. } = self.0.identity;
        if rank.max(local_rank) >= world_size {
            return Err(Error::new(SessionError::WorldTooSmall { rank: rank.max(local_rank), world_size }));
        }
        Ok(TrackerSession::new(&self.0, vec![crate::source::choose(&self.0).map_err(Error::new)?]))
    }
}
