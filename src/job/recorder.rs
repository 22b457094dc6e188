//! Setting up a run, starting its job, and closing it.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::archive::Archive;
use super::folder::{Run, Runs};
use super::kernel::Kernel;
use super::launch::{self, Streams, Unstartable};
use super::place::{Place, private_folder};
use super::remote::{self, Question, Status, Taken};
use super::trim;
use super::watch::{self, Input, Outcome, Watch};
use crate::config::Settings;
use crate::model::{Alert, CleanupLevel, CleanupOutcome, JobState, Process, Timestamp};
use crate::output::bundle::Shelf;
use crate::output::hooks::Hooks;
use crate::output::sink;
use crate::session::TrackerSession;
use crate::source::probe::{self, Probes};
use crate::source::{Control, Feed, Snapshot, Source};

/// Inputs that may wait. Past this the sockets fill, and the probes drop what they cannot send.
const BACKLOG: usize = 4096;
/// How long the end waits for a slow disk or hook.
const CLOSING: Duration = Duration::from_secs(15);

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
    inlet: Arc<Inlet>,
    inputs: mpsc::Receiver<Input>,
    kernel: Kernel,
}

/// The recorder's side of its session: events go in by the feed, and commands come out.
pub(super) struct Inlet {
    pub feed: OnceLock<Feed>,
    pub probes: Arc<Probes>,
    pub inputs: mpsc::SyncSender<Input>,
    /// Why there will be no probe, if that is known from the start.
    pub no_probe: Option<String>,
}

impl Recorder {
    /// Does all that can fail, short of starting the job.
    pub fn prepare(settings: &Settings, words: Vec<OsString>) -> Result<Self, String> {
        let private = private_folder()?;
        let texts: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let Place { runs, mut run, own_sink, note } =
            Place::find(settings, &Process::command_line(&texts), private.path())?;
        let mut notes = Vec::from_iter(note);
        run.hooks = Hooks::fingerprints(settings).collect();
        let abandon = |run: &Run, why: String| {
            run.delete();
            why
        };
        if settings.oom_dir.is_some() {
            Shelf::new(settings, run.folder.clone()).prepare().map_err(|why| abandon(&run, why))?;
        }
        let naming = crate::source::local_session(settings);
        let open = || sink::open(settings.sink.as_ref().unwrap_or(&run.sink()), settings.sink_max, &naming);
        let sink = own_sink.map_or_else(open, Ok).map_err(|why| abandon(&run, why))?;
        run.shared_sink = settings.sink.as_ref().and_then(|_| std::path::absolute(sink.name()).ok());

        let socket = private.path().join("probe");
        let kept_out = probe::flag_that_keeps_it_out(&texts).filter(|_| !settings.no_probe).map(|flag| {
            format!("python -{flag} keeps the probe out. Drop the flag to see allocated and reserved memory.")
        });
        notes.extend(kept_out.clone());
        let no_probe =
            kept_out.or(settings.no_probe.then(|| "--no-probe: driver and process figures only".to_owned()));
        // The state folder outlives the recorder, and other nodes may see it.
        let inject = |parent: &Path| probe::environment(parent, &socket, settings);
        let variables = if settings.no_probe {
            Ok(Vec::new())
        } else {
            inject(runs.0.parent().unwrap_or(&runs.0)).or_else(|_| inject(private.path()))
        };
        let unusable = |error: std::io::Error| {
            abandon(
                &run,
                format!("cannot use {}: {error}; set TMPDIR to a folder with room", private.path().display()),
            )
        };
        let variables = variables.map_err(unusable)?;
        let (sender, inputs) = mpsc::sync_channel(BACKLOG);
        let heard = sender.clone();
        let probes =
            Probes::listen(&socket, move |what| _ = heard.send(Input::Probe(what))).map_err(unusable)?;
        let inlet = Arc::new(Inlet { feed: OnceLock::new(), probes, inputs: sender, no_probe });

        let own = Settings { sink: None, event_capacity: settings.oom_events, ..settings.clone() };
        let session = Arc::new(TrackerSession::new(&own, vec![Box::new(Arc::clone(&inlet))]));
        session.record_to(sink);
        let asked = Arc::clone(&session);
        remote::serve(private.path(), move |question| answer(&asked, question)).map_err(unusable)?;
        session.begin().map_err(|error| abandon(&run, error.0))?;
        let kernel = Kernel::begin(run.recorder_pid);
        Ok(Self {
            session,
            run,
            notes,
            settings: own,
            words,
            runs,
            private,
            variables,
            inlet,
            inputs,
            kernel,
        })
    }

