//! Growth whose holder a census has found: a leak, or a note that says why it is none.

use std::time::Duration;

use super::leak_words::{rough, until_it_failed, when};
use super::rule::{Rule, RuleInput};
use crate::analysis::advice::holder::for_growth;
use crate::analysis::held_growth::{GrowthClass, HeldGrowth};
use crate::analysis::run_state::RunState;
use crate::analysis::state::SeriesState;
use crate::model::text::{count, grouped, percent, rate, span};
use crate::model::{
    Bytes, CapReason, Finding, FindingKind, GrowthCap, HolderGrowth, Memory, Severity, file_name, in_phase,
};
use crate::store::Series;

pub(super) const NOTE: Rule = Rule { weigh: |input| Some(noted(input)?.rate), write: note };

fn noted<'a>(input: &RuleInput<'a>) -> Option<&'a HeldGrowth> {
    let is_note = |held: &&HeldGrowth| matches!(held.class, GrowthClass::Capped | GrowthClass::Explained);
    let held = input.state.held.as_deref().filter(is_note)?;
    (!held.has_stopped && input.state.held_leak().is_none()).then_some(held)
}

fn note(input: &RuleInput) -> Option<Finding> {
    let held = noted(input)?;
    let (growth, is_running) = (&held.growth, held.goes_on() && input.state.run_state == RunState::Running);
    let name = growth.holder.name.as_deref().unwrap_or("memory");
    let ending = match (&growth.cap, growth.size_at_cap()) {
        (_, Some(size)) => {
            let fits = if held.class == GrowthClass::Capped { "fits" } else { "does not fit" };
            let fits = held.room.map(|_| format!(", which {fits}")).unwrap_or_default();
            format!(" toward a cap of about {size}{fits}")
        }
        (Some(GrowthCap { why: CapReason::Loading, .. }), _) => " while the job loads".to_owned(),
        (Some(cap), _) => format!(" until {} empties it", line_of(cap)),
        (None, _) => ", which is no leak".to_owned(),
    };
    let verb = if is_running { "is growing" } else { "was growing" };
    let message =
        format!("{}: {name} {verb} by {}{ending}", who(input.series, input.state, held), pace(growth));
    let advice = growth.cap.is_none().then(|| for_growth(growth)).into_iter().collect();
    Some(Finding { advice, ..finding(input, held, FindingKind::Growth, Severity::Info, message) })
}

/// The finding for a leak. `left` is the time until its memory is full.
pub(super) fn leak(
    input: &RuleInput,
    held: &HeldGrowth,
    severity: Severity,
    left: Option<Duration>,
) -> Finding {
    let message = message(input.series, input.state, held, left);
    Finding {
        advice: vec![for_growth(&held.growth)],
        seconds_to_limit: left.map(|left| left.as_secs_f64().round()),
        ..finding(input, held, FindingKind::Leak, severity, message)
    }
}

/// `rank 3 is leaking 5.0 MiB a step, 180 MiB so far: full in about 14 min`.
pub fn message(series: &Series, state: &SeriesState, held: &HeldGrowth, left: Option<Duration>) -> String {
    let is_running = held.goes_on() && state.run_state == RunState::Running;
    let ending = match (until_it_failed(state), left) {
        (Some(until), _) => until.to_owned(),
        (None, Some(left)) if is_running => format!(": full {}", when(left)),
        (None, Some(left)) => format!(", and would have been full in about {}", rough(left)),
        (None, None) => "; no limit is known".to_owned(),
    };
    let (verb, so_far) =
        if is_running { ("is", format!(", {} so far", held.growth.bytes)) } else { ("was", String::new()) };
    let phase =
        state.leak.as_ref().and_then(|leak| leak.phase.as_deref()).filter(|path| path.contains(" / "));
    let place = in_phase(phase, None);
    format!("{} {verb} leaking {}{place}{so_far}{ending}", who(series, state, held), pace(&held.growth))
}

