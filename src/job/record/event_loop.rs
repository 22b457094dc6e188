//! The recorder's loop: figures go to the job's sessions, and signs of trouble to its failures.

mod messages;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::process::Signal;

use super::cause::FailureReport;
use super::censuses::LatestCensuses;
use super::context::RunContext;
use super::failures::Failures;
use super::notices::Notices;
use super::sessions::JobSessions;
use super::slurm::SlurmWatch;
use super::snapshots::PendingSnapshot;
use super::source::LoopInput;
use super::user_messages::UserMessages;
use crate::analysis::oom::Figures;
use crate::config::Settings;
use crate::format::probe::Profiles;
use crate::job::folder::{HEARTBEAT, Run};
use crate::model::{
    CallSite, Census, Event, Extras, JobState, JobView, Memory, Now, RunFigures, RunId, Timestamp,
};
use crate::probe::Link;
use crate::session::Tracked;
use crate::source::Update;
use crate::source::sampler::LastSample;
use crate::store::Cursor;

const TICK: Duration = Duration::from_millis(500);
/// How long the last messages of processes that have ended are waited for.
const LAST_MESSAGES: Duration = Duration::from_secs(3);
/// A batch system sends SIGKILL within this time of its SIGTERM.
const GRACE_PERIOD: Duration = Duration::from_mins(10);

/// Why the loop is over.
pub enum LoopEnd {
    JobEnded(JobState),
    Left,
}

pub struct EventLoop<'a> {
    context: RunContext<'a>,
    sessions: JobSessions,
    failures: Failures,
    notices: Notices,
    censuses: LatestCensuses,
    /// How many segments of the sink had been filled when the censuses were last repeated.
    rollovers: u64,
    view: JobView,
    began: Duration,
    /// What the processes said of their memory as they ended, under `--profile-on-stop`.
    last_profiles: Option<Profiles>,
    last_sample: LastSample,
    last_sigterm: Option<Duration>,
    messages: UserMessages<'a>,
    must_leave: bool,
    slurm: Option<SlurmWatch>,
    /// Those that `run.json` has.
    saved_figures: Option<RunFigures>,
    /// How the job's own process ended, as seen when its probe's socket closed.
    status_seen: Option<JobState>,
}

impl<'a> EventLoop<'a> {
    pub fn new(context: RunContext<'a>, failures: Failures) -> Self {
        let RunContext { run, settings, source, .. } = context;
        let on_host = Settings { backend: crate::collect::CPU, devices: Vec::new(), ..settings.clone() };
        let (expects_probe, source) = (source.no_probe.is_none(), Arc::clone(source));
        let sample = move |link, pid| {
            source.start_sampler(&Settings { pid: Some(pid), ..on_host.clone() }, Some(link))
        };
        let (id, job) = (RunId(run.id.as_str().into()), crate::source::local_session(settings));
        let began = Now::read().steady;
        Self {
            context,
            sessions: JobSessions::new(&id, &job, settings, expects_probe, began, Box::new(sample)),
            failures,
            notices: Notices::default(),
            censuses: LatestCensuses::default(),
            rollovers: 0,
            view: JobView::new(&run.id, &run.command, JobState::Running),
            began,
            last_profiles: None,
            last_sample: LastSample::default(),
            last_sigterm: None,
            messages: UserMessages::new(context, began),
            must_leave: false,
            slurm: SlurmWatch::begin(run.started).filter(|_| !run.is_inspection),
            status_seen: None,
            saved_figures: None,
        }
    }

    pub fn run(mut self, inputs: &mpsc::Receiver<LoopInput>) -> LoopEnd {
        let (mut next_tick, mut next_beat) = (Duration::ZERO, self.began + HEARTBEAT);
        while self.view.state == JobState::Running {
            if self.must_leave {
                self.leave();
                return LoopEnd::Left;
            }
            let first = inputs.recv_timeout(next_tick.saturating_sub(Now::read().steady)).ok();
            first.into_iter().chain(inputs.try_iter().take(256)).for_each(|input| self.take(input));
            let now = Now::read();
            self.notices.check_stall(now.steady, &mut self.sessions);
            if now.steady >= next_tick && self.view.state == JobState::Running {
                next_tick = now.steady + TICK;
                let reports = self.failures.check(now).unwrap_or_default();
                self.record(reports);
                self.sessions.forget_ended(|link| self.failures.causes.awaits(link));
                self.update_note(now.steady);
                self.repeat_for_new_segment(now);
                self.messages.warn_early(self.slurm.as_ref());
            }
            if now.steady >= next_beat {
                next_beat = now.steady + HEARTBEAT;
                self.beat();
            }
            self.flush();
        }
        self.finish(inputs);
        LoopEnd::JobEnded(self.view.state)
    }

