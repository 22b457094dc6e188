//! A job that was probably killed for memory along with its recorder, which could not record that.

use std::sync::Arc;

use super::leak;
use super::rule::{Rule, RuleInput};
use crate::analysis::oom::{self, NEARLY_FULL};
use crate::analysis::run_state::RunState;
use crate::model::{Event, EventKind, Failure, Finding, JobEnding, Memory, OomCause};
use crate::store::Series;

pub(super) const RULE: Rule =
    Rule { weigh: |input| sign(input).map(|_| -input.series.last_event.seconds()), write };

pub fn applies(input: &RuleInput) -> bool {
    sign(input).is_some()
}

/// What points to memory.
enum Sign<'a> {
    /// Slurm's own line, or its state for the job.
    Certain(&'a str),
    Likely(&'static str),
}

/// The sign, if the recording of a run broke off for good.
fn sign<'a>(input: &RuleInput<'a>) -> Option<Sign<'a>> {
    let (series, activity, jobs) = (input.series, input.state.activity, &input.store.jobs);
    let memory_kill = jobs.of(&series.origin).and_then(|job| job.memory_kill.as_deref());
    let broke_off = match input.state.run_state {
        RunState::BrokeOff => activity.writer_is_gone,
        RunState::Vanished(_) => memory_kill.is_some(),
        _ => false,
    };
    // An incomplete one was ended by its disk.
    if !broke_off || activity.is_incomplete || series.origin.run.is_none() {
        return None;
    }
    let beside = |memory: Memory| {
        let is_it = |other: &&Series| {
            other.origin.device.memory == memory && other.origin.session == series.origin.session
        };
        input.store.all().iter().find(is_it)
    };
    let host = matches!(series.origin.device.memory, Memory::Tree | Memory::Host)
        .then(|| beside(Memory::Host))??;
    let (tree, answer) = (beside(Memory::Tree), jobs.answer_for(&series.origin));
    let was_stopped =
        host.extras.terminating || answer.is_some_and(|answer| answer.explains(host.last_event));
    let request_share =
        host.latest.filter(|_| host.origin.device.has_slurm_limit()).and_then(|last| last.share());
    // One series speaks for the job: that of its processes, unless ranks have taken over.
    if tree.unwrap_or(host).id != series.id {
        None
    } else if let Some(line) = memory_kill {
        Some(Sign::Certain(line))
    } else if answer.is_some_and(|answer| answer.ending == JobEnding::Oom) {
        Some(Sign::Certain("Slurm says OUT_OF_MEMORY"))
    } else if was_stopped {
        None
    } else if host.extras.oom_group {
        Some(Sign::Likely(
            "Its cgroup has memory.oom.group=1, so an OOM kill ends the recorder too. So would any other SIGKILL of the whole container",
        ))
    } else if request_share > Some(NEARLY_FULL) {
        Some(Sign::Likely(
            "The job was at the limit that it asked of Slurm, which kills a whole step for that",
        ))
    } else {
        has_filled(tree?, host)?
            .then_some(Sign::Likely("The job held most of the host's limit, and that was nearly full"))
    }
}

/// At `memory.high`, or with swap to go to, a full host kills nothing.
fn has_filled(tree: &Series, host: &Series) -> Option<bool> {
    let (own, all) = (tree.latest?, host.latest?);
    let kills =
        host.extras.limit_kind.is_none() && (host.extras.swap_limit.is_none() || own.share()? > NEARLY_FULL);
    Some(kills && all.share()? > NEARLY_FULL && own.pressing()?.share_of(all.pressing()?)? > 0.5)
}

fn write(input: &RuleInput) -> Option<Finding> {
    let series = input.series;
    let (suspected, ending, fact) = match sign(input)? {
        Sign::Certain(fact) => (false, "was killed by Slurm", fact),
        Sign::Likely(fact) => (true, "ended together with its recorder", fact),
    };
    let failure = Failure {
        cause: Some(OomCause::Host),
        suspected,
        ending: Some(ending.to_owned()),
        pid: series.origin.pid.try_into().ok(),
        facts: vec!["The recording ends with no stop record".to_owned(), fact.to_owned()],
        ..Failure::default()
    };
    let (_, end) = input.store.session_of(series).span?;
    let event = Event::failed(end, EventKind::Error, Arc::clone(&series.origin), failure);
    oom::explain(&event, series.latest, series, input.store, leak::write(input).as_ref())
}
