//! What an OOM event means, and what to do about it.

mod advice;
mod classify;
mod figures;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use classify::{Verdict, classify};
pub use figures::Figures;

use crate::model::text::{percent, size};
use crate::model::{
    Bytes, CallSite, Event, EventKind, Finding, FindingKind, OomCause, Origin, Pool, Process, Severity,
};
use crate::store::{Point, Series, Store};

/// The metadata key of an event's [`Witnessed`].
pub const WITNESSED_KEY: &str = "stormlog_tui_incident";
/// The metadata key of an event's call sites, the largest first.
pub const SITES_KEY: &str = "call_sites";
/// A memory that is this full is a sign of trouble.
pub const NEARLY_FULL: f64 = 0.9;
const SITES_SHOWN: usize = 5;
const LONGEST_QUOTE: usize = 200;

/// What the recorder saw of an OOM or a death, beyond the exception.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Witnessed {
    pub cause: Option<OomCause>,
    /// The evidence points to an OOM without proving it.
    pub suspected: bool,
    /// The process caught the error and lived on.
    pub recovered: bool,
    /// How the process ended, to follow its name: `was killed by SIGKILL`.
    pub ending: Option<String>,
    pub phase: Option<String>,
    pub requested: Option<Bytes>,
    /// The process's `RLIMIT_AS`, if it had one.
    pub address_limit: Option<Bytes>,
    /// Other processes on the device, or the job's largest on the host.
    pub holders: Vec<Holder>,
    /// Further evidence, a line each.
    pub facts: Vec<String>,
}

/// A process and what it held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    pub bytes: Bytes,
}

/// Everything that is known about one incident.
struct Case<'a> {
    origin: &'a Origin,
    /// The memory that ran out, and its last point before the event.
    series: &'a Series,
    last: Option<Point>,
    /// Whether that is a sample, rather than the top of a stretch whose samples were thinned away.
    last_is_exact: bool,
    witnessed: Witnessed,
    exception_type: &'a str,
    message: &'a str,
    figures: Figures,
    leak: Option<&'a Finding>,
}

/// The `oom` finding for an event that [`Event::is_oom`], or the `died` one for a `died` event.
/// `last` is the series' last sample before it, and `leak` its leak finding, if it has one.
pub fn explain(
    event: &Event,
    last: Option<Point>,
    series: &Series,
    store: &Store,
    leak: Option<&Finding>,
) -> Option<Finding> {
    let died = event.kind == EventKind::Died;
    if !died && !event.is_oom() {
        return None;
    }
    let metadata = event.metadata.parse();
    let text = |key: &str| metadata.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
    let witnessed: Witnessed = field(&metadata, WITNESSED_KEY);
    let (exception_type, message) =
        (text("exception_type").unwrap_or_default(), text("exception_message").unwrap_or_default());
    let cause = (!died).then(|| {
        let by_text = classify(exception_type, message).map(|verdict| verdict.cause);
        witnessed.cause.or(by_text).unwrap_or_else(|| cause_by_reason(text("oom_reason"), series))
    });
    let open_phase = || store.session_of(series).phases.at(event.time).map(|(path, _)| path.to_string());
    let phase = witnessed.phase.clone().or_else(open_phase);
    let mut figures = Figures::read(if message.is_empty() { event.context().unwrap_or("") } else { message });
    figures.requested = witnessed.requested.or(figures.requested).filter(|_| !died);

    let short = memory_that_ran_out(cause, series, store);
    let kept = last.filter(|_| short.id == series.id).map(|point| (point, true));
    let last = kept.or_else(|| short.history.at(event.time));
    let leak = leak.filter(|_| short.id == series.id);
    let facts = Case {
        origin: &event.origin,
        series: short,
        last: last.map(|(point, _)| point),
        last_is_exact: last.is_some_and(|(_, is_exact)| is_exact),
        witnessed,
        exception_type,
        message,
        figures,
        leak,
    };
    let mut evidence = facts.evidence(cause);
    let label = text("context").map(Process::mask_secrets);
    evidence.extend(label.map(|label| format!("The job's own label for the spot: {label}")));
    let sites: Vec<CallSite> = field(&metadata, SITES_KEY);
    evidence.extend(sites.iter().take(SITES_SHOWN).map(|site| format!("{} held by {site}", site.bytes)));
    evidence.extend(text("oom_dump_path").map(|path| format!("Bundle: {path}")));
    Some(Finding {
        kind: if died { FindingKind::Died } else { FindingKind::Oom },
        severity: if facts.witnessed.recovered { Severity::Warning } else { Severity::Critical },
        series: short.id,
        origin: Arc::clone(&event.origin),
        time: event.time,
        message: facts.headline(cause, phase.as_deref()),
        evidence,
        advice: advice::for_case(&facts, cause),
        phase,
        bytes_per_s: leak.and_then(|leak| leak.bytes_per_s),
        seconds_to_limit: None,
        cause,
        requested_bytes: facts.figures.requested,
    })
}

