//! Which of a log's failures explain the job's end, and their events.

use std::collections::BTreeMap;
use std::time::Duration;

use super::signs::{KILLED, Weight};
use crate::format::tools::parser::{Output, card};
use crate::model::oom_text::{Figures, classify};
use crate::model::{
    Device, Event, EventKind, Exception, Failure, Memory, OomCause, Process, Site, Timestamp, UNSEEN_TOPIC,
    file_name,
};

const MOST_RANKS: usize = 4096;
/// A job that has logged so many steps since a failure lived on. Buffered output can follow a fatal
/// traceback, so that takes many.
const STEPS_AFTER_A_MESSAGE: u64 = 5;
const STEPS_AFTER_A_TRACEBACK: u64 = 400;
const LONGEST_JOB: Duration = Duration::from_hours(7 * 24);
const NO_EVIDENCE: &str = "it does not show who sent the SIGKILL";
const WHERE_TO_LOOK: &str = "That alone does not show an OOM. The kernel's OOM killer leaves a line in `dmesg`, and \
                             under Slurm the state OUT_OF_MEMORY in `sacct`";

#[derive(Clone, Debug)]
pub struct Candidate {
    pub rank: Option<u32>,
    pub weight: Weight,
    pub exception: Option<Exception>,
    pub ending: Option<String>,
    pub site: Option<Site>,
    pub has_traceback: bool,
    /// If that is not exact, it is the last time that the log gave before it.
    pub time: Option<Timestamp>,
    pub is_timed: bool,
    /// The number of its line, and how many lines had told of a step by then.
    pub line: u64,
    pub steps: u64,
}

impl Candidate {
    fn was_survived(&self, steps: u64) -> bool {
        let is_caught = !self.has_traceback && self.exception.is_some();
        steps - self.steps >= if is_caught { STEPS_AFTER_A_MESSAGE } else { STEPS_AFTER_A_TRACEBACK }
    }

    /// A failure is usually the last thing in its log, unless the file is a later copy.
    fn when(&self, out: &Output) -> Timestamp {
        let written = out.file.written;
        self.time
            .filter(|time| self.is_timed || *time > written || written.since(*time) > LONGEST_JOB)
            .unwrap_or(written)
    }

    fn figures(&self) -> Figures {
        self.exception.as_ref().map(|error| Figures::read(&error.message)).unwrap_or_default()
    }
}

struct Oom {
    candidate: Candidate,
    cause: OomCause,
    /// What its last event said: whether it was survived, and had a site.
    told: Option<(bool, bool)>,
}

#[derive(Default)]
pub struct Verdict {
    ooms: BTreeMap<Option<u32>, Oom>,
    other: Option<Candidate>,
    /// The line of the other failure that has been told.
    told: Option<u64>,
    pub has_assertion: bool,
    pub facts: Vec<String>,
}

