//! A job that was probably killed for memory along with its recorder, which could not record that.

use std::sync::Arc;

use super::leak;
use super::rule::{Rule, RuleInput};
use crate::analysis::oom::{self, NEARLY_FULL};
use crate::analysis::run_state::RunState;
use crate::model::{Event, EventKind, Failure, Finding, Memory, OomCause};
use crate::store::Series;

pub(super) const RULE: Rule =
    Rule { weigh: |input| sign(input).map(|_| -input.series.last_event.seconds()), write };

/// What points to memory, if the recording of a run broke off for good.
fn sign(input: &RuleInput) -> Option<&'static str> {
    let (series, activity) = (input.series, input.state.activity);
    let broke_off = input.state.run_state == RunState::BrokeOff && activity.writer_is_gone;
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
    let tree = beside(Memory::Tree);
    // One series speaks for the job: that of its processes, unless ranks have taken over.
    if tree.unwrap_or(host).id != series.id || host.extras.terminating {
        None
    } else if host.extras.oom_group {
        Some(
            "Its cgroup has memory.oom.group=1, so an OOM kill ends the recorder too. So would any other SIGKILL of the whole container",
        )
    } else {
        has_filled(tree?, host)?.then_some("The job held most of the host's limit, and that was nearly full")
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
    let failure = Failure {
        cause: Some(OomCause::Host),
        suspected: true,
        ending: Some("ended together with its recorder".to_owned()),
        pid: series.origin.pid.try_into().ok(),
        facts: vec!["The recording ends with no stop record".to_owned(), sign(input)?.to_owned()],
        ..Failure::default()
    };
    let (_, end) = input.store.session_of(series).span?;
    let event = Event::failed(end, EventKind::Error, Arc::clone(&series.origin), failure);
    oom::explain(&event, series.latest, series, input.store, leak::write(input).as_ref())
}
