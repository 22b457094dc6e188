//! Rules about the host's memory and its limits, and about a leak in any memory.

use super::evidence::{Evidence, list, total};
use super::reason::{address_limit, limit_met, reason, ulimit_name};
use crate::model::text::{grouped, rate};
use crate::model::{
    Bytes, Holder, LimitKind, Memory, NonProcessKind, OomLimit, OomReason, Process, in_phase,
};
use crate::store::Series;

pub fn leak(evidence: &Evidence) -> Option<String> {
    let leak = evidence.leak.filter(|_| evidence.job_and_others().is_none() || evidence.is_oom())?;
    if evidence.is_oom() && reason(evidence) != OomReason::Leak {
        return None;
    }
    let place = in_phase(leak.phase.as_deref(), None);
    let fix = leak.advice.first().filter(|_| leak.holder.is_some()).map(|fix| format!(" {fix}"));
    Some(format!(
        "Fix the leak{place} first: at {}, more room only delays the failure.{}",
        rate(leak.bytes_per_s?),
        fix.unwrap_or_default()
    ))
}

pub fn mappings(evidence: &Evidence) -> Option<String> {
    limit_met(evidence).filter(|limit| *limit == OomLimit::Mappings)?;
    let counted = evidence.failure.and_then(|failure| failure.mappings.zip(failure.mapping_limit));
    let problem = match (counted.filter(|(count, most)| *count >= most / 2), evidence.requested()) {
        (Some((count, most)), _) if count >= most => {
            format!("The process has all of the {} mappings that it may have", grouped(most))
        }
        (Some((count, most)), _) => {
            format!("The process has {} of {} mappings", grouped(count), grouped(most))
        }
        (None, Some(requested)) => {
            format!("A mapping of only {requested} was refused, so there are too many")
        }
        (None, None) => "The process has too many mappings".to_owned(),
    };
    Some(format!(
        "{problem}: clone the tensors that you keep from DataLoader workers and close mapped files, or \
         raise vm.max_map_count."
    ))
}

pub fn locked_memory(evidence: &Evidence) -> Option<String> {
    limit_met(evidence).filter(|limit| *limit == OomLimit::LockedMemory)?;
    let limit = evidence.failure.and_then(|failure| failure.locked_limit);
    Some(match limit {
        Some(limit) => format!(
            "The process may lock only {limit}: raise `ulimit -l` (--ulimit memlock=-1 in Docker, \
             --propagate=NONE in Slurm)."
        ),
        None => {
            "Memory could not be locked: run `ulimit -l` inside the job, and raise it if it is not unlimited."
                .to_owned()
        }
    })
}

pub fn pinned_memory(evidence: &Evidence) -> Option<String> {
    limit_met(evidence).filter(|limit| *limit == OomLimit::PinnedMemory)?;
    let host = &evidence.series.origin.host;
    let beside = evidence.store.all().iter().filter(|series| series.origin.host == *host);
    let pinned = beside.filter_map(|series| Some(series.peaks.pinned?.0)).max();
    let held = pinned.map(|pinned| format!(" beyond {pinned}")).unwrap_or_default();
    Some(format!(
        "The driver could not pin host memory{held}: lower prefetch_factor or the number of workers, or \
         turn pin_memory off."
    ))
}

pub fn request_too_large(evidence: &Evidence) -> Option<String> {
    let (requested, limit) = (evidence.requested()?, address_limit(evidence).or(evidence.limit())?);
    (reason(evidence) == OomReason::TooLargeRequest).then(|| {
        format!("One request for {requested} can never fit in {limit}: check its shape, or work in chunks.")
    })
}

pub fn ulimit(evidence: &Evidence) -> Option<String> {
    let limit = address_limit(evidence)?;
    let is_met = !evidence.is_oom() || limit_met(evidence) == Some(OomLimit::AddressSpace);
    is_met.then(|| {
        format!(
            "Raise the address-space limit of {limit} ({}), or use a cgroup, which counts only memory in use.",
            ulimit_name(evidence)
        )
    })
}

pub fn memory_high(evidence: &Evidence) -> Option<String> {
    let limit =
        evidence.limit().filter(|_| evidence.series.extras.limit_kind == Some(LimitKind::MemoryHigh))?;
    Some(format!("Raise the cgroup's memory.high from {limit} (MemoryHigh= in systemd)."))
}

