//! A rank whose peaks are far from its peers'.

use super::rule::{Rule, RuleInput, lines};
use crate::model::text::{count, percent};
use crate::model::{Bytes, Finding, FindingKind, Severity};

/// How far above or below the job's median a rank must peak, as a share of it and as a size.
const ABOVE: f64 = 0.2;
const BELOW: f64 = -0.5;
const LEAST: Bytes = Bytes::mib(64);

pub(super) const RULE: Rule = Rule { weigh: excess, write };

/// A leak says more about its rank than this would.
fn excess(input: &RuleInput) -> Option<f64> {
    let (own, usual) = (input.state.usual_peak(), input.group?.usual_peak.filter(|&usual| usual > 0.0)?);
    let excess = own / usual - 1.0;
    let differs = excess >= ABOVE || excess <= BELOW && !input.state.run_state.is_dead();
    (differs
        && (own - usual).abs() >= LEAST.as_f64()
        && input.state.leak.is_none()
        && !input.store.is_replaced(input.series))
    .then_some(excess)
}

fn write(input: &RuleInput) -> Option<Finding> {
    let (excess, group, worst) = (excess(input)?, input.group?, input.state.pressure.fullest?);
    let (own, usual) = (Bytes(input.state.usual_peak() as u64), Bytes(group.usual_peak? as u64));
    let side = if excess > 0.0 { "above" } else { "below" };
    let message = format!(
        "{} peaks {} {side} its peers: {own} against {usual}",
        input.subject(),
        percent(Some(excess.abs()))
    );
    let at_risk = excess > 0.0 && worst.severity(&input.state.levels).is_some();
    let median = format!("{usual} is the median peak of {}", count(group.members.len() as u64, "rank"));
    let advice = if excess > 0.0 {
        lines([
            "Look for work that only this rank does: logging, evaluation, checkpoints.",
            "Even out the batches, shards or pipeline stages: the fullest rank sets the job's limit.",
        ])
    } else {
        lines([
            "Check that it has its model and its data.",
            "If it is a light pipeline stage, it can take more.",
        ])
    };
    let severity = if at_risk { Severity::Warning } else { Severity::Info };
    Some(Finding {
        evidence: [median].into_iter().chain(input.breakdown()).collect(),
        advice,
        ..input.finding(FindingKind::Imbalance, severity, worst.at, message)
    })
}
