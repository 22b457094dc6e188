//! Setting up a run, starting its job, and closing it.

use std::ffi::OsString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::bundles::Bundles;
use super::disk::DiskThread;
use super::event_loop::{EventLoop, LoopEnd, RunContext};
use super::failures::Failures;
use super::kernel::KernelMonitor;
use super::source::{LoopInput, RecorderSource};
use super::storage::{RunStorage, StorageError};
use super::target::{OutputFile, Target};
use super::{answers, log};
use crate::config::Settings;
use crate::job::control::ControlRequest;
use crate::job::folder::{Run, Runs};
use crate::job::launch::{self, CaughtSignals, Unstartable};
use crate::job::logger::{InputPipe, Logger, Pipes};
use crate::job::{inherited, socket};
use crate::model::text::span;
use crate::model::{JobState, Process, Timestamp};
use crate::output::bundle::BundleFolder;
use crate::output::hooks::Hooks;
use crate::probe::{self, Probes};
use crate::session::{self, Tracked, TrackerSession};
use crate::source::Feed;
use crate::system::owned::Appender;

/// Inputs that may wait. Past this the sockets fill, and the probes drop what they cannot send.
const BACKLOG: usize = 4096;
/// How long the end waits for a slow disk or hook.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

/// How long the job's start waits for a file system that may never answer.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// Why nothing can be recorded.
#[derive(Debug, thiserror::Error)]
pub enum SetUpError {
    #[error("{0}; set XDG_STATE_HOME to a folder with room that you may write to")]
    Storage(StorageError),
    #[error("the state folder or the sink did not answer in {}", span(SET_UP_TIMEOUT))]
    Timeout,
    #[error("{0}")]
    NoSocketFolder(io::Error),
    #[error("cannot use {}: {cause}; set TMPDIR to another folder", folder.display())]
    Socket { folder: PathBuf, cause: io::Error },
    #[error("cannot keep the job's output: {0}")]
    Logger(io::Error),
    #[error("cannot catch signals: {0}")]
    Signals(io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Session(session::Error),
    #[error("the recorder failed to start")]
    Panicked,
}

/// Where the job's standard streams lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// It keeps the recorder's, and its process group.
    Inherited,
    /// To a logger, which dashboards read and write through.
    Logged,
}

/// A run whose job is about to start.
pub struct Recorder {
    pub session: Arc<TrackerSession>,
    pub run: Run,
    /// What the user should know before the job starts.
    pub notes: Vec<String>,
    settings: Settings,
    words: Vec<OsString>,
    runs: Runs,
    private: TempDir,
    variables: Vec<(&'static str, OsString)>,
    source: Arc<RecorderSource>,
    inputs: mpsc::Receiver<LoopInput>,
    kernel: KernelMonitor,
    disk: DiskThread,
    output: Option<OutputFile>,
    signals: CaughtSignals,
    logger: Option<Logger>,
    /// Until the job has them.
    pipes: Option<Pipes>,
    _lock: Option<Appender>,
}

impl Recorder {
    /// Does all that can fail, short of starting the job. Whatever can be done without becomes a
    /// warning of the session's, so an error means that nothing can be recorded.
    pub fn prepare(settings: &Settings, words: &[OsString], streams: Streams) -> Result<Self, SetUpError> {
        inherited::survive_file_size_limit();
        let (settings, words, (ready, prepared)) = (settings.clone(), words.to_vec(), mpsc::channel());
        let set_up = move || {
            if let Err(mpsc::SendError(Ok(late))) = ready.send(Self::set_up(&settings, words, streams)) {
                late.abandon();
            }
        };
        std::thread::Builder::new().spawn(set_up).map_err(SetUpError::Thread)?;
        prepared.recv_timeout(SET_UP_TIMEOUT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => SetUpError::Timeout,
            mpsc::RecvTimeoutError::Disconnected => SetUpError::Panicked,
        })?
    }

    fn set_up(settings: &Settings, words: Vec<OsString>, streams: Streams) -> Result<Self, SetUpError> {
        let private = socket::private_folder().map_err(SetUpError::NoSocketFolder)?;
        let texts: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let RunStorage { runs, mut run, sink, mut warnings } =
            RunStorage::find(settings, &Process::command_line(&texts), private.path())
                .map_err(SetUpError::Storage)?;
        run.hooks = Hooks::fingerprints(settings).collect();
        let disk = DiskThread::start();
        // A run is worth having without its log.
        log::start(&run.log(), &disk).ok();
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            run = run.id,
            pid = run.recorder_pid,
            "the recorder started"
        );
        let abandon = |why: SetUpError| {
            run.delete();
            why
        };
        let mut own = Settings { sink: None, event_capacity: settings.oom_events, ..settings.clone() };
        if own.oom_dir.is_some()
            && let Err(why) = BundleFolder::new(&own, run.folder.clone()).prepare()
        {
            own.oom_dir = None;
            warnings.push(format!("{why}. This run's bundles go to {}", run.folder.join("oom").display()));
        }