    fn leave(&mut self) {
        if self.context.run.is_inspection {
            if self.sessions.is_awaiting_probe() {
                Notices::never_answered(&mut self.sessions);
            }
            self.sessions.bye_to_all(Timestamp::now());
            self.sessions.stop_all("the inspection has ended, and the job goes on", None);
        } else {
            Notices::left(&mut self.sessions);
            self.sessions.stop_all("the recorder was told to stop, and the job goes on", None);
        }
        self.flush();
    }

    /// A Slurm job's figures go with it, so that the table of a running array needs no sink read.
    fn beat(&mut self) {
        let read = |_| Some(self.context.session.read(Tracked::run_summaries).pop()?.figures);
        let figures = self.slurm.as_ref().and_then(read);
        let has_changed = std::mem::replace(&mut self.saved_figures, figures.clone()) != figures;
        let run = Run {
            figures,
            slurm: self.slurm.as_ref().map(|slurm| slurm.job().clone()),
            ..self.context.run.clone()
        };
        self.context.disk.queue(move || if has_changed { _ = run.save() } else { run.beat() });
    }

    /// Lets the watch ask Slurm, and records what it then knows.
    fn with_slurm(&mut self, ask: impl FnOnce(&mut SlurmWatch)) {
        let Some(slurm) = &mut self.slurm else { return };
        ask(slurm);
        self.notices.note_wait(Now::read().steady);
        if let Some(event) = slurm.event(|| self.sessions.any_origin()) {
            self.sessions.write(event);
        }
    }

