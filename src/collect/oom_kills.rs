//! Counts the processes that the kernel's OOM killers have ended since a moment.

use std::path::PathBuf;

use super::cgroup::Group;
use super::kernel::{self, Roots};

/// Kills since the watch began. `None` means that no such counter can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OomRise {
    /// In the job's cgroup.
    pub cgroup: Option<u64>,
    /// On the whole machine.
    pub machine: Option<u64>,
}

pub struct OomWatch {
    /// The job's own group first, each with its count at the start.
    groups: Vec<(Group, u64)>,
    vmstat: PathBuf,
    machine_at_start: Option<u64>,
    latest: OomRise,
}

impl OomWatch {
    /// Begins to watch the group that `pid` is in now.
    pub fn begin(roots: &Roots, pid: u32) -> Self {
        let chain = Group::chain(roots, Some(pid)).unwrap_or_default();
        let counted = chain.into_iter().filter_map(|group| group.oom_kills().map(|count| (group, count)));
        // An ancestor without a limit may hold strangers, whose deaths say nothing about the job.
        let groups = counted.enumerate().filter(|(depth, (group, _))| *depth == 0 || group.limit().is_some());
        let mut watch = Self {
            groups: groups.map(|(_, group)| group).take(2).collect(),
            vmstat: roots.proc.join("vmstat"),
            machine_at_start: None,
            latest: OomRise::default(),
        };
        watch.machine_at_start = watch.machine_count();
        watch.rise();
        watch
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

    fn machine_count(&self) -> Option<u64> {
        kernel::field(&kernel::text(&self.vmstat)?, "oom_kill")?.parse().ok()
    }
}
