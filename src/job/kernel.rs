//! What the kernel can tell of a death: its OOM killer's counts, and how full `/dev/shm` was.

use std::time::Duration;

use crate::analysis::oom::NEARLY_FULL;
use crate::collect::oom_kills::OomWatch;
use crate::collect::{Roots, host};
use crate::model::Reading;

/// Tearing down a large process takes seconds, and so does its parent's noticing.
const RECENT: Duration = Duration::from_secs(20);

/// What the OOM killer has done lately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kills {
    /// It has killed in the job's cgroup.
    InGroup,
    /// It has killed somewhere on the machine.
    OnMachine,
    #[default]
    None,
    /// No counter can be read.
    Unknown,
}

/// The evidence at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    pub kills: Kills,
    /// `/dev/shm`, if it was nearly full lately.
    pub full_shm: Option<Reading>,
}

pub struct Kernel {
    roots: Roots,
    watch: OomWatch,
    /// The cgroup's count and the machine's, each with the time of its last rise.
    counts: [(Option<u64>, Option<Duration>); 2],
    full_shm: Option<(Duration, Reading)>,
}

impl Kernel {
    /// Counts from now, in the cgroup of `pid`.
    pub fn begin(pid: u32) -> Self {
        let roots = Roots::from_env();
        Self { watch: OomWatch::begin(&roots, pid), roots, counts: [(None, None); 2], full_shm: None }
    }

    pub fn look(&mut self, now: Duration) -> Signs {
        let rise = self.watch.rise();
        for ((count, rose), new) in self.counts.iter_mut().zip([rise.cgroup, rise.machine]) {
            if new.unwrap_or(0) > count.unwrap_or(0) {
                *rose = Some(now);
            }
            *count = new;
            rose.take_if(|rose| now > *rose + RECENT);
        }
        let is_full = |shm: &Reading| {
            shm.used.zip(shm.total).and_then(|(used, total)| used.share_of(total)) > Some(NEARLY_FULL)
        };
        self.full_shm = host::shm(&self.roots).filter(is_full).map(|shm| (now, shm)).or(self.full_shm);
        self.full_shm.take_if(|(seen, _)| now > *seen + RECENT);
        let kills = match self.counts {
            [(_, Some(_)), _] => Kills::InGroup,
            [_, (_, Some(_))] => Kills::OnMachine,
            [(None, _), (None, _)] => Kills::Unknown,
            _ => Kills::None,
        };
        Signs { kills, full_shm: self.full_shm.map(|(_, shm)| shm) }
    }

    /// When the OOM killer last struck in the job's cgroup, if that is still unexplained.
    pub fn struck(&self) -> Option<Duration> {
        self.counts[0].1
    }

    /// Forgets the kills that were seen before `time`.
    pub fn forget_before(&mut self, time: Duration) {
        self.counts.iter_mut().for_each(|(_, rose)| *rose = rose.filter(|rose| *rose >= time));
    }

    /// One kill explains one death.
    pub fn explained(&mut self) {
        self.counts.iter_mut().for_each(|(_, rose)| *rose = None);
    }
}
