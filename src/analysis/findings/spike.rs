//! A brief peak far above the usual ones.

use super::{Case, Rule, lines};
use crate::analysis::peaks::Spike;
use crate::model::text::{count, percent};
use crate::model::{Bytes, Finding, FindingKind, Severity};

/// A spike must add this share of the limit, or with no limit this size.
const LEAST_SHARE: f64 = 0.05;
const LEAST_SIZE: Bytes = Bytes::mib(64);

pub(super) const RULE: Rule = Rule { weigh: |case| spike(case).map(|spike| spike.top.value.as_f64()), write };

fn spike<'a>(case: &Case<'a>) -> Option<&'a Spike> {
    case.watch.peaks.spike().filter(|spike| {
        let least = spike.top.limit.map_or(LEAST_SIZE.as_f64(), |limit| limit.as_f64() * LEAST_SHARE);
        spike.top.value.as_f64() - spike.usual >= least && !case.store.is_replaced(case.series)
    })
}

fn write(case: &Case) -> Option<Finding> {
    let &Spike { top, usual, count: spikes, .. } = spike(case)?;
    let usual = Bytes(usual as u64);
    let share = top.share().map(|share| format!(" ({})", percent(Some(share)))).unwrap_or_default();
    let message = format!(
        "{} spiked to {}{share}, {} over its usual peak",
        case.subject(),
        top.value,
        top.value.saturating_sub(usual)
    );
    let near_miss = top.severity(&case.watch.levels) == Some(Severity::Critical);
    let finding = case.finding(
        FindingKind::Spike,
        if near_miss { Severity::Warning } else { Severity::Info },
        top.at,
        message,
    );
    let phase = case.store.session_of(case.series).phases.at(finding.time).map(|(path, _)| path.to_string());
    let evidence = [
        Some(format!("until then it peaked at {usual}, and it fell back within seconds")),
        (spikes > 1).then(|| format!("it is the highest of {}", count(spikes.into(), "spike"))),
        phase.as_ref().map(|phase| format!("it came in {phase}")),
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
