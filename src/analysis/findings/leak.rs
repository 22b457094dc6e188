//! A floor that keeps rising.

use std::time::Duration;

use super::{Case, Memory, Rule, lines, outside};
use crate::analysis::clock::duration;
use crate::analysis::leak::Leak;
use crate::analysis::life::Life;
use crate::analysis::watch::Watch;
use crate::model::text::{count, rate, span};
use crate::model::{Bytes, Finding, FindingKind, Forecast, Pool, Severity};
use crate::store::Series;

/// A forecast nearer than the first is critical, and one beyond the second is no risk.
const IMMINENT: Duration = Duration::from_mins(2);
const REMOTE: Duration = Duration::from_hours(14 * 24);

/// A recorder ends within this time of its job.
const LAST_WORDS: Duration = Duration::from_secs(10);

pub(super) const RULE: Rule = Rule { weigh, write };

/// Those still running come first, and of them the one that is full soonest.
fn weigh(case: &Case) -> Option<f64> {
    let leak = case.watch.leak.as_ref()?;
    let left = leak
        .forecast
        .map_or(REMOTE.as_secs_f64() + 1e9 / leak.rate(), |forecast| forecast.likely.as_secs_f64());
    Some(f64::from(case.watch.life == Life::Running) + 1.0 / (2.0 + left))
}

pub(super) fn write(case: &Case) -> Option<Finding> {
    let (watch, leak) = (case.watch, case.watch.leak.as_ref()?);
    let severity = match leak.forecast.map(|forecast| forecast.likely) {
        Some(left) if left < IMMINENT && watch.life == Life::Running => Severity::Critical,
        Some(left) if left > REMOTE => Severity::Info,
        _ if is_beside_an_ended_job(case) => Severity::Info,
        _ => Severity::Warning,
    };
    Some(Finding {
        evidence: evidence(case, leak),
        advice: advice(case, leak),
        phase: leak.phase.as_deref().map(str::to_owned),
        bytes_per_s: Some(leak.rate().round()),
        seconds_to_limit: leak.forecast.map(|forecast| forecast.likely.as_secs_f64().round()),
        ..case.finding(FindingKind::Leak, severity, leak.climb.onset.at, message(case.series, watch, leak))
    })
}

/// The whole machine's growth threatens a job only while that runs. If the job's own processes were
/// measured too, their part in it is a finding of theirs.
fn is_beside_an_ended_job(case: &Case) -> bool {
    let machine = case.series;
    let is_a_jobs = |other: &Series| {
        let device = &other.origin.device;
        device.pool == Pool::Device
            && device.is_host()
            && other.origin.host == machine.origin.host
            && other.first_event <= machine.last_event
            && machine.last_event.since(other.last_event) < LAST_WORDS
    };
    machine.origin.device.pool == Pool::Host
        && case.watch.life == Life::Stopped
        && case.store.all().iter().any(is_a_jobs)
}

/// `rank 3 is leaking 41.0 MiB/s in train / log_metrics: full in about 4 min (3 to 6)`.
pub fn message(series: &Series, watch: &Watch, leak: &Leak) -> String {
    let verb = if watch.life == Life::Running { "is" } else { "was" };
    let place = match &leak.phase {
        Some(phase) => format!(" in {phase}"),
        None if leak.outside => " outside the allocator".to_owned(),
        None => String::new(),
    };
    let ending = match leak.forecast {
        _ if watch.ended_in_oom() => " until it ran out of memory".to_owned(),
        _ if watch.life.is_dead() => " until it died".to_owned(),
        Some(forecast) => format!(": full {}", when(forecast)),
        None => "; no limit is known".to_owned(),
    };
    format!("{} {verb} leaking {}{place}{ending}", watch.subject(series), rate(leak.rate()))
}

fn when(forecast: Forecast) -> String {
    const SECONDS: Duration = Duration::from_secs(10);
    if forecast.likely < SECONDS {
        return "within seconds".to_owned();
    }
    // The range is given in the unit of the forecast, and rounded outwards.
    let (unit, name) = match forecast.likely.as_secs_f64() {
        ..100.0 => (1.0, "s"),
        ..6000.0 => (60.0, "min"),
        ..172_800.0 => (3600.0, "h"),
        _ => (86_400.0, "d"),
    };
    let [likely, earliest, latest] =
        [forecast.likely, forecast.earliest, forecast.latest].map(|time| time.as_secs_f64() / unit);
    format!("in about {likely:.0} {name} ({} to {})", earliest.floor(), latest.ceil())
}

