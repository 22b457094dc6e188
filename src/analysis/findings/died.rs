//! A rank that left no word while its peers went on.

use super::rule::{Rule, RuleInput, lines};
use crate::analysis::clock::duration;
use crate::analysis::pressure::{MemoryUse, fullness};
use crate::analysis::run_state::RunState;
use crate::analysis::state::SeriesState;
use crate::model::text::{rate, span};
use crate::model::{Finding, FindingKind, Severity};
use crate::store::Series;

pub(super) const RULE: Rule = Rule { weigh: lead, write };

/// By how many seconds its peers outlived it, so that the first to go comes first.
fn lead(input: &RuleInput) -> Option<f64> {
    match input.state.run_state {
        RunState::Vanished(lead) => Some(lead),
        _ => None,
    }
}

fn write(input: &RuleInput) -> Option<Finding> {
    let went_on =
        format!("it wrote no stop record, and its peers went on for {}", span(duration(lead(input)?)));
    let order =
        input.group.and_then(|group| group.first_to_die).map(|first| match input.store.series(first) {
            series if series.id == input.series.id => "it was the first to go".to_owned(),
            series => format!("{} went first", series.origin.subject()),
        });
    let first = match input.state.leak {
        Some(_) => "Fix its leak, which makes running out of memory the likeliest cause.",
        None => "Read the launcher's log for its signal; other ranks' errors are an echo.",
    };
    let advice = lines([first, "Look in `dmesg` for a host OOM kill; `stormlog-tui run` records those."]);
    Some(Finding {
        evidence: [went_on].into_iter().chain(order).chain(last_known(input)).collect(),
        advice,
        phase: input.state.phases.last_seen().map(|(path, _)| path.to_string()),
        ..input.finding(
            FindingKind::Died,
            Severity::Critical,
            input.now(),
            message(input.series, input.state),
        )
    })
}

pub fn message(series: &Series, state: &SeriesState) -> String {
    let last = series.reading.pressing().map(|value| format!(" at {value}")).unwrap_or_default();
    let trend =
        state.leak.as_ref().map(|leak| format!(", leaking {},", rate(leak.rate()))).unwrap_or_default();
    format!("{} died{last}{trend} while its peers went on", state.subject(series))
}

/// A series' last reading, trend and phase.
pub(super) fn last_known(input: &RuleInput) -> impl Iterator<Item = String> {
    let reading = input.series.latest.and_then(|latest| {
        let usage = MemoryUse { at: input.now(), value: latest.pressing()?, limit: latest.limit };
        Some(format!("last reading: {}", fullness(input.series, usage)))
    });
    let trend = match &input.state.leak {
        Some(leak) => Some(format!("trend: leaking {}", rate(leak.rate()))),
        None => input.state.trend.is_steady().then(|| "trend: steady".to_owned()),
    };
    let phase = input.state.phases.last_seen().map(|(path, open)| {
        format!("last seen {} {path}; the last 2 s may be lost", if open { "in" } else { "after" })
    });
    [reading, trend, phase].into_iter().flatten()
}
