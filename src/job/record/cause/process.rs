//! One process that shows signs of failing, and what those signs amount to.

use std::time::Duration;

use rustix::process::Signal;

use super::evidence::DeathEvidence;
use super::report::FailureReport;
use super::seen_oom::SeenOom;
use crate::format::probe::Raised;
use crate::job::record::facts::ProcessFacts;
use crate::model::{EventKind, Exception, Failure, JobState, OomCause, Timestamp};
use crate::probe::Link;

/// A process that lives this long after an OOM has recovered. A profile may take as long.
pub const RECOVERY: Duration = Duration::from_secs(10);
/// A process that fails this soon after a caught OOM, with no other error, fails because of it.
const PROMPTLY: Duration = Duration::from_millis(1500);
/// A launcher fails within this time of its child. torchrun gives the other ranks 30 s.
pub const LAUNCHER_DELAY: Duration = Duration::from_secs(40);

#[derive(Debug)]
pub struct FailingProcess {
    pub facts: ProcessFacts,
    /// When it failed, by the steady clock and by the wall clock.
    pub since: Duration,
    pub time: Timestamp,
    pub oom: Option<SeenOom>,
    /// The exception that it ends with, of any kind.
    pub error: Option<Raised>,
    pub is_uncaught: bool,
    /// It printed that error, and exited only a while later.
    pub exited_late: bool,
    /// When its main code ended.
    pub main_ended: Option<Timestamp>,
    pub ended: Option<Duration>,
    /// `None` for an end that could not be seen.
    pub state: Option<JobState>,
}

impl FailingProcess {
    pub fn new(time: Timestamp, now: Duration) -> Self {
        Self {
            facts: ProcessFacts::default(),
            since: now,
            time,
            oom: None,
            error: None,
            is_uncaught: false,
            exited_late: false,
            main_ended: None,
            ended: None,
            state: None,
        }
    }

    pub fn exception(&self) -> Option<&Exception> {
        self.error.as_ref()?.exceptions.first()
    }

    pub fn ended_by_itself(&self) -> bool {
        self.facts.said_bye || self.main_ended.is_some()
    }

    /// The signal that ended it. A shell passes one on as a status of 128 + N.
    pub fn signal(&self, job: &JobState) -> Option<Signal> {
        let number = match self.state.as_ref().or(Some(job).filter(|_| self.ended.is_some()))? {
            JobState::Signalled(number) => *number,
            JobState::Exited(status @ (134 | 135 | 137 | 139 | 143)) if !self.facts.said_bye => status - 128,
            _ => return None,
        };
        Signal::from_named_raw(number)
    }

    pub fn has_failed(&self, job: &JobState) -> bool {
        let ended_badly = match &self.state {
            Some(state) => *state != JobState::Exited(0),
            None => self.ended.is_some() && (!self.ended_by_itself() || has_failed(job)),
        };
        self.is_uncaught || ended_badly
    }

    pub fn failed_without_traceback(&self) -> bool {
        matches!(self.state, Some(JobState::Exited(1..))) && self.oom.is_none() && self.error.is_none()
    }

    /// Its exception only says that a worker of its got SIGKILL.
    pub fn has_lost_worker(&self) -> bool {
        self.oom.as_ref().is_some_and(|oom| oom.class.only_a_kill)
    }

    /// The failure, if the way that it was killed shows that memory ran out.
    pub fn killed_for_memory(&self, evidence: &DeathEvidence) -> Option<Failure> {
        let (signal, ending) = (self.signal(evidence.job), self.ending(evidence.job));
        // Of a shell's status 137 we know only that its child was killed, and not when.
        let is_passed_on = matches!(self.state, Some(JobState::Exited(_)));
        let last_alive = self.facts.last_alive.filter(|_| !is_passed_on);
        let vanished = self.ended.is_some() && self.state.is_none() && !self.ended_by_itself();
        let failure = match signal {
            Some(Signal::KILL) => evidence.after_kill(true, last_alive, ending),
            _ if self.has_lost_worker() => evidence.after_kill(true, None, ending),
            None if vanished && (self.facts.is_rank || (evidence.fits_the_kill)(self.facts.pid)) => {
                evidence.after_kill(false, last_alive, ending)
            }
            Some(Signal::BUS) => Failure {
                cause: Some(OomCause::Shm),
                suspected: !evidence.kernel.filling_shm?.is_nearly_full(),
                ending: Some(ending),
                facts: shm_fact(evidence).into_iter().collect(),
                ..Failure::default()
            },
            _ => return None,
        };
        failure.cause.is_some().then_some(failure)
    }