    pub fn start(&mut self, streams: Streams) -> Result<Child, Unstartable> {
        let inputs = self.inlet.inputs.clone();
        let leave = move || _ = inputs.send(Input::Leave);
        let job = launch::start(&self.words, &self.variables, streams, &self.run.output(), leave)
            .inspect_err(|_| self.abandon())?;
        if streams == Streams::Logged {
            trim::start(self.run.output());
        }
        self.run.job_pid = job.id();
        self.save();
        Ok(job)
    }

    /// Leaves no trace of a run whose job never started.
    pub fn abandon(&self) {
        self.session.close(CLOSING);
        self.run.delete();
    }

    /// Records until the job ends or the recorder must leave, and gives the run as it then stands.
    /// `tell` gets each new warning.
    pub fn watch(mut self, mut job: Child, tell: &dyn Fn(&str)) -> Run {
        self.settings.pid = Some(job.id());
        // Before the job is reaped, so that its pid cannot be another's.
        let sampler = watch::start_sampler(&self.settings, None, &self.inlet);
        let ended = self.inlet.inputs.clone();
        let waiter = std::thread::spawn(move || {
            let state = job.wait().map_or(JobState::Lost, JobState::from);
            ended.send(Input::Ended(state.clone())).ok();
            state
        });
        // Under srun a thousand recorders start at once, and one of them is enough.
        let (runs, budget, own) = (self.runs.clone(), self.settings.runs_max, self.run.id.clone());
        let pruner =
            (self.settings.identity.rank == 0).then(|| std::thread::spawn(move || runs.prune(budget, &own)));

        let archive =
            Archive::new(Shelf::new(&self.settings, self.run.folder.join("oom")), self.private.path().into());
        let watch =
            Watch::new(&self.run, &self.settings, &self.session, &self.inlet, archive, self.kernel, tell);
        let inputs = self.inputs;
        // Even a fault of ours must not cost the job its exit status.
        let outcome = catch_unwind(AssertUnwindSafe(move || watch.until_the_end(&inputs)));
        sampler.iter().for_each(Feed::close);
        let (state, ended) = match outcome {
            Ok(Outcome::Left) => (JobState::Lost, None),
            _ => (waiter.join().unwrap_or(JobState::Lost), Some(Timestamp::now())),
        };

        self.session.review();
        let verdict = self.session.read(|tracked| {
            let findings = tracked.analyst.findings().iter();
            let fatal = findings.filter(|found| found.is_fatal());
            fatal.min_by_key(|found| found.time).map(|found| found.message.clone())
        });
        self.session.close(CLOSING);
        self.session.hook_losses().iter().for_each(|loss| tell(loss));
        let run = Run { ended, state, verdict, ..self.run };
        if let Err(error) = run.save() {
            tell(&format!("cannot note the run's end in {}: {error}", run.folder.display()));
        }
        let began = Instant::now();
        while pruner.as_ref().is_some_and(|pruner| !pruner.is_finished()) && began.elapsed() < remote::PROMPT
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        run
    }

    fn save(&mut self) {
        if let Err(error) = self.run.save() {
            self.notes.push(format!(
                "cannot write to {}: {error}; `attach` will not find this run",
                self.run.folder.display()
            ));
        }
    }
}

fn answer(session: &TrackerSession, question: Question) -> Value {
    match question {
        Question::Status => {
            let unreachable = session.cleanup_unreachable();
            json!(session.read(|tracked| Status {
                note: tracked.job.as_ref().and_then(|job| job.note.clone()),
                unreachable,
                thresholds: tracked.thresholds.clone(),
                processes: tracked.processes.to_vec(),
                warnings: tracked.warnings(),
            }))
        }
        Question::Thresholds(thresholds) => json!(session.set_thresholds(thresholds).is_ok()),
        Question::CleanUp(level) => json!(session.clean_up_in_detail(level)),
        Question::Snapshot => {
            json!(session.snapshot().map(|taken| -> Taken { (taken.bundle, taken.sites, taken.note) }))
        }
    }
}

impl Source for Arc<Inlet> {
    fn start(&mut self, feed: Feed) {
        self.feed.set(feed).ok();
    }

    fn control(&self) -> Option<Arc<dyn Control>> {
        Some(Arc::<Inlet>::clone(self))
    }
}

impl Control for Inlet {
    fn has_own_watchdog(&self) -> bool {
        false
    }

    fn unreachable(&self) -> Option<String> {
        let why = self.no_probe.as_deref().unwrap_or("none has connected");
        (!self.probes.is_connected()).then(|| format!("a cleanup needs the probe inside the job ({why})"))
    }

    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        self.probes.clean_up(level)
    }

    fn snapshot(&self) -> Result<Snapshot, String> {
        let (reply, taken) = mpsc::channel();
        self.inputs.send(Input::Snapshot(self.probes.snapshot(), reply)).ok();
        taken.recv().map_err(|_| "the job has ended".to_owned())?
    }

    fn alert(&self, alert: &Alert) {
        self.probes.alert(alert);
    }
}
