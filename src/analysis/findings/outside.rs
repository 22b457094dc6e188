//! Much of a card that is taken outside the job's allocator. If that keeps growing, it is a leak.

use super::{Case, Memory, Rule, lines};
use crate::analysis::watch::outside_allocator;
use crate::model::text::percent;
use crate::model::{Finding, FindingKind, Severity};

/// Contexts and communication buffers seldom take this share of a card.
const MUCH: f64 = 0.2;

pub(super) const RULE: Rule = Rule { weigh: share, write };

fn share(case: &Case) -> Option<f64> {
    let reading = &case.series.reading;
    let told = case.watch.leak.as_ref().is_some_and(|leak| leak.outside);
    let share = outside_allocator(reading)?.share_of(reading.total?)?;
    (share >= MUCH && !told && case.memory() == Memory::Allocator).then_some(share)
}

fn write(case: &Case) -> Option<Finding> {
    let outside = outside_allocator(&case.series.reading)?;
    let message = format!(
        "{} loses {outside} ({}) to memory outside the allocator",
        case.subject(),
        percent(share(case))
    );
    let limit = case.series.latest?.limit.map(|limit| format!("it leaves the allocator {limit}"));
    Some(Finding {
        evidence: [limit, case.breakdown()].into_iter().flatten().collect(),
        advice: advice(),
        ..case.finding(FindingKind::Pressure, Severity::Info, case.now(), message)
    })
}

pub(super) fn advice() -> Vec<String> {
    lines([
        "Look for other processes on this device, such as ranks that all use card 0.",
        "Within the job it is contexts, NCCL buffers and library workspaces: reuse process groups and streams.",
    ])
}
