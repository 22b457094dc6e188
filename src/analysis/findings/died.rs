//! A rank that left no word while its peers went on.

use super::{Case, Rule, lines};
use crate::analysis::alert::fullness;
use crate::analysis::clock::duration;
use crate::analysis::life::Life;
use crate::analysis::pressure::Mark;
use crate::analysis::watch::Watch;
use crate::model::text::{rate, span};
use crate::model::{Finding, FindingKind, Severity};
use crate::store::Series;

pub(super) const RULE: Rule = Rule { weigh: lead, write };

/// By how many seconds its peers outlived it, so that the first to go comes first.
fn lead(case: &Case) -> Option<f64> {
    match case.watch.life {
        Life::Vanished(lead) => Some(lead),
        _ => None,
    }
}

fn write(case: &Case) -> Option<Finding> {
    let went_on =
        format!("it wrote no stop record, and its peers went on for {}", span(duration(lead(case)?)));
    let order = case.group.and_then(|group| group.first_to_die).map(|first| match case.store.series(first) {
        series if series.id == case.series.id => "it was the first to go".to_owned(),
        series => format!("{} went first", series.origin.subject()),
    });
    let first = match case.watch.leak {
        Some(_) => "Fix its leak, which makes running out of memory the likeliest cause.",
        None => "Read the launcher's log for its signal; other ranks' errors are an echo.",
    };
    let advice = lines([first, "Look in `dmesg` for a host OOM kill; `stormlog-tui run` records those."]);
    Some(Finding {
        evidence: [went_on].into_iter().chain(order).chain(last_known(case)).collect(),
        advice,
        phase: case.watch.ledger.last_seen().map(|(path, _)| path.to_string()),
        ..case.finding(FindingKind::Died, Severity::Critical, case.now(), message(case.series, case.watch))
    })
}

pub fn message(series: &Series, watch: &Watch) -> String {
    let last = series.reading.pressing().map(|value| format!(" at {value}")).unwrap_or_default();
    let trend =
        watch.leak.as_ref().map(|leak| format!(", leaking {},", rate(leak.rate()))).unwrap_or_default();
    format!("{} died{last}{trend} while its peers went on", watch.subject(series))
}

/// A series' last reading, trend and phase.
pub(super) fn last_known(case: &Case) -> impl Iterator<Item = String> {
    let reading = case.series.latest.and_then(|latest| {
        let mark = Mark { at: case.now(), value: latest.pressing()?, limit: latest.limit };
        Some(format!("last reading: {}", fullness(case.series, mark)))
    });
    let trend = match &case.watch.leak {
        Some(leak) => Some(format!("trend: leaking {}", rate(leak.rate()))),
        None => case.watch.trend.is_steady().then(|| "trend: steady".to_owned()),
    };
    let phase = case.watch.ledger.last_seen().map(|(path, open)| {
        format!("last seen {} {path}; the last 2 s may be lost", if open { "in" } else { "after" })
    });
    [reading, trend, phase].into_iter().flatten()
}
