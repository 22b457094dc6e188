//! A collector that fails, or that failed and left a gap. That is no risk, but it may hide one.

use super::rule::{Rule, RuleInput, lines};
use crate::model::text::count;
use crate::model::{Finding, FindingKind, Health, Severity};

pub(super) const RULE: Rule = Rule { weigh, write };

fn weigh(input: &RuleInput) -> Option<f64> {
    input.state.collector.failures.filter(|_| !input.store.is_replaced(input.series))?;
    Some(f64::from(input.series.health as u8))
}

fn write(input: &RuleInput) -> Option<Finding> {
    let ((failures, at), subject) = (input.state.collector.failures?, input.subject());
    let message = match input.series.health {
        Health::Unhealthy => format!("{subject} cannot be read, so nothing watches its memory"),
        Health::Degraded => format!("{subject} gives only some of its counters"),
        Health::Healthy => {
            format!("the collector of {subject} recovered from {}", count(failures, "failure"))
        }
    };
    let evidence =
        input.series.error.clone().unwrap_or_else(|| "figures are missing from that time".to_owned());
    Some(Finding {
        evidence: vec![evidence],
        advice: lines(["If it lasts, check the device with its vendor's tool, and `dmesg`."]),
        ..input.finding(FindingKind::Collector, Severity::Info, at, message)
    })
}