pub fn non_process(evidence: &Evidence) -> Option<String> {
    let (held, used) = (evidence.non_process()?, evidence.sample?.pressing()?);
    let cure = match held.kind {
        NonProcessKind::Tmpfs => "`df -t tmpfs` shows where; delete them, or write them to a disk",
        NonProcessKind::HugePages => "lower vm.nr_hugepages, unless a program needs them",
        NonProcessKind::Kernel => "`slabtop` shows for what",
        NonProcessKind::ZfsCache => "lower zfs_arc_max",
        NonProcessKind::Unlisted => {
            "a GPU's pinned or unified memory, or a virtual machine's balloon, is counted there"
        }
        NonProcessKind::Other => return None,
    };
    Some(format!("{} of the {used} in use is {}, not processes: {cure}.", held.bytes, held.kind.describe()))
}

pub fn other_programs(evidence: &Evidence) -> Option<String> {
    let ((job, others), limit) = (evidence.job_and_others()?, evidence.limit()?);
    Some(format!(
        "Other programs hold at least {others} of {limit}, and the job only {job}: stop them, or run it \
         elsewhere. `ps aux --sort=-rss` names them."
    ))
}

pub fn copy_in_each_rank(evidence: &Evidence) -> Option<String> {
    let is_in_a_job = |series: &Series| series.origin.identity.world_size > 1;
    let ranks = evidence.process_trees();
    let (least, most) = (*ranks.iter().min()?, *ranks.iter().max()?);
    let together = ranks.iter().copied().reduce(Bytes::saturating_add)?;
    let are_alike = ranks.len() > 1 && least.0 >= most.0 / 4 && evidence.store.all().iter().any(is_in_a_job);
    (are_alike && evidence.leak.is_none() && together.0 >= evidence.limit()?.0 / 2).then(|| {
        format!(
            "Each of {} ranks holds up to {most}. If that is a copy of the same weights or data, map the \
             file (torch.load(mmap=True)), or let one rank load at a time.",
            ranks.len()
        )
    })
}

/// The largest process of each rank is taken for the one that trains.
pub fn workers(evidence: &Evidence) -> Option<String> {
    let holders = evidence.holders();
    let is_worker = |(place, holder): &(usize, &Holder)| {
        holders[..*place].iter().any(|larger| larger.rank == holder.rank)
            || holder.name.as_deref() == Some("pt_data_worker")
    };
    let workers: Vec<_> = holders.iter().enumerate().filter(is_worker).map(|(_, holder)| holder).collect();
    let (held, limit) = (total(workers.iter().copied())?, evidence.limit()?);
    (held.0 >= limit.0 / 4 && evidence.leak.is_none()).then(|| {
        format!("The job's workers hold {held} of {limit}: use fewer DataLoader workers, or a lower prefetch_factor.")
    })
}

pub fn largest_processes(evidence: &Evidence) -> Option<String> {
    let holder = |process: &Process| {
        let bytes = process.pss.or(process.rss)?;
        Some(Holder { name: process.name.clone(), pid: Some(process.pid), rank: process.rank, bytes })
    };
    let mut holders: Vec<_> = evidence.processes().iter().filter_map(holder).collect();
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
    holders.truncate(3);
    (total(&holders)?.0 >= evidence.sample?.pressing()?.0 / 4)
        .then(|| format!("The largest processes are {}: stop any that is not needed.", list(&holders)))
}

pub fn more_memory(evidence: &Evidence) -> Option<String> {
    let (device, extras) = (&evidence.series.origin.device, &evidence.series.extras);
    let (used, limit) = (evidence.sample?.pressing()?, evidence.limit()?);
    let wanted = used.saturating_add(evidence.requested().unwrap_or(Bytes(0)));
    let is_cgroup = device.limit_source.as_deref() == Some("cgroup");
    // A machine's RAM may be anyone's, unless a job on it was measured.
    let is_the_jobs = is_cgroup
        || device.has_slurm_limit()
        || device.memory == Memory::Tree
        || !evidence.process_trees().is_empty();
    let is_near = wanted.0 >= limit.0 / 2 && evidence.requested() <= Some(limit);
    let cure = if device.has_slurm_limit() {
        "ask for more with --mem"
    } else if is_cgroup {
        "ask for more (--mem in Slurm, --memory in Docker, limits.memory on Kubernetes)"
    } else {
        "use a machine with more"
    };
    (is_the_jobs && is_near && extras.limit_kind.is_none() && evidence.leak.is_none())
        .then(|| format!("{used} of {limit} is in use: hold less at once, or {cure}."))
}

pub fn shared_memory(evidence: &Evidence) -> Option<String> {
    let size = evidence.limit().map(|size| format!(" than its {size}")).unwrap_or_default();
    evidence.leak.is_none().then(|| {
        format!(
            "Give /dev/shm more room{size} (docker run --shm-size, or a memory emptyDir on Kubernetes), or \
             use fewer DataLoader workers."
        )
    })
}