impl Verdict {
    pub fn is_empty(&self) -> bool {
        self.ooms.is_empty() && self.other.is_none()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Candidate> {
        self.ooms.values_mut().map(|oom| &mut oom.candidate).chain(&mut self.other)
    }

    pub fn add(&mut self, mut new: Candidate) {
        match new.exception.as_ref().and_then(|error| classify(&error.name, &error.message)) {
            Some(class) if class.only_a_kill => {
                (new.weight, new.ending) = (Weight::Signal, Some(KILLED.to_owned()));
                self.add_other(new);
            }
            Some(class) if !self.is_after_an_assertion(&new) => self.add_oom(new, class.cause),
            _ => self.add_other(new),
        }
    }

    /// After a kernel has failed an assertion, cuBLAS calls every failure a failed allocation.
    fn is_after_an_assertion(&self, candidate: &Candidate) -> bool {
        self.has_assertion
            && candidate.exception.as_ref().is_some_and(|error| error.message.contains("_ALLOC_FAILED"))
    }

    /// The same OOM is often printed several times, each with something that the others lack.
    fn add_oom(&mut self, new: Candidate, cause: OomCause) {
        let is_full = self.ooms.len() == MOST_RANKS;
        match self.ooms.get_mut(&new.rank) {
            Some(Oom { candidate: old, cause: known, told }) if old.was_survived(new.steps) => {
                (*old, *known, *told) = (new, cause, None);
            }
            Some(Oom { candidate: old, cause: known, .. }) if *known == cause => {
                let has_size = |it: &Candidate| {
                    it.exception.as_ref().is_some_and(|error| error.message.contains(" allocate "))
                };
                if !has_size(old) && has_size(&new) {
                    (old.exception, old.site) = (new.exception, new.site.or(old.site.take()));
                } else {
                    old.site = old.site.take().or(new.site);
                }
                old.has_traceback |= new.has_traceback;
            }
            None if !is_full => _ = self.ooms.insert(new.rank, Oom { candidate: new, cause, told: None }),
            _ => {}
        }
    }

    fn add_other(&mut self, new: Candidate) {
        match &mut self.other {
            Some(old) if old.ending.is_some() && old.ending == new.ending => old.rank = old.rank.or(new.rank),
            Some(old) => {
                // Steps between two errors show that the first was caught.
                let went_on = new.weight == Weight::Error
                    && new.steps >= old.steps + STEPS_AFTER_A_MESSAGE
                    && new.has_traceback;
                if new.weight > old.weight || went_on || old.was_survived(new.steps) {
                    *old = new;
                }
            }
            None => self.other = Some(new),
        }
    }

    /// Gives the events that have not been given yet.
    pub fn report(&mut self, steps: u64, out: &mut Output) {
        let mut ooms: Vec<_> = self.ooms.values_mut().collect();
        // A launcher repeats a rank's error without naming the rank.
        let is_ranked = ooms.iter().any(|oom| oom.candidate.rank.is_some());
        ooms.retain(|oom| oom.candidate.rank.is_some() || !is_ranked);
        ooms.sort_by_key(|oom| oom.candidate.line);
        let mut earliest = Timestamp(i64::MIN);
        for oom in &mut ooms {
            let time = oom.candidate.when(out).max(earliest);
            earliest = time.plus(Duration::from_millis(1));
            let state = (oom.candidate.was_survived(steps), oom.candidate.site.is_some());
            if oom.told.replace(state) != Some(state) {
                let event = oom_event(oom, time, state.0, &self.facts, out);
                out.event(event);
            }
        }
        let is_explained = ooms.iter().any(|oom| !oom.candidate.was_survived(steps));
        let other = self.other.as_ref().filter(|other| !is_explained && !other.was_survived(steps));
        if let Some(other) = other.filter(|other| self.told.replace(other.line) != Some(other.line)) {
            report_other(other, out);
        }
    }
}

fn failure_of(candidate: &Candidate) -> Failure {
    Failure {
        exception: candidate.exception.clone(),
        ending: candidate.ending.clone(),
        site: candidate.site.clone(),
        is_untimed: !candidate.is_timed,
        ..Failure::default()
    }
}

fn on_the_host() -> Device {
    Device {
        id: -1,
        memory: Memory::Tree,
        backend: "cpu".to_owned(),
        label: Some("job".to_owned()),
        ..Device::default()
    }
}

fn oom_event(oom: &Oom, time: Timestamp, recovered: bool, facts: &[String], out: &Output) -> Event {
    let (candidate, is_device) = (&oom.candidate, oom.cause == OomCause::Device);
    let (figures, message) =
        (candidate.figures(), candidate.exception.as_ref().map_or("", |error| &error.message));
    let named = figures.device.filter(|index| is_device && (0..4096).contains(index));
    let backend = if message.contains("HIP out of") { "rocm" } else { "cuda" }.to_owned();
    let device = named.map_or_else(on_the_host, |index| Device { backend, ..card(index) });
    let mut failure = Failure { cause: Some(oom.cause), recovered, ..failure_of(candidate) };
    if oom.cause == OomCause::Host {
        failure.facts = facts.to_vec();
        failure.ending = message.contains("low on memory").then(|| "was killed by Ray".to_owned());
    }
    let event = Event::failed(time, EventKind::Error, out.origin("log", candidate.rank, device), failure);
    event.with_context(format!("Out of memory, at line {} of the log", candidate.line))
}

fn report_other(other: &Candidate, out: &mut Output) {
    let mut failure = failure_of(other);
    let place = other
        .site
        .as_ref()
        .map(|site| format!(" at {}:{}", file_name(&site.file), site.line))
        .unwrap_or_default();
    let error = other.exception.as_ref().map(|error| {
        let first = Process::mask_secrets(error.message.lines().next().unwrap_or_default());
        let cut = first.char_indices().nth(100).map(|(end, _)| format!("{}...", &first[..end]));
        let text = if first.is_empty() { first } else { format!(": {}", cut.unwrap_or(first)) };
        format!("failed with {}{place}{text}", if error.name.is_empty() { "an error" } else { &error.name })
    });
    failure.ending = failure.ending.or(error);
    failure.facts.push(format!("It is at line {} of the log", other.line));
    let is_kill = failure.ending.as_deref() == Some(KILLED);
    failure.facts.extend(is_kill.then(|| WHERE_TO_LOOK.to_owned()));
    let (time, origin) = (other.when(out), out.origin("log", other.rank, on_the_host()));
    let context = format!("The job {}", failure.ending.as_deref().unwrap_or("failed"));
    out.event(Event::failed(time, EventKind::Failed, origin.clone(), failure).with_context(context));
    if is_kill {
        out.notice(time, &origin, &format!("{UNSEEN_TOPIC} kill"), NO_EVIDENCE);
    }
}
