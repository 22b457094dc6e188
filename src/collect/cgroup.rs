//! A process's memory cgroup and its ancestors, in version 1 or 2.

use std::path::{Component, Path, PathBuf};

use super::kernel::{self, Roots};
use crate::model::Bytes;

/// Version 1 writes "no limit" as a number just below 2^63.
const UNLIMITED: Bytes = Bytes(1 << 62);

/// The file and key names of one version.
#[derive(Debug)]
struct Version {
    limit: &'static str,
    usage: &'static str,
    events: &'static str,
    /// Active pages count too: a data set that is read twice moves to that list, and is still
    /// dropped before anything is killed.
    reclaimable: &'static [&'static str],
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    events: "memory.oom_control",
    reclaimable: &["total_inactive_file", "total_active_file"],
};
const V2: Version = Version {
    limit: "memory.max",
    usage: "memory.current",
    events: "memory.events",
    reclaimable: &["inactive_file", "active_file", "slab_reclaimable"],
};

/// One level of the hierarchy.
#[derive(Debug)]
pub struct Group {
    folder: PathBuf,
    version: &'static Version,
    /// Whether its ancestors are out of sight.
    is_top: bool,
}

impl Group {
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

    pub fn limit(&self) -> Option<Bytes> {
        let own = kernel::size(self.folder.join(self.version.limit));
        // Version 1 tells of a limit on ancestors that a container hides.
        let inherited = self.is_top.then(|| kernel::size_field(&self.stat()?, "hierarchical_memory_limit"));
        own.into_iter().chain(inherited.flatten()).min().filter(|limit| (1..UNLIMITED.0).contains(&limit.0))
    }

    /// What cannot be reclaimed, and that together with the page cache.
    pub fn usage(&self) -> Option<(Bytes, Bytes)> {
        let all = kernel::size(self.folder.join(self.version.usage))?;
        let stat = self.stat()?;
        let cache =
            kernel::sum(self.version.reclaimable.iter().filter_map(|key| kernel::size_field(&stat, key)));
        Some((cache.map_or(all, |cache| all.saturating_sub(cache)), all))
    }

    /// How many of its processes an OOM killer has ended.
    pub fn oom_kills(&self) -> Option<u64> {
        kernel::field(&kernel::text(self.folder.join(self.version.events))?, "oom_kill")?.parse().ok()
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
