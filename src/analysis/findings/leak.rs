//! Memory between steps that keeps rising.

use std::time::Duration;

use super::leak_words::{until_it_failed, when_with_range};
use super::rule::{Reporter, Rule, RuleInput, lines};
use super::{held, outside};
use crate::analysis::clock::duration;
use crate::analysis::held_growth::IMMINENT;
use crate::analysis::leak::Leak;
use crate::analysis::run_state::RunState;
use crate::analysis::state::SeriesState;
use crate::model::text::{count, rate, span};
use crate::model::{Bytes, Finding, FindingKind, Memory, Severity, in_phase, phase_label};
use crate::store::Series;

/// A forecast beyond this is no risk.
const REMOTE: Duration = Duration::from_hours(14 * 24);

pub(super) const RULE: Rule = Rule { weigh, write };

fn weigh(input: &RuleInput) -> Option<f64> {
    let sampled = input.state.leak.as_ref().map(|leak| weight(input, leak));
    sampled.or_else(|| {
        let left = input.state.held_leak()?.time_left().unwrap_or(REMOTE).as_secs_f64();
        Some(urgency(input, left))
    })
}

pub(super) fn weight(input: &RuleInput, leak: &Leak) -> f64 {
    let left = leak
        .forecast
        .map_or(REMOTE.as_secs_f64() + 1e9 / leak.rate(), |forecast| forecast.likely.as_secs_f64());
    urgency(input, left)
}

/// Those still running come first, and of them the one that is full soonest.
fn urgency(input: &RuleInput, seconds_left: f64) -> f64 {
    f64::from(input.state.run_state == RunState::Running) + 1.0 / (2.0 + seconds_left)
}

pub(super) fn severity(input: &RuleInput, leak: &Leak) -> Severity {
    let is_running = input.state.run_state == RunState::Running;
    // The job's processes have a finding of their own.
    if leak.is_the_jobs && !is_running {
        return Severity::Info;
    }
    severity_with(leak.forecast.map(|forecast| forecast.likely), is_running)
}

pub fn severity_with(left: Option<Duration>, is_running: bool) -> Severity {
    match left {
        Some(left) if left < IMMINENT && is_running => Severity::Critical,
        Some(left) if left > REMOTE => Severity::Info,
        _ => Severity::Warning,
    }
}

pub(super) fn write(input: &RuleInput) -> Option<Finding> {
    let (state, sampled) = (input.state, from_samples(input));
    let Some(growth) = state.held_leak() else { return sampled };
    let left = state.time_left();
    let severity = severity_with(left, state.run_state == RunState::Running && growth.goes_on());
    let mut finding = held::leak(input, growth, severity, left);
    if let Some(sampled) = sampled {
        finding.evidence.extend(sampled.evidence.into_iter().take(1).chain(input.at_the_limit()));
        finding.phase = sampled.phase;
    }
    Some(finding)
}

fn from_samples(input: &RuleInput) -> Option<Finding> {
    let (state, leak) = (input.state, input.state.leak.as_ref()?);
    let severity = severity(input, leak);
    Some(Finding {
        evidence: evidence(input, leak),
        advice: advice(input, leak),
        phase: leak.phase.as_deref().map(str::to_owned),
        bytes_per_s: Some(leak.rate().round()),
        seconds_to_limit: leak.forecast.map(|forecast| forecast.likely.as_secs_f64().round()),
        ..input.finding(FindingKind::Leak, severity, leak.climb.onset.at, message(input.series, state, leak))
    })
}

/// The Python package's CPU tracker gives RSS, in which a mapped file that is read looks like a leak.
fn is_rss(series: &Series) -> bool {
    series.origin.device.is_host() && series.origin.collector.ends_with("cpu_tracker")
}

/// `rank 3 is leaking 41.0 MiB/s in train / log_metrics: full in about 4 min (3 to 6)`.
pub fn message(series: &Series, state: &SeriesState, leak: &Leak) -> String {
    // Steady peers read the same files.
    let verb = match (is_rss(series) && leak.peers.0 == 0, state.run_state == RunState::Running) {
        (false, true) => "is",
        (false, false) => "was",
        (true, true) => "may be",
        (true, false) => "may have been",
    };
    let place = match leak.phase.as_deref() {
        None if leak.outside => " outside the allocator".to_owned(),
        phase => in_phase(phase, None),
    };
    let ending = match (until_it_failed(state), leak.forecast) {
        (Some(until), _) => until.to_owned(),
        (None, Some(forecast)) => format!(": full {}", when_with_range(forecast)),
        (None, None) => "; no limit is known".to_owned(),
    };
    format!("{} {verb} leaking {}{place}{ending}", state.subject(series), rate(leak.rate()))
}