    /// The failure for its OOM, once it is clear whether that ended it or was outlived.
    pub fn outcome_of_oom(&self, evidence: &DeathEvidence) -> Option<Failure> {
        let (oom, job) = (self.oom.as_ref().filter(|oom| !oom.class.only_a_kill)?, evidence.job);
        let is_over = self.ended.is_some() || *job != JobState::Running;
        // In a loop that catches OOMs there is always a recent one.
        let waited = evidence.now >= (oom.first_report + RECOVERY).max(oom.latest_report + 2 * PROMPTLY)
            || evidence.now >= oom.first_report + LAUNCHER_DELAY;
        let mut is_fatal = self.is_ended_by(oom, job);
        let is_clear = if is_fatal {
            is_over || !oom.raised.profile_follows
        } else {
            self.is_uncaught || self.state.is_some() || *job != JobState::Running
        };
        // A process that has printed its last error may take long to exit.
        let is_exiting = oom.is_last_error && !is_fatal && !is_over;
        if !is_clear && (!waited || is_exiting) {
            return None;
        }
        if is_fatal && self.is_helper(evidence.job_pid) && !has_failed(job) {
            if *job == JobState::Running && evidence.now < oom.latest_report + LAUNCHER_DELAY {
                return None;
            }
            is_fatal = false;
        }
        let shm = shm_fact(evidence).filter(|_| oom.class.cause == OomCause::Shm);
        // PyTorch blames shared memory for any bus error.
        let is_guess =
            shm.is_none() && oom.exception.as_ref().is_some_and(|error| error.message.contains("Bus error"));
        let is_doubtful = self.exited_late || self.error.is_some() && !oom.is_last_error;
        Some(Failure {
            cause: Some(oom.class.cause),
            suspected: is_guess || is_fatal && is_doubtful,
            recovered: !is_fatal,
            facts: shm.into_iter().collect(),
            ..Failure::default()
        })
    }

    fn is_ended_by(&self, oom: &SeenOom, job: &JobState) -> bool {
        // Whoever sends these does not do it because of an OOM that was caught.
        let was_stopped = matches!(self.signal(job), Some(Signal::KILL | Signal::TERM | Signal::INT));
        let worked_until = self.main_ended.or(self.facts.last_alive).unwrap_or(self.time);
        let failed_promptly = self.error.is_none() && worked_until.since(oom.last_handled) <= PROMPTLY;
        (self.is_uncaught || self.has_failed(job) && !was_stopped)
            && (oom.is_last_error || oom.ended_a_thread || failed_promptly)
    }

    /// A Python of the job started it and it is no rank, so the job may be able to do without it.
    fn is_helper(&self, job_pid: u32) -> bool {
        self.facts.has_python_parent && !self.facts.is_rank && self.facts.pid != job_pid
    }

    /// What its end amounts to, where no OOM is known. A lone process's bare exit status is nothing.
    pub fn other_ending(&self, evidence: &DeathEvidence) -> Option<(EventKind, Failure)> {
        let (signal, ending) = (self.signal(evidence.job), self.ending(evidence.job));
        let mut failure = Failure { ending: Some(ending.clone()), ..Failure::default() };
        let mut kind = EventKind::Died;
        match (signal, evidence.kernel.address_space) {
            (Some(Signal::INT | Signal::PIPE), _) => return None,
            (Some(Signal::KILL), _) => {
                return Some((kind, evidence.after_kill(true, self.facts.last_alive, ending)));
            }
            _ if self.has_lost_worker() => return Some((kind, evidence.after_kill(true, None, ending))),
            (Some(Signal::BUS), _) => failure.facts.push("/dev/shm was not seen to be full".to_owned()),
            // An allocation that fails in C or C++ ends like this, and its message may be out of sight.
            (Some(Signal::ABORT | Signal::SEGV), Some(space)) => {
                failure.address_limit = Some(space.limit);
                if space.is_nearly_full() {
                    (kind, failure.cause, failure.suspected) = (EventKind::Error, Some(OomCause::Host), true);
                } else {
                    let fact = format!("It had mapped {} under a ulimit -v of {}", space.used, space.limit);
                    failure.facts.push(fact + "; look in its output for std::bad_alloc");
                }
            }
            (Some(_), _) => {}
            (None, _) if self.state == Some(JobState::Exited(0)) => return None,
            (None, _) if self.error.is_some() => kind = EventKind::Failed,
            (None, _) if self.facts.is_rank => {}
            (None, _) => return None,
        }
        if self.facts.is_rank {
            failure.facts.insert(0, "It was the first rank to fail".to_owned());
        }
        Some((kind, failure))
    }

    fn ending(&self, job: &JobState) -> String {
        match (self.signal(job), self.exception(), &self.state) {
            (Some(signal), ..) => format!("was {}", JobState::Signalled(signal.as_raw())),
            _ if self.has_lost_worker() => "lost a worker to SIGKILL".to_owned(),
            (_, Some(error), _) => format!("failed with {}", error.name),
            (_, _, Some(state)) => state.to_string(),
            _ => "vanished without a traceback".to_owned(),
        }
    }

    /// Adds what is known of the process and its error to a failure, and lets go of its OOM.
    pub fn report(&mut self, link: Option<Link>, failure: Failure) -> FailureReport {
        // An OOM that it had caught is not what killed it.
        let is_about = |oom: &SeenOom| oom.class.only_a_kill || failure.ending.is_none();
        let oom = self.oom.take().filter(is_about);
        let failure = Failure { pid: Some(self.facts.pid), phase: self.facts.phase.clone(), ..failure };
        match oom {
            Some(oom) => FailureReport {
                profiles: oom.profiles.unwrap_or_default(),
                ..FailureReport::new(link, oom.time, failure).with_error(oom.raised, oom.exception)
            },
            None => FailureReport::new(link, self.time, failure)
                .with_error(self.error.clone().unwrap_or_default(), self.exception().cloned()),
        }
    }
}

fn has_failed(job: &JobState) -> bool {
    job.exit_code().is_some_and(|code| code != 0)
}

fn shm_fact(evidence: &DeathEvidence) -> Option<String> {
    let shm = evidence.kernel.filling_shm?;
    let trend = if shm.is_nearly_full() { "" } else { ", and was filling fast" };
    Some(format!("/dev/shm held {} of {}{trend}", shm.used, shm.limit))
}
