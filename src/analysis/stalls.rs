//! Whether a job has stalled, from what each of its processes says of its pause.
//!
//! Ranks wait for the one that evaluates or saves, so one rank's reason holds for all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::alert::{Alerts, about};
use super::findings::stalled::message;
use super::pauses::JobStall;
use super::state::SeriesState;
use crate::model::{AlertKind, SeriesId, Severity, Stall};
use crate::store::Store;

/// The other ranks need a moment to go on after one has finished what they waited for.
const CATCHING_UP: Duration = Duration::from_secs(20);

pub fn judge(store: &Store, states: &mut [SeriesState], alerts: &mut Alerts) {
    let mut jobs: HashMap<_, Vec<SeriesId>> = HashMap::new();
    for series in store.all().iter().filter(|series| states[series.id.0].pauses.is_some()) {
        let origin = &series.origin;
        let job = origin.identity.job_id.as_deref().filter(|_| origin.identity.world_size > 1);
        jobs.entry(job.or(origin.run_name())).or_default().push(series.id);
    }
    for members in jobs.values() {
        let goes_on = |state: &SeriesState| state.stall.as_ref().is_some_and(|stall| !stall.is_over);
        let alerted = members.iter().copied().find(|id| states[id.0].stall_alert);
        let found = find(members, store, states);
        for id in members {
            states[id.0].stall = None;
        }
        if let Some((id, stall)) = found {
            states[id.0].stall = Some(Box::new(stall));
        }
        let (id, severity) = match (alerted, members.iter().find(|id| goes_on(&states[id.0]))) {
            (None, Some(&id)) => (id, Severity::Warning),
            (Some(id), None) => (id, Severity::Info),
            _ => continue,
        };
        let (series, state) = (store.series(id), &mut states[id.0]);
        state.stall_alert = severity > Severity::Info;
        let text = match state.stall.as_ref().filter(|_| state.stall_alert) {
            Some(stall) => message(series, stall),
            None => "the job is no longer stalled".to_owned(),
        };
        alerts.push((id, about(series, AlertKind::Stalled, severity, series.last_event, text)));
    }
}

fn find(members: &[SeriesId], store: &Store, states: &[SeriesState]) -> Option<(SeriesId, JobStall)> {
    let all = || members.iter().filter_map(|id| Some((*id, states[id.0].pauses.as_deref()?)));
    let excused_until = all().filter_map(|(_, pauses)| Some(pauses.reason_ended?.plus(CATCHING_UP))).max();
    let mut waiting: Vec<_> = all()
        .filter_map(|(id, pauses)| {
            pauses.waiting.as_ref().map(|(time, stall)| (id, *time, stall, pauses.is_over))
        })
        .collect();
    let is_over = waiting.iter().all(|(.., is_over)| *is_over);
    waiting.retain(|(.., has_ended)| *has_ended == is_over);
    let long = waiting.iter().filter(|(_, _, stall, _)| stall.is_long);
    let time = long.map(|(_, time, ..)| *time).max().filter(|time| Some(*time) > excused_until)?;
    if all().any(|(_, pauses)| pauses.has_reason) {
        return None;
    }
    let mut company: HashMap<_, usize> = HashMap::new();
    let place = |stall: &Stall| stall.site.as_ref().map(|site| (site.file.clone(), site.line));
    for (_, _, stall, _) in &waiting {
        *company.entry(place(stall)).or_default() += 1;
    }
    let rank = |id: SeriesId| store.series(id).origin.identity.rank;
    waiting.sort_by_cached_key(|(id, _, stall, _)| {
        (stall.waits_for_ranks(), company[&place(stall)], stall.step, rank(*id))
    });
    let reports = waiting.iter().map(|(id, _, stall, _)| (rank(*id), Arc::clone(stall))).collect();
    Some((waiting[0].0, JobStall { time, waiting: reports, is_over }))
}
