//! A job that is alive and has stopped stepping.

use super::rule::{Rule, RuleInput};
use crate::analysis::clock::duration;
use crate::analysis::pauses::JobStall;
use crate::model::text::{count, grouped, span};
use crate::model::{Finding, FindingKind, Severity, Stall, file_name};
use crate::store::Series;

/// So many places to wait at, and so many ranks for each, are named.
const LISTED: usize = 8;

pub(super) const RULE: Rule =
    Rule { weigh: |input| Some(input.state.stall.as_ref()?.waiting[0].1.seconds), write };

fn write(input: &RuleInput) -> Option<Finding> {
    let stall = input.state.stall.as_deref()?;
    let (rank, first) = &stall.waiting[0];
    let ranks = input.series.origin.identity.world_size as usize;
    let mut evidence = vec![format!("before that, a step took {}", span(duration(first.step_seconds)))];
    let mut places: Vec<(String, Vec<u32>)> = Vec::new();
    for (rank, report) in &stall.waiting {
        let text = format!("{} after step {}", place(report), grouped(report.step));
        match places.iter_mut().find(|(known, _)| *known == text) {
            Some((_, there)) => there.push(*rank),
            None => places.push((text, vec![*rank])),
        }
    }
    let who = |there: &[u32]| if ranks > 1 { list(there) } else { "it".to_owned() };
    evidence.extend(places.iter().take(LISTED).map(|(text, there)| format!("{} stopped{text}", who(there))));
    if stall.waiting.len() < ranks {
        let others = count((ranks - stall.waiting.len()) as u64, "other rank");
        evidence.push(format!(
            "{others} reported no wait here: ended, stopped, still stepping or on another host"
        ));
    }
    let advice = match first.call.as_deref() {
        _ if stall.is_over => None,
        Some("the DataLoader") => Some(
            "It waits for a batch: look at its loader's workers and the storage that they read.".to_owned(),
        ),
        _ if differs(stall) => Some(format!(
            "Look at what rank {rank} does at that line. Every rank must make the same collective calls in the same order."
        )),
        _ if ranks > 1 && first.waits_for_ranks() => Some(
            "It waits for other ranks: look for one that has ended or is stuck, and then at the network."
                .to_owned(),
        ),
        _ => Some(
            "Look at what that line waits for. Until the job goes on or ends, it keeps its memory."
                .to_owned(),
        ),
    };
    let (severity, series) = (if stall.is_over { Severity::Info } else { Severity::Warning }, input.series);
    Some(Finding {
        evidence,
        advice: advice.into_iter().collect(),
        site: first.site.clone(),
        pid: Some(first.pid),
        step: Some(first.step),
        ..Finding::new(
            FindingKind::Stalled,
            severity,
            series.id,
            &series.origin,
            stall.time,
            message(series, stall),
        )
    })
}

pub fn message(series: &Series, stall: &JobStall) -> String {
    let (rank, first) = &stall.waiting[0];
    let (length, step) = (span(duration(first.seconds)), grouped(first.step));
    let who = match stall.waiting.len() {
        _ if series.origin.identity.world_size <= 1 => "it".to_owned(),
        2.. if !differs(stall) => "each rank".to_owned(),
        _ => format!("rank {rank}"),
    };
    let unlike = if differs(stall) { ", unlike the others" } else { "" };
    if stall.is_over {
        format!("the job made no step for {length} after step {step}: {who} waited{}{unlike}", place(first))
    } else {
        format!("the job has stalled for {length} after step {step}: {who} waits{}{unlike}", place(first))
    }
}

fn differs(stall: &JobStall) -> bool {
    stall.waiting.iter().any(|(_, other)| other.site != stall.waiting[0].1.site)
}

/// ` at train.py:41 in all_reduce`.
fn place(stall: &Stall) -> String {
    let line = stall.site.as_ref().map(|site| format!(" at {}:{}", file_name(&site.file), site.line));
    let call = stall.call.as_ref().map(|call| format!(" in {call}"));
    line.unwrap_or_default() + &call.unwrap_or_default()
}

fn list(ranks: &[u32]) -> String {
    let named: Vec<_> = ranks.iter().take(LISTED).map(u32::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", named[0]),
        ..=LISTED => format!("ranks {}", named.join(", ")),
        all => format!("ranks {} and {} more", named.join(", "), all - LISTED),
    }
}
