//! Setting up a run, starting its job, and closing it.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::bundles::Bundles;
use super::context::RunContext;
use super::disk::DiskThread;
use super::entering::Entering;
use super::event_loop::{EventLoop, LoopEnd};
use super::failures::Failures;
use super::kernel::KernelMonitor;
use super::probing::Probing;
use super::source::{LoopInput, RecorderSource};
use super::storage::{RunStorage, StorageError};
use super::subject::{Job, Streams, Subject};
use super::target::{OutputFile, Target};
use super::{answers, log};
use crate::collect::process::own_slurm_task;
use crate::config::Settings;
use crate::job::control::ControlRequest;
use crate::job::folder::{Run, Runs};
use crate::job::launch::{self, CaughtSignals, Unstartable};
use crate::job::logger::{InputPipe, Logger, Pipes};
use crate::job::{inherited, socket};
use crate::model::text::span;
use crate::model::{JobState, Timestamp};
use crate::output::bundle::BundleFolder;
use crate::output::hooks::Hooks;
use crate::probe::{EntryFolder, Probes};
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

/// A run whose job is about to start.
pub struct Recorder {
    pub session: Arc<TrackerSession>,
    pub run: Run,
    /// What the user should know before the job starts.
    pub notes: Vec<String>,
    settings: Settings,
    subject: Subject,
    runs: Runs,
    _private: TempDir,
    probing: Probing,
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
    pub fn prepare(settings: &Settings, subject: Subject) -> Result<Self, SetUpError> {
        inherited::survive_file_size_limit();
        let (settings, (ready, prepared)) = (settings.clone(), mpsc::channel());
        let set_up = move || {
            if let Err(mpsc::SendError(Ok(late))) = ready.send(Self::set_up(&settings, subject)) {
                late.abandon();
            }
        };
        std::thread::Builder::new().spawn(set_up).map_err(SetUpError::Thread)?;
        prepared.recv_timeout(SET_UP_TIMEOUT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => SetUpError::Timeout,
            mpsc::RecvTimeoutError::Disconnected => SetUpError::Panicked,
        })?
    }

    fn set_up(settings: &Settings, subject: Subject) -> Result<Self, SetUpError> {
        let private = socket::private_folder().map_err(SetUpError::NoSocketFolder)?;
        let (streams, running) = match &subject {
            Subject::Command(_, streams) => (Some(*streams), None),
            Subject::Running(job) => (None, Some(job.identity.pid)),
        };
        // A running job need not be of the step that we are in.
        let slurm = own_slurm_task().filter(|_| running.is_none()).map(|task| task.job);
        let RunStorage { runs, mut run, sink, mut warnings } =
            RunStorage::find(settings, &subject.command(), private.path(), slurm.as_ref())
                .map_err(SetUpError::Storage)?;
        run.is_inspection = running.is_some();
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

        let probing = Probing::of(&subject, settings, &runs, private.path());
        let (mut notes, no_probe) = (Vec::from_iter(probing.note.clone()), probing.no_probe.clone());
        warnings.extend(probing.warning.clone());
        let unusable = |cause| abandon(SetUpError::Socket { folder: private.path().into(), cause });
        let (sender, inputs) = mpsc::sync_channel(BACKLOG);
        let received = sender.clone();
        let probes = Probes::listen(&probing.socket(), probing.uid(), move |what| {
            _ = received.send(LoopInput::Probe(what));
        })
        .map_err(unusable)?;
        probing.entry.iter().try_for_each(EntryFolder::hand_over).map_err(unusable)?;
        let source = Arc::new(RecorderSource { feed: OnceLock::new(), probes, inputs: sender, no_probe });

        let logger = (streams == Some(Streams::Logged)).then(|| Logger::start(&run)).transpose();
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
        let kernel = KernelMonitor::begin(running.unwrap_or(run.recorder_pid));
        notes.extend((kernel.counters.kills_whole_group && running.is_none()).then(|| {
            format!(
                "memory.oom.group is set, so running out of memory will kill the recorder along with the job. \
                 Afterwards, run: stormlog-tui report {}",
                run.handle()
            )
        }));
        let output = streams.and_then(|streams| match streams {
            Streams::Logged => Some(OutputFile { path: run.output(), start: 0 }),
            Streams::Inherited => OutputFile::of_standard_error(),
        });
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
            subject,
            runs,
            _private: private,
            probing,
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

    /// What tells the recorder to leave a job that goes on.
    pub fn leaver(&self) -> impl Fn() + Send + use<> {
        let inputs = self.source.inputs.clone();
        move || _ = inputs.send(LoopInput::Leave)
    }

    pub fn start(&mut self) -> Result<Job, Unstartable> {
        let (leave, inputs, variables) = (self.leaver(), self.source.inputs.clone(), &self.probing.variables);
        let as_job = |child: Child| (child.id(), Job::Child(Mutex::new(child)));
        let job = match (&self.subject, self.pipes.take()) {
            (Subject::Running(job), _) => {
                self.signals.on_first(leave);
                inputs.send(LoopInput::Entry(job.identity.pid, self.source.no_probe.clone())).ok();
                Ok((job.identity.pid, Job::Running(job.identity)))
            }
            (Subject::Command(words, _), Some(pipes)) => {
                launch::start_logged(words, variables, &pipes, &self.signals, leave).map(as_job)
            }
            (Subject::Command(words, _), None) => {
                let on_signal = move |signal| _ = inputs.try_send(LoopInput::Signal(signal));
                launch::start_headless(words, variables, &self.signals, on_signal).map(as_job)
            }
        };
        let (pid, job) = job.inspect_err(|_| {
            self.logger.take().into_iter().for_each(Logger::finish);
            self.abandon();
        })?;
        tracing::info!(pid, command = ?self.run.command, sink = ?self.run.sink(), "the job started");
        (self.run.job_pid, self.run.warnings) = (pid, self.session.warnings());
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
    pub fn record(self, job: Job, tell: &dyn Fn(&str)) -> Run {
        let tell = &|warning: &str| {
            tracing::warn!("{}", crate::model::text::clean(warning));
            tell(warning);
        };
        let disk = self.disk.clone();
        let (run, job) = (self.run.clone(), Arc::new(job));
        // A fault of ours, or a limit on threads, must not cost the job its exit status.
        let run = catch_unwind(AssertUnwindSafe(|| self.record_to_the_end(Arc::clone(&job), tell)))
            .unwrap_or_else(|_| {
                tell("the recorder has failed, and the job goes on");
                let state = if run.is_inspection { JobState::Inspected } else { job.wait() };
                let run = Run { state, ended: Some(Timestamp::now()), is_incomplete: true, ..run };
                run.save().ok();
                run
            });
        tracing::info!(state = %run.state, verdict = ?run.verdict, "the recorder ends");
        // Behind the last line of the log.
        disk.wait_for(socket::QUICK_TIMEOUT, || ());
        run
    }

    fn record_to_the_end(mut self, job: Arc<Job>, tell: &dyn Fn(&str)) -> Run {
        self.settings.pid = Some(self.run.job_pid);
        // Before the job is reaped, so that its pid cannot be another's.
        let sampler = self.source.start_sampler(&self.settings, None);
        let is_headless = self.logger.is_none();
        let (ended, logger) = (self.source.inputs.clone(), self.logger);
        let waiter = std::thread::spawn(move || {
            let state = job.wait();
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
            self.probing.folder.clone(),
        );
        let (pid, output) = (self.run.job_pid, self.output);
        let target =
            if self.run.is_inspection { Target::Inspected { pid } } else { Target::Spawned { pid, output } };
        let entering =
            self.probing.entry.map(|folder| Entering::start(pid, folder, Arc::clone(&self.source)));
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
        entering.into_iter().for_each(Entering::leave);
        let (state, ended) = match outcome {
            Ok(LoopEnd::JobEnded(state)) => (state, Some(Timestamp::now())),
            _ if self.run.is_inspection => (JobState::Inspected, Some(Timestamp::now())),
            Ok(LoopEnd::Left) => (JobState::Lost, None),
            Err(_) => (waiter.join().unwrap_or(JobState::Lost), Some(Timestamp::now())),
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
