//! Rules about an accelerator's memory.

use super::evidence::{Evidence, NEARLY_FULL, Topic, list, total};
use super::reason::{fragmented_cache, reason};
use super::training::{at_the_oom, batch_that_fits};
use crate::model::{Bytes, Holder, OomLimit, OomReason, Process};

pub fn kernel_resources(evidence: &Evidence) -> Option<String> {
    evidence.text.limit.filter(|limit| *limit == OomLimit::KernelResources)?;
    let (memory, cure) = if evidence.text.is_xla {
        ("scratch memory", "smaller blocks in that kernel")
    } else {
        ("shared memory", "smaller block sizes or fewer num_stages")
    };
    let problem = match evidence.text.figures.kernel {
        Some((needed, limit)) => format!("One kernel needs {needed} of {memory}, and the chip has {limit}"),
        None => "One kernel needs more resources than the chip has".to_owned(),
    };
    Some(format!("{problem}: use {cure}. Freeing device memory will not help."))
}

pub fn start_up_share(evidence: &Evidence) -> Option<String> {
    let figures = &evidence.text.figures;
    let (wanted, free, capacity) = (figures.wanted_at_start?, figures.free?, figures.capacity?);
    let share = (free.share_of(capacity)? * 100.0).floor() / 100.0;
    Some(format!(
        "The server is set to take {wanted}, but other processes hold {} and leave {free}: stop them, or \
         lower gpu_memory_utilization to {share:.2} or less.",
        capacity.saturating_sub(free)
    ))
}

pub fn request_too_large(evidence: &Evidence) -> Option<String> {
    let (requested, capacity) = (evidence.requested()?, evidence.capacity()?);
    (requested > capacity).then(|| {
        let batch = batch_that_fits(evidence).map(|advice| format!(" {advice}")).unwrap_or_default();
        format!(
            "One request for {requested} can never fit in {capacity}: check shapes, broadcasting and \
             sequence length, or work in chunks.{batch}"
        )
    })
}

/// PyTorch empties its cache before it fails itself, but not when another library does.
pub fn cache_starves_library(evidence: &Evidence) -> Option<String> {
    let is_the_allocators = evidence.cache_at_failure().or(evidence.text.figures.capacity).is_some();
    let cached = evidence.sampled_cache().filter(|_| !is_the_allocators && !evidence.is_jax())?;
    let library = evidence.text.library.unwrap_or("A library");
    let is_much = cached.0 >= evidence.capacity()?.0 / 20;
    let is_needed = evidence.free().is_some_and(|free| cached.0 >= free.0 / 4);
    (is_much && is_needed && Some(cached) >= evidence.missing()).then(|| {
        format!(
            "{library} asked the driver for memory while PyTorch cached {cached} that it did not use: call \
             torch.cuda.empty_cache() first."
        )
    })
}

pub fn other_ranks(evidence: &Evidence) -> Option<String> {
    let device = &evidence.series.origin.device;
    let uses = evidence.processes().iter().flat_map(|process| {
        process.devices.iter().filter_map(|held| Some((process.pid, held.device_id, held.used?)))
    });
    let held = total(evidence.holders().iter().filter(|holder| holder.rank.is_some()))
        .or(evidence.series.extras.other_ranks)
        .or_else(|| Process::held_from_other_cards(uses).remove(&device.id))?;
    // They must be at least half of what others hold, or moving them is not the cure.
    let others = evidence.held_by_others().or(evidence.unattributed()).unwrap_or(held);
    let is_much = held.0 >= evidence.capacity()?.0 / 50 && held.0 >= others.0 / 2;
    (is_much && Some(held) >= evidence.missing() && !evidence.is_capped()).then(|| {
        format!(
            "Other ranks hold {held} of {}: load checkpoints with map_location, and call \
             torch.cuda.set_device(local_rank) before anything else uses CUDA.",
            if device.is_host() { "the card".to_owned() } else { device.label() }
        )
    })
}

