//! A collector that fails, or that failed and left a gap.

use super::{Case, Rule, lines};
use crate::model::text::count;
use crate::model::{Finding, FindingKind, Health, Severity};

pub(super) const RULE: Rule = Rule { weigh, write };

fn weigh(case: &Case) -> Option<f64> {
    case.watch.failures.filter(|_| !case.store.is_replaced(case.series))?;
    Some(f64::from(case.series.health as u8))
}

fn write(case: &Case) -> Option<Finding> {
    let ((failures, at), subject) = (case.watch.failures?, case.subject());
    let (severity, message) = match case.series.health {
        Health::Unhealthy => {
            (Severity::Warning, format!("{subject} cannot be read, so nothing watches its memory"))
        }
        Health::Degraded => (Severity::Info, format!("{subject} gives only some of its counters")),
        Health::Healthy => (
            Severity::Info,
            format!("the collector of {subject} recovered from {}", count(failures, "failure")),
        ),
    };
    let evidence =
        case.series.error.clone().unwrap_or_else(|| "figures are missing from that time".to_owned());
    Some(Finding {
        evidence: vec![evidence],
        advice: lines(["If it lasts, check the device with its vendor's tool, and `dmesg`."]),
        ..case.finding(FindingKind::Collector, severity, at, message)
    })
}