fn evidence(case: &Case, leak: &Leak) -> Vec<String> {
    let what = match case.memory() {
        _ if leak.outside => "memory outside the allocator",
        Memory::Allocator => "the floor of live tensors",
        _ => "the floor of used memory",
    };
    let growth = &leak.climb.growth;
    let (from, to) = (Bytes(growth.first.level as u64), Bytes(growth.last.level as u64));
    let took = span(duration(growth.last.at - growth.first.at));
    let average = (growth.last.level - growth.first.level) / (growth.last.at - growth.first.at);
    let pace = if (0.9..1.1).contains(&(average / leak.rate())) {
        String::new()
    } else {
        format!(", mostly at {}", rate(leak.rate()))
    };
    let mut evidence = vec![format!("{what} rose from {from} to {to} in {took}{pace}")];
    // The probe merges fast steps into one phase, so its marks do not count steps.
    let steps = growth.last.steps - growth.first.steps;
    if steps >= 4 && !case.series.origin.is_ours() {
        let each = Bytes((leak.rate() * (growth.last.at - growth.first.at) / f64::from(steps)) as u64);
        evidence.push(format!("that is {each} for each step"));
    }
    evidence.push(match case.series.latest.and_then(|latest| latest.limit) {
        Some(limit) if leak.outside => format!("it leaves the allocator {limit}"),
        Some(limit) => format!("its recent peak is {} of {limit}", Bytes(case.watch.peaks.recent() as u64)),
        None => "the records give no limit, so there is no forecast".to_owned(),
    });
    if case.series.origin.device.pool == Pool::Host {
        evidence.push("that is all of the host's or container's memory, other programs' included".to_owned());
    }
    match &leak.phase {
        Some(phase) if case.memory() == Memory::Host => evidence.push(format!(
            "it grows in {phase}; a heap grows where it next needs room, so the phase before may be what keeps it"
        )),
        Some(phase) => evidence.push(format!("{phase} keeps it; the other phases give back what they take")),
        None if leak.outside || case.watch.ledger.phases().is_empty() => {}
        None => evidence.push("the samples do not single out a phase".to_owned()),
    }
    evidence.extend(match leak.peers {
        (0, 0) => None,
        (0, growing) => {
            Some(format!("{} grew too, so it is in what all ranks run", count(growing as u64, "peer")))
        }
        (flat, growing) => {
            Some(format!("{flat} of {} stayed flat meanwhile", count((flat + growing) as u64, "peer")))
        }
    });
    evidence.extend(case.breakdown());
    evidence
}

fn advice(case: &Case, leak: &Leak) -> Vec<String> {
    let place = leak.phase.as_ref().map(|phase| format!(" in {phase}")).unwrap_or_default();
    let mut advice = match case.memory() {
        _ if leak.outside => return outside::advice(),
        Memory::Allocator => vec![
            format!("Look{place} for tensors that outlive the step."),
            "Keep `loss.item()`, not a loss with its graph; evaluate under `no_grad()`.".to_owned(),
        ],
        Memory::Host => vec![
            format!("Look{place} for a list or cache that grows with each step."),
            "Data-loader workers that touch a dataset of Python objects copy it; keep it in arrays."
                .to_owned(),
            "If shapes vary, the heap may be fragmenting: try MALLOC_MMAP_THRESHOLD_=262144, or jemalloc."
                .to_owned(),
        ],
        Memory::Driver => lines([
            "Start it with `stormlog-tui run` to see whether tensors or cache grow.",
            "The Processes view shows which process it is.",
        ]),
        Memory::Shared => lines(["Look for batches that are kept, and for files left in /dev/shm."]),
    };
    let has_phases = !case.watch.ledger.phases().is_empty();
    if leak.phase.is_none() && case.memory() == Memory::Allocator {
        let hint = if has_phases { "Sample more often" } else { "Mark the step's phases" };
        advice.push(format!("{hint} to find the phase, or use `run --trace-allocations` to find the line."));
    }
    if leak.forecast.is_some() && case.watch.life == Life::Running {
        advice.push("Save a checkpoint before it is full; a smaller batch only delays that.".to_owned());
    }
    advice
}