/// What is left of a card includes the driver's own part, so a small rest needs processes to show for it.
pub fn neighbours(evidence: &Evidence) -> Option<String> {
    let (holders, capacity) = (evidence.holders(), evidence.capacity()?);
    let is_enough = |listed: &Bytes| listed.0 >= capacity.0 / 100 && evidence.missing() <= Some(*listed);
    let much = evidence.held_by_others().filter(|held| evidence.is_decisive(*held));
    let held = much.or(evidence.missing().and(total(holders)).filter(is_enough))?;
    let who = if holders.is_empty() { String::new() } else { format!(" ({})", list(holders)) };
    let hint = match holders {
        [] => " nvidia-smi or `stormlog-tui status` names them.",
        [_] => "",
        _ => " If they are ranks of this job, look for a missing set_device or map_location.",
    };
    (!evidence.is_capped()).then(|| {
        format!("Other processes hold {held} of {capacity}{who}: stop them, or use another device.{hint}")
    })
}

pub fn shared_card(evidence: &Evidence) -> Option<String> {
    let device = &evidence.series.origin.device;
    let holder = |process: &Process| {
        let bytes = process.devices.iter().find(|held| held.device_id == device.id)?.used?;
        Some(Holder { name: process.name.clone(), pid: Some(process.pid), rank: process.rank, bytes })
    };
    let mut holders: Vec<_> = evidence.processes().iter().filter_map(holder).collect();
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
    (total(holders.iter().skip(1))?.0 >= evidence.capacity()?.0 / 20).then(|| {
        format!(
            "{} processes share {} ({}): move those that do not need it to another device.",
            holders.len(),
            device.label(),
            list(&holders)
        )
    })
}

pub fn private_pools(evidence: &Evidence) -> Option<String> {
    // An OOM that the job caught comes with no message.
    let sample = evidence.sample.filter(|_| evidence.series.origin.device.backend != "tpu");
    let held = evidence.text.figures.in_private_pools.or_else(|| sample?.set_aside)?;
    evidence.is_decisive(held).then(|| {
        format!(
            "CUDA graphs or a MemPool hold {held} in private pools, which no other tensor can use: capture \
             fewer or smaller graphs, let them share a pool, or delete those that are done."
        )
    })
}

pub fn fragmentation(evidence: &Evidence) -> Option<String> {
    let (cached, requested) = (fragmented_cache(evidence)?, evidence.requested()?);
    let pool = cached.saturating_add(evidence.live().unwrap_or(Bytes(0)));
    let allowed = evidence.cap().map(|cap| cap.saturating_sub(pool));
    let free = [evidence.free(), allowed].into_iter().flatten().min().unwrap_or(Bytes(0));
    (cached.saturating_add(free) >= requested).then(|| {
        format!(
            "Fragmentation: {cached} cached and {free} free would hold the {requested}, but not in one \
             piece. {}",
            against_fragmentation(evidence)
        )
    })
}

pub fn split_blocks(evidence: &Evidence) -> Option<String> {
    let reading = &evidence.series.reading;
    let trapped = reading.inactive.filter(|trapped| trapped.0 > 0)?;
    (trapped.0 >= reading.pool()?.0 / 10).then(|| {
        format!("{trapped} is in split blocks, which no cleanup frees. {}", against_fragmentation(evidence))
    })
}

pub fn idle_cache(evidence: &Evidence) -> Option<String> {
    let trapped = evidence.series.reading.inactive.unwrap_or(Bytes(0));
    let idle = evidence.sampled_cache().filter(|_| !evidence.is_jax())?.checked_sub(trapped)?;
    (idle.0 >= evidence.sample?.reserved?.0 / 10).then(|| {
        format!("If something else needs the card, `c` or torch.cuda.empty_cache() gives back up to {idle}.")
    })
}