        let probe_socket = private.path().join("probe");
        let kept_out = probe::flag_that_keeps_it_out(&texts).filter(|_| !settings.no_probe).map(|flag| {
            format!("python -{flag} keeps the probe out. Drop the flag to see allocated and reserved memory.")
        });
        let mut notes = Vec::from_iter(kept_out.clone());
        let mut no_probe =
            kept_out.or(settings.no_probe.then(|| "--no-probe: driver and process figures only".to_owned()));
        // The state folder outlives the recorder, and other nodes may see it.
        let inject = |parent: &Path| probe::environment(parent, &probe_socket, settings);
        let variables = if settings.no_probe {
            Ok(Vec::new())
        } else {
            inject(runs.0.parent().unwrap_or(&runs.0)).or_else(|_| inject(private.path()))
        };
        let variables = variables.unwrap_or_else(|error| {
            let why = format!("cannot install the probe: {error}. Set TMPDIR to a folder with room");
            warnings.push(no_probe.insert(why).clone());
            Vec::new()
        });
        let unusable = |cause| abandon(SetUpError::Socket { folder: private.path().into(), cause });
        let (sender, inputs) = mpsc::sync_channel(BACKLOG);
        let received = sender.clone();
        let probes = Probes::listen(&probe_socket, move |what| _ = received.send(LoopInput::Probe(what)))
            .map_err(unusable)?;
        let source = Arc::new(RecorderSource { feed: OnceLock::new(), probes, inputs: sender, no_probe });

