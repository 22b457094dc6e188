//! Runs on disk: a folder for each, described by its `run.json`.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::socket;
use super::trim;
use crate::collect::process::process_state;
use crate::model::text::did_you_mean;
use crate::model::{Bytes, JobState, RunFigures, RunId, RunSummary, SlurmJob, Timestamp, Verdict};
use crate::output::{bundle, sink};
use crate::source::host_name;
use crate::system::owned::{self, Appender, OwnedTree};

/// The version of a run's folder.
const SCHEMA: u32 = 1;
const RECORD: &str = "run.json";
/// Spaces after the record, so that its ending can be written in place on a disk that has filled.
const SPARE_ROOM: usize = 4096;
const LOG: &str = "recorder.log";
const LOCK: &str = "recorder.lock";
/// The files that we write at the top of a run's folder. A run with any other is never deleted.
const OWN_FILES: [&str; 5] = [RECORD, "output.log", LOG, LOCK, "logger.json"];
/// How often a recorder touches its record, for those who cannot reach its socket.
pub const HEARTBEAT: Duration = Duration::from_secs(20);
/// Network file systems cache a file's times for a minute.
const PRESUMED_DEAD: Duration = Duration::from_mins(5);
/// Each run counts for at least this much, which bounds their number too.
const LEAST_SIZE: Bytes = Bytes::mib(1);
/// Comes before the Slurm job's name in a run's id, so that a job is found with no file opened.
const JOB_IN_ID: &str = "-job";
const LIST_HINT: &str = "`stormlog-tui runs` lists them";

