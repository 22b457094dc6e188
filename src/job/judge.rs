//! From the signs of trouble in a job's processes to rulings: an OOM, a death, or nothing.
//! No clock and no I/O.

mod suspect;

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::process::Signal;

use self::suspect::Suspect;
use super::kernel::{Kills, Signs};
use crate::analysis::oom::{Verdict, Witnessed, classify};
use crate::format::probe::{Exception, Profiles, Raised, Via};
use crate::model::{JobState, OomCause, Timestamp};
use crate::source::probe::{Link, Witness};

/// A process that lives this long after an OOM has recovered. A profile may take as long.
const RECOVERY: Duration = Duration::from_secs(10);
/// After a rank fails, the others' signs get this long to arrive, so that the first is blamed.
const SETTLING: Duration = Duration::from_secs(1);
/// A peer's error can be heard just before the death that caused it.
const ERROR_LAG: Duration = Duration::from_millis(250);
/// An unexplained end waits this long for the job to fail. torchrun gives its ranks 30 s.
const LIMBO: Duration = Duration::from_secs(40);
/// A job that catches OOMs all day gets a ruling this often.
const RECOVERED_EVERY: Duration = Duration::from_mins(1);

/// An OOM if `witnessed` has a cause, and else a death.
#[derive(Debug)]
pub struct Ruling {
    pub link: Option<Link>,
    pub time: Timestamp,
    pub witnessed: Witnessed,
    pub exception: Option<Exception>,
    pub raised: Raised,
    pub profiles: Profiles,
    /// It is the first of its episode, and so the one worth a bundle.
    pub is_first: bool,
}

impl Ruling {
    /// One that rests on no exception.
    pub fn plain(link: Option<Link>, time: Timestamp, witnessed: Witnessed) -> Self {
        let (raised, profiles) = Default::default();
        Self { link, time, witnessed, exception: None, raised, profiles, is_first: true }
    }
}

/// What is known when rulings are made.
pub struct Hearing<'a> {
    pub now: Duration,
    pub signs: Signs,
    /// Whether the host's memory was nearly full.
    pub host_was_full: bool,
    pub job: &'a JobState,
    /// The OOM that the job's output ends with.
    pub output: &'a dyn Fn() -> Option<Exception>,
}

#[derive(Debug, Default)]
pub struct Judge {
    /// `None` is a job whose own process has no probe.
    suspects: BTreeMap<Option<Link>, Suspect>,
    /// When the last fatal ruling was made, and on which pid.
    last_fatal: Option<(Duration, u32)>,
    last_recovered: Option<Duration>,
}

impl Judge {
    pub fn raised(
        &mut self,
        link: Link,
        witness: Witness,
        time: Timestamp,
        mut raised: Raised,
        now: Duration,
    ) {
        let verdicts = raised
            .exceptions
            .iter()
            .filter_map(|error| Some((classify(&error.name, &error.message)?, error)));
        let oom = verdicts
            .min_by_key(|(verdict, _)| verdict.only_a_kill)
            .map(|(verdict, error)| (verdict, Some(error.clone())));
        let by_allocator = (Verdict { cause: OomCause::Device, only_a_kill: false }, None);
        let oom = if raised.via == Via::Observer { Some(by_allocator) } else { oom };
        let is_uncaught = matches!(raised.via, Via::Excepthook | Via::Atexit);
        if oom.is_none() && !is_uncaught {
            return;
        }
        let suspect = self.suspect(Some(link), witness, time, now);
        if is_uncaught {
            suspect.uncaught = raised.exceptions.first().cloned();
        }
        let earlier = &mut suspect.raised;
        // The allocator knows the exact size, `capture_oom` the context, and the exception the rest.
        match (&oom, &suspect.oom) {
            (None, Some(_)) => {}
            (Some((_, None)), Some((_, Some(_)))) => {
                earlier.requested = raised.requested.or(earlier.requested);
            }
            _ => {
                if oom.as_ref().is_some_and(|(verdict, _)| verdict.cause == OomCause::Device) {
                    raised.requested = raised.requested.or(earlier.requested);
                    raised.device = raised.device.or(earlier.device);
                }
                raised.context = raised.context.or(earlier.context.take());
                raised.metadata = raised.metadata.or(earlier.metadata.take());
                if raised.path.is_empty() {
                    raised.path = std::mem::take(&mut earlier.path);
                }
                raised.profile_follows |= earlier.profile_follows;
                (suspect.raised, suspect.oom, suspect.time) = (raised, oom, time);
            }
        }
    }

