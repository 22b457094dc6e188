//! The host's own limits: RAM, cgroups, what was asked of Slurm, swap and `/dev/shm`.

use std::time::Instant;

use super::cgroup::{Cgroup, CgroupUsage, Swap};
use super::high_water::{self, HighWaterMark};
use super::kernel::{self, Roots};
use super::non_process;
use super::pace::{self, Pace};
use crate::model::{Bytes, Extras, LimitKind, NonProcess, Reading, SLURM_LIMIT};

pub const RAM: &str = "ram";
const CGROUP: &str = "cgroup";

/// One bound on host memory, and how much of it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostLimit {
    /// `ram`, `cgroup` or `slurm`.
    pub source: &'static str,
    /// What cannot be reclaimed.
    pub used: Bytes,
    /// That and the page cache.
    pub with_cache: Bytes,
    pub limit: Bytes,
    /// Set where it is not the plain limit of its source.
    pub kind: Option<LimitKind>,
    /// Where there is swap for it: how much it can have in all, and how much of it is only there.
    pub swap_limit: Option<Bytes>,
    pub swapped: Option<Bytes>,
    /// The most that was used since the previous reading, where the kernel's mark tells.
    pub peak: Option<Bytes>,
    /// What takes a fifth of the limit or more, and is no process.
    pub non_process: Option<NonProcess>,
}

impl HostLimit {
    fn new(source: &'static str, used: Bytes, with_cache: Bytes, limit: Bytes) -> Self {
        Self {
            source,
            used,
            with_cache,
            limit,
            kind: None,
            swap_limit: None,
            swapped: None,
            peak: None,
            non_process: None,
        }
    }

    /// A limit that Slurm enforces by itself, if at all.
    pub fn of_slurm(used: Bytes, limit: Bytes) -> Self {
        Self::new(SLURM_LIMIT, used, used, limit)
    }

    /// How much can be held in memory and swap together.
    pub fn with_swap(&self) -> Bytes {
        self.swap_limit.map_or(self.limit, |swap| self.limit.saturating_add(swap))
    }

    pub fn extras(&self) -> Extras {
        Extras {
            limit_kind: self.kind,
            swap_limit: self.swap_limit,
            swapped: self.swapped,
            non_process: self.non_process,
            ..Extras::default()
        }
    }

    fn headroom(&self) -> Bytes {
        self.limit.saturating_sub(self.used)
    }

    /// The counters of host memory: the working set stands for allocated, and the cache is reserved.
    pub fn reading(&self) -> Reading {
        Reading {
            allocated: Some(self.used),
            reserved: Some(self.with_cache.max(self.used)),
            used: Some(self.used),
            total: Some(self.limit),
            ..Reading::default()
        }
    }
}

/// The limits that hold for one process.
pub struct Host {
    roots: Roots,
    pid: Option<u32>,
    /// The levels of its cgroup that had a limit when last looked at.
    limited: Vec<Cgroup>,
    look_again: Pace,
    /// The group that bound at the previous reading, with its mark and its count of huge faults.
    marked: Option<(Cgroup, HighWaterMark, u64)>,
}

impl Host {
    /// The limits of `pid`, or of this process.
    pub fn new(roots: &Roots, pid: Option<u32>) -> Self {
        let look_again = Pace::every(pace::LAYOUT);
        Self { roots: roots.clone(), pid, limited: Vec::new(), look_again, marked: None }
    }

    /// What a Slurm job holds, where a cgroup enforces its limit.
    pub fn slurm_job_use(&mut self, tick: Instant) -> Option<Bytes> {
        self.find_groups(tick);
        let is_the_jobs = |group: &&Cgroup| group.is_of_slurm() && group.limit().is_some();
        let job = self.limited.iter().rfind(is_the_jobs)?;
        // Slurm gives a job that it does not limit the size of the node.
        let is_limited = job.limit() < ram(&self.roots).map(|ram| ram.limit);
        is_limited.then(|| job.usage())?.map(|usage| usage.used)
    }

    fn find_groups(&mut self, tick: Instant) {
        // When the process has gone, its orphans are still in the groups that are known.
        if self.look_again.is_due(tick)
            && let Some(chain) = Cgroup::chain(&self.roots, self.pid)
        {
            let has_limit = |group: &Cgroup| group.limit().or(group.high()).or(group.swap_limit()).is_some();
            self.limited = chain.into_iter().filter(has_limit).collect();
        }
    }

    /// The limit that binds: of the kernel's and the `requested` ones, that with the least room left.
    pub fn limit(&mut self, tick: Instant, requested: &[HostLimit]) -> Option<HostLimit> {
        self.find_groups(tick);
        let meminfo = kernel::text(self.roots.proc.join("meminfo"));
        let ram = ram_in(meminfo.as_deref());
        let groups = self.limited.iter().filter_map(|group| {
            let bounds = [(group.limit(), None), (group.high(), Some(LimitKind::MemoryHigh))];
            let bounds = bounds.into_iter().filter_map(|(limit, kind)| Some((limit?, kind)));
            let (limit, kind) = bounds.min_by_key(|(limit, _)| *limit)?;
            let usage = ram.is_none_or(|ram| limit < ram.limit).then(|| group.usage())??;
            Some((
                HostLimit { kind, ..HostLimit::new(CGROUP, usage.used, usage.with_cache, limit) },
                Some((group, usage)),
            ))
        });
        let others = requested.iter().copied().chain(ram).map(|limit| (limit, None));
        let (mut limit, group) = groups.chain(others).min_by_key(|(limit, _)| limit.headroom())?;
        if limit.source == SLURM_LIMIT {
            self.marked = None;
            return Some(limit);
        }
        let group = group.map(|(group, usage)| (group.clone(), usage));
        if let Some(machine) = meminfo.as_deref().and_then(machine_swap) {
            self.add_swap(&mut limit, group.as_ref().map(|(group, _)| group), machine);
        }
        let least = limit.limit.0 / 5;
        let non_process = match &group {
            _ if limit.used.0 < least => None,
            Some((_, usage)) => usage.non_process,
            None => meminfo.as_deref().and_then(|meminfo| non_process::in_ram(&self.roots, meminfo)),
        };
        limit.non_process = non_process.filter(|held| held.bytes.0 >= least);
        limit.peak = self.peak(group);
        Some(limit)
    }

