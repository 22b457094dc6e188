//! The recorder of `inspect` as a dashboard starts it: a process that ends when the dashboard does.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::folder::Run;
use super::handshake::{AS_RECORDER, read_folder};
use super::running::RunningJob;
use crate::model::ProcessIdentity;
use crate::probe::entry::EntryError;
use crate::system::detached;

const LEAVING: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum InspectionError {
    #[error("pid {0} has a probe already, of run {1}")]
    HasProbe(u32, String),
    #[error("cannot enter pid {0}: {1}")]
    Entry(u32, EntryError),
    #[error("{0}")]
    Recorder(#[from] io::Error),
}

/// Dropping it ends the inspection.
pub struct Inspection {
    recorder: Child,
    pub run: Run,
}

impl Inspection {
    /// `arguments` are those of `inspect`. The error is in the recorder's own words.
    pub fn start(arguments: impl IntoIterator<Item = OsString>) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["inspect", &format!("--{AS_RECORDER}")]).args(arguments).process_group(0);
        let mut recorder =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (folder, said) = read_folder(&mut recorder)?;
        let Some(folder) = folder else {
            recorder.wait()?;
            let said = String::from_utf8_lossy(&said);
            return Err(io::Error::other(said.trim().trim_start_matches("stormlog-tui: ")));
        };
        let run = Run::open(&folder).map_err(io::Error::other)?;
        Ok(Self { recorder, run })
    }

    /// For a row of a dashboard, which shows the outside figures already.
    pub fn of(process: ProcessIdentity, config: Option<PathBuf>) -> Result<Self, InspectionError> {
        let pid = process.pid;
        let job = RunningJob::find(pid).ok().filter(|job| job.identity == process);
        let job = job.ok_or(InspectionError::Entry(pid, EntryError::Ended))?;
        if let Some(run) = job.run() {
            return Err(InspectionError::HasProbe(pid, run.id));
        }
        job.pythons.map_err(|why| InspectionError::Entry(pid, why))?;
        let config = config.into_iter().flat_map(|file| ["--config".into(), file.into()]);
        Ok(Self::start([pid.to_string().into()].into_iter().chain(config))?)
    }
}

impl Drop for Inspection {
    fn drop(&mut self) {
        drop(self.recorder.stdin.take());
        detached::wait(&mut self.recorder, LEAVING);
    }
}
