//! From the signs of trouble in a job's processes to their cause: an OOM, a death, another error,
//! or nothing. No clock and no I/O.

mod evidence;
mod process;
mod report;
mod seen_oom;

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::process::Signal;

pub use self::evidence::DeathEvidence;
use self::process::{FailingProcess, LAUNCHER_DELAY, RECOVERY};
pub use self::report::FailureReport;
use self::seen_oom::SeenOom;
use super::facts::ProcessFacts;
use super::printed::{final_oom, is_passed_on};
use crate::format::probe::{MainEnded, Profiles, Raised, Via};
use crate::job::output::as_shown;
use crate::model::{EventKind, Failure, JobState, Now};
use crate::probe::Link;

/// After a rank fails, the others' signs get this long to arrive, so that the first is named.
const SETTLING: Duration = Duration::from_secs(1);
/// A peer's error can arrive just before the death that caused it.
const ERROR_LAG: Duration = Duration::from_millis(250);
/// For this long after a process has failed, other failures are taken for its consequences.
const CONSEQUENCES: Duration = Duration::from_mins(2);
/// A job that catches OOMs all day gets a report this often.
const RECOVERED_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
struct LastFailure {
    reported: Duration,
    pid: u32,
    is_oom: bool,
}

/// Each `now` that it is given has the process's own time for the sign, and the steady clock's at
/// its arrival.
#[derive(Debug, Default)]
pub struct Causes {
    /// `None` is a job whose own process has no probe.
    processes: BTreeMap<Option<Link>, FailingProcess>,
    last_failure: Option<LastFailure>,
    last_recovery: Option<Duration>,
}

impl Causes {
    pub fn raised(&mut self, link: Link, facts: ProcessFacts, raised: Raised, now: Now) {
        let is_uncaught = matches!(raised.via, Via::Excepthook | Via::Atexit);
        self.note_error(link, facts, raised, is_uncaught, now);
        self.processes.entry(Some(link)).and_modify(|process| process.is_uncaught |= is_uncaught);
    }

    pub fn main_ended(&mut self, link: Link, facts: ProcessFacts, end: MainEnded, now: Now) {
        let in_output = final_oom(&end.output.lines().map(as_shown).collect::<Vec<_>>());
        let process = self.process(Some(link), facts.clone(), now);
        process.main_ended = Some(now.wall);
        let is_handled_oom = |error: &Raised| SeenOom::of(error, now.wall, now.steady).is_some();
        let printed = |error: Raised| Raised { via: Via::Printed, ..error };
        let error = match (end.error.map(printed), in_output.map(printed)) {
            (Some(error), in_output) if in_output.is_none() || is_handled_oom(&error) => {
                process.exited_late = !end.is_prompt;
                Some(error)
            }
            (_, in_output) => in_output,
        };
        if let Some(error) = error {
            self.note_error(link, facts, error, true, now);
        }
    }

    fn note_error(&mut self, link: Link, facts: ProcessFacts, raised: Raised, is_last: bool, now: Now) {
        let oom =
            SeenOom::of(&raised, now.wall, now.steady).map(|oom| SeenOom { is_last_error: is_last, ..oom });
        if oom.is_none() && !is_last {
            return;
        }
        let process = self.process(Some(link), facts, now);
        if is_last {
            (process.error, process.since, process.time) = (Some(raised), now.steady, now.wall);
        }
        match (&mut process.oom, oom) {
            (Some(known), Some(later)) => known.merge(later),
            (known, oom) => *known = known.take().or(oom),
        }
    }

    /// Keeps the profile of an OOM, and hands back whichever is not needed.
    pub fn profiled(&mut self, link: Link, profiles: Profiles, now: Now) -> Option<Profiles> {
        let oom = self.processes.get_mut(&Some(link)).and_then(|process| process.oom.as_mut());
        let Some(oom) = oom else { return Some(profiles) };
        // The time that the probe took for it is not the job's.
        (oom.raised.profile_follows, oom.last_handled) = (false, now.wall);
        oom.profiles.replace(profiles)
    }

    pub fn ended(&mut self, link: Option<Link>, facts: ProcessFacts, state: Option<JobState>, now: Now) {
        let process = self.process(link, facts, now);
        if process.ended.is_none() && process.error.is_none() {
            (process.since, process.time) = (now.steady, now.wall);
        }
        let is_clean = match state {
            Some(JobState::Running | JobState::Exited(0)) => true,
            None => process.ended_by_itself(),
            _ => false,
        };
        process.ended.get_or_insert(now.steady);
        process.state = state.filter(|state| *state != JobState::Running).or(process.state.take());
        if is_clean && process.oom.is_none() && process.error.is_none() {
            self.processes.remove(&link);
        }
    }

