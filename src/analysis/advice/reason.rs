//! Why an OOM happened, and at which limit.

use super::evidence::{Evidence, NEARLY_FULL, Topic};
use crate::model::{Bytes, Failure, LimitKind, Memory, OomLimit, OomReason, SLURM_LIMIT};

/// A mapping this small is not refused for lack of memory.
const SMALL_MAPPING: Bytes = Bytes::mib(16);

pub fn reason(evidence: &Evidence) -> OomReason {
    if evidence.text.figures.wanted_at_start.is_some() {
        return OomReason::StartupSetting;
    }
    let by_figures = match evidence.topic {
        Topic::DeviceOom => on_a_device(evidence),
        _ => on_the_host(evidence),
    };
    let did_leak = evidence.leak.is_some() && by_figures != OomReason::TooLargeRequest;
    if did_leak { OomReason::Leak } else { by_figures }
}

fn on_a_device(evidence: &Evidence) -> OomReason {
    if evidence.text.limit == Some(OomLimit::KernelResources) {
        return OomReason::TooLargeRequest;
    }
    // Samples give the capacity too, but without the size of the request they decide nothing.
    let capacity = evidence.text.figures.capacity.or(evidence.requested().and(evidence.capacity()));
    let is_decisive = |bytes: Option<Bytes>| bytes.is_some_and(|bytes| evidence.is_decisive(bytes));
    match capacity {
        None => OomReason::Unknown,
        Some(capacity) if evidence.requested() > Some(capacity) => OomReason::TooLargeRequest,
        _ if is_decisive(evidence.held_by_others()) => OomReason::Neighbour,
        _ if fragmented_cache(evidence).is_some() => OomReason::Fragmentation,
        _ if is_decisive(evidence.unattributed()) => OomReason::Unknown,
        _ => OomReason::Full,
    }
}

/// The cache, if it is a tenth of the pool and would hold the request together with what is free.
pub fn fragmented_cache(evidence: &Evidence) -> Option<Bytes> {
    let cached = evidence.cache_at_failure()?;
    let pool = cached.saturating_add(evidence.live().unwrap_or(Bytes(0)));
    let room = cached.saturating_add(evidence.free().unwrap_or(Bytes(0)));
    (cached.0 > 0 && room >= evidence.requested()? && cached.0 >= pool.0 / 10).then_some(cached)
}

fn on_the_host(evidence: &Evidence) -> OomReason {
    let limit = limit_met(evidence);
    let size = match limit {
        Some(OomLimit::Mappings | OomLimit::LockedMemory) => return OomReason::Full,
        Some(OomLimit::AddressSpace) => address_limit(evidence),
        _ => evidence.limit(),
    };
    let taken = evidence.sample.and_then(|sample| sample.pressing()).zip(size).and_then(|(used, size)| {
        used.saturating_add(evidence.requested().unwrap_or(Bytes(0))).share_of(size)
    });
    match size {
        Some(size) if evidence.requested() > Some(size) => OomReason::TooLargeRequest,
        _ if limit == Some(OomLimit::AddressSpace) => OomReason::Full,
        _ if evidence.job_and_others().is_some() => OomReason::Neighbour,
        _ if taken > Some(NEARLY_FULL) || was_killed(evidence) => OomReason::Full,
        _ => OomReason::Unknown,
    }
}

/// The limit that an OOM met, if the evidence tells.
pub fn limit_met(evidence: &Evidence) -> Option<OomLimit> {
    match evidence.topic {
        Topic::Shm => Some(OomLimit::Shm),
        Topic::DeviceOom => match evidence.text.limit {
            Some(OomLimit::KernelResources) => evidence.text.limit,
            _ if evidence.is_capped() => Some(OomLimit::MemoryFraction),
            _ => Some(OomLimit::Device),
        },
        Topic::HostOom => refusing_limit(evidence).or_else(|| {
            match evidence.sample.and(evidence.series.origin.device.limit_source.as_deref())? {
                "cgroup" => Some(OomLimit::Cgroup),
                SLURM_LIMIT => Some(OomLimit::Slurm),
                _ => Some(OomLimit::Ram),
            }
        }),
        _ => None,
    }
}

/// The limits that refuse a request, however much RAM is free. None of them kills.
fn refusing_limit(evidence: &Evidence) -> Option<OomLimit> {
    if was_killed(evidence) {
        return None;
    }
    let counted = evidence.failure.and_then(|failure| failure.mappings.zip(failure.mapping_limit));
    let is_small = evidence.requested().is_some_and(|requested| requested < SMALL_MAPPING);
    match evidence.text.limit {
        Some(named) => Some(named),
        None if counted.is_some_and(|(count, most)| count >= most - most / 50) => Some(OomLimit::Mappings),
        None if address_limit(evidence).is_some() => Some(OomLimit::AddressSpace),
        None => (evidence.text.is_mmap && is_small).then_some(OomLimit::Mappings),
    }
}

/// The process's `ulimit -v` or `ulimit -d`, as sampled or as it told when it failed.
pub fn address_limit(evidence: &Evidence) -> Option<Bytes> {
    let is_sampled = evidence.series.origin.device.memory == Memory::AddressSpace;
    evidence.limit().filter(|_| is_sampled).or_else(|| evidence.failure?.address_limit)
}

/// What sets [`address_limit`].
pub fn ulimit_name(evidence: &Evidence) -> &'static str {
    if evidence.series.extras.limit_kind == Some(LimitKind::Data) { "ulimit -d" } else { "ulimit -v" }
}

fn was_killed(evidence: &Evidence) -> bool {
    evidence.text.is_kill || evidence.failure.is_some_and(Failure::was_killed)
}
