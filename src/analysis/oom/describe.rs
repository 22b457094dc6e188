//! The headline of an OOM, a death or an error, and its lines of evidence.

use crate::analysis::advice::{Evidence, Topic, address_limit, list, ulimit_name};
use crate::model::oom_text::without_frames;
use crate::model::{Exception, Failure, OomLimit, Origin, Process, in_phase};
use crate::store::Series;

const SITES_SHOWN: usize = 5;
const LONGEST_QUOTE: usize = 200;

pub fn headline(
    origin: &Origin,
    failure: &Failure,
    evidence: &Evidence,
    limit: Option<OomLimit>,
    phase: Option<&str>,
) -> String {
    let who = match origin.identity.world_size {
        ..=1 => "the job".to_owned(),
        _ => format!("rank {}", origin.identity.rank),
    };
    let place = in_phase(phase, failure.steps);
    let memory = match (evidence.topic, limit) {
        (Topic::Death, _) => return format!("{who} {}{place}", failure.ending.as_deref().unwrap_or("died")),
        (Topic::Error, _) => {
            let is_kernel = evidence.text.limit == Some(OomLimit::KernelResources);
            let why = if is_kernel { ": a kernel needs more resources than the chip has" } else { "" };
            return format!("{who} {}{place}{why}", failure.ending.as_deref().unwrap_or("failed"));
        }
        (_, Some(OomLimit::KernelResources)) => "a kernel's scratch memory".to_owned(),
        (_, Some(OomLimit::Mappings)) => "memory mappings (vm.max_map_count)".to_owned(),
        (_, Some(OomLimit::LockedMemory)) => "locked memory (ulimit -l)".to_owned(),
        (_, Some(OomLimit::PinnedMemory)) => "pinned host memory".to_owned(),
        (Topic::DeviceOom, _) if origin.device.is_host() => "device memory".to_owned(),
        (Topic::DeviceOom, _) => {
            let own = origin.device.own_name().map(|name| format!(" ({name})"));
            format!("memory on {}{}", origin.device.label(), own.unwrap_or_default())
        }
        (Topic::Shm, _) => "shared memory (/dev/shm)".to_owned(),
        _ => "host memory".to_owned(),
    };
    let doubt = if failure.suspected { " probably" } else { "" };
    let detail = what_it_wanted(evidence).or(failure.ending.clone()).map(|what| format!(": it {what}"));
    let under = match limit {
        Some(OomLimit::AddressSpace) => {
            address_limit(evidence).map(|size| format!(", under a {} of {size}", ulimit_name(evidence)))
        }
        Some(OomLimit::MemoryFraction) => {
            evidence.cap().map(|cap| format!(", under a memory fraction of {cap}"))
        }
        _ => None,
    };
    let (detail, under) = (detail.unwrap_or_default(), under.unwrap_or_default());
    let outcome = if failure.recovered { ", and recovered" } else { "" };
    format!("{who}{doubt} ran out of {memory}{place}{detail}{under}{outcome}")
}

fn what_it_wanted(evidence: &Evidence) -> Option<String> {
    let figures = &evidence.text.figures;
    let free = figures.free.or_else(|| evidence.failure?.free);
    let free = free.map(|free| format!(" with {free} free")).unwrap_or_default();
    let needs = figures.kernel.or(figures.needed.zip(figures.capacity));
    (evidence.requested().map(|requested| format!("asked for {requested}{free}")))
        .or_else(|| figures.wanted_at_start.map(|wanted| format!("wanted {wanted} at start-up{free}")))
        .or_else(|| needs.map(|(needed, limit)| format!("needs {needed} of {limit}")))
}

/// `sample` tells how full the memory was just before.
pub fn lines(
    origin: &Origin,
    failure: &Failure,
    evidence: &Evidence,
    limit: Option<OomLimit>,
    sample: Option<String>,
) -> Vec<String> {
    let mut lines = Vec::from_iter(failure.exception.as_ref().and_then(quote));
    lines.extend(evidence.text.figures.describe());
    lines.extend(sample);
    lines.extend(failure.facts.iter().cloned());
    let is_guessed = failure.is_untimed && evidence.sample.is_none() && evidence.is_oom();
    lines.extend(is_guessed.then(|| "The log gives no time for it; the one shown is a guess".to_owned()));
    lines.extend(failure.site.as_ref().map(|site| format!("Raised at {site}")));
    if let Some(size) = address_limit(evidence).filter(|_| limit == Some(OomLimit::AddressSpace)) {
        lines.push(format!(
            "Its address space was limited to {size} ({}), which counts all that is mapped, not just what is in use",
            ulimit_name(evidence)
        ));
    }
    if !evidence.holders().is_empty() {
        let what =
            if evidence.topic == Topic::DeviceOom { "Also on the device" } else { "Largest processes" };
        lines.push(format!("{what}: {}", list(evidence.holders())));
    }
    if evidence.topic == Topic::HostOom {
        lines
            .extend(evidence.non_process().map(|held| format!("{} is {}", held.bytes, held.kind.describe())));
        let mut beside = evidence.store.all().iter().filter(|other| other.origin.session == origin.session);
        lines.extend(beside.find_map(Series::pinned_memory));
    }
    lines.extend(evidence.leak.map(|leak| format!("Before that, {}", leak.message)));
    let label = failure.label.as_deref().map(Process::mask_secrets);
    lines.extend(label.map(|label| format!("The job's own label for the spot: {label}")));
    let sites = failure.call_sites.iter().take(SITES_SHOWN);
    lines.extend(sites.map(|site| format!("{} held by {site}", site.bytes)));
    lines.extend(failure.bundle.as_ref().map(|path| format!("Bundle: {path}")));
    lines
}

/// The exception's name and the start of its text.
fn quote(error: &Exception) -> Option<String> {
    let name = error.name.rsplit('.').next().unwrap_or_default();
    // Before it is cut, since half of a secret may not be known for one.
    let masked = Process::mask_secrets(&without_frames(&error.message));
    let words = masked.split_whitespace().collect::<Vec<_>>().join(" ");
    let text = match words.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", words[..end].rsplit_once(' ').map_or(&words[..end], |cut| cut.0)),
        None => words,
    };
    let parts: Vec<_> = [name, &text].into_iter().filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}