    pub fn awaits(&self, link: Link) -> bool {
        self.processes.contains_key(&Some(link))
    }

    fn process(&mut self, link: Option<Link>, facts: ProcessFacts, now: Now) -> &mut FailingProcess {
        let process = self.processes.entry(link).or_insert_with(|| FailingProcess::new(now.wall, now.steady));
        process.facts = facts;
        process
    }

    /// The reports that are due. Once the job has ended, all are.
    pub fn decide(&mut self, evidence: &DeathEvidence) -> Vec<FailureReport> {
        self.give_spawned_rank_its_error();
        let began =
            |process: &FailingProcess| process.oom.as_ref().map_or(process.since, |oom| oom.first_report);
        let mut order: Vec<_> =
            self.processes.iter().map(|(link, process)| (began(process), *link)).collect();
        order.sort_unstable();
        let mut reports = Vec::new();
        for (_, link) in order {
            let process = &self.processes[&link];
            match process.killed_for_memory(evidence).or_else(|| process.outcome_of_oom(evidence)) {
                Some(failure) if failure.recovered => {
                    reports.extend(self.report_recovery(link, failure, evidence.now));
                }
                Some(failure) => reports.extend(self.report_end(link, failure, evidence.now)),
                None => {}
            }
        }
        reports.extend(self.first_to_fail(evidence).and_then(|link| self.explain_end(link, evidence)));
        let last = self.last_failure;
        self.processes.retain(|_, process| {
            let is_spent = process.ended.is_some() && is_consequence(process, last, evidence.now)
                || evidence.now >= process.since + LAUNCHER_DELAY;
            let has_open_oom = process.oom.is_some() && !process.has_lost_worker();
            *evidence.job == JobState::Running && (has_open_oom || !is_spent)
        });
        reports
    }

    /// `torch.multiprocessing.spawn` catches a rank's error, and raises it again in the parent.
    fn give_spawned_rank_its_error(&mut self) {
        let ranks = self.processes.iter().filter(|(_, process)| process.facts.is_rank);
        let silent = ranks.filter(|(_, process)| process.failed_without_traceback());
        let Some(rank) = silent.min_by_key(|(_, process)| process.since).map(|(link, _)| *link) else {
            return;
        };
        let passes_on = |process: &&mut FailingProcess| {
            process.exception().is_some_and(|error| error.name == "ProcessRaisedException")
        };
        let Some(parent) = self.processes.values_mut().find(passes_on) else { return };
        // The parent's traceback shows only its call of `spawn`.
        let error = parent.error.take().map(|error| Raised { site: None, ..error });
        let oom = parent.oom.take().map(|oom| SeenOom { raised: Raised { site: None, ..oom.raised }, ..oom });
        self.processes.entry(rank).and_modify(|rank| (rank.error, rank.oom) = (error, oom));
    }

    /// The process to name for a failure that is no known OOM, once it is time to.
    #[expect(clippy::option_option, reason = "a process with no probe has no link")]
    fn first_to_fail(&self, evidence: &DeathEvidence) -> Option<Option<Link>> {
        let (job, running) = (evidence.job, *evidence.job == JobState::Running);
        let is_the_job = |process: &FailingProcess| process.facts.pid == evidence.job_pid;
        let first_end = self.processes.values().filter_map(|process| process.ended).min();
        // A shell script or a launcher has no error of its own to tell.
        let job_only_passes_on = matches!(job, JobState::Exited(1..))
            && !self.processes.values().any(|process| is_the_job(process) && has_own_error(process));
        let candidates = self.processes.iter().filter(|(_, process)| {
            let signal = process.signal(job);
            // A launcher ends the other ranks with SIGTERM.
            let was_stopped = signal == Some(Signal::TERM) && process.ended > first_end;
            let matters = process.facts.is_rank && !was_stopped
                || !running && process.facts.has_series && signal.is_some()
                || job_only_passes_on && process.error.is_some();
            (matters || is_the_job(process))
                && process.has_failed(job)
                && !is_consequence(process, self.last_failure, evidence.now)
        });
        let has_own_status =
            |process: &FailingProcess| process.state.is_some() && process.signal(job) != Some(Signal::TERM);
        let is_certain = |process: &FailingProcess| {
            // Its parent may yet say what the error was.
            let wait = if process.failed_without_traceback() { RECOVERY } else { SETTLING };
            let is_oom_pending = process.oom.is_some() && !process.has_lost_worker();
            process.facts.is_rank
                && (process.is_uncaught || has_own_status(process))
                && !is_oom_pending
                && evidence.now >= process.since + wait
        };
        let is_due = match job {
            JobState::Running => candidates.clone().any(|(_, process)| is_certain(process)),
            JobState::Exited(0) => candidates.clone().any(|(_, process)| has_own_status(process)),
            _ => true,
        };
        // A job that was itself killed took its ranks along.
        let job_first = matches!(job, JobState::Signalled(_));
        let order = |(_, process): &(_, &FailingProcess)| {
            let lag = if process.error.is_some() { ERROR_LAG } else { Duration::ZERO };
            (is_the_job(process) != job_first, process.since + lag)
        };
        candidates.min_by_key(order).filter(|_| is_due).map(|(link, _)| *link)
    }

