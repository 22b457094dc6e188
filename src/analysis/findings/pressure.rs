//! Memory that is, or was, over the warning or critical level.

use super::{Case, Memory, Purpose, Rule, lines};
use crate::analysis::advice::{LARGER_SHM, LESS_HOST_MEMORY, LOWER_PEAK, SMALLER_BATCH};
use crate::analysis::alert::{fullness, level_of};
use crate::analysis::life::Life;
use crate::analysis::pressure::Mark;
use crate::model::{Finding, FindingKind, Severity};

pub(super) const RULE: Rule = Rule { weigh, write };

/// The moment to tell of, and the level that it passed. That is the alert that is up, and for a
/// recording or a calm series the fullest moment of the run.
fn crossing(case: &Case) -> Option<(Mark, Severity, bool)> {
    let gauge = &case.watch.pressure;
    let up = gauge.episode.zip(gauge.state()).filter(|_| case.watch.life == Life::Running);
    // After an OOM it is no news that memory was full.
    let worst = gauge.worst(&case.watch.levels).filter(|_| !case.watch.ended_in_oom());
    let is_outdone = |(mark, state): &(Mark, Severity)| {
        case.purpose == Purpose::Retrospect
            && worst.is_some_and(|(worst, passed)| (passed, worst.share()) > (*state, mark.share()))
    };
    match up.filter(|up| !is_outdone(up)) {
        Some((mark, state)) => Some((mark, state, true)),
        None => worst.map(|(mark, passed)| (mark, passed, false)),
    }
}

fn weigh(case: &Case) -> Option<f64> {
    let (mark, level, is_up) = crossing(case)?;
    let share = mark.share().unwrap_or(0.0).min(1.0);
    Some(4.0 * f64::from(is_up) + 2.0 * f64::from(level == Severity::Critical) + share)
}

fn write(case: &Case) -> Option<Finding> {
    let (mark, passed, is_up) = crossing(case)?;
    let (level, figures) = (level_of(Some(passed), &case.watch.levels), fullness(case.series, mark));
    let latest = case
        .series
        .latest
        .and_then(|latest| Some(Mark { value: latest.pressing()?, limit: latest.limit, ..mark }));
    let verb = match latest.and_then(|latest| latest.severity(&case.watch.levels)) {
        _ if !is_up => "was over",
        Some(now) if now >= passed => "is over",
        _ => "passed",
    };
    let message = format!("{} {verb} {level}, peaking at {figures}", case.subject());
    let goes_on = case.watch.life == Life::Running && case.purpose != Purpose::Retrospect;
    let is_past = !is_up && (goes_on || case.store.is_replaced(case.series));
    let room = mark.limit.map(|limit| format!("{} was left at that peak", limit.saturating_sub(mark.value)));
    let source = case
        .series
        .origin
        .device
        .limit_source
        .as_ref()
        .map(|source| format!("the limit is set by: {source}"));
    let pool = case.series.extras.cap.map(|cap| format!("the allocator may take at most {cap}"));
    Some(Finding {
        evidence: [room, source, pool, case.breakdown()].into_iter().flatten().collect(),
        advice: advice(case),
        ..case.finding(FindingKind::Pressure, if is_past { Severity::Info } else { passed }, mark.at, message)
    })
}

fn advice(case: &Case) -> Vec<String> {
    let mut advice = match case.memory() {
        _ if case.watch.leak.is_some() => lines(["Fix the leak first: it is what fills the memory."]),
        Memory::Allocator => lines([SMALLER_BATCH, LOWER_PEAK]),
        Memory::Driver => lines([
            "Check what is live with `stormlog-tui run`, or by following the job's sink.",
            "To the driver a preallocated pool looks like use: JAX takes 75 % at start.",
        ]),
        Memory::Host => lines([LESS_HOST_MEMORY, "The Processes view shows who holds it."]),
        Memory::Shared => lines([LARGER_SHM]),
    };
    let (series, reading) = (case.series, &case.series.reading);
    let confined =
        series.extras.cap.zip(reading.total).is_some_and(|(cap, total)| cap.as_f64() < 0.9 * total.as_f64());
    if confined || series.origin.collector.contains("jax") {
        let hint = "Raise the pool's memory fraction (JAX: XLA_PYTHON_CLIENT_MEM_FRACTION).";
        advice.insert(0, hint.to_owned());
    }
    advice
}
