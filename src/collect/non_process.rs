//! Host memory that is in use, and that no process's figures show.

use super::kernel::{self, Roots};
use crate::model::{Bytes, NonProcess, NonProcessKind};

/// The largest such part of the machine's RAM.
pub fn in_ram(roots: &Roots, meminfo: &str) -> Option<NonProcess> {
    let size = |key: &str| kernel::size_field(meminfo, key);
    let sum = |keys: &[&str]| kernel::sum(keys.iter().filter_map(|key| size(key)));
    let reserved = || kernel::count_field(meminfo, "HugePages_Total")?.checked_mul(size("Hugepagesize")?.0);
    let huge = size("Hugetlb").or_else(|| reserved().map(Bytes));
    let listed = sum(&[
        "MemFree",
        "Buffers",
        "Cached",
        "SwapCached",
        "AnonPages",
        "Slab",
        "PageTables",
        "KernelStack",
    ]);
    let unlisted = size("AnonPages").and(size("Cached")).and(size("MemTotal").zip(listed));
    let unlisted =
        unlisted.map(|(all, listed)| all.saturating_sub(listed).saturating_sub(huge.unwrap_or(Bytes(0))));
    let found = largest([
        (NonProcessKind::Tmpfs, unmapped_files(size("Shmem"), size("Mapped"))),
        (NonProcessKind::HugePages, huge),
        (NonProcessKind::Kernel, sum(&["SUnreclaim", "PageTables", "KernelStack"])),
        (NonProcessKind::Unlisted, unlisted),
    ])?;
    let zfs = (found.kind == NonProcessKind::Unlisted).then(|| zfs_cache(roots)).flatten();
    let zfs = zfs.filter(|cache| cache.0 >= found.bytes.0 / 2);
    Some(zfs.map_or(found, |bytes| NonProcess { kind: NonProcessKind::ZfsCache, bytes }))
}

/// The same for a cgroup, from its `memory.stat` in either version.
pub fn in_cgroup(stat: &str) -> Option<NonProcess> {
    let size = |key: &str| kernel::size_field(stat, key);
    let mapped = size("total_mapped_file").or_else(|| size("file_mapped"));
    let kernels = ["slab_unreclaimable", "pagetables", "kernel_stack", "sock"].into_iter().filter_map(size);
    largest([
        (NonProcessKind::Tmpfs, unmapped_files(size("total_shmem").or_else(|| size("shmem")), mapped)),
        (NonProcessKind::Kernel, kernel::sum(kernels)),
    ])
}

/// Shared memory that processes map is theirs, and the kernel does not say how much of it they do.
fn unmapped_files(shared: Option<Bytes>, mapped: Option<Bytes>) -> Option<Bytes> {
    shared.filter(|shared| mapped.is_none_or(|mapped| mapped.0 <= shared.0 / 2))
}

fn zfs_cache(roots: &Roots) -> Option<Bytes> {
    let figures = kernel::text(roots.proc.join("spl/kstat/zfs/arcstats"))?;
    kernel::field(&figures, "size")?.split_whitespace().next_back()?.parse().ok().map(Bytes)
}

fn largest<const N: usize>(parts: [(NonProcessKind, Option<Bytes>); N]) -> Option<NonProcess> {
    let known = parts.into_iter().filter_map(|(kind, bytes)| Some(NonProcess { kind, bytes: bytes? }));
    known.max_by_key(|part| part.bytes)
}