    fn finish(&mut self, inputs: &mpsc::Receiver<LoopInput>) {
        let ended = Now::read().steady;
        loop {
            self.notices.check_stall(Now::read().steady, &mut self.sessions);
            let is_drained = self.context.source.probes.has_drained_ended_processes();
            inputs.try_iter().take(8192).for_each(|input| self.take(input));
            if is_drained || Now::read().steady > ended + LAST_MESSAGES {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        if self.view.state == JobState::Ended {
            self.view.state = self.status_seen.take().unwrap_or(JobState::Ended);
        }
        let state = self.view.state.clone();
        let last = self.last_sample.with_final_peak(matches!(state, JobState::Signalled(_)));
        self.note_samples(None, last, ended);
        // Before the failures, which the answer may explain.
        self.with_slurm(|slurm| slurm.on_end(&state));
        let link = self.sessions.link_of(self.context.run.job_pid);
        let probe = link.and_then(|link| Some((link, self.sessions.facts_of(link)?)));
        let has_vanished =
            state == JobState::Ended && probe.as_ref().is_none_or(|(_, facts)| !facts.said_bye);
        let reports = self.failures.conclude(
            Some(&state).filter(|state| **state != JobState::Ended),
            probe,
            Now::read(),
        );
        if has_vanished && reports.is_empty() {
            Notices::vanished(&mut self.sessions);
        }
        if let Some(profiles) = self.last_profiles.take().filter(|_| state == JobState::Exited(0)) {
            self.snapshot(profiles).write_and_tell(self.context);
        }
        self.record(reports);
        self.sessions.close(&state);
        self.flush();
        self.messages.tell_warnings();
    }

    fn take(&mut self, input: LoopInput) {
        let now = Now::read();
        self.notices.check_stall(now.steady, &mut self.sessions);
        match input {
            LoopInput::Probe(received) => self.receive(received, now),
            LoopInput::Sampled(link, updates) => {
                for update in updates {
                    self.take_update(link, update, now.steady);
                }
            }
            LoopInput::LastSample(last) => self.last_sample = last,
            LoopInput::Snapshot(profiles, reply) => self.snapshot(profiles).write(self.context, reply),
            LoopInput::Sites(sites) => self.record_sites(&sites, now.wall),
            LoopInput::Signal(signal) => {
                tracing::info!(signal = signal.as_raw(), "the job got a signal");
                if signal == Signal::TERM {
                    self.last_sigterm = Some(now.steady);
                    self.with_slurm(SlurmWatch::on_sigterm);
                }
            }
            LoopInput::Entry(pid, why) => self.notices.check_entry(pid, why, &mut self.sessions),
            LoopInput::Ended(state) => self.view.state = state,
            LoopInput::Leave => self.must_leave = true,
        }
    }

    fn take_update(&mut self, link: Option<Link>, update: Update, now: Duration) {
        match update {
            Update::Events { events, .. } => self.note_samples(link, events, now),
            _ if link.is_some() => {}
            Update::Processes(processes) => {
                self.sessions.note_processes(&processes, now);
                self.failures.tree.update(&processes, now);
                self.sessions.out.push(Update::Processes(processes));
            }
            // The job's end, and the lack of an accelerator, are told in other ways.
            Update::Warning { topic, .. } if topic == "pid" || topic == "fallback" => {}
            other => self.sessions.out.push(other),
        }
    }

    /// Each sample of the host says how a recording that breaks off after it is to be read.
    fn note_samples(&mut self, link: Option<Link>, mut events: Vec<Event>, now: Duration) {
        let oom_group = self.failures.kernel.counters.kills_whole_group;
        let terminating = self.last_sigterm.is_some_and(|sent| now < sent + GRACE_PERIOD);
        for event in events.iter_mut().filter(|_| link.is_none()) {
            self.failures.kernel.note_sample(event, now);
            if event.origin.device.memory == Memory::Host && (oom_group || terminating) {
                let extras = event.extras.as_deref().copied().unwrap_or_default();
                event.extras = Some(Arc::new(Extras { oom_group, terminating, ..extras }));
            }
        }
        let host = events.iter().find(|event| link.is_none() && event.origin.device.memory.is_limit());
        let job =
            self.slurm.as_mut().zip(host).and_then(|(slurm, host)| slurm.event(|| Arc::clone(&host.origin)));
        events.extend(job);
        self.sessions.note_samples(link, events, now);
    }

    fn record(&mut self, reports: Vec<FailureReport>) {
        for report in reports {
            if report.failure.phase.is_some() {
                self.explain_steps();
            }
            let failure = &report.failure;
            let named = || Figures::read(&failure.exception.as_ref()?.message).device;
            // A worker with no probe belongs to its parent.
            let link =
                report.link.or_else(|| self.sessions.link_of(self.failures.tree.parent_of(failure.pid?)?));
            let place = self.sessions.origin_for(link, failure.cause, report.device.or_else(named));
            let (session, history) = (self.sessions.summary_of(&place.0), self.history(1));
            let (event, warning) = self.failures.record(report, place, session, history);
            let sites = event.failure().map(|failure| failure.call_sites.clone()).unwrap_or_default();
            self.record_sites(&sites, event.time);
            self.sessions.write(event);
            self.sessions.out.push(warning);
            self.notices.note_wait(Now::read().steady);
        }
    }

    /// For a finding that will name a step.
    fn explain_steps(&mut self) {
        if self.context.run.is_inspection {
            self.notices.steps_are_relative(&mut self.sessions);
        }
    }

    fn snapshot(&mut self, profiles: Profiles) -> PendingSnapshot {
        let (origin, _) =
            self.sessions.origin_for(self.sessions.link_of(self.context.run.job_pid), None, None);
        let (session, history) = (self.sessions.summary_of(&origin), self.history(0));
        PendingSnapshot { bundles: Arc::clone(&self.failures.bundles), profiles, origin, session, history }
    }

    /// The sites are summed over the job's processes, and are filed under the job's own.
    fn record_sites(&mut self, sites: &[CallSite], time: Timestamp) {
        if !sites.is_empty() {
            let pid = self.context.run.job_pid;
            let origin = self.sessions.any_origin();
            self.sessions.write_if_open(self.censuses.add(origin, Census::of_sites(pid, time, sites), time));
        }
    }

    /// Each segment gets the latest censuses and the Slurm job, so that pruning cannot lose them.
    fn repeat_for_new_segment(&mut self, now: Now) {
        let rollovers = self.context.session.read(|tracked| tracked.sink.rollovers);
        if std::mem::replace(&mut self.rollovers, rollovers) != rollovers {
            self.slurm.iter_mut().for_each(SlurmWatch::repeat);
            self.censuses.repeated(now.wall).into_iter().for_each(|event| self.sessions.write_if_open(event));
        }
    }

    /// The latest events, leaving room in the bundle for `more`.
    fn history(&mut self, more: usize) -> Vec<Event> {
        self.flush();
        let mut events = self.context.session.poll_at_most(Cursor::default(), usize::MAX).events;
        events.extend(self.censuses.repeated(events.last().map_or_else(Timestamp::now, |last| last.time)));
        events.split_off((events.len() + more).saturating_sub(self.context.settings.oom_events))
    }

    fn update_note(&mut self, now: Duration) {
        let note = self.messages.probe_note(&self.sessions, &self.notices, now);
        if note != self.view.note {
            self.view.note = note;
            self.sessions.out.push(Update::Job(self.view.clone()));
        }
        self.messages.tell_warnings();
    }

    fn warn(&mut self, topic: &str, text: Option<String>) {
        self.sessions.out.push(Update::Warning { topic: topic.to_owned(), text });
    }

    fn flush(&mut self) {
        if let Some(feed) = self.context.source.feed.get().filter(|_| !self.sessions.out.is_empty()) {
            feed.send(self.sessions.out.drain(..));
        }
    }
}