/// Why a run cannot be found or read.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: a newer stormlog-tui wrote it; upgrade this one", path.display())]
    Newer { path: PathBuf },
    #[error("there is no home folder to keep runs in; set XDG_STATE_HOME")]
    NoHome,
    #[error("there are no runs yet; start one with `stormlog-tui run -- python train.py`")]
    NoRuns,
    #[error("there is no run `{name}`; did you mean `{near}`?")]
    Misspelt { name: String, near: String },
    #[error("`{name}` is not a run; open a recording with `stormlog-tui --follow` or `report`")]
    NotARun { name: String },
    #[error("there is no run `{name}`; {LIST_HINT}")]
    Unknown { name: String },
    #[error("`{name}` fits {count} runs; {LIST_HINT}")]
    Ambiguous { name: String, count: usize },
    #[error(
        "there is no run of job {name}: it has not started yet, was not started with `stormlog-tui run`, \
         or kept its runs in another state folder (XDG_STATE_HOME); {LIST_HINT}"
    )]
    NoSuchJob { name: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub schema: u32,
    pub id: String,
    /// With secrets masked.
    pub command: String,
    pub host: String,
    pub recorder_pid: u32,
    pub job_pid: u32,
    #[serde(rename = "started_at_ns")]
    pub started: Timestamp,
    #[serde(rename = "ended_at_ns")]
    pub ended: Option<Timestamp>,
    pub state: JobState,
    /// The headline of its post-mortem.
    pub verdict: Option<String>,
    /// Its recorder's verdict, once that has ended.
    #[serde(default)]
    pub assessment: Option<Verdict>,
    /// The folder given with `--sink`, which may hold other runs too.
    pub shared_sink: Option<PathBuf>,
    /// The folder of its sockets.
    pub private: PathBuf,
    /// The fingerprints of the hooks that its recorder calls.
    #[serde(default)]
    pub hooks: Vec<u64>,
    /// What went wrong with its recording.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Whether its recording stopped before its job did.
    #[serde(default)]
    pub is_incomplete: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm: Option<SlurmJob>,
    /// Of a run in a Slurm job. While it runs they are as old as its last heartbeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<RunFigures>,
    /// Whether `inspect` has made it, of a job that was already running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inspection: bool,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Run {
    pub fn open(folder: &Path) -> Result<Self, RunError> {
        let path = folder.join(RECORD);
        let unreadable = |cause: io::Error| RunError::Unreadable { path: path.clone(), cause };
        let text = fs::read(&path).map_err(unreadable)?;
        let record: serde_json::Value =
            serde_json::from_slice(&text).map_err(|error| unreadable(error.into()))?;
        if record["schema"].as_u64().is_some_and(|schema| schema > SCHEMA.into()) {
            return Err(RunError::Newer { path });
        }
        let run = Self::deserialize(record).map_err(|error| unreadable(error.into()))?;
        Ok(Self { folder: folder.to_owned(), ..run })
    }

    pub fn save(&self) -> io::Result<()> {
        let (path, text) = (self.folder.join(RECORD), serde_json::to_string_pretty(self)?);
        owned::replace(&path, owned::in_own_folder, |out| write!(out, "{text}{:SPARE_ROOM$}", ""))
            .or_else(|error| owned::overwrite_json(&path, owned::in_own_folder, &text).or(Err(error)))
    }

    /// Adds what a reader has learnt, once the recorder has gone. It can be learnt again, so the disk is
    /// not waited for, and a folder that cannot be written to is no error.
    pub fn amend(&self) {
        if let Ok(text) = serde_json::to_vec_pretty(self) {
            owned::replace_unsynced(&self.folder.join(RECORD), owned::in_own_folder, &text).ok();
        }
    }

    /// For a run in a Slurm job.
    pub fn summary(&self) -> Option<RunSummary> {
        let slurm = self.slurm.clone()?;
        Some(RunSummary {
            job: slurm.name.clone(),
            run: Some(self.run_id()),
            slurm: Some(slurm),
            is_running: self.state == JobState::Running,
            exit_status: self.state.exit_code().map(i64::from),
            figures: self.figures.clone().unwrap_or(RunFigures { is_partial: true, ..RunFigures::default() }),
        })
    }

    pub fn run_id(&self) -> RunId {
        RunId(self.id.as_str().into())
    }

    /// The size of its sink's files.
    pub fn sink_size(&self) -> u64 {
        let files = fs::read_dir(self.sink()).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    /// Shows this host that the recorder lives, for as long as it keeps what this gives.
    pub fn lock(&self) -> io::Result<Appender> {
        let path = self.folder.join(LOCK);
        let file = Appender::create(&path)?;
        file.try_lock().inspect_err(|_| _ = owned::remove(&path, owned::in_own_folder))?;
        Ok(file)
    }

    /// Not every shared file system shows a lock to other hosts.
    fn is_unlocked(&self) -> bool {
        self.host == host_name()
            && fs::File::open(self.folder.join(LOCK)).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    /// A full disk still lets folders and empty files be made, and NFS tells of it only on a sync.
    pub fn check_room(&self) -> io::Result<()> {
        let mut trial = tempfile::tempfile_in(&self.folder)?;
        trial.write_all(&[b' '; 8192]).and_then(|()| trial.sync_data())
    }

    pub fn beat(&self) {
        let record = fs::File::open(self.folder.join(RECORD));
        record.and_then(|record| record.set_modified(SystemTime::now())).ok();
    }

    /// The run as it is now: a `running` one may have ended, or lost its recorder.
    #[must_use]
    pub fn refreshed(self) -> Self {
        if self.state != JobState::Running || self.is_here() && socket::is_listening(&self.control_socket()) {
            return self;
        }
        let is_unlocked = self.is_unlocked();
        // A recorder writes its ending before it goes, so this is read after the attempt to connect.
        let mut run = Self::open(&self.folder).unwrap_or(self);
        let beat = fs::metadata(run.folder.join(RECORD)).and_then(|record| record.modified());
        let beating = beat.is_ok_and(|beat| beat.elapsed().unwrap_or_default() < PRESUMED_DEAD);
        if run.state == JobState::Running && (is_unlocked || run.is_here() || !beating) {
            run.state = JobState::Lost;
        }
        run
    }

    /// Whether its sockets can be seen from here. Batch systems give each job a `/tmp` of its own.
    pub fn is_here(&self) -> bool {
        self.host == host_name() && self.private.exists()
    }

    /// A job that has lost its recorder may still write to its output.
    pub fn is_over(&self) -> bool {
        match self.state {
            JobState::Running => false,
            JobState::Lost if !self.is_inspection => {
                self.host != host_name() || process_state(self.job_pid) != Some(JobState::Running)
            }
            _ => true,
        }
    }

    /// What `attach` finds it by, as a word for a shell: its id or, outside the user's runs, its folder.
    pub fn handle(&self) -> String {
        if Runs::of_user().is_ok_and(|runs| runs.0.join(&self.id) == self.folder) {
            return self.id.clone();
        }
        let folder = self.folder.to_string_lossy();
        shlex::try_quote(&folder).map_or_else(|_| self.id.clone(), Into::into)
    }

    pub fn sink(&self) -> PathBuf {
        self.shared_sink.clone().unwrap_or_else(|| self.folder.join("sink"))
    }

    pub fn control_socket(&self) -> PathBuf {
        self.private.join("control")
    }

    /// The recorder's own log.
    pub fn log(&self) -> PathBuf {
        self.folder.join(LOG)
    }

    /// The job's output. There is none under `--headless`.
    pub fn output(&self) -> PathBuf {
        self.folder.join("output.log")
    }

    /// Deletes its folder, if that holds only what we wrote.
    pub fn delete(&self) {
        if let Some(files) = self.own_files() {
            self.remove(files);
        }
    }

    /// `None` if the user has made the folder theirs: by renaming or linking it, or by adding to it.
    fn own_files(&self) -> Option<OwnedTree> {
        let is_ours = |path: &Path| {
            let parts = path.strip_prefix(&self.folder).into_iter().flatten();
            match parts.map(|part| part.to_str().unwrap_or_default()).collect::<Vec<_>>()[..] {
                ["sink" | "oom"] => path.is_dir(),
                [name] => OWN_FILES.contains(&name),
                ["sink", _] => sink::is_own_file(path),
                ["oom", _] => bundle::is_own_bundle(path),
                // The bundle has been judged as a whole.
                ["oom", _, _] => true,
                _ => false,
            }
        };
        self.folder.file_name().filter(|name| **name == *self.id)?;
        OwnedTree::claim(&self.folder, is_ours)
    }

    fn remove(&self, files: OwnedTree) {
        files.remove(&[&bundle::PROOFS[..], &[RECORD]].concat()).ok();
        // A killed recorder leaves its sockets.
        if self.is_here() {
            owned::remove_socket_folder(&self.private);
        }
    }
}

/// The folder that holds a user's runs. Many hosts may share it.
#[derive(Clone, Debug)]
pub struct Runs(pub PathBuf);

impl Runs {
    pub fn of_user() -> Result<Self, RunError> {
        let state = crate::config::state_folder().ok_or(RunError::NoHome)?;
        Ok(Self(state.join("runs")))
    }

    /// Makes the folder of a new run, which is not yet saved.
    pub fn create(&self, command: String, private: &Path, slurm: Option<SlurmJob>) -> io::Result<Run> {
        // A job's output and command line are the user's own business.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let started = Timestamp::now();
        let stamp = started.format(&jiff::tz::TimeZone::system(), "%Y%m%d-%H%M%S");
        let job = slurm.as_ref().map(|job| format!("{JOB_IN_ID}{}", job.name)).unwrap_or_default();
        loop {
            let id = format!("{stamp}{job}-{}", &uuid::Uuid::new_v4().simple().to_string()[..4]);
            let folder = self.0.join(&id);
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                made => made?,
            }
            return Ok(Run {
                schema: SCHEMA,
                id,
                command,
                host: host_name(),
                recorder_pid: std::process::id(),
                job_pid: 0,
                started,
                ended: None,
                state: JobState::Running,
                verdict: None,
                assessment: None,
                shared_sink: None,
                private: private.to_owned(),
                hooks: Vec::new(),
                warnings: Vec::new(),
                is_incomplete: false,
                slurm,
                figures: None,
                is_inspection: false,
                folder,
            });
        }
    }

    pub fn folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The folders of the runs of a Slurm job, or of all tasks of an array.
    pub fn folders_of_job(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let is_its = move |id: &str| {
            let job = id.split_once(JOB_IN_ID).and_then(|(_, rest)| rest.split('-').next());
            job.is_some_and(|job| job == name || job.split('_').next() == Some(name))
        };
        self.folders().filter(move |folder| folder.file_name().and_then(OsStr::to_str).is_some_and(is_its))
    }

    /// The runs, the oldest first, and why any record could not be read.
    pub fn list(&self) -> (Vec<Run>, Vec<RunError>) {
        let (mut runs, mut faults) = (Vec::new(), Vec::new());
        for folder in self.folders().filter(|folder| folder.join(RECORD).exists()) {
            match Run::open(&folder) {
                Ok(run) => runs.push(run.refreshed()),
                Err(fault) => faults.push(fault),
            }
        }
        runs.sort_by_key(|run| run.started);
        (runs, faults)
    }

    /// The run with this id, start or end of an id, or folder. With no name, the latest live one,
    /// or else the latest.
    pub fn find(&self, name: Option<&str>) -> Result<Run, RunError> {
        let exact = name.into_iter().flat_map(|name| [self.0.join(name), name.into()]);
        if let Some(folder) = exact.into_iter().find(|folder| folder.join(RECORD).exists()) {
            return Run::open(&folder).map(Run::refreshed);
        }
        let runs = self.list().0;
        let Some(name) = name else {
            let latest = runs.into_iter().max_by_key(|run| (run.state == JobState::Running, run.started));
            return latest.ok_or(RunError::NoRuns);
        };
        let fitting: Vec<_> =
            runs.iter().filter(|run| run.id.starts_with(name) || run.id.ends_with(name)).collect();
        let near = did_you_mean(name, runs.iter().map(|run| run.id.as_str())).map(ToString::to_string);
        let name = name.to_owned();
        Err(match (&fitting[..], near) {
            ([run], _) => return Ok(Run::clone(run)),
            ([], Some(near)) => RunError::Misspelt { name, near },
            ([], None) if Path::new(&name).exists() => RunError::NotARun { name },
            ([], None) => RunError::Unknown { name },
            (several, _) => RunError::Ambiguous { name, count: several.len() },
        })
    }

    /// Deletes the oldest ended runs while the ended ones hold more than `budget`, but not the latest.
    /// The caller's `own` run does not count, since a short one can end before this lists them.
    /// Nor do the others of its Slurm job or array, or one that the user has made theirs.
    pub fn prune(&self, budget: Bytes, own: &Run) {
        let mut held = 0;
        let is_own = |run: &Run| {
            run.id == own.id
                || run.slurm.as_ref().zip(own.slurm.as_ref()).is_some_and(|(a, b)| a.array() == b.array())
        };
        let ended = self.list().0.into_iter().rev().filter(|run| !is_own(run) && run.is_over());
        for (index, (files, run)) in ended.filter_map(|run| Some((run.own_files()?, run))).enumerate() {
            held += files.bytes.saturating_sub(trim::freed(&run.output())).max(LEAST_SIZE.0);
            if held > budget.0 && index > 0 {
                run.remove(files);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(runs: &Runs, state: JobState) -> Run {
        let run = Run {
            state,
            host: "elsewhere".into(),
            ..runs.create("train".into(), Path::new("/none"), None).unwrap()
        };
        run.save().unwrap();
        run
    }

    #[test]
    fn a_run_on_another_host_lives_by_its_heartbeat() {
        let folder = tempfile::tempdir().unwrap();
        let run = add(&Runs(folder.path().into()), JobState::Running);
        assert_eq!(run.clone().refreshed().state, JobState::Running);
        let record = fs::File::options().write(true).open(run.folder.join(RECORD)).unwrap();
        record.set_modified(SystemTime::now() - PRESUMED_DEAD).unwrap();
        assert_eq!(run.clone().refreshed().state, JobState::Lost);
        run.beat();
        assert_eq!(run.refreshed().state, JobState::Running);
    }

    #[test]
    fn pruning_spares_live_runs_newer_formats_and_other_folders() {
        let folder = tempfile::tempdir().unwrap();
        let runs = Runs(folder.path().into());
        let newer = Run { schema: SCHEMA + 1, ..add(&runs, JobState::Exited(0)) };
        newer.save().unwrap();
        fs::create_dir(runs.0.join("notes")).unwrap();
        let states = [JobState::Running, JobState::Exited(0), JobState::Signalled(9), JobState::Exited(1)];
        let made = states.map(|state| add(&runs, state));
        runs.prune(Bytes::mib(2), &made[3]);
        assert!(made.iter().all(|run| run.folder.exists()), "its own run has ended, and does not count");
        runs.prune(Bytes::mib(2), &made[0]);
        assert_eq!(made.each_ref().map(|run| run.folder.exists()), [true, false, true, true]);
        runs.prune(Bytes(1), &made[0]);
        assert_eq!(made.each_ref().map(|run| run.folder.exists()), [true, false, false, true]);
        assert!(runs.0.join("notes").exists() && runs.list().1[0].to_string().contains("upgrade"));
    }
}
