//! One process with signs against it, and what those signs amount to.

use std::time::Duration;

use rustix::process::Signal;

use super::{Hearing, RECOVERY, after_kill};
use crate::analysis::oom::{Verdict, Witnessed};
use crate::format::probe::{Exception, Profiles, Raised};
use crate::model::text::size;
use crate::model::{JobState, OomCause, Timestamp};
use crate::source::probe::Witness;

/// For this long after a fatal incident, other failures are its echoes.
const ECHO: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub struct Suspect {
    pub witness: Witness,
    /// Its first sign, by the steady clock, and its latest by the wall clock.
    pub since: Duration,
    pub time: Timestamp,
    pub raised: Raised,
    pub oom: Option<(Verdict, Option<Exception>)>,
    /// An uncaught exception, of any kind.
    pub uncaught: Option<Exception>,
    pub profiles: Option<Profiles>,
    pub ended: Option<Duration>,
    /// `None` for an end that could not be seen.
    pub state: Option<JobState>,
}

impl Suspect {
    /// The signal that ended it. A shell passes one on as a status of 128 + N.
    pub fn signal(&self, job: &JobState) -> Option<Signal> {
        let number = match self.state.as_ref().or(Some(job).filter(|_| self.ended.is_some()))? {
            JobState::Signalled(number) => *number,
            JobState::Exited(status @ (134 | 135 | 137 | 139 | 143)) if !self.witness.said_bye => {
                status - 128
            }
            _ => return None,
        };
        Signal::from_named_raw(number)
    }

    pub fn has_failed(&self, job: &JobState) -> bool {
        let ended_badly = match &self.state {
            Some(state) => *state != JobState::Exited(0),
            None => {
                self.ended.is_some()
                    && (!self.witness.said_bye || job.exit_code().is_some_and(|code| code != 0))
            }
        };
        self.uncaught.is_some() || ended_badly
    }

    /// It exited with an error, and the probe saw none.
    pub fn is_mute_failure(&self) -> bool {
        matches!(self.state, Some(JobState::Exited(1..))) && self.oom.is_none() && self.uncaught.is_none()
    }

    pub fn is_echo(&self, last_fatal: Option<(Duration, u32)>, now: Duration) -> bool {
        last_fatal.is_some_and(|(ruled, pid)| {
            // Long after a child's OOM, the job's own violent end is news.
            let is_news = pid != self.witness.pid
                && self.since > ruled + RECOVERY
                && !self.witness.is_rank
                && matches!(self.state, Some(JobState::Signalled(_)));
            self.witness.born <= ruled && now < ruled + ECHO && !is_news
        })
    }

    /// What was witnessed, once it is clear that this process ran out of memory.
    pub fn out_of_memory(&self, hearing: &Hearing) -> Option<Witnessed> {
        let signal = self.signal(hearing.job);
        let vanished = self.ended.is_some() && self.state.is_none() && !self.witness.said_bye;
        let lost_worker = self.oom.as_ref().is_some_and(|(verdict, _)| verdict.only_a_kill);
        if signal == Some(Signal::KILL) || vanished && signal.is_none() || lost_worker {
            let witnessed = after_kill(hearing, !vanished || signal.is_some(), self.ending(hearing.job));
            if witnessed.cause.is_some() || lost_worker {
                return witnessed.cause.is_some().then_some(witnessed);
            }
        }
        let shm = hearing
            .signs
            .full_shm
            .map(|shm| format!("/dev/shm held {} of {}", size(shm.used), size(shm.total)));
        if signal == Some(Signal::BUS) && shm.is_some() {
            let (cause, ending) = (Some(OomCause::Shm), Some(self.ending(hearing.job)));
            return Some(Witnessed {
                cause,
                ending,
                facts: shm.into_iter().collect(),
                ..Witnessed::default()
            });
        }
        let (verdict, error) = self.oom.as_ref()?;
        let is_over = self.ended.is_some() || *hearing.job != JobState::Running;
        let waited = hearing.now >= self.since + RECOVERY;
        // Whoever sends SIGKILL or SIGTERM does not do it because of an OOM that was caught.
        let fatal = self.uncaught.is_some()
            || self.has_failed(hearing.job)
                && !matches!(signal, Some(Signal::KILL | Signal::TERM | Signal::INT));
        let is_clear = if fatal {
            is_over || !self.raised.profile_follows
        } else {
            self.state == Some(JobState::Exited(0)) || *hearing.job == JobState::Exited(0)
        };
        // PyTorch blames shared memory for any bus error.
        let is_guess =
            shm.is_none() && error.as_ref().is_some_and(|error| error.message.contains("Bus error"));
        (is_clear || waited).then(|| Witnessed {
            cause: Some(verdict.cause),
            suspected: is_guess,
            recovered: !fatal,
            facts: shm.filter(|_| verdict.cause == OomCause::Shm).into_iter().collect(),
            ..Witnessed::default()
        })
    }

    /// What was witnessed, if its end is a death: a plain error of a lone process is not.
    pub fn death(&self, hearing: &Hearing) -> Option<Witnessed> {
        let ending = self.ending(hearing.job);
        let lost_worker = self.oom.as_ref().is_some_and(|(verdict, _)| verdict.only_a_kill);
        let fact = match self.signal(hearing.job) {
            Some(Signal::INT | Signal::PIPE) => return None,
            Some(Signal::KILL) => return Some(after_kill(hearing, true, ending)),
            _ if lost_worker => return Some(after_kill(hearing, true, ending)),
            Some(Signal::BUS) => Some("/dev/shm was not seen to be full".to_owned()),
            None if !self.witness.is_rank => return None,
            _ => None,
        };
        let first = self.witness.is_rank.then(|| "It was the first rank to fail".to_owned());
        Some(Witnessed {
            ending: Some(ending),
            facts: first.into_iter().chain(fact).collect(),
            ..Witnessed::default()
        })
    }

    fn ending(&self, job: &JobState) -> String {
        match (self.signal(job), &self.uncaught, &self.state) {
            (Some(signal), ..) => format!("was {}", JobState::Signalled(signal.as_raw())),
            _ if self.oom.as_ref().is_some_and(|(verdict, _)| verdict.only_a_kill) => {
                "lost a worker to SIGKILL".to_owned()
            }
            (_, Some(error), _) => format!("failed with {}", error.name),
            (_, _, Some(state)) => state.to_string(),
            _ => "vanished without a traceback".to_owned(),
        }
    }
}
