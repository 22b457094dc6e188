//! Where each message of a probe goes.

use std::sync::Arc;
use std::time::Duration;

use super::EventLoop;
use crate::format::probe::{MessageBody, ProbeMessage, Raised, VERSION};
use crate::job::record::notices::Notices;
use crate::model::{Census, JobState, Now, SkippedLine};
use crate::probe::{Link, Received};
use crate::source::Update;

const OTHER_VERSION: &str = "the job's own copy of stormlog_probe is of another version; replace it with \
    the output of `stormlog-tui probe`";

impl EventLoop<'_> {
    pub(super) fn receive(&mut self, received: Received, now: Now) {
        match received {
            Received::Message(link, message) => self.take_message(link, message, now.steady),
            Received::Skipped(error) => {
                let line = self.context.session.read(|tracked| tracked.skipped_lines) + 1;
                let example =
                    SkippedLine { path: "the probe's socket".to_owned(), line, reason: error.to_string() };
                self.sessions.out.push(Update::Skipped { count: 1, examples: vec![example] });
            }
            Received::Cleaned(link, level, outcome) if outcome.reached > 0 => {
                let (origin, _) = self.sessions.origin_for(Some(link), None, None);
                self.sessions.write(outcome.event(now.wall, origin, level, Some("after waiting")));
                let errors = Some(outcome.errors.join("; ")).filter(|errors| !errors.is_empty());
                self.warn("cleanup", errors.map(|errors| format!("cleanup: {errors}")));
            }
            Received::Cleaned(..) => {}
            Received::Refused(most) => Notices::refused(most, &mut self.sessions),
            Received::Closed(link, state) => {
                self.sessions.disconnected(link);
                let Some(facts) = self.sessions.facts_of(link) else { return };
                if facts.pid == self.context.run.job_pid {
                    self.status_seen = state.clone().filter(|state| *state != JobState::Running);
                }
                for event in self.censuses.end(facts.pid, now.wall) {
                    self.sessions.write_if_open(event);
                }
                self.notices.check_end(&facts, now.steady, &mut self.sessions);
                self.failures.causes.ended(Some(link), facts, state, now);
            }
        }
    }

    fn take_message(&mut self, link: Link, ProbeMessage { time, body }: ProbeMessage, steady: Duration) {
        let (now, mut raised) = (Now { wall: time, steady }, None);
        self.sessions.note_message(link, time, steady);
        match body {
            MessageBody::Hello { v: VERSION, pid, ppid, launcher, .. } => {
                self.failures.kernel.note_process(pid);
                self.sessions.hello(link, pid, ppid, &launcher, steady);
            }
            MessageBody::Hello { .. } => self.warn("probe", Some(OTHER_VERSION.to_owned())),
            MessageBody::Device(facts) => self.sessions.device(link, facts),
            MessageBody::Sample { dropped, devices, child_peak, step } => {
                self.sessions.note_step(link, step);
                let failed = self.sessions.sample(link, time, devices);
                raised = failed.map(|device| Raised { device: Some(device), ..Raised::default() });
                self.context.source.probes.set_labels(link, self.sessions.labels(link));
                self.notices.dropped(link, dropped, &mut self.sessions);
                self.notices.check_driver_only(link, &mut self.sessions);
                if let Some((peak, pid)) =
                    child_peak.filter(|peak| peak.0 > 0).zip(self.sessions.pid_of(link))
                {
                    self.failures.tree.note_child_peak(pid, peak, steady);
                }
            }
            MessageBody::Phase(change) => self.sessions.phase(link, time, &change),
            MessageBody::Oom(report) => raised = Some(*report),
            MessageBody::OomProfile(profiles) => {
                let spare = self.failures.causes.profiled(link, profiles, now);
                let bundles = Arc::clone(&self.failures.bundles);
                self.context.disk.queue(move || spare.iter().for_each(|spare| bundles.discard(spare)));
            }
            MessageBody::Census { key, census } => {
                let place = self.sessions.origin_of_memory(link, &key).zip(self.sessions.pid_of(link));
                if let Some((origin, pid)) = place {
                    self.sessions.write(self.censuses.add(origin, Census { pid, ..*census }, time));
                }
            }
            MessageBody::TraceEvents { key, offset, events } => {
                self.sessions
                    .training_on(link, &key)
                    .into_iter()
                    .for_each(|it| it.add_events(offset, &events));
            }
            MessageBody::Trace { key, trace } => {
                if let Some(training) = self.sessions.training_on(link, &key) {
                    training.set_trace(*trace);
                }
            }
            MessageBody::Breakdown { key, facts } => self.sessions.note_training(link, time, &key, *facts),
            MessageBody::Stall(stall) => {
                self.explain_steps();
                self.sessions.note_stall(link, time, *stall);
            }
            MessageBody::Health { key, error } => {
                let topic = format!("probe {}", &key[..key.floor_char_boundary(32)]);
                self.warn(&topic, error.map(|error| format!("in the job, {key} fails: {error}")));
            }
            MessageBody::SnapshotResult { profiles, .. } => {
                self.last_profiles.get_or_insert_default().absorb(profiles);
            }
            MessageBody::DriverOnly { reason } => self.sessions.note_driver_only(link, reason),
            MessageBody::Exit(end) => {
                let Some(facts) = self.sessions.facts_of(link) else { return };
                self.failures.causes.main_ended(link, facts, *end, now);
            }
            MessageBody::Bye { dropped } => {
                self.notices.dropped(link, dropped, &mut self.sessions);
                self.sessions.bye(link, time);
            }
            MessageBody::CleanupResult(_) | MessageBody::Unknown => {}
        }
        if let Some((raised, facts)) = raised.and_then(|raised| Some((raised, self.sessions.facts_of(link)?)))
        {
            self.failures.causes.raised(link, facts, raised, now);
        }
    }
}
