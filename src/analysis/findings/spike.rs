//! A brief peak far above the usual ones.

use std::time::Duration;

use super::rule::{Rule, RuleInput, lines};
use crate::analysis::peaks::Spike;
use crate::model::text::{count, percent};
use crate::model::{Bytes, Finding, FindingKind, Memory, Severity, phase_label};

/// A spike must add this share of the limit, or with no limit this size.
const LEAST_SHARE: f64 = 0.05;
const LEAST_SIZE: Bytes = Bytes::mib(64);
/// How far from its top a brief peak can end.
const NEAR: Duration = Duration::from_secs(12);

pub(super) const RULE: Rule =
    Rule { weigh: |input| spike(input).map(|spike| spike.top.value.as_f64()), write };

fn spike<'a>(input: &RuleInput<'a>) -> Option<&'a Spike> {
    input.state.peaks.spike().filter(|spike| {
        let least = spike.top.limit.map_or(LEAST_SIZE.as_f64(), |limit| limit.as_f64() * LEAST_SHARE);
        spike.top.value.as_f64() - spike.usual >= least
            // A whole host's peaks may be any program's, and the job's own show in its processes.
            && input.series.origin.device.memory != Memory::Host
            && !input.store.is_replaced(input.series)
            && !ended_in_a_failure(input, spike)
    })
}

/// Memory that was freed because a process died or ran out of it did not fall back by itself.
fn ended_in_a_failure(input: &RuleInput, spike: &Spike) -> bool {
    let top = input.state.clock.wall_at(spike.top.at);
    let of_the_process = input.states.iter().filter(|state| state.process == input.state.process);
    let mut failures = of_the_process.flat_map(|state| [&state.oom, &state.death]).flatten();
    failures.any(|failure| failure.event.time.distance_to(top) <= NEAR)
}

fn write(input: &RuleInput) -> Option<Finding> {
    let &Spike { top, usual, count: spikes, .. } = spike(input)?;
    let usual = Bytes(usual as u64);
    let share = top.share().map(|share| format!(" ({})", percent(Some(share)))).unwrap_or_default();
    let message = format!(
        "{} spiked to {}{share}, {} over its usual peak",
        input.subject(),
        top.value,
        top.value.saturating_sub(usual)
    );
    let near_miss = top.severity(&input.state.levels) == Some(Severity::Critical);
    let finding = input.finding(
        FindingKind::Spike,
        if near_miss { Severity::Warning } else { Severity::Info },
        top.at,
        message,
    );
    let phase =
        input.store.session_of(input.series).phases.at(finding.time).map(|(path, _)| path.to_string());
    let evidence = [
        Some(format!("until then it peaked at {usual}, and it fell back within seconds")),
        (spikes > 1).then(|| format!("it is the highest of {}", count(spikes.into(), "spike"))),
        phase.as_ref().map(|phase| format!("it came in {}", phase_label(phase, None))),
    ];
    Some(Finding {
        evidence: evidence.into_iter().flatten().collect(),
        advice: lines([
            "Find what ran then: an outsize batch, an evaluation or a checkpoint.",
            "Cap the sequence length, or leave room for it: the highest peak decides whether a job survives.",
        ]),
        phase,
        ..finding
    })
}