    /// Keeps the profile of an OOM, and hands back whichever is not needed.
    pub fn profiled(&mut self, link: Link, profiles: Profiles) -> Option<Profiles> {
        let Some(suspect) = self.suspects.get_mut(&Some(link)) else { return Some(profiles) };
        suspect.raised.profile_follows = false;
        suspect.profiles.replace(profiles)
    }

    pub fn ended(
        &mut self,
        link: Option<Link>,
        witness: Witness,
        state: Option<JobState>,
        time: Timestamp,
        now: Duration,
    ) {
        let is_clean = match state {
            Some(JobState::Running | JobState::Exited(0)) => true,
            None => witness.said_bye,
            _ => false,
        };
        if is_clean && !self.suspects.contains_key(&link) {
            return;
        }
        let suspect = self.suspect(link, witness, time, now);
        suspect.ended.get_or_insert(now);
        suspect.state = state.filter(|state| *state != JobState::Running).or(suspect.state.take());
    }

    pub fn awaits(&self, link: Link) -> bool {
        self.suspects.contains_key(&Some(link))
    }

    pub fn is_idle(&self) -> bool {
        self.suspects.is_empty()
    }

    fn suspect(
        &mut self,
        link: Option<Link>,
        witness: Witness,
        time: Timestamp,
        now: Duration,
    ) -> &mut Suspect {
        let suspect = self.suspects.entry(link).or_insert_with(|| Suspect {
            witness: Witness::default(),
            since: now,
            time,
            raised: Raised::default(),
            oom: None,
            uncaught: None,
            profiles: None,
            ended: None,
            state: None,
        });
        suspect.witness = witness;
        suspect
    }

    /// The rulings that are due. Once the job has ended, all are.
    pub fn rule(&mut self, hearing: &Hearing, job_pid: u32) -> Vec<Ruling> {
        self.credit_the_rank();
        let mut order: Vec<_> = self.suspects.iter().map(|(link, suspect)| (suspect.since, *link)).collect();
        order.sort_unstable();
        let mut rulings = Vec::new();
        for (_, link) in order {
            if let Some(witnessed) = self.suspects[&link].out_of_memory(hearing) {
                rulings.extend(self.pronounce(link, witnessed, None, hearing.now));
            }
        }
        if let Some((&link, suspect)) = self.first_to_fail(hearing, job_pid) {
            let spoke_for_itself = suspect.uncaught.is_some() && suspect.witness.is_rank;
            let unheard =
                spoke_for_itself || matches!(suspect.signal(hearing.job), Some(Signal::KILL | Signal::TERM));
            let in_output = if unheard { None } else { (hearing.output)() };
            let verdict = in_output.as_ref().and_then(|error| classify(&error.name, &error.message));
            let found = match verdict {
                Some(verdict) if verdict.only_a_kill => {
                    let ending = "lost a worker to SIGKILL".to_owned();
                    Some(after_kill(hearing, true, ending))
                }
                Some(verdict) => Some(Witnessed { cause: Some(verdict.cause), ..Witnessed::default() }),
                None => suspect.death(hearing),
            };
            rulings
                .extend(found.and_then(|witnessed| self.pronounce(link, witnessed, in_output, hearing.now)));
        }
        let last_fatal = self.last_fatal;
        self.suspects.retain(|_, suspect| {
            let is_spent =
                suspect.ended.is_some() && suspect.oom.is_none() && suspect.is_echo(last_fatal, hearing.now);
            *hearing.job == JobState::Running && hearing.now < suspect.since + LIMBO && !is_spent
        });
        rulings
    }

    /// `torch.multiprocessing.spawn` catches a rank's error, and raises it again in the parent.
    fn credit_the_rank(&mut self) {
        let is_mute = |suspect: &Suspect| suspect.is_mute_failure() && suspect.witness.is_rank;
        let rank = self
            .suspects
            .iter()
            .filter(|(_, suspect)| is_mute(suspect))
            .min_by_key(|(_, suspect)| suspect.since);
        let Some(rank) = rank.map(|(link, _)| *link) else { return };
        let passes_on = |suspect: &&mut Suspect| {
            suspect.uncaught.as_ref().is_some_and(|error| error.name == "ProcessRaisedException")
        };
        let oom = self.suspects.values_mut().find(passes_on).and_then(|parent| parent.oom.take());
        self.suspects.entry(rank).and_modify(|rank| rank.oom = oom);
    }