    fn add_swap(&self, limit: &mut HostLimit, group: Option<&Cgroup>, (machine, free): (Swap, Bytes)) {
        let own = group.map_or(Some(machine), Cgroup::swap);
        // The kernel takes back the slots of pages that are in memory too.
        let free = free.saturating_add(machine.cached.saturating_sub(own.unwrap_or(machine).cached));
        let room = |group: &Cgroup| Some(group.swap_limit()?.saturating_sub(group.swap()?.taken));
        let room = match group {
            Some(group) if !group.may_swap(&self.roots) => Bytes(0),
            _ => self.limited.iter().filter_map(room).fold(free, Bytes::min),
        };
        limit.swap_limit = Some(own.unwrap_or(machine).taken.saturating_add(room)).filter(|all| all.0 > 0);
        limit.swapped = limit.swap_limit.and(own).map(|own| own.taken.saturating_sub(own.cached));
    }

    fn peak(&mut self, group: Option<(Cgroup, CgroupUsage)>) -> Option<Bytes> {
        let before = self.marked.take();
        let (group, usage) = group?;
        let mark = usage.mark?;
        let huge_faults = usage.huge_faults.unwrap_or_else(|| high_water::huge_faults(&self.roots));
        let before = before.filter(|(earlier, ..)| *earlier == group);
        self.marked = Some((group, mark, huge_faults));
        before.and_then(|(_, before, huge_before)| {
            mark.peak_since(&before, huge_faults.saturating_sub(huge_before))
        })
    }
}

pub(super) fn ram(roots: &Roots) -> Option<HostLimit> {
    ram_in(kernel::text(roots.proc.join("meminfo")).as_deref())
}

fn ram_in(text: Option<&str>) -> Option<HostLimit> {
    let (total, available, free) = match text {
        Some(text) => meminfo(text)?,
        None if cfg!(target_os = "linux") => return None,
        None => portable_ram()?,
    };
    (total.0 > 0)
        .then(|| HostLimit::new(RAM, total.saturating_sub(available), total.saturating_sub(free), total))
}

/// What is taken of the machine's swap, if it has any, and what is free.
fn machine_swap(meminfo: &str) -> Option<(Swap, Bytes)> {
    let size = |key| kernel::size_field(meminfo, key);
    let (total, free) = (size("SwapTotal").filter(|total| total.0 > 0)?, size("SwapFree")?);
    Some((Swap { taken: total.saturating_sub(free), cached: size("SwapCached").unwrap_or(Bytes(0)) }, free))
}

/// Total, available and free.
pub(super) fn meminfo(text: &str) -> Option<(Bytes, Bytes, Bytes)> {
    let size = |key| kernel::size_field(text, key);
    // Some sandboxes imitate a kernel that is older than `MemAvailable`.
    let estimate = || kernel::sum(["MemFree", "Active(file)", "Inactive(file)"].into_iter().filter_map(size));
    let available = size("MemAvailable").or_else(estimate)?;
    Some((size("MemTotal")?, available, size("MemFree").unwrap_or(available)))
}

/// The same where there is no `/proc`.
pub(super) fn portable_ram() -> Option<(Bytes, Bytes, Bytes)> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    Some((Bytes(system.total_memory()), Bytes(system.available_memory()), Bytes(system.free_memory())))
}

/// How full `/dev/shm` is. Its files are unlinked while in use, so only the file system knows.
pub fn shm(roots: &Roots) -> Option<Reading> {
    let path = roots.dev.join("shm");
    let (used, total) = if path.is_file() {
        // A fixture tree cannot hold a file system, so there a file gives "USED TOTAL".
        let text = kernel::text(&path)?;
        let (used, total) = text.trim().split_once(' ')?;
        (used.parse().ok()?, total.parse().ok()?)
    } else {
        let figures = rustix::fs::statvfs(&path).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(figures.f_frsize);
        (bytes(figures.f_blocks.saturating_sub(figures.f_bfree)), bytes(figures.f_blocks))
    };
    // A tmpfs without a size has no limit of its own.
    (total > 0).then(|| super::used_of(Some(Bytes(used)), Some(Bytes(total))))
}

/// Makes a reading of memory that is borrowed from RAM say so: it has no more room than RAM has.
pub(super) fn within_ram(roots: &Roots, used: Option<Bytes>, total: Option<Bytes>) -> Reading {
    let ram = ram(roots);
    let own = super::used_of(used, total.or(ram.map(|ram| ram.limit)));
    Reading { free: own.free.map(|free| ram.map_or(free, |ram| free.min(ram.headroom()))), ..own }
}