fn who(series: &Series, state: &SeriesState, held: &HeldGrowth) -> String {
    let is_whole_job = series.origin.device.is_host() && series.origin.identity.world_size <= 1;
    let subject = if is_whole_job { "the job".to_owned() } else { state.subject(series) };
    let is_own = i64::from(held.census.pid) == series.origin.pid || !series.origin.device.is_host();
    match held.processes {
        1 if is_own => subject,
        1 => format!("pid {} of {subject}", held.census.pid),
        many => format!("each of {many} processes of {subject}"),
    }
}

fn pace(growth: &HolderGrowth) -> String {
    match growth.bytes_per_step {
        Some(each) => format!("{} a step", Bytes(each as u64)),
        None => rate(growth.bytes_per_s),
    }
}

fn finding(
    input: &RuleInput,
    held: &HeldGrowth,
    kind: FindingKind,
    severity: Severity,
    message: String,
) -> Finding {
    let (growth, census) = (&held.growth, &held.census);
    let mut holder = growth.holder.clone();
    match growth.items_per_step {
        Some(items) if (0.95..1.05).contains(&items) => holder.what += ", one more each step",
        Some(items) if items > 1.05 => holder.what = format!("{}, {items:.0} more each step", holder.what),
        Some(items) if items > 0.0 => {
            holder.what = format!("{}, one more every {:.0} steps", holder.what, (1.0 / items).max(2.0));
        }
        _ => {}
    }
    let found = input.finding(kind, severity, input.now(), message);
    let since = Duration::try_from_secs_f64(growth.seconds).unwrap_or_default();
    // A rank on a card has no chart of its own host memory.
    let charted = held.room.filter(|_| !input.series.has_figures()).map_or(found.series, |room| room.series);
    Finding {
        series: charted,
        time: census.taken_at.map_or(found.time, |taken| taken.minus(since)),
        evidence: evidence(input, held, since),
        bytes_per_s: Some(held.rate.round()),
        bytes_per_step: growth.bytes_per_step,
        step: census.step,
        pid: Some(census.pid),
        site: holder.kept.as_ref().map(|kept| kept.site.clone()),
        holder: Some(Box::new(holder)),
        ..found
    }
}

fn evidence(input: &RuleInput, held: &HeldGrowth, since: Duration) -> Vec<String> {
    let growth = &held.growth;
    let memory =
        if input.series.origin.device.memory == Memory::Device { "on the device" } else { "of host memory" };
    let mut lines = vec![format!("it has gained {} {memory} for {}", rate(growth.bytes_per_s), span(since))];
    lines.extend(
        growth
            .holder
            .explained
            .map(|share| format!("Python objects explain {} of that process's growth", percent(Some(share)))),
    );
    lines.push(match &growth.cap {
        None => "no limit to its size was found".to_owned(),
        Some(cap) => describe_cap(cap, growth),
    });
    lines.extend(held.room.map(|room| {
        format!("{} is left of {}", room.free, input.store.series(room.series).origin.device.label())
    }));
    lines.extend(
        held.census.is_partial.then(|| "the census is partial: the job has too many objects".to_owned()),
    );
    lines
}

fn describe_cap(cap: &GrowthCap, growth: &HolderGrowth) -> String {
    let items = cap.items.map_or_else(String::new, grouped);
    let size = growth.size_at_cap().map(|size| format!(", or about {size}"));
    let (size, many) = (size.unwrap_or_default(), count(cap.items.unwrap_or(0), "item"));
    match cap.why {
        CapReason::Maxlen => format!("its `maxlen` is {items}{size}"),
        CapReason::Maxsize => format!("its `maxsize` is {items}{size}"),
        CapReason::Source => format!("by {} it stops at {many}{size}", line_of(cap)),
        CapReason::Emptied => format!("{} empties it, but when is not known", line_of(cap)),
        CapReason::Loading => "a loop that will end is filling it, and no step has begun".to_owned(),
        CapReason::Preallocated => "no more is being allocated".to_owned(),
    }
}

fn line_of(cap: &GrowthCap) -> String {
    let place = cap.file.as_deref().zip(cap.line);
    place.map_or("the source".to_owned(), |(file, line)| format!("{}:{line}", file_name(file)))
}
