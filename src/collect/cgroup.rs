//! A process's memory cgroup and its ancestors, in version 1 or 2.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::high_water::HighWaterMark;
use super::kernel::{self, Roots};
use super::non_process;
use crate::model::{Bytes, NonProcess};

/// Version 1 writes "no limit" as a number just below 2^63.
const UNLIMITED: Bytes = Bytes(1 << 62);

/// The file and key names of one version.
#[derive(Debug, PartialEq)]
struct Version {
    limit: &'static str,
    usage: &'static str,
    peak: &'static str,
    faults: &'static str,
    events: &'static str,
    /// Active pages count too: a data set that is read twice moves to that list, and is still
    /// dropped before anything is killed.
    reclaimable: &'static [&'static str],
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    peak: "memory.max_usage_in_bytes",
    faults: "total_pgfault",
    events: "memory.oom_control",
    reclaimable: &["total_inactive_file", "total_active_file"],
};
const V2: Version = Version {
    limit: "memory.max",
    usage: "memory.current",
    peak: "memory.peak",
    faults: "pgfault",
    events: "memory.events",
    reclaimable: &["inactive_file", "active_file", "slab_reclaimable"],
};

/// What a group holds at one moment.
pub struct CgroupUsage {
    /// What cannot be reclaimed, and that together with the page cache.
    pub used: Bytes,
    pub with_cache: Bytes,
    pub mark: Option<HighWaterMark>,
    /// How many of its faults have taken a huge page, which only version 2 counts.
    pub huge_faults: Option<u64>,
    pub non_process: Option<NonProcess>,
}

/// The swap that a group has taken.
#[derive(Clone, Copy)]
pub struct Swap {
    pub taken: Bytes,
    /// The part of that which is in memory too, and is counted there.
    pub cached: Bytes,
}

/// One level of the hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup {
    folder: PathBuf,
    version: &'static Version,
    /// Whether its ancestors are out of sight.
    is_top: bool,
}

impl Cgroup {
    /// The group of `pid`, or of this process, and then each ancestor that can be seen.
    pub fn chain(roots: &Roots, pid: Option<u32>) -> Option<Vec<Self>> {
        if let Some(folder) = &roots.cgroup {
            let is_v1 = [V1.limit, V1.events].iter().any(|name| folder.join(name).exists());
            return Some(vec![Self {
                folder: folder.clone(),
                version: if is_v1 { &V1 } else { &V2 },
                is_top: true,
            }]);
        }
        let file =
            pid.map_or_else(|| roots.proc.join("self/cgroup"), |pid| roots.process_file(pid, "cgroup"));
        let membership = kernel::text(file)?;
        let mounts = kernel::text(roots.proc.join("self/mountinfo"))?;
        let (is_v1, mount, path) = locate(&membership, &mounts)?;
        let mount = mount.strip_prefix("/sys").map_or_else(|_| mount.clone(), |rest| roots.sys.join(rest));
        let version = if is_v1 { &V1 } else { &V2 };
        let level =
            |part: &Path| Self { folder: mount.join(part), version, is_top: part.as_os_str().is_empty() };
        Some(path.ancestors().map(level).collect())
    }

    /// The limit at which the kernel kills.
    pub fn limit(&self) -> Option<Bytes> {
        self.bound(self.version.limit, "hierarchical_memory_limit").filter(|limit| limit.0 > 0)
    }

    /// Whether Slurm made it for a job, or for a part of one.
    pub fn is_of_slurm(&self) -> bool {
        let is_slurms = |part: &OsStr| part.to_string_lossy().contains("slurm");
        let mut below = self.folder.iter().skip_while(|part| !is_slurms(part)).skip(1);
        below.any(|part| !part.to_string_lossy().starts_with("uid_"))
    }

    /// `memory.high`, above which the kernel stalls the group's processes.
    pub fn high(&self) -> Option<Bytes> {
        self.size("memory.high").filter(|high| high.0 > 0)
    }

    /// How much swap it may take.
    pub fn swap_limit(&self) -> Option<Bytes> {
        if *self.version == V1 {
            let together = self.bound("memory.memsw.limit_in_bytes", "hierarchical_memsw_limit")?;
            return Some(together.saturating_sub(self.limit()?));
        }
        ["memory.swap.max", "memory.swap.high"].into_iter().filter_map(|name| self.size(name)).min()
    }

