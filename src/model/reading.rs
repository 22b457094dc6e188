//! One measurement of one memory, and what follows from it.

use serde::{Deserialize, Serialize};

use super::Bytes;

/// The counters of a telemetry record. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// Bytes in live tensors.
    pub allocated: Option<Bytes>,
    /// Bytes that the framework's allocator holds, its cache included.
    pub reserved: Option<Bytes>,
    /// Bytes in blocks that the allocator cannot reuse yet.
    pub active: Option<Bytes>,
    /// Free bytes trapped in split blocks.
    pub inactive: Option<Bytes>,
    /// The device's own figure for memory in use.
    pub used: Option<Bytes>,
    /// The device's own figure for free memory.
    pub free: Option<Bytes>,
    /// The device's capacity, or the limit that stands for it.
    pub total: Option<Bytes>,
}

impl Reading {
    /// The figure that predicts failure: allocated where an allocator reports it, else used.
    #[must_use]
    pub fn pressing(&self) -> Option<Bytes> {
        self.allocated.or(self.used)
    }

    /// Reserved, unless it is below allocated, which JAX on GPUs writes for "unknown".
    pub(crate) fn pool(&self) -> Option<Bytes> {
        self.reserved.filter(|&reserved| self.allocated.is_none_or(|allocated| reserved >= allocated))
    }

    /// How far [`Self::pressing`] can grow, given the allocator's own `cap` if it has one.
    pub(crate) fn limit(&self, cap: Option<Bytes>) -> Option<Bytes> {
        let held = if self.allocated.is_some() { self.pool() } else { self.used };
        let reach = held.zip(self.free).map(|(held, free)| held.saturating_add(free));
        [reach, self.total, cap].into_iter().flatten().filter(|limit| limit.0 > 0).min()
    }
}

/// What a source knows beyond the record's counters. Stored under `metadata.stormlog_tui`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Extras {
    /// The allocator's own limit, such as JAX's pool or PyTorch's memory fraction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap: Option<Bytes>,
    /// The most that was allocated since the previous sample, where the allocator or the kernel tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_peak: Option<Bytes>,
    /// Host memory that has been moved to swap, and how much can be. A process tree's counters and
    /// limit include these, and the host's do not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swapped: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap_limit: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_kind: Option<LimitKind>,
    /// What all of a Slurm job's processes hold on the host, whichever limit the counters are of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_used: Option<Bytes>,
    /// What the recorded job's processes hold on the host, once its ranks have replaced its tree's series.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks_used: Option<Bytes>,
    /// The job's cgroup has `memory.oom.group=1`, so an OOM kill ends its recorder too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub oom_group: bool,
    /// The recorder has passed a SIGTERM on to the job lately, after which a SIGKILL is usual.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminating: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_free: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_allocation: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    /// Cache flushes forced by a failed device allocation, since the job began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u64>,
    /// How many steps the process had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    /// The share of time that the device computed, from 0 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub celsius: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watts_limit: Option<u32>,
    /// Not allocated, and not to be had either: a TPU's `bytes_reserved`, or what is free in the
    /// private pools of CUDA graphs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<Bytes>,
    /// The host memory that the process has pinned, and the part of it that no tensor uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_cached: Option<Bytes>,
    /// The allocator's cache, where its counters are left out since they include unmapped memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached: Option<Bytes>,
    /// What is held on a card by processes that work on other cards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_ranks: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub non_process: Option<NonProcess>,
    /// PyTorch's setting of this name is on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expandable_segments: bool,
    /// The figure is a highest-so-far, which only ever climbs and so says nothing of a leak.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub peak_counter: bool,
    /// The counters are estimates or bounds, and are shown with `≈`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
}

/// A limit on host memory that is neither the RAM's size nor the one at which a cgroup is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    MemoryHigh,
    /// `RLIMIT_AS`.
    AddressSpace,
    /// `RLIMIT_DATA`.
    Data,
    /// One that a later release wrote.
    #[serde(other)]
    Other,
}

impl LimitKind {
    /// What the user sets it with.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::MemoryHigh => Some("memory.high"),
            Self::AddressSpace => Some("ulimit -v"),
            Self::Data => Some("ulimit -d"),
            Self::Other => None,
        }
    }
}

/// The largest part of the host's memory in use that belongs to no process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NonProcess {
    pub kind: NonProcessKind,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NonProcessKind {
    Tmpfs,
    HugePages,
    Kernel,
    ZfsCache,
    /// What `/proc/meminfo` has no line for.
    Unlisted,
    /// One that a later release wrote.
    #[serde(other)]
    Other,
}

impl NonProcessKind {
    /// It follows "2 GiB is".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Tmpfs => "files in a tmpfs, such as /dev/shm or /tmp",
            Self::HugePages => "reserved huge pages",
            Self::Kernel => "the kernel's own tables and buffers",
            Self::ZfsCache => "ZFS's cache",
            Self::Unlisted => "taken by drivers",
            Self::Other => "outside any process",
        }
    }
}

/// A fixed scale of how full a memory is. It colours bars and raises nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pressure {
    Low,
    Moderate,
    High,
    Critical,
}

impl Pressure {
    /// The pressure at a share of the limit, where 1 is full.
    pub fn at(share: f64) -> Self {
        match share {
            _ if share > 0.9 => Self::Critical,
            _ if share > 0.75 => Self::High,
            _ if share > 0.5 => Self::Moderate,
            _ => Self::Low,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Moderate => "moderate",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

/// Whether a collector delivers: all its counters, some, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Healthy,
    Degraded,
    Unhealthy,
}

impl Health {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Unhealthy => "unhealthy",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_what_can_be_reached() {
        let gib = |count| Some(Bytes::gib(count));
        let card = Reading { used: gib(50), free: gib(29), total: gib(80), ..Reading::default() };
        assert_eq!(card.limit(None), gib(79), "the driver's share is not free");
        let job = Reading { allocated: gib(30), reserved: gib(40), ..card };
        assert_eq!(job.limit(None), gib(69), "neighbours lower it");
        assert_eq!(job.limit(gib(60)), gib(60), "so does the allocator's cap");
        let jax = Reading { reserved: gib(0), ..job };
        assert_eq!((jax.pool(), jax.limit(None)), (None, gib(80)));
        assert_eq!(Reading { allocated: gib(1), ..Reading::default() }.limit(None), None);
    }
}
