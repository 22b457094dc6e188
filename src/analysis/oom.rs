//! The finding for an OOM, a death or another error that an event reports.

mod describe;
mod last_sample;
pub mod placement;

pub use super::advice::NEARLY_FULL;
use super::advice::{self, Evidence, Topic};
use crate::model::oom_text::OomText;
pub use crate::model::oom_text::{Figures, OomClass, classify};
use crate::model::{Event, EventKind, Failure, Finding, FindingKind, Memory, OomCause, Severity};
use crate::store::{Point, Series, Store};

/// `last` is the series' last sample before the event, and `leak` its leak finding, if it has one.
pub fn explain(
    event: &Event,
    last: Option<Point>,
    series: &Series,
    store: &Store,
    leak: Option<&Finding>,
) -> Option<Finding> {
    let failure = event.failure()?;
    let (kind, severity) = match event.kind {
        EventKind::Died => (FindingKind::Died, Severity::Critical),
        EventKind::Failed => (FindingKind::Failed, Severity::Info),
        _ if failure.recovered => (FindingKind::Oom, Severity::Info),
        _ => (FindingKind::Oom, Severity::Critical),
    };
    let text = read(event, failure, kind);
    let cause = (kind == FindingKind::Oom).then(|| cause(failure, &text, series, store));
    let topic = match cause {
        Some(OomCause::Device) => Topic::DeviceOom,
        Some(OomCause::Host) => Topic::HostOom,
        Some(OomCause::Shm) => Topic::Shm,
        None if kind == FindingKind::Died => Topic::Death,
        None => Topic::Error,
    };
    let search = last_sample::SampleSearch { time: event.time, cause, failure, text: &text };
    let (memory, found) = last_sample::find(&search, last, series, store);
    let found = found.filter(|_| topic != Topic::Error);
    // A job's own leak is also what fills the host around it.
    let is_same_memory = memory.id == series.id || topic == Topic::HostOom && series.origin.device.is_host();
    let evidence = Evidence {
        topic,
        series: memory,
        // The top of a stretch that was thinned away says little about the moment of a death.
        sample: found.filter(|(_, is_exact)| *is_exact || cause.is_some()).map(|(point, _)| point),
        store,
        time: event.time,
        failure: Some(failure),
        text,
        leak: leak.filter(|_| is_same_memory && topic != Topic::Error),
    };
    let open_phase = || store.session_of(series).phases.at(event.time).map(|(path, _)| path.to_string());
    let phase = failure.phase.clone().or_else(open_phase);
    let limit = advice::limit_met(&evidence);
    let message = describe::headline(&event.origin, failure, &evidence, limit, phase.as_deref());
    let sample = found.map(|(point, is_exact)| last_sample::describe(memory, point, is_exact));
    Some(Finding {
        evidence: describe::lines(&event.origin, failure, &evidence, limit, sample),
        advice: advice::advise(&evidence),
        phase,
        bytes_per_s: evidence.leak.and_then(|leak| leak.bytes_per_s),
        cause,
        limit,
        reason: cause.map(|_| advice::reason(&evidence)),
        requested_bytes: cause.and(evidence.requested()),
        site: failure.site.clone(),
        pid: failure.pid,
        step: failure.steps.map(|(_, last)| last),
        holder: evidence.leak.and_then(|leak| leak.holder.clone()),
        bytes_per_step: evidence.leak.and_then(|leak| leak.bytes_per_step),
        ..Finding::new(kind, severity, memory.id, &event.origin, event.time, message)
    })
}

fn read(event: &Event, failure: &Failure, kind: FindingKind) -> OomText {
    let (name, message) = failure.exception.as_ref().map_or(("", ""), |error| (&error.name, &error.message));
    let text = OomText::read(name, if message.is_empty() { event.context().unwrap_or("") } else { message });
    if kind == FindingKind::Oom {
        return text;
    }
    // Sizes in any other error may mean anything.
    OomText { figures: Figures { kernel: text.figures.kernel, ..Figures::default() }, ..text }
}

fn cause(failure: &Failure, text: &OomText, series: &Series, store: &Store) -> OomCause {
    let by_text = text.class.filter(|_| failure.exception.is_some()).map(|class| class.cause);
    match failure.cause.or(by_text) {
        Some(OomCause::Device) if is_xla_on_the_cpu(failure, text, series, store) => OomCause::Host,
        Some(cause) => cause,
        None => cause_by_trigger(failure.trigger.as_deref(), series),
    }
}

/// XLA's words may fit either memory. With no device in use, it met the limit that the host has.
fn is_xla_on_the_cpu(failure: &Failure, text: &OomText, series: &Series, store: &Store) -> bool {
    let origin = &series.origin;
    let has = |memory: Memory| {
        let is_its = |other: &Series| other.origin.run == origin.run && other.origin.host == origin.host;
        store.all().iter().any(|other| other.origin.device.memory == memory && is_its(other))
    };
    let is_on_the_cpu = || match origin.run {
        Some(_) => !has(Memory::Device) && (failure.address_limit.is_some() || has(Memory::AddressSpace)),
        None => origin.device.backend == "cpu" && origin.is_from_jax(),
    };
    text.is_xla && !text.names_a_device && is_on_the_cpu()
}

/// The package's sinks keep only the pattern that matched.
fn cause_by_trigger(trigger: Option<&str>, series: &Series) -> OomCause {
    let on_host = matches!(trigger, Some("message_pattern:memoryerror" | "message_pattern:std::bad_alloc"));
    let device = &series.origin.device;
    if on_host || device.is_host() || device.backend == "cpu" { OomCause::Host } else { OomCause::Device }
}

#[cfg(test)]
mod tests;
