//! What the kernel can tell of a death: its OOM killer's counts, and how near each limit was.

use std::collections::VecDeque;
use std::time::Duration;

use crate::analysis::oom::NEARLY_FULL;
use crate::collect::oom_kills::OomCounters;
use crate::collect::{Roots, host};
use crate::model::{Bytes, Event, Memory, Now, Timestamp};

/// Tearing down a large process takes seconds, and so does its parent's noticing.
const RECENT: Duration = Duration::from_secs(20);
/// How far back the growth of `/dev/shm` is looked for.
const SHM_GROWTH_SPAN: Duration = Duration::from_secs(3);

/// What the OOM killer has done lately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kills {
    /// It has killed in the job's cgroup.
    InGroup,
    /// It has killed on the machine, and no cgroup's count tells whom.
    OnMachine,
    /// It has killed on the machine, and not in the job's cgroup.
    Elsewhere,
    #[default]
    None,
    /// No counter can be read.
    Unknown,
}

/// How much of a limit was taken.
#[derive(Clone, Copy, Debug)]
pub struct LimitUse {
    pub used: Bytes,
    pub limit: Bytes,
}

impl LimitUse {
    pub fn is_nearly_full(self) -> bool {
        self.used.share_of(self.limit) > Some(NEARLY_FULL)
    }
}

/// The evidence at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelEvidence {
    pub kills: Kills,
    /// When the count was first seen to have risen.
    pub killed_at: Option<Timestamp>,
    /// The host's memory, if it was nearly full lately.
    pub full_host: Option<LimitUse>,
    /// Whether that is the limit asked of Slurm, which kills without the kernel.
    pub is_slurm_limit: bool,
    /// `/dev/shm`, if it was nearly full lately, or about to be.
    pub filling_shm: Option<LimitUse>,
    /// The fullest that an address space under `ulimit -v` was lately.
    pub address_space: Option<LimitUse>,
}

pub struct KernelMonitor {
    roots: Roots,
    pub counters: OomCounters,
    /// The process in whose cgroup the kills are counted.
    reference: u32,
    /// Whether a process of the job has been seen in another cgroup.
    is_job_spread: bool,
    /// The cgroup's count and the machine's, each with the time of its last rise.
    counts: [(Option<u64>, Option<Now>); 2],
    shm_history: VecDeque<(Duration, Bytes)>,
    /// Each as [`KernelEvidence`] has it, with the time at which it was seen.
    full_host: Option<(Duration, LimitUse)>,
    is_slurm_limit: bool,
    filling_shm: Option<(Duration, LimitUse)>,
    address_space: Option<(Duration, LimitUse)>,
}

impl KernelMonitor {
    /// Counts from now, in the cgroup of `pid`.
    pub fn begin(pid: u32) -> Self {
        let roots = Roots::from_env();
        Self {
            counters: OomCounters::begin(&roots, pid),
            roots,
            reference: pid,
            is_job_spread: false,
            counts: [(None, None); 2],
            shm_history: VecDeque::new(),
            full_host: None,
            is_slurm_limit: false,
            filling_shm: None,
            address_space: None,
        }
    }

    /// Takes note of a process of the job, which may be in a cgroup whose count we do not read.
    pub fn note_process(&mut self, pid: u32) {
        self.is_job_spread = self.is_job_spread || OomCounters::is_apart(&self.roots, pid, self.reference);
    }

    pub fn note_sample(&mut self, event: &Event, now: Duration) {
        let Some((used, limit)) = event.reading.pressing().zip(event.limit()) else { return };
        let seen = LimitUse { used, limit };
        match event.origin.device.memory {
            Memory::Host if seen.is_nearly_full() => {
                (self.full_host, self.is_slurm_limit) =
                    (Some((now, seen)), event.origin.device.has_slurm_limit());
            }
            Memory::AddressSpace => {
                let fuller = |(when, old): &(Duration, LimitUse)| old.used > used && now < *when + RECENT;
                self.address_space = self.address_space.filter(fuller).or(Some((now, seen)));
            }
            _ => {}
        }
    }

    pub fn read(&mut self, now: Now) -> KernelEvidence {
        let rise = self.counters.rise();
        for ((count, rose), new) in self.counts.iter_mut().zip([rise.cgroup, rise.machine]) {
            if new.unwrap_or(0) > count.unwrap_or(0) {
                *rose = Some(now);
            }
            *count = new;
            rose.take_if(|rose| now.steady > rose.steady + RECENT);
        }
        self.read_shm(now.steady);
        let (kills, killed) = match self.counts {
            [(_, Some(when)), _] => (Kills::InGroup, Some(when)),
            [(Some(_), _), (_, Some(_))] if !self.is_job_spread => (Kills::Elsewhere, None),
            [_, (_, Some(when))] => (Kills::OnMachine, Some(when)),
            [(None, _), (None, _)] => (Kills::Unknown, None),
            _ => (Kills::None, None),
        };
        let recent = |seen: Option<(Duration, LimitUse)>| {
            seen.filter(|(when, _)| now.steady <= *when + RECENT).map(|(_, seen)| seen)
        };
        KernelEvidence {
            kills,
            killed_at: killed.map(|killed| killed.wall),
            full_host: recent(self.full_host),
            is_slurm_limit: self.is_slurm_limit,
            filling_shm: recent(self.filling_shm),
            address_space: self.address_space.map(|(_, seen)| seen),
        }
    }

    /// Unlinked files vanish with their process, so `/dev/shm` may never be seen full. Between two
    /// readings it can take two of its steps.
    fn read_shm(&mut self, now: Duration) {
        let Some((used, limit)) = host::shm(&self.roots).and_then(|shm| shm.used.zip(shm.total)) else {
            return;
        };
        self.shm_history.retain(|(when, _)| now <= *when + SHM_GROWTH_SPAN);
        self.shm_history.push_back((now, used));
        let pairs = self.shm_history.iter().zip(self.shm_history.iter().skip(1));
        let step = pairs.map(|(old, new)| new.1.saturating_sub(old.1)).max().unwrap_or(Bytes(0));
        let soon = LimitUse { used: used.saturating_add(step).saturating_add(step), limit };
        let is_emptied = |(when, old): (Duration, LimitUse)| used < old.used && now <= when + RECENT;
        if soon.is_nearly_full() && !self.filling_shm.is_some_and(is_emptied) {
            self.filling_shm = Some((now, LimitUse { used, limit }));
        }
    }

    /// When the OOM killer last killed in the job's cgroup, if that is still unexplained.
    pub fn unexplained_kill(&self) -> Option<Now> {
        self.counts[0].1
    }

    /// One kill explains one death.
    pub fn forget_kills(&mut self) {
        self.counts.iter_mut().for_each(|(_, rose)| *rose = None);
    }
}