    /// `None` where the kernel does not account for swap.
    pub fn swap(&self) -> Option<Swap> {
        if *self.version == V1 {
            return Some(Swap { taken: kernel::size_field(&self.stat()?, "total_swap")?, cached: Bytes(0) });
        }
        let taken = self.size("memory.swap.current")?;
        let cached = self.stat().and_then(|stat| kernel::size_field(&stat, "swapcached"));
        Some(Swap { taken, cached: cached.unwrap_or(Bytes(0)) })
    }

    /// With a swappiness of 0 a full group is killed, whatever swap is free.
    pub fn may_swap(&self, roots: &Roots) -> bool {
        let own = kernel::value::<u32>(self.folder.join("memory.swappiness"));
        own.or_else(|| kernel::value(roots.proc.join("sys/vm/swappiness"))) != Some(0)
    }

    pub fn usage(&self) -> Option<CgroupUsage> {
        let (all, highest) = (self.size(self.version.usage)?, self.size(self.version.peak));
        let stat = self.stat()?;
        let cache =
            kernel::sum(self.version.reclaimable.iter().filter_map(|key| kernel::size_field(&stat, key)));
        let used = cache.map_or(all, |cache| all.saturating_sub(cache));
        let mark = highest.zip(kernel::count_field(&stat, self.version.faults)).map(|(highest, faults)| {
            HighWaterMark { highest, own: used, files: all.saturating_sub(used), faults: [faults; 2] }
        });
        Some(CgroupUsage {
            used,
            with_cache: all,
            mark,
            huge_faults: kernel::count_field(&stat, "thp_fault_alloc"),
            non_process: non_process::in_cgroup(&stat),
        })
    }

    /// How many of its processes an OOM killer has ended.
    pub fn oom_kills(&self) -> Option<u64> {
        kernel::count_field(&kernel::text(self.folder.join(self.version.events))?, "oom_kill")
    }

    /// `memory.oom.group`, which Kubernetes sets: one OOM kill ends all of its processes.
    pub fn is_killed_whole(&self) -> bool {
        kernel::value::<u32>(self.folder.join("memory.oom.group")) == Some(1)
    }

    /// Version 1 tells in `memory.stat` of a limit on ancestors that a container hides.
    fn bound(&self, file: &str, inherited: &str) -> Option<Bytes> {
        let inherited = self.is_top.then(|| kernel::size_field(&self.stat()?, inherited));
        self.size(file).into_iter().chain(inherited.flatten()).min().filter(|limit| *limit < UNLIMITED)
    }

    fn size(&self, name: &str) -> Option<Bytes> {
        kernel::size(self.folder.join(name))
    }

    fn stat(&self) -> Option<String> {
        kernel::text(self.folder.join("memory.stat"))
    }
}

/// From `/proc/PID/cgroup` and `mountinfo`: whether it is version 1, the mount point, and the
/// group's path below it. A version 1 memory controller wins in a hybrid layout.
pub(super) fn locate(membership: &str, mounts: &str) -> Option<(bool, PathBuf, PathBuf)> {
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let groups = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (controllers, path) = groups()
        .find(|(names, _)| has_memory(names))
        .or_else(|| groups().find(|(names, _)| names.is_empty()))?;
    let is_v1 = !controllers.is_empty();
    let candidates = mounts.lines().filter_map(|line| {
        let (place, kind) = line.split_once(" - ")?;
        let mut kind = kind.split(' ');
        let fits = match kind.next()? {
            "cgroup" => is_v1 && has_memory(kind.nth(1)?),
            other => !is_v1 && other == "cgroup2",
        };
        let mut place = place.split(' ').skip(3).map(unescape);
        let (root, mount) = (place.next().filter(|_| fits)?, place.next()?);
        // A group outside this cgroup namespace shows as `/../x`, and is not to be seen from here.
        let below = Path::new(path).strip_prefix(root).ok()?;
        below.components().all(|part| matches!(part, Component::Normal(_))).then(|| (mount, below.to_owned()))
    });
    let (mount, below) = candidates.max_by_key(|(_, below)| below.components().count())?;
    Some((is_v1, mount.into(), below))
}

/// `mountinfo` writes these in octal. systemd's unit names often hold a backslash.
fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\")
}
