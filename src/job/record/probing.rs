//! How the probe gets into a job, or why it does not.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::subject::{Subject, texts};
use crate::config::Settings;
use crate::job::folder::Runs;
use crate::job::running::RunningJob;
use crate::probe::{self, EntryFolder};

const SWITCHED_OFF: &str = "--no-probe: driver and process figures only";

#[derive(Default)]
pub struct Probing {
    /// The folder of the probes' socket, and of the files that they leave.
    pub folder: PathBuf,
    /// What a command is started with.
    pub variables: Vec<(&'static str, OsString)>,
    /// What a running job is entered with.
    pub entry: Option<EntryFolder>,
    /// Why there will be no probe.
    pub no_probe: Option<String>,
    /// For the user to read first, and for the whole run.
    pub note: Option<String>,
    pub warning: Option<String>,
}

impl Probing {
    pub fn of(subject: &Subject, settings: &Settings, runs: &Runs, private: &Path) -> Self {
        let plain = Self { folder: private.into(), ..Self::default() };
        match subject {
            _ if settings.no_probe => Self { no_probe: Some(SWITCHED_OFF.to_owned()), ..plain },
            Subject::Command(words, _) => plain.for_command(&texts(words), settings, runs),
            Subject::Running(job) => plain.for_running(job, settings),
        }
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("probe")
    }

    pub fn uid(&self) -> u32 {
        self.entry.as_ref().map_or_else(|| rustix::process::geteuid().as_raw(), |entry| entry.uid)
    }

    fn for_command(mut self, words: &[String], settings: &Settings, runs: &Runs) -> Self {
        self.note = probe::flag_that_keeps_it_out(words).map(|flag| {
            format!("python -{flag} keeps the probe out. Drop the flag to see allocated and reserved memory.")
        });
        // The state folder outlives the recorder, and other nodes may see it.
        let inject = |parent: &Path| probe::environment(parent, &self.socket(), settings);
        match inject(runs.0.parent().unwrap_or(&runs.0)).or_else(|_| inject(&self.folder)) {
            Ok(variables) => Self { variables, no_probe: self.note.clone(), ..self },
            Err(error) => {
                let why = format!("cannot install the probe: {error}. Set TMPDIR to a folder with room");
                Self { no_probe: Some(why.clone()), warning: Some(why), ..self }
            }
        }
    }

    fn for_running(self, job: &RunningJob, settings: &Settings) -> Self {
        let pid = job.identity.pid;
        match job.pythons.as_ref().map(|pythons| EntryFolder::for_process(pythons[0], &self.folder, settings))
        {
            Ok(Ok(entry)) => Self { folder: entry.path.clone(), entry: Some(entry), ..self },
            Ok(Err(error)) => Self {
                no_probe: Some(format!("cannot put the probe in the /tmp of pid {pid}: {error}")),
                ..self
            },
            Err(why) => Self { no_probe: Some(format!("cannot enter pid {pid}: {why}")), ..self },
        }
    }
}