        let logger = (streams == Streams::Logged).then(|| Logger::start(&run)).transpose();
        let (logger, pipes) = logger.map_err(|error| abandon(SetUpError::Logger(error)))?.unzip();
        let session = Arc::new(TrackerSession::new(&own, vec![Box::new(Arc::clone(&source))]));
        session.record_to(sink);
        let (asked, input) =
            (Arc::clone(&session), pipes.as_ref().and_then(|pipes| InputPipe::of(&pipes.input)));
        let answer = move |request| answers::to(request, &asked, input);
        socket::serve(&run.control_socket(), ControlRequest::is_slow, answer).map_err(unusable)?;
        session.begin().map_err(|error| abandon(SetUpError::Session(error)))?;
        // Last, so that Ctrl-C still ends a set-up that hangs.
        let signals = CaughtSignals::catch().map_err(|error| abandon(SetUpError::Signals(error)))?;
        let kernel = KernelMonitor::begin(run.recorder_pid);
        notes.extend(kernel.counters.kills_whole_group.then(|| {
            format!(
                "memory.oom.group is set, so running out of memory will kill the recorder along with the job. \
                 Afterwards, run: stormlog-tui report {}",
                run.handle()
            )
        }));
        let output = match streams {
            Streams::Logged => Some(OutputFile { path: run.output(), start: 0 }),
            Streams::Inherited => OutputFile::of_standard_error(),
        };
        let recorder = Self {
            signals,
            kernel,
            disk,
            output,
            _lock: run.lock().ok(),
            session,
            run,
            notes,
            settings: own,
            words,
            runs,
            private,
            variables,
            source,
            inputs,
            logger,
            pipes,
        };
        for warning in warnings {
            recorder.warn(warning);
        }
        Ok(recorder)
    }

    /// Adds a warning that stands for the whole run.
    pub fn warn(&self, warning: String) {
        self.session.warn(&format!("set-up: {warning}"), Some(warning));
    }

    pub fn start(&mut self) -> Result<Child, Unstartable> {
        let inputs = self.source.inputs.clone();
        let job = match self.pipes.take() {
            Some(pipes) => {
                launch::start_logged(&self.words, &self.variables, &pipes, &self.signals, move || {
                    _ = inputs.send(LoopInput::Leave);
                })
            }
            None => launch::start_headless(&self.words, &self.variables, &self.signals, move |signal| {
                _ = inputs.try_send(LoopInput::Signal(signal));
            }),
        };
        let job = job.inspect_err(|_| {
            self.logger.take().into_iter().for_each(Logger::finish);
            self.abandon();
        })?;
        tracing::info!(pid = job.id(), command = ?self.run.command, sink = ?self.run.sink(), "the job started");
        (self.run.job_pid, self.run.warnings) = (job.id(), self.session.warnings());
        if let Err(error) = self.run.save() {
            let folder = self.run.folder.display();
            self.warn(format!("cannot write to {folder}: {error}; `attach` will not find this run"));
        }
        Ok(job)
    }

    /// Leaves no trace of a run whose job never started.
    fn abandon(&self) {
        self.session.close(CLOSE_TIMEOUT);
        self.run.delete();
    }

    /// Records until the job ends or the recorder must leave, and gives the run as it then stands.
    /// `tell` gets each new warning.
    pub fn record(self, job: Child, tell: &dyn Fn(&str)) -> Run {
        let tell = &|warning: &str| {
            tracing::warn!("{}", crate::model::text::clean(warning));
            tell(warning);
        };
        let disk = self.disk.clone();
        let (run, job) = (self.run.clone(), Arc::new(Mutex::new(job)));
        // A fault of ours, or a limit on threads, must not cost the job its exit status.
        let run = catch_unwind(AssertUnwindSafe(|| self.record_to_the_end(Arc::clone(&job), tell)))
            .unwrap_or_else(|_| {
                tell("the recorder has failed, and the job goes on");
                let run =
                    Run { state: wait(&job), ended: Some(Timestamp::now()), is_incomplete: true, ..run };
                run.save().ok();
                run
            });
        tracing::info!(state = %run.state, verdict = ?run.verdict, "the recorder ends");
        // Behind the last line of the log.
        disk.wait_for(socket::QUICK_TIMEOUT, || ());
        run
    }

    fn record_to_the_end(mut self, job: Arc<Mutex<Child>>, tell: &dyn Fn(&str)) -> Run {
        self.settings.pid = Some(self.run.job_pid);
        // Before the job is reaped, so that its pid cannot be another's.
        let sampler = self.source.start_sampler(&self.settings, None);
        let is_headless = self.logger.is_none();
        let (ended, logger) = (self.source.inputs.clone(), self.logger);
        let waiter = std::thread::spawn(move || {
            let state = wait(&job);
            logger.into_iter().for_each(Logger::finish);
            ended.send(LoopInput::Ended(state.clone())).ok();
            state
        });
        // Under srun a thousand recorders start at once, and one of them is enough.
        let (runs, budget, own) = (self.runs.clone(), self.settings.runs_max, self.run.clone());
        let pruner =
            (self.settings.identity.rank == 0).then(|| std::thread::spawn(move || runs.prune(budget, &own)));

        let bundles = Bundles::new(
            BundleFolder::new(&self.settings, self.run.folder.join("oom")),
            self.private.path().into(),
        );
        let target = Target::Spawned { pid: self.run.job_pid, output: self.output };
        let failures = Failures::new(target, self.kernel, bundles, self.disk.clone(), self.settings.interval);
        let context = RunContext {
            run: &self.run,
            settings: &self.settings,
            session: &self.session,
            source: &self.source,
            disk: &self.disk,
            tell,
            warns_early: is_headless && self.settings.stderr_warning.unwrap_or(self.run.slurm.is_some()),
        };
        let event_loop = EventLoop::new(context, failures);
        let inputs = self.inputs;
        // What has been recorded is closed in good order even after a fault.
        let outcome = catch_unwind(AssertUnwindSafe(move || event_loop.run(&inputs)));
        sampler.iter().for_each(Feed::close);
        let (state, ended) = match outcome {
            Ok(LoopEnd::Left) => (JobState::Lost, None),
            _ => (waiter.join().unwrap_or(JobState::Lost), Some(Timestamp::now())),
        };

        self.session.review();
        let verdict = self.session.read(Tracked::cause_of_death);
        self.session.close(CLOSE_TIMEOUT);
        self.session.hook_losses().iter().for_each(|loss| tell(loss));
        let (warnings, is_incomplete) =
            self.session.read(|tracked| (tracked.warnings(), tracked.sink.failed));
        let assessment = Some(self.session.read(|tracked| tracked.assessment().verdict()));
        let summary =
            self.session.read(Tracked::run_summaries).pop().filter(|summary| summary.slurm.is_some());
        let (slurm, figures) =
            summary.map_or((self.run.slurm.clone(), None), |it| (it.slurm, Some(it.figures)));
        let run =
            Run { ended, state, verdict, assessment, warnings, is_incomplete, slurm, figures, ..self.run };
        let saved = run.clone();
        let saved = self.disk.wait_for(CLOSE_TIMEOUT, move || saved.save());
        if let Err(error) = saved.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            tell(&format!("cannot note the run's end in {}: {error}", run.folder.display()));
        }
        let began = Instant::now();
        while pruner.as_ref().is_some_and(|pruner| !pruner.is_finished())
            && began.elapsed() < socket::QUICK_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        run
    }
}

/// A second caller gets the same answer.
fn wait(job: &Mutex<Child>) -> JobState {
    job.lock().wait().map_or(JobState::Lost, JobState::from)
}
