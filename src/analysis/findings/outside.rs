//! Much of a card that is taken outside the job's allocator. If that keeps growing, it is a leak.

use super::rule::{Reporter, Rule, RuleInput};
use crate::analysis::advice::when_taken_outside;
use crate::analysis::state::outside_allocator;
use crate::model::text::percent;
use crate::model::{Finding, FindingKind, Severity};

/// Contexts and communication buffers seldom take this share of a card.
const MUCH: f64 = 0.2;

pub(super) const RULE: Rule = Rule { weigh: share, write };

fn share(input: &RuleInput) -> Option<f64> {
    let reading = &input.series.reading;
    let told = input.state.leak.as_ref().is_some_and(|leak| leak.outside);
    let share = outside_allocator(reading)?.share_of(reading.total?)?;
    (share >= MUCH && !told && input.reporter() == Reporter::Allocator).then_some(share)
}

fn write(input: &RuleInput) -> Option<Finding> {
    let outside = outside_allocator(&input.series.reading)?;
    let message = format!(
        "{} loses {outside} ({}) to memory outside the allocator",
        input.subject(),
        percent(share(input))
    );
    let limit = input.series.latest?.limit.map(|limit| format!("it leaves the allocator {limit}"));
    Some(Finding {
        evidence: [limit, input.breakdown()].into_iter().flatten().collect(),
        advice: advice(input),
        ..input.finding(FindingKind::Pressure, Severity::Info, input.now(), message)
    })
}

pub(super) fn advice(input: &RuleInput) -> Vec<String> {
    when_taken_outside(input.series, input.store)
}
