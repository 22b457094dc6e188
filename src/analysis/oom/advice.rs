//! What to try after an OOM or a death, the likeliest cure first.

use super::{Case, NEARLY_FULL};
use crate::model::text::percent;
use crate::model::{Bytes, OomCause};

/// More than this is a list to work through, not advice.
const MOST: usize = 3;
/// Less cache than this share of the device is no fragmentation worth the name.
const FRAGMENTED: f64 = 0.05;

pub(super) fn for_case(case: &Case, memory: Option<OomCause>) -> Vec<String> {
    let mut advice: Vec<String> = match memory {
        Some(OomCause::Device) => device(case),
        Some(OomCause::Host) => host(case),
        Some(OomCause::Shm) => vec![
            "Give /dev/shm more room: docker run --shm-size=8g, or a memory emptyDir on Kubernetes.".into(),
            "Use fewer DataLoader workers, or a lower prefetch_factor.".into(),
        ],
        None => death(case),
    };
    if case.witnessed.recovered {
        advice.insert(0, "If the job probes for a batch size, this is expected.".into());
    }
    advice.truncate(MOST);
    advice
}

fn device(case: &Case) -> Vec<String> {
    let capacity = case.figures.capacity.or(case.series.reading.total);
    if let Some(never) = can_never_fit(case, capacity) {
        return vec![never];
    }
    let causes = [own_cap(case), neighbours(case), fragmentation(case, capacity), leak(case), library(case)];
    let mut advice: Vec<_> = causes.into_iter().flatten().collect();
    if advice.is_empty() {
        advice.push("It does not fit: use a smaller batch with gradient accumulation.".into());
        advice.push("Then try activation checkpointing, mixed precision or sharding.".into());
    } else if case.leak.is_none() {
        advice.push("If that is not enough, use a smaller batch with gradient accumulation.".into());
    }
    advice
}

fn can_never_fit(case: &Case, capacity: Option<Bytes>) -> Option<String> {
    let (requested, capacity) = case.figures.requested.zip(capacity).filter(|(asked, all)| asked > all)?;
    Some(format!(
        "One request for {requested} can never fit in {capacity}: check shapes, broadcasting and sequence \
         length, or work in chunks."
    ))
}

fn own_cap(case: &Case) -> Option<String> {
    let figures = &case.figures;
    if let (Some(allowed), Some(capacity)) = (figures.allowed, figures.capacity) {
        return (allowed < capacity && figures.requested? <= figures.free?).then(|| {
            format!("The job's own cap of {allowed} is the limit: raise set_per_process_memory_fraction.")
        });
    }
    let (pool, total) = case.series.extras.cap.zip(case.series.reading.total)?;
    let is_xla = case.message.contains("RESOURCE_EXHAUSTED");
    (is_xla && pool.share_of(total)? < 0.85 && figures.requested <= total.checked_sub(pool)).then(|| {
        format!("JAX's pool is {pool} of the device's {total}: raise XLA_PYTHON_CLIENT_MEM_FRACTION.")
    })
}

fn neighbours(case: &Case) -> Option<String> {
    let held = case.holder_list().iter().map(|holder| holder.bytes).reduce(Bytes::saturating_add)?;
    let missing = case.figures.requested?.saturating_sub(case.figures.free.or(case.series.reading.free)?);
    // In a container PyTorch lists the process itself, under its pid on the host.
    let itself = case.witnessed.holders.is_empty()
        && !case.message.contains("this process has")
        && case.figures.allocated.is_some_and(|allocated| held >= allocated);
    (held >= missing && !itself).then(|| {
        format!(
            "Other processes hold {held} of this device, enough for the request: move them. If they are \
             ranks of this job, look for a missing set_device or map_location."
        )
    })
}

fn fragmentation(case: &Case, capacity: Option<Bytes>) -> Option<String> {
    // A sample's cache may have been in use again by the time of the failure; the message's was not.
    let cached = case.figures.cached?;
    (cached >= case.figures.requested? && cached.share_of(capacity?)? >= FRAGMENTED).then(|| {
        format!(
            "Fragmentation: {cached} is cached in pieces too small for the request. Set \
             PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True and use fewer distinct shapes; empty_cache \
             will not help."
        )
    })
}

fn leak(case: &Case) -> Option<String> {
    let place = case.leak?.phase.as_ref().map(|phase| format!(" in {phase}")).unwrap_or_default();
    Some(format!(
        "Fix the leak{place}: look for tensors kept with their graph, and for lists or caches that only \
         grow. A smaller batch only delays the failure."
    ))
}

fn library(case: &Case) -> Option<String> {
    let message = case.message.to_lowercase();
    let name = ["cuBLAS", "cuDNN", "NCCL"].into_iter().find(|name| message.contains(&name.to_lowercase()))?;
    Some(format!(
        "{name} allocates outside the framework's pool: leave it room with a lower memory fraction."
    ))
}

fn host(case: &Case) -> Vec<String> {
    let limit = case.last.and_then(|last| last.limit);
    let raise = case
        .witnessed
        .address_limit
        .map(|own| format!("Raise the address-space limit of {own} (ulimit -v)."));
    let never = can_never_fit(case, limit);
    let general = (never.is_none() && case.leak.is_none()).then(|| {
        "Hold less at once: fewer DataLoader workers, less prefetch, data read in pieces.".to_owned()
    });
    let more = (never.is_none() && raise.is_none())
        .then(|| "Ask for more memory: --mem in Slurm, --memory in Docker, or a larger machine.".to_owned());
    [never, leak(case), raise, general, more].into_iter().flatten().collect()
}

fn death(case: &Case) -> Vec<String> {
    let ending = case.witnessed.ending.as_deref().unwrap_or_default();
    let lead = match ending {
        _ if ending.contains("SIGKILL") || ending.contains("SIGTERM") => {
            "Find out who sent the signal: a scheduler's time limit or pre-emption, a user, or a daemon \
             such as systemd-oomd or earlyoom."
        }
        _ if ending.contains("SIGBUS") => {
            "Look for a mapped file that was cut short, or a full disk under it."
        }
        _ if ending.contains("SIG") => "Run it with PYTHONFAULTHANDLER=1 to see where it crashes.",
        _ => "Read the end of the job's output for the error.",
    };
    let share =
        case.last.and_then(|last| last.share()).filter(|share| case.last_is_exact && *share > NEARLY_FULL);
    let full =
        share.map(|share| format!("Memory was {} full, so it may have played a part.", percent(Some(share))));
    [Some(lead.to_owned()), full, leak(case)].into_iter().flatten().collect()
}