fn against_fragmentation(evidence: &Evidence) -> String {
    if evidence.series.extras.expandable_segments || evidence.text.has_expandable_segments {
        return "Use fewer distinct shapes: pad or bucket the batches.".to_owned();
    }
    let setting = evidence.text.allocator_setting.as_deref();
    let setting = setting.unwrap_or(match evidence.series.origin.device.backend.as_str() {
        "rocm" => "PYTORCH_HIP_ALLOC_CONF=expandable_segments:True",
        "xpu" => "PYTORCH_ALLOC_CONF=expandable_segments:True",
        _ => "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    });
    format!("Set {setting}, or use fewer distinct shapes.")
}

pub fn memory_fraction(evidence: &Evidence) -> Option<String> {
    let (cap, capacity) = (evidence.cap()?, evidence.capacity()?);
    let is_settable = !evidence.is_jax() && evidence.series.origin.device.backend != "mps";
    (evidence.is_capped() && is_settable).then(|| {
        format!(
            "The job's own cap of {cap} is the limit, on a device of {capacity}: raise the memory fraction \
             (set_per_process_memory_fraction)."
        )
    })
}

pub fn own_libraries(evidence: &Evidence) -> Option<String> {
    let figures = &evidence.text.figures;
    let outside = figures.outside.filter(|outside| evidence.is_decisive(*outside))?;
    // A context alone can be a tenth of a small card.
    let is_more_than_a_context = outside > Bytes::gib(1);
    // Only Metal's message gives that figure and no cache.
    is_more_than_a_context.then(|| match figures.cached {
        None => format!(
            "Metal holds {outside} beside PyTorch's tensors, as it keeps a compiled graph for each shape: \
             use fewer distinct shapes, and call torch.mps.empty_cache() between steps."
        ),
        Some(_) => format!(
            "This process holds {outside} outside PyTorch's allocator: look for a second framework that \
             takes a pool (JAX, TensorFlow, CuPy), and for many NCCL process groups."
        ),
    })
}

pub fn outside_the_allocator(evidence: &Evidence) -> Option<String> {
    let outside = evidence.unattributed().filter(|outside| outside.0 > 0)?;
    let is_named = evidence.held_by_others().is_some_and(|held| evidence.is_decisive(held));
    // Without a sample, the figure includes a cache that the error does not give.
    let (what, own) = match evidence.sample.and_then(|sample| sample.used.and(sample.reserved)) {
        Some(_) => ("the allocator", "NCCL buffers and libraries"),
        None => ("live tensors", "cache and libraries"),
    };
    (evidence.topic == Topic::Outside || evidence.is_decisive(outside) && !is_named).then(|| {
        format!(
            "{outside} is taken outside {what}, by other processes or by the job's own {own}: \
             `stormlog-tui status` or the Processes view shows whose it is."
        )
    })
}

pub fn live_tensors(evidence: &Evidence) -> Option<String> {
    const CURE: &str = "use a smaller batch with gradient accumulation, or shorter sequences";
    if at_the_oom(evidence).is_some_and(|breakdown| breakdown.largest_batch.is_some()) {
        return None;
    }
    let capacity = evidence.capacity().filter(|_| evidence.leak.is_none() && !evidence.was_survived())?;
    let Some(requested) = evidence.requested() else {
        let (live, limit) = (evidence.live()?, evidence.limit()?);
        let least = if evidence.is_oom() { NEARLY_FULL } else { 0.5 };
        let is_most = live.share_of(limit)? > least && live.0 >= capacity.0 / 2;
        return is_most.then(|| format!("Live tensors take {live} of {limit}: {CURE}."));
    };
    let taken = match evidence.live() {
        Some(live) => format!("Live tensors take {live} of {capacity}, and it asked for {requested} more"),
        None => format!("It asked for {requested} with {} of {capacity} free", evidence.text.figures.free?),
    };
    (reason(evidence) == OomReason::Full && !evidence.is_capped()).then(|| format!("{taken}: {CURE}."))
}
