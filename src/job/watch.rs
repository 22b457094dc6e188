//! The recorder's loop: what the probes, the samplers and the kernel say goes to the session, and
//! signs of trouble to the judge.

mod rulings;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::archive::Archive;
use super::folder::{HEARTBEAT, Run};
use super::judge::Judge;
use super::kernel::Kernel;
use super::recorder::Inlet;
use crate::config::Settings;
use crate::format::probe::{Body, Message, Profiles, Raised, VERSION};
use crate::model::text::{count, span};
use crate::model::{JobState, JobView, Now, Process, SkippedLine};
use crate::session::TrackerSession;
use crate::source::probe::{Heard, Link, Roster, Witness};
use crate::source::sampler::Sampler;
use crate::source::{Feed, Snapshot, Source, Update};

const TICK: Duration = Duration::from_millis(500);
const NO_PROBE_AFTER: Duration = Duration::from_secs(10);
const NO_PROBE: &str = "No probe has connected: showing driver and process figures only. The job may not be \
    Python, or something resets PYTHONPATH (a wrapper, sudo, a container, another node).";
/// A DataLoader reports its worker's death within 5 s. A kill that nobody has reported by now is
/// put down to whichever process left at that time.
const UNREPORTED: Duration = Duration::from_secs(8);
/// How long the last words of processes that have ended are waited for.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub enum Input {
    Probe(Heard),
    /// From the job's sampler or, with a link, from that process's own.
    Outside(Option<Link>, Vec<Update>),
    Snapshot(Profiles, mpsc::Sender<Result<Snapshot, String>>),
    Ended(JobState),
    /// The recorder has been told to stop, and the job may go on.
    Leave,
}

/// Why the watch is over.
pub enum Outcome {
    JobEnded,
    Left,
}

pub struct Watch<'a> {
    run: &'a Run,
    settings: &'a Settings,
    session: &'a TrackerSession,
    inlet: &'a Inlet,
    tell: &'a dyn Fn(&str),
    roster: Roster,
    judge: Judge,
    kernel: Kernel,
    archive: Archive,
    view: JobView,
    began: Duration,
    processes: Vec<Process>,
    /// The processes that left the job lately, and when.
    departed: VecDeque<(Duration, Process)>,
    /// What the processes said of their memory as they ended, under `--profile-on-stop`.
    last_profiles: Option<Profiles>,
    told: BTreeSet<String>,
    must_leave: bool,
}

/// Samples the tree of `settings.pid`, for as long as the feed that this gives stays open.
pub fn start_sampler(settings: &Settings, link: Option<Link>, inlet: &Inlet) -> Option<Feed> {
    let inputs = inlet.inputs.clone();
    let feed = Feed::new(inlet.feed.get()?.session().clone(), move |updates| {
        _ = inputs.send(Input::Outside(link, updates));
    });
    Sampler::new(settings).ok()?.start(feed.clone());
    Some(feed)
}

impl<'a> Watch<'a> {
    pub fn new(
        run: &'a Run,
        settings: &'a Settings,
        session: &'a TrackerSession,
        inlet: &'a Arc<Inlet>,
        archive: Archive,
        kernel: Kernel,
        tell: &'a dyn Fn(&str),
    ) -> Self {
        let job = crate::source::local_session(settings);
        let (on_host, outlet) = (
            Settings { backend: crate::collect::CPU, devices: Vec::new(), ..settings.clone() },
            Arc::clone(inlet),
        );
        let sample = move |link, pid| {
            start_sampler(&Settings { pid: Some(pid), ..on_host.clone() }, Some(link), &outlet)
        };
        let began = Now::read().steady;
        Self {
            roster: Roster::new(&job, settings, inlet.no_probe.is_none(), began, Box::new(sample)),
            judge: Judge::default(),
            view: JobView {
                id: run.id.clone(),
                command: run.command.clone(),
                state: JobState::Running,
                note: None,
            },
            processes: Vec::new(),
            departed: VecDeque::new(),
            last_profiles: None,
            told: BTreeSet::new(),
            must_leave: false,
            run,
            settings,
            session,
            inlet,
            tell,
            kernel,
            archive,
            began,
        }
    }