fn field<T: for<'a> Deserialize<'a> + Default>(metadata: &Map<String, Value>, key: &str) -> T {
    metadata.get(key).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

/// The package's sinks keep only the pattern that matched.
fn cause_by_reason(reason: Option<&str>, series: &Series) -> OomCause {
    let on_host = matches!(reason, Some("message_pattern:memoryerror" | "message_pattern:std::bad_alloc"));
    let device = &series.origin.device;
    if on_host || device.is_host() || device.backend == "cpu" { OomCause::Host } else { OomCause::Device }
}

/// The series to chart: a rank's GPU says nothing about a full host.
fn memory_that_ran_out<'a>(cause: Option<OomCause>, series: &'a Series, store: &'a Store) -> &'a Series {
    let pool = match cause {
        Some(OomCause::Shm) => Pool::Shm,
        Some(OomCause::Host) if !series.origin.device.is_host() || series.latest.is_none() => Pool::Host,
        _ => return series,
    };
    let watched = |other: &&Series| {
        other.origin.device.pool == pool
            && other.latest.is_some()
            && other.origin.host == series.origin.host
            && other.first_event <= series.last_event
    };
    store.all().iter().filter(watched).max_by_key(|other| other.first_event).unwrap_or(series)
}

impl Case<'_> {
    fn headline(&self, cause: Option<OomCause>, phase: Option<&str>) -> String {
        let who = match self.origin.identity.world_size {
            ..=1 => "the job".to_owned(),
            _ => format!("rank {}", self.origin.identity.rank),
        };
        let place = phase.map(|phase| format!(" in {phase}")).unwrap_or_default();
        let memory = match cause {
            None => {
                let ending = self.witnessed.ending.as_deref().unwrap_or("died");
                return format!("{who} {ending}{place}");
            }
            Some(OomCause::Device) if !self.origin.device.is_host() => {
                format!("memory on {}", self.origin.device.label())
            }
            Some(OomCause::Device) => "device memory".to_owned(),
            Some(OomCause::Host) => "host memory".to_owned(),
            Some(OomCause::Shm) => "shared memory (/dev/shm)".to_owned(),
        };
        let doubt = if self.witnessed.suspected { " probably" } else { "" };
        let detail = match (self.figures.requested, self.figures.free, &self.witnessed.ending) {
            (Some(requested), Some(free), _) => format!(": it asked for {requested} with {free} free"),
            (Some(requested), None, _) => format!(": it asked for {requested}"),
            (None, _, Some(ending)) => format!(": it {ending}"),
            (None, _, None) => String::new(),
        };
        let outcome = if self.witnessed.recovered { ", and recovered" } else { "" };
        let ulimit = self.witnessed.address_limit.filter(|_| cause == Some(OomCause::Host));
        let ulimit = ulimit.map(|limit| format!(", under a ulimit -v of {limit}")).unwrap_or_default();
        format!("{who}{doubt} ran out of {memory}{place}{detail}{ulimit}{outcome}")
    }

    fn evidence(&self, cause: Option<OomCause>) -> Vec<String> {
        let mut lines = Vec::from_iter(self.quote());
        lines.extend(self.figures.summary());
        lines.extend(self.last_reading());
        lines.extend(self.witnessed.facts.iter().cloned());
        if let Some(limit) = self.witnessed.address_limit.filter(|_| cause == Some(OomCause::Host)) {
            lines.push(format!(
                "Its address space was limited to {limit} (RLIMIT_AS, ulimit -v), which counts all that is mapped, not just what is in use"
            ));
        }
        if let Some(holders) = self.holders() {
            let what =
                if cause == Some(OomCause::Device) { "Also on the device" } else { "Largest processes" };
            lines.push(format!("{what}: {holders}"));
        }
        lines.extend(self.leak.map(|leak| format!("Before that, {}", leak.message)));
        lines
    }

    /// The exception's name and the start of its text.
    fn quote(&self) -> Option<String> {
        let name = self.exception_type.rsplit('.').next().unwrap_or_default();
        // Before it is cut, since half of a secret may not be known for one.
        let masked = Process::mask_secrets(&classify::without_frames(self.message));
        let words = masked.split_whitespace().collect::<Vec<_>>().join(" ");
        let text = match words.char_indices().nth(LONGEST_QUOTE) {
            Some((end, _)) => {
                format!("{}...", words[..end].rsplit_once(' ').map_or(&words[..end], |cut| cut.0))
            }
            None => words,
        };
        let parts: Vec<_> = [name, &text].into_iter().filter(|part| !part.is_empty()).collect();
        (!parts.is_empty()).then(|| parts.join(": "))
    }

    fn last_reading(&self) -> Option<String> {
        let last = self.last?;
        let device = &self.series.origin.device;
        if !self.last_is_exact {
            return Some(format!(
                "Around that time, {} had up to {} in use",
                device.label(),
                size(last.pressing())
            ));
        }
        let mut line = format!("Last sample of {}: {} in use", device.label(), size(last.pressing()));
        if let Some(limit) = last.limit {
            let source = device.limit_source.as_ref().map(|source| format!(", set by {source}"));
            line = format!("{line} of {limit} ({}{})", percent(last.share()), source.unwrap_or_default());
        }
        let cached = self.cached_at_last_sample().filter(|cached| cached.0 > 0);
        Some(cached.into_iter().fold(line, |line, cached| format!("{line}, and {cached} cached")))
    }

    fn cached_at_last_sample(&self) -> Option<Bytes> {
        let last = self.last.filter(|_| !self.series.origin.device.is_host())?;
        last.reserved?.checked_sub(last.allocated?)
    }

    /// The recorder's list has names; the exception's has only pids.
    fn holder_list(&self) -> &[Holder] {
        if self.witnessed.holders.is_empty() { &self.figures.others } else { &self.witnessed.holders }
    }

    fn holders(&self) -> Option<String> {
        let named = self.holder_list().iter().take(4).map(|held| format!("{} {}", held.name, held.bytes));
        Some(named.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    }
}

#[cfg(test)]
mod tests;
