//! Counts the processes that the kernel's OOM killers have ended since a moment.

use std::path::PathBuf;

use super::cgroup::Cgroup;
use super::kernel::{self, Roots};
use crate::model::Bytes;

/// Kills since the counting began. `None` means that no such counter can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OomRise {
    /// In the job's cgroup.
    pub cgroup: Option<u64>,
    /// On the whole machine.
    pub machine: Option<u64>,
}

pub struct OomCounters {
    /// The job's own group first, each with its count at the start.
    groups: Vec<(Cgroup, u64)>,
    vmstat: PathBuf,
    machine_at_start: Option<u64>,
    latest: OomRise,
    /// The lowest limit among the group and its ancestors.
    pub limit: Option<Bytes>,
    /// Whether an OOM kill ends every process of the group.
    pub kills_whole_group: bool,
}

impl OomCounters {
    /// Begins to count in the group that `pid` is in now.
    pub fn begin(roots: &Roots, pid: u32) -> Self {
        let chain = Cgroup::chain(roots, Some(pid)).unwrap_or_default();
        let limit = chain.iter().filter_map(Cgroup::limit).min();
        let kills_whole_group = chain.iter().any(Cgroup::is_killed_whole);
        let counted = chain.into_iter().filter_map(|group| group.oom_kills().map(|count| (group, count)));
        // An ancestor without a limit may hold other processes, whose deaths say nothing about the job.
        let groups = counted.enumerate().filter(|(depth, (group, _))| *depth == 0 || group.limit().is_some());
        let mut counters = Self {
            groups: groups.map(|(_, group)| group).take(2).collect(),
            vmstat: roots.proc.join("vmstat"),
            machine_at_start: None,
            latest: OomRise::default(),
            limit,
            kills_whole_group,
        };
        counters.machine_at_start = counters.machine_count();
        counters.rise();
        counters
    }

    /// Reads the counters. A group can vanish with its job: then the limiting ancestor answers,
    /// or else the last reading stands.
    pub fn rise(&mut self) -> OomRise {
        let cgroup = self.groups.iter().find_map(|(group, start)| group.oom_kills()?.checked_sub(*start));
        let machine =
            self.machine_count().zip(self.machine_at_start).and_then(|(now, start)| now.checked_sub(start));
        self.latest =
            OomRise { cgroup: self.latest.cgroup.max(cgroup), machine: self.latest.machine.max(machine) };
        self.latest
    }

    /// Whether `pid` is in other groups than `reference`, as a task that `srun` started is.
    pub fn is_apart(roots: &Roots, pid: u32, reference: u32) -> bool {
        let [own, other] = [pid, reference].map(|pid| kernel::text(roots.process_file(pid, "cgroup")));
        own.zip(other).is_some_and(|(own, other)| own != other)
    }

    fn machine_count(&self) -> Option<u64> {
        kernel::count_field(&kernel::text(&self.vmstat)?, "oom_kill")
    }
}
