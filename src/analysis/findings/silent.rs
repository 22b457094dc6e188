//! A series that should be sending, and is not.

use super::died;
use super::rule::{Rule, RuleInput, lines};
use crate::analysis::run_state::{RunState, silence};
use crate::analysis::state::SeriesState;
use crate::model::text::span;
use crate::model::{Finding, FindingKind, Health, Severity};
use crate::store::{Series, Store};

pub(super) const RULE: Rule = Rule { weigh, write };

/// Whether its records broke off when they should not have.
pub fn applies(series: &Series, state: &SeriesState, store: &Store) -> bool {
    state.run_state == RunState::BrokeOff
        && !state.levels.silence.is_zero()
        && series.origin.device.memory.is_tracked()
        && !store.is_replaced(series)
}

/// An old file that simply ends is not silent, unless its manifest says that it is running.
fn weigh(input: &RuleInput) -> Option<f64> {
    let expected = input.state.activity.seen_alive || input.state.activity.manifest_says_running;
    // A failed collector has a finding of its own.
    (expected && input.series.health != Health::Unhealthy && applies(input.series, input.state, input.store))
        .then(|| -input.state.clock.wall().seconds())
}

#[expect(clippy::unnecessary_wraps, reason = "every rule has this signature")]
fn write(input: &RuleInput) -> Option<Finding> {
    let said =
        if input.state.activity.manifest_says_running { ", and its manifest says running" } else { "" };
    // The package's tracker is inside the job and dies with it. The loss of ours says nothing of the job.
    let severity = if input.series.origin.is_ours() { Severity::Info } else { Severity::Warning };
    let message = format!("{} went silent, with no stop record", input.subject());
    Some(Finding {
        evidence: [format!("it wrote no stop record{said}")]
            .into_iter()
            .chain(died::last_known(input))
            .collect(),
        advice: lines([
            "Check that its process is alive: a killed one leaves no mark.",
            "If it is, look for a hang, a full disk or a lost connection to its host.",
        ]),
        ..input.finding(FindingKind::Silent, severity, input.now(), message)
    })
}

pub fn message(series: &Series, state: &SeriesState) -> String {
    let level = span(silence(series, &state.levels));
    let why =
        series.error.as_deref().filter(|_| series.health == Health::Unhealthy).unwrap_or("no stop record");
    format!("{} has been silent for over {level}: {why}", state.subject(series))
}
