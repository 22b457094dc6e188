//! Memory that is, or was, over the warning or critical level.

use super::leak;
use super::rule::{Rule, RuleInput};
use crate::analysis::advice::when_full;
use crate::analysis::pressure::{MemoryUse, fullness, level_of, limit_name};
use crate::analysis::run_state::RunState;
use crate::model::{Finding, FindingKind, Severity};

pub(super) const RULE: Rule = Rule { weigh, write };

/// The moment to tell of, and the level that it passed. That is the alert that is up, and for a
/// recording or a calm series the fullest moment of the run.
fn crossing(input: &RuleInput) -> Option<(MemoryUse, Severity, bool)> {
    let gauge = &input.state.pressure;
    let up = gauge.episode.zip(gauge.state()).filter(|_| input.state.run_state == RunState::Running);
    // After an OOM it is no news that memory was full.
    let worst = gauge.worst(&input.state.levels).filter(|_| !input.state.ended_in_oom());
    let is_outdone = |(usage, state): &(MemoryUse, Severity)| {
        input.state.is_recording
            && worst.is_some_and(|(worst, passed)| (passed, worst.share()) > (*state, usage.share()))
    };
    match up.filter(|up| !is_outdone(up)) {
        Some((usage, state)) => Some((usage, state, true)),
        None => worst.map(|(usage, passed)| (usage, passed, false)),
    }
}

/// Whether it no longer counts: a machine has room again, or a job was started anew.
fn is_past(input: &RuleInput, is_up: bool) -> bool {
    let goes_on = input.state.run_state == RunState::Running && !input.state.is_recording;
    !is_up && (goes_on || input.store.is_replaced(input.series))
}

fn weigh(input: &RuleInput) -> Option<f64> {
    let (usage, level, is_up) = crossing(input)?;
    let share = usage.share().unwrap_or(0.0).min(1.0);
    let standing = f64::from(is_up) + f64::from(!is_past(input, is_up));
    Some(4.0 * standing + 2.0 * f64::from(level == Severity::Critical) + share)
}

fn write(input: &RuleInput) -> Option<Finding> {
    let (usage, passed, is_up) = crossing(input)?;
    let (level, figures) = (level_of(Some(passed), &input.state.levels), fullness(input.series, usage));
    let latest = input
        .series
        .latest
        .and_then(|latest| Some(MemoryUse { value: latest.pressing()?, limit: latest.limit, ..usage }));
    let verb = match latest.and_then(|latest| latest.severity(&input.state.levels)) {
        _ if !is_up => "was over",
        Some(now) if now >= passed => "is over",
        _ => "passed",
    };
    let message = format!("{} {verb} {level}, peaking at {figures}", input.subject());
    let severity = if is_past(input, is_up) { Severity::Info } else { passed };
    let room =
        usage.limit.map(|limit| format!("{} was left at that peak", limit.saturating_sub(usage.value)));
    let source = limit_name(input.series, usage).map(|source| format!("limit: {source}"));
    let pool = input.series.extras.cap.map(|cap| format!("the allocator may take at most {cap}"));
    let time = input.state.clock.wall_at(usage.at);
    Some(Finding {
        evidence: [room, source, pool, input.breakdown()]
            .into_iter()
            .flatten()
            .chain(input.at_the_limit())
            .collect(),
        advice: when_full(input.series, input.store, time, leak::write(input).as_ref()),
        ..input.finding(FindingKind::Pressure, severity, usage.at, message)
    })
}