fn evidence(input: &RuleInput, leak: &Leak) -> Vec<String> {
    let memory = input.series.origin.device.memory;
    let what = match input.reporter() {
        _ if leak.outside => "memory outside the allocator",
        Reporter::Allocator => "live tensors",
        _ if memory == Memory::AddressSpace => "mapped memory",
        _ if is_rss(input.series) => "RSS",
        _ if input.series.extras.swap_limit.is_some() => "memory and swap",
        _ => "memory",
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
    let steps = growth.last.steps - growth.first.steps;
    let between = if steps > 0 { "between steps" } else { "between peaks" };
    let mut evidence = vec![format!("{what} {between} rose from {from} to {to} in {took}{pace}")];
    if is_rss(input.series) {
        evidence
            .push("the package's figure is RSS, which also counts mapped files that were read".to_owned());
    }
    // The probe merges fast steps into one phase, so its marks do not count steps.
    if steps >= 4 && !input.series.origin.is_ours() {
        let each = Bytes((leak.rate() * (growth.last.at - growth.first.at) / f64::from(steps)) as u64);
        evidence.push(format!("that is {each} for each step"));
    }
    evidence.push(match input.series.latest.and_then(|latest| latest.limit) {
        Some(limit) if leak.outside => format!("it leaves the allocator {limit}"),
        Some(limit) => format!("its recent peak is {} of {limit}", Bytes(input.state.peaks.recent() as u64)),
        None => "the records give no limit, so there is no forecast".to_owned(),
    });
    evidence.extend(input.at_the_limit());
    if input.series.is_a_jobs_own_limit() {
        evidence.push("that is all that shares the limit of the Slurm job or step on this node".to_owned());
    } else if memory == Memory::Host {
        evidence.push("that is all of the host's or container's memory, other programs' included".to_owned());
    }
    match &leak.phase {
        Some(phase) if input.reporter() == Reporter::Host => evidence.push(format!(
            "it grows in {}; a heap grows where it next needs room, so the phase before may be what keeps it",
            phase_label(phase, None)
        )),
        Some(phase) => evidence.push(format!(
            "{} keeps it; the other phases give back what they take",
            phase_label(phase, None)
        )),
        None if leak.outside || input.state.phases.all().is_empty() => {}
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
    evidence.extend(input.breakdown());
    evidence
}

fn advice(input: &RuleInput, leak: &Leak) -> Vec<String> {
    let place = in_phase(leak.phase.as_deref(), None);
    let memory = input.series.origin.device.memory;
    let mut advice = match input.reporter() {
        _ if leak.outside => return outside::advice(input),
        Reporter::Allocator => vec![format!("Look{place} for tensors that outlive the step.")],
        Reporter::Host if is_rss(input.series) => lines([
            "Start it with `stormlog-tui run`, which leaves mapped files out, to see if it is a leak.",
        ]),
        Reporter::Host if memory == Memory::AddressSpace => {
            lines(["Compare /proc/PID/maps at two moments to see which mappings are new."])
        }
        Reporter::Host
            if leak.is_the_jobs && input.states.iter().any(|other| other.held_leak().is_some()) =>
        {
            Vec::new()
        }
        Reporter::Host if memory == Memory::Tree || leak.is_the_jobs => vec![way_to_the_holder(input)],
        Reporter::Host => lines(["The Processes view shows which process grows."]),
        Reporter::Driver => lines([
            "Start it with `stormlog-tui run`, or `inspect` its pid, to see whether tensors or cache grow.",
            "The Processes view shows which process it is.",
        ]),
        Reporter::Shared => {
            lines(["List /dev/shm, and `lsof /dev/shm` for deleted files, to see what holds it."])
        }
    };
    if input.reporter() == Reporter::Allocator {
        advice.push(way_to_the_holder(input));
    }
    if leak.forecast.is_some() && input.state.run_state == RunState::Running {
        advice.push("Save a checkpoint before it is full; a smaller batch only delays that.".to_owned());
    }
    advice
}

fn way_to_the_holder(input: &RuleInput) -> String {
    let advice = match input.series.origin.run {
        None if input.state.run_state == RunState::Running => {
            "To get the holder and its line, use `stormlog-tui inspect PID`, or start it with `stormlog-tui run`."
        }
        None => "Start it with `stormlog-tui run`, which names the holder and its line.",
        Some(_) => {
            "No census has named the holder: press `m` for the largest, or use `run --trace-allocations`."
        }
    };
    advice.to_owned()
}
