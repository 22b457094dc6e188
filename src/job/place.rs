//! Finding room for a new run: its folder, its sink and its sockets.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::folder::{PRIVATE_PREFIX, Run, Runs};
use crate::config::Settings;
use crate::output::{Recording, sink};

/// A socket's path must be shorter than 104 bytes, of which the folder and its name take 30.
const LONGEST_TMPDIR: usize = 70;

pub struct Place {
    pub runs: Runs,
    pub run: Run,
    /// The sink in the run's folder, unless `--sink` names another.
    pub own_sink: Option<Box<dyn Recording>>,
    /// Why it is not in the state folder.
    pub note: Option<String>,
}

impl Place {
    /// A job must not fail because a compute node's home is read-only or full.
    pub fn find(settings: &Settings, command: &str, private: &Path) -> Result<Self, String> {
        let within = |runs| Self::within(runs, settings, command, private);
        Runs::of_user().and_then(within).or_else(|why| {
            let spare =
                private_folder().and_then(|spare| Ok((within(Runs(spare.path().join("runs")))?, spare)));
            let (place, spare) = spare.map_err(|also| {
                format!("{why}\n  {also}\n  set XDG_STATE_HOME to a folder with room that you may write to")
            })?;
            _ = spare.keep();
            let folder = place.run.folder.display();
            let note = Some(format!("{why}; this one is in {folder}. Set XDG_STATE_HOME to choose"));
            Ok(Self { note, ..place })
        })
    }

    fn within(runs: Runs, settings: &Settings, command: &str, private: &Path) -> Result<Self, String> {
        let fault = |why: String| format!("cannot keep runs in {}: {why}", runs.0.display());
        let run = runs.create(command.to_owned(), private).map_err(|error| fault(error.to_string()))?;
        let open = || sink::open(&run.sink(), settings.sink_max, &crate::source::local_session(settings));
        let room = run.check_room().map_err(|error| error.to_string());
        match room.and_then(|()| settings.sink.is_none().then(open).transpose()) {
            Ok(own_sink) => Ok(Self { runs, run, own_sink, note: None }),
            Err(why) => {
                std::fs::remove_dir_all(&run.folder).ok();
                // The way out that follows is for a --sink.
                Err(fault(why.lines().next().unwrap_or_default().to_owned()))
            }
        }
    }
}

/// `XDG_RUNTIME_DIR` will not do, since logging out removes it.
pub fn private_folder() -> Result<TempDir, String> {
    let make = |parent: &Path| {
        let mode = std::fs::Permissions::from_mode(0o700);
        tempfile::Builder::new().prefix(PRIVATE_PREFIX).permissions(mode).tempdir_in(parent)
    };
    let chosen = Some(std::env::temp_dir())
        .filter(|parent| parent.is_absolute() && parent.as_os_str().len() <= LONGEST_TMPDIR);
    chosen.and_then(|parent| make(&parent).ok()).map_or_else(|| make(Path::new("/tmp")), Ok).map_err(
        |error| {
            format!("cannot make a folder in /tmp: {error}; set TMPDIR to a short path that you may write to")
        },
    )
}
