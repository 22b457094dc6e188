//! What is known when causes are decided, and what the kernel's counters make of a kill.

use std::time::Duration;

use crate::format::probe::Raised;
use crate::job::record::kernel::{KernelEvidence, Kills};
use crate::model::{Failure, JobState, OomCause, Timestamp};

/// A process that still runs this long after a kill was not its victim.
const DYING: Duration = Duration::from_secs(1);

pub struct DeathEvidence<'a> {
    pub now: Duration,
    pub kernel: KernelEvidence,
    pub job: &'a JobState,
    pub job_pid: u32,
    /// The OOM that the job's output ends with.
    pub output: &'a dyn Fn() -> Option<Raised>,
    /// Whether the time and the size of a process whose end was not seen fit the kernel's last kill.
    pub fits_the_kill: &'a dyn Fn(u32) -> bool,
}

impl DeathEvidence<'_> {
    /// The failure of a process that was killed, or if not `certainly`, may have been.
    pub fn after_kill(&self, certainly: bool, last_alive: Option<Timestamp>, ending: String) -> Failure {
        let KernelEvidence { kills, killed_at, full_host, is_slurm_limit, .. } = self.kernel;
        let outlived = killed_at.zip(last_alive).is_some_and(|(kill, alive)| alive.since(kill) > DYING);
        let (is_oom, fact) = match kills {
            _ if outlived => {
                (false, "The kernel's OOM killer had killed another process, and this one ran on")
            }
            Kills::InGroup => {
                (true, "The kernel's OOM killer killed in the job's cgroup: its oom_kill count rose")
            }
            _ if is_slurm_limit && full_host.is_some_and(|host| host.used > host.limit) => {
                (certainly, "The job was over the limit that it asked of Slurm, which kills a step for that")
            }
            Kills::OnMachine => (certainly, "The kernel's OOM killer killed on this machine at that time"),
            Kills::Elsewhere => {
                (false, "The kernel's OOM killer killed outside the job's cgroup, and not in it")
            }
            Kills::None => (false, "No sign of memory trouble: the kernel's oom_kill count did not rise"),
            Kills::Unknown => {
                (certainly && full_host.is_some(), "The kernel's oom_kill count cannot be read here")
            }
        };
        Failure {
            cause: is_oom.then_some(OomCause::Host),
            suspected: is_oom && kills != Kills::InGroup,
            ending: Some(ending),
            facts: vec![fact.to_owned()],
            ..Failure::default()
        }
    }
}
