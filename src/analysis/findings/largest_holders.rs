//! Adds to an OOM what a census found in the memory that ran out.

use std::time::Duration;

use super::rule::RuleInput;
use crate::analysis::advice::holder::for_largest;
use crate::model::text::{percent, span};
use crate::model::{Bytes, Census, CensusTrigger, Finding, NamedHolder, OomCause};
use crate::store::Series;

const LISTED: usize = 5;
/// An older census says little about the moment of the OOM.
const OLDEST: Duration = Duration::from_mins(2);
/// A holder with less than the first share of the memory is not listed, and with less than the
/// second is not blamed. Under the third it is a guess.
const LEAST_LISTED: f64 = 0.01;
const LEAST_BLAMED: f64 = 0.1;
const LEAST_SURE: f64 = 0.25;

pub(super) fn add(input: &RuleInput, oom: &mut Finding) {
    let Some(census) = census_for(input, oom) else { return };
    let share = |bytes| census.in_use.and_then(|all| Bytes::share_of(bytes, all)).unwrap_or(0.0);
    let rows: Vec<_> =
        census.largest().into_iter().filter(|row| share(row.bytes) >= LEAST_LISTED).take(LISTED).collect();
    let Some(&largest) = rows.first() else { return };
    let when = match census.taken_at.filter(|_| census.trigger != CensusTrigger::Oom) {
        Some(taken) => format!("{} earlier", span(oom.time.since(taken))),
        None => "at the error".to_owned(),
    };
    let partial = if census.is_partial { "A partial" } else { "A" };
    let place =
        oom.evidence.iter().position(|line| line.starts_with("Bundle: ")).unwrap_or(oom.evidence.len());
    let head = format!(
        "{partial} census {when} named {} of what pid {} held",
        percent(census.explained()),
        census.pid
    );
    let lines = rows.iter().map(|row| format!("{} held by {}, {}", row.size(), row.name, row.what));
    oom.evidence.splice(place..place, [head].into_iter().chain(lines));
    oom.step = oom.step.or(census.step);
    // A leak's own census is older, and counted fewer items.
    if let Some(holder) = &mut oom.holder
        && let Some(row) = rows.iter().find(|row| Some(&row.name) == holder.name.as_ref())
    {
        holder.what.clone_from(&row.what);
    }
    if oom.holder.is_none() && share(largest.bytes) >= LEAST_BLAMED {
        let what = format!("{}: {}", largest.what, largest.size());
        let name = Some(largest.name.clone());
        let is_guess = share(largest.bytes) < LEAST_SURE;
        oom.holder = Some(Box::new(NamedHolder { name, what, is_guess, ..NamedHolder::default() }));
        oom.advice.splice(..0, for_largest(largest));
    }
}

/// That of the process that failed, or else of its session's largest.
fn census_for<'a>(input: &RuleInput<'a>, oom: &Finding) -> Option<&'a Census> {
    let is_in_memory = |(series, _): &(&Series, _)| match oom.cause {
        Some(OomCause::Device) => series.id == oom.series,
        _ => series.origin.session == oom.origin.session && series.origin.device.is_host(),
    };
    let states = input.store.all().iter().zip(input.states).filter(is_in_memory);
    let processes = states.filter_map(|(_, state)| state.censuses.as_deref()).flat_map(|all| &all.processes);
    let is_near = |census: &&Census| {
        census.taken_at.is_some_and(|taken| {
            let is_before = census.trigger == CensusTrigger::Oom || taken <= oom.time;
            is_before && oom.time.distance_to(taken) < OLDEST
        })
    };
    let censuses = processes.filter_map(|process| {
        process.at_oom.as_deref().filter(is_near).or(Some(&*process.latest).filter(is_near))
    });
    censuses.max_by_key(|census| (Some(census.pid) == oom.pid, census.in_use))
}
