//! The host's own limits: RAM, cgroups and `/dev/shm`.

use std::time::Instant;

use super::cgroup::Group;
use super::kernel::{self, Roots};
use super::pace::{self, Pace};
use crate::model::{Bytes, Reading};

pub const RAM: &str = "ram";
const CGROUP: &str = "cgroup";

/// One bound on host memory, and how much of it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::struct_field_names, reason = "no other word says it as well")]
pub struct Limit {
    /// `ram` or `cgroup`.
    pub source: &'static str,
    /// What cannot be reclaimed.
    pub used: Bytes,
    /// That and the page cache.
    pub with_cache: Bytes,
    pub limit: Bytes,
}

impl Limit {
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
    limited: Vec<Group>,
    look_again: Pace,
}

impl Host {
    /// The limits of `pid`, or of this process.
    pub fn new(roots: &Roots, pid: Option<u32>) -> Self {
        Self { roots: roots.clone(), pid, limited: Vec::new(), look_again: Pace::every(pace::LAYOUT) }
    }

    /// The limit that binds: the one with the least room left.
    pub fn limit(&mut self, tick: Instant) -> Option<Limit> {
        // When the process has gone, its orphans are still in the groups that are known.
        if self.look_again.is_due(tick)
            && let Some(chain) = Group::chain(&self.roots, self.pid)
        {
            self.limited = chain.into_iter().filter(|group| group.limit().is_some()).collect();
        }
        let ram = ram(&self.roots);
        let groups = self.limited.iter().filter_map(|group| {
            let limit = group.limit().filter(|&limit| ram.is_none_or(|ram| limit < ram.limit))?;
            let (used, with_cache) = group.usage()?;
            Some(Limit { source: CGROUP, used, with_cache, limit })
        });
        groups.chain(ram).min_by_key(Limit::headroom)
    }
}

pub(super) fn ram(roots: &Roots) -> Option<Limit> {
    let (total, available, free) = match kernel::text(roots.proc.join("meminfo")) {
        Some(text) => meminfo(&text)?,
        None if cfg!(target_os = "linux") => return None,
        None => portable_ram()?,
    };
    let (used, with_cache) = (total.saturating_sub(available), total.saturating_sub(free));
    (total.0 > 0).then_some(Limit { source: RAM, used, with_cache, limit: total })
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