    pub fn until_the_end(mut self, inputs: &mpsc::Receiver<Input>) -> Outcome {
        let (mut next_tick, mut next_beat) = (Duration::ZERO, self.began + HEARTBEAT);
        while self.view.state == JobState::Running {
            if self.must_leave {
                self.roster.stop_all("the recorder was told to stop, and the job goes on", None);
                self.flush();
                return Outcome::Left;
            }
            let first = inputs.recv_timeout(next_tick.saturating_sub(Now::read().steady)).ok();
            first.into_iter().chain(inputs.try_iter().take(256)).for_each(|input| self.take(input));
            let now = Now::read().steady;
            if now >= next_tick && self.view.state == JobState::Running {
                next_tick = now + TICK;
                self.hold_hearing(now);
                self.update_note(now);
            }
            if now >= next_beat {
                next_beat = now + HEARTBEAT;
                self.run.beat();
            }
            self.flush();
        }
        self.finish(inputs);
        Outcome::JobEnded
    }

    fn finish(&mut self, inputs: &mpsc::Receiver<Input>) {
        let ended = Now::read();
        loop {
            let heard_all = self.inlet.probes.has_heard_the_dead();
            inputs.try_iter().take(8192).for_each(|input| self.take(input));
            if heard_all || Now::read().steady > ended.steady + LAST_WORDS {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let (link, now) = (self.roster.link_of(self.run.job_pid), Now::read());
        let witness = link.and_then(|link| self.roster.witness(link));
        let witness = witness.unwrap_or(Witness { pid: self.run.job_pid, ..Witness::default() });
        self.judge.ended(link, witness, Some(self.view.state.clone()), now.wall, now.steady);
        // Before the hearing, which lets go of the processes.
        if let Some(profiles) = self.last_profiles.take().filter(|_| self.view.state == JobState::Exited(0)) {
            let taken = self.snapshot(&profiles).map(|Snapshot { bundle, note, .. }| {
                format!(
                    "the memory profile is in {}{}",
                    bundle.display(),
                    note.map(|note| format!(" ({note})")).unwrap_or_default()
                )
            });
            (self.tell)(&taken.unwrap_or_else(|why| why));
        }
        self.hold_hearing(now.steady);
        self.roster.close(&self.view.state);
        self.flush();
        self.tell_warnings();
    }

    fn take(&mut self, input: Input) {
        let now = Now::read();
        match input {
            Input::Probe(Heard::Message(link, message)) => self.hear(link, message, now.steady),
            Input::Probe(Heard::Skipped(reason)) => {
                let line = self.session.read(|tracked| tracked.skipped_lines) + 1;
                let examples = vec![SkippedLine { path: "the probe's socket".to_owned(), line, reason }];
                self.roster.out.push(Update::Skipped { count: 1, examples });
            }
            Input::Probe(Heard::Closed(link, state)) => {
                self.roster.disconnected(link);
                if let Some(witness) = self.roster.witness(link) {
                    self.judge.ended(Some(link), witness, state, now.wall, now.steady);
                }
            }
            Input::Outside(link, updates) => {
                for update in updates {
                    self.see(link, update, now.steady);
                }
            }
            Input::Snapshot(profiles, reply) => _ = reply.send(self.snapshot(&profiles)),
            Input::Ended(state) => self.view.state = state,
            Input::Leave => self.must_leave = true,
        }
    }

    fn hear(&mut self, link: Link, Message { time, body }: Message, now: Duration) {
        self.roster.heard(link, now);
        let mut raised = None;
        match body {
            Body::Hello { v: VERSION, pid, ppid, launcher } => {
                self.roster.hello(link, pid, ppid, &launcher, now);
            }
            Body::Hello { .. } => {
                self.warn("probe", Some("the job's own copy of stormlog_probe is of another version; replace it with the output of `stormlog-tui probe`".into()));
            }
            Body::Device(facts) => self.roster.device(link, facts),
            Body::Sample { dropped, devices } => {
                if dropped > 0 {
                    self.warn(
                        "dropped",
                        Some(format!(
                            "the probe dropped {}, since the recorder did not keep up",
                            count(dropped, "message")
                        )),
                    );
                }
                raised = self
                    .roster
                    .sample(link, time, devices)
                    .map(|device| Raised { device: Some(device), ..Raised::default() });
            }
            Body::Phase(change) => self.roster.phase(link, time, &change),
            Body::Oom(report) => raised = Some(*report),
            Body::OomProfile(profiles) => {
                self.judge.profiled(link, profiles).iter().for_each(|spare| self.archive.discard(spare));
            }
            Body::Health { key, error } => {
                self.warn(
                    &format!("probe {}", &key[..key.floor_char_boundary(32)]),
                    error.map(|error| format!("in the job, {key} fails: {error}")),
                );
            }
            Body::SnapshotResult { profiles, .. } => {
                self.last_profiles.get_or_insert_default().absorb(profiles);
            }
            Body::Bye => self.roster.bye(link, time),
            Body::CleanupResult(_) | Body::Unknown => {}
        }
        if let Some((raised, witness)) = raised.and_then(|raised| Some((raised, self.roster.witness(link)?)))
        {
            self.judge.raised(link, witness, time, raised, now);
        }
    }

    fn see(&mut self, link: Option<Link>, update: Update, now: Duration) {
        match update {
            Update::Events { events, .. } => self.roster.outside(link, events, now),
            _ if link.is_some() => {}
            Update::Processes(processes) => {
                self.roster.processes(&processes, now);
                let before = std::mem::replace(&mut self.processes, processes.clone());
                let left =
                    |old: &Process| old.name.is_some() && processes.iter().all(|new| new.pid != old.pid);
                self.departed.extend(before.into_iter().filter(left).map(|process| (now, process)));
                self.departed.retain(|(when, _)| now < *when + 2 * UNREPORTED);
                self.roster.out.push(Update::Processes(processes));
            }
            // The job's end, and the lack of an accelerator, are told in other ways.
            Update::Warning { topic, .. } if topic == "pid" || topic == "fallback" => {}
            other => self.roster.out.push(other),
        }
    }

    fn update_note(&mut self, now: Duration) {
        let silence = self.roster.silence(now);
        let note = if self.roster.has_devices() && silence <= self.patience() {
            None
        } else if silence > self.patience() {
            Some(format!(
                "Probe silent for {}, process alive: it is stopped, or a call holds the GIL",
                span(silence)
            ))
        } else if self.inlet.probes.is_connected() {
            let metal =
                if cfg!(target_os = "macos") { " (set STORMLOG_PROBE_MPS=1 to sample Metal)" } else { "" };
            Some(format!("Probe connected; no accelerator in use yet{metal}"))
        } else if self.roster.is_awaiting_probe() && now > self.began + NO_PROBE_AFTER {
            self.tell_once(NO_PROBE);
            Some(NO_PROBE.to_owned())
        } else {
            self.inlet.no_probe.clone()
        };
        if note != self.view.note {
            self.view.note = note;
            self.roster.out.push(Update::Job(self.view.clone()));
        }
        self.tell_warnings();
    }

    fn patience(&self) -> Duration {
        3 * self.settings.interval + Duration::from_secs(2)
    }

    fn tell_warnings(&mut self) {
        self.session.warnings().iter().for_each(|warning| self.tell_once(warning));
    }

    /// A warning whose count has risen is not a new one.
    fn tell_once(&mut self, warning: &str) {
        if self.told.len() < 20
            && self.told.insert(warning.replace(|c: char| c.is_ascii_digit() || c == ',', ""))
        {
            (self.tell)(warning);
        }
    }

    fn warn(&mut self, topic: &str, text: Option<String>) {
        self.roster.out.push(Update::Warning { topic: topic.to_owned(), text });
    }

    fn flush(&mut self) {
        if let Some(feed) = self.inlet.feed.get().filter(|_| !self.roster.out.is_empty()) {
            feed.send(self.roster.out.drain(..));
        }
    }
}