    /// Whom to blame for a failure that is no known OOM, once it is time to.
    fn first_to_fail(&self, hearing: &Hearing, job_pid: u32) -> Option<(&Option<Link>, &Suspect)> {
        let running = *hearing.job == JobState::Running;
        let first_end = self.suspects.values().filter_map(|suspect| suspect.ended).min();
        let candidates = self.suspects.iter().filter(|(_, suspect)| {
            let signal = suspect.signal(hearing.job);
            // A launcher ends the other ranks with SIGTERM.
            let was_dismissed = signal == Some(Signal::TERM) && suspect.ended > first_end;
            let matters = suspect.witness.is_rank && !was_dismissed
                || !running && suspect.witness.has_series && signal.is_some();
            (matters || suspect.witness.pid == job_pid)
                && suspect.has_failed(hearing.job)
                && !suspect.is_echo(self.last_fatal, hearing.now)
        });
        let is_certain = |suspect: &Suspect| {
            let known = suspect.uncaught.is_some()
                || suspect.state.is_some() && suspect.signal(hearing.job) != Some(Signal::TERM);
            // Its parent may yet say what the error was.
            let wait = if suspect.is_mute_failure() { RECOVERY } else { SETTLING };
            suspect.witness.is_rank && known && hearing.now >= suspect.since + wait
        };
        let is_due = match hearing.job {
            JobState::Running => candidates.clone().any(|(_, suspect)| is_certain(suspect)),
            JobState::Exited(0) => candidates.clone().any(|(_, suspect)| {
                suspect.state.is_some() && suspect.signal(hearing.job) != Some(Signal::TERM)
            }),
            _ => true,
        };
        // A job that was itself killed took its ranks along.
        let job_first = matches!(hearing.job, JobState::Signalled(_));
        let order = |(_, suspect): &(_, &Suspect)| {
            let lag = if suspect.uncaught.is_some() { ERROR_LAG } else { Duration::ZERO };
            ((suspect.witness.pid == job_pid) != job_first, suspect.since + lag)
        };
        candidates.min_by_key(order).filter(|_| is_due)
    }

    fn pronounce(
        &mut self,
        link: Option<Link>,
        mut witnessed: Witnessed,
        in_output: Option<Exception>,
        now: Duration,
    ) -> Option<Ruling> {
        let suspect = self.suspects.remove(&link)?;
        let is_echo = suspect.is_echo(self.last_fatal, now);
        if witnessed.recovered {
            if self.last_recovered.is_some_and(|last| now < last + RECOVERED_EVERY) {
                return None;
            }
            self.last_recovered = Some(now);
        } else {
            // A launcher repeats its child's error, but another rank's own OOM is news.
            let is_its_own = suspect.witness.has_series
                && suspect.oom.as_ref().is_some_and(|(verdict, _)| !verdict.only_a_kill);
            if is_echo && !is_its_own {
                return None;
            }
            self.last_fatal = Some((now, suspect.witness.pid));
        }
        let Suspect { raised, witness, oom, .. } = suspect;
        // The OOM that it had caught is not what killed it.
        let oom = oom.filter(|(verdict, _)| verdict.only_a_kill || witnessed.cause == Some(verdict.cause));
        witnessed.phase = Some(raised.path.join(" / ")).filter(|path| !path.is_empty()).or(witness.phase);
        witnessed.requested = raised.requested.filter(|_| oom.is_some());
        witnessed.address_limit = raised.address_limit;
        witnessed.facts.extend(raised.site.as_ref().map(|site| format!("Raised at {site}")));
        Some(Ruling {
            link,
            time: suspect.time,
            witnessed,
            exception: in_output.or(oom.and_then(|(_, error)| error)).or(suspect.uncaught),
            raised,
            profiles: suspect.profiles.unwrap_or_default(),
            is_first: !(is_echo && witness.is_rank),
        })
    }
}

/// What the kernel's counters make of a process that was killed, or if not `certainly`, may have been.
pub fn after_kill(hearing: &Hearing, certainly: bool, ending: String) -> Witnessed {
    let (is_oom, fact) = match hearing.signs.kills {
        Kills::InGroup => {
            (true, "The kernel's OOM killer struck in the job's cgroup: its oom_kill count rose")
        }
        Kills::OnMachine => (certainly, "The kernel's OOM killer struck on this machine at that time"),
        Kills::None => (false, "No sign of memory trouble: the kernel's oom_kill count did not rise"),
        Kills::Unknown => {
            (certainly && hearing.host_was_full, "The kernel's oom_kill count cannot be read here")
        }
    };
    Witnessed {
        cause: is_oom.then_some(OomCause::Host),
        suspected: is_oom && hearing.signs.kills != Kills::InGroup,
        ending: Some(ending),
        facts: vec![fact.to_owned()],
        ..Witnessed::default()
    }
}

#[cfg(test)]
mod tests;