    fn explain_end(&mut self, link: Option<Link>, evidence: &DeathEvidence) -> Option<FailureReport> {
        let process = self.processes.get_mut(&link)?;
        let is_output_telling = match process.signal(evidence.job) {
            Some(Signal::KILL | Signal::TERM) => false,
            Some(_) => true,
            // An OOM that the job outlived is in its output too.
            None => !has_own_error(process) && self.last_recovery.is_none(),
        };
        let in_output = is_output_telling.then(evidence.output).flatten().and_then(|raised| {
            let address_limit = evidence.kernel.address_space.map(|space| space.limit);
            SeenOom::of(&Raised { via: Via::Printed, address_limit, ..raised }, process.time, evidence.now)
        });
        let (kind, failure) = match in_output {
            Some(oom) if !oom.class.only_a_kill => {
                let failure = Failure { cause: Some(oom.class.cause), ..Failure::default() };
                process.oom = Some(oom);
                (EventKind::Error, failure)
            }
            lost_worker => {
                process.oom = lost_worker.or(process.oom.take());
                process.other_ending(evidence)?
            }
        };
        let report = self.report_end(link, failure, evidence.now)?;
        Some(if kind == EventKind::Failed { FailureReport { kind, ..report } } else { report })
    }

    fn report_recovery(
        &mut self,
        link: Option<Link>,
        failure: Failure,
        now: Duration,
    ) -> Option<FailureReport> {
        let process = self.processes.get_mut(&link)?;
        let was_last_error = process.oom.as_ref().is_some_and(|oom| oom.is_last_error);
        let is_hidden = is_consequence(process, self.last_failure.filter(|last| last.is_oom), now)
            || self.last_recovery.is_some_and(|last| now < last + RECOVERED_EVERY);
        let report = process.report(link, failure);
        if was_last_error || process.error.is_none() && process.ended.is_none() {
            self.processes.remove(&link);
        }
        (!is_hidden).then(|| self.last_recovery = Some(now)).and(Some(report))
    }

    fn report_end(&mut self, link: Option<Link>, failure: Failure, now: Duration) -> Option<FailureReport> {
        let mut process = self.processes.remove(&link)?;
        let is_oom = failure.cause.is_some();
        // An OOM is no consequence of an error that is not about memory: that only came in first.
        let follows = is_consequence(&process, self.last_failure.filter(|last| last.is_oom || !is_oom), now);
        // A launcher repeats its child's error, but another rank's own OOM is news.
        let is_its_own = process.facts.has_series && process.oom.is_some() && failure.ending.is_none();
        if follows && !is_its_own {
            return None;
        }
        self.last_failure = Some(LastFailure { reported: now, pid: process.facts.pid, is_oom });
        Some(FailureReport { is_first: !(follows && process.facts.is_rank), ..process.report(link, failure) })
    }
}

fn has_own_error(process: &FailingProcess) -> bool {
    process.exception().is_some_and(|error| !is_passed_on(error))
}

fn is_consequence(process: &FailingProcess, last: Option<LastFailure>, now: Duration) -> bool {
    last.is_some_and(|LastFailure { reported, pid, .. }| {
        // Long after a child's failure, a signal that ends the job itself is news.
        let is_news = pid != process.facts.pid
            && process.since > reported + RECOVERY
            && !process.facts.is_rank
            && matches!(process.state, Some(JobState::Signalled(_)));
        process.facts.connected <= reported && now < reported + CONSEQUENCES && !is_news
    })
}

#[cfg(test)]
mod tests;
