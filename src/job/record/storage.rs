//! Finding room for a new run: its folder and its sink.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::config::Settings;
use crate::job::folder::{Run, RunError, Runs};
use crate::job::socket::temporary_folders;
use crate::model::SlurmJob;
use crate::output::Recording;
use crate::output::sink::{self, SinkError};

/// Why runs cannot be kept in a folder.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    NoFolder(#[from] RunError),
    #[error("cannot keep runs in {}: {cause}", runs.display())]
    Folder { runs: PathBuf, cause: io::Error },
    #[error("cannot keep runs in {}: {}", runs.display(), error.problem())]
    Sink { runs: PathBuf, error: SinkError },
}

pub struct RunStorage {
    pub runs: Runs,
    pub run: Run,
    pub sink: Box<dyn Recording>,
    /// Why the run or its sink is not where it was asked to be.
    pub warnings: Vec<String>,
}

impl RunStorage {
    /// A job must not fail because a compute node's home is read-only or full, or its sink in use.
    /// The error is that of the user's own folder.
    pub fn find(
        settings: &Settings,
        command: &str,
        private: &Path,
        slurm: Option<&SlurmJob>,
    ) -> Result<Self, StorageError> {
        let open =
            |folder: &Path| sink::open(folder, settings.sink_max, &crate::source::local_session(settings));
        let (mut shared, refusal) = match settings.sink.as_deref().map(open).transpose() {
            Ok(shared) => (shared, None),
            Err(why) => (None, Some(why)),
        };
        let mut within = |runs: Runs| {
            let unusable = |cause| StorageError::Folder { runs: runs.0.clone(), cause };
            let mut run = runs.create(command.to_owned(), private, slurm.cloned()).map_err(unusable)?;
            run.shared_sink = shared.as_ref().and_then(|sink| std::path::absolute(sink.name()).ok());
            let sink = run.check_room().map_err(unusable).and_then(|()| {
                let sink = shared.take().map_or_else(|| open(&run.sink()), Ok);
                sink.map_err(|error| StorageError::Sink { runs: runs.0.clone(), error })
            });
            match sink {
                Ok(sink) => Ok(Self { runs, run, sink, warnings: Vec::new() }),
                Err(error) => {
                    // The folder of sockets serves the next attempt.
                    Run { private: PathBuf::new(), ..run }.delete();
                    Err(error)
                }
            }
        };
        let mut place = Runs::of_user().map_err(StorageError::from).and_then(&mut within).or_else(|why| {
            let in_spare = |spare: TempDir| Some((within(Runs(spare.path().join("runs"))).ok()?, spare));
            let Some((mut place, spare)) = temporary_folders().find_map(in_spare) else { return Err(why) };
            _ = spare.keep();
            let folder = place.run.folder.display();
            place.warnings.push(format!("{why}; this one is in {folder}. Set XDG_STATE_HOME to choose"));
            Ok(place)
        })?;
        place.warnings.extend(refusal.map(|why| {
            format!(
                "{}. This run is recorded in its own folder, {}; {}",
                why.problem(),
                place.run.sink().display(),
                why.way_out()
            )
        }));
        Ok(place)
    }
}
