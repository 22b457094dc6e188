//! Whose growth it is when a whole host's memory rises beside a job.

use std::time::Duration;

use super::leak::Leak;
use super::leak_search::leak_alone;
use super::run_state::RunState;
use super::state::SeriesState;
use crate::model::Memory;
use crate::store::{Series, Store};

/// A recorder ends within this time of its job.
const RECORDER_LAG: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Grower {
    /// No job's processes have a series of their own that could take the finding.
    Unknown,
    Job,
    /// The job, but its own figures show no leak: it starts up, or has ended without one.
    HealthyJob,
    Others,
}

/// Who takes the memory by which `host` grows. The job's own leaks must have been judged.
pub fn grower(host: &Series, growth: &Leak, states: &[SeriesState], store: &Store) -> Grower {
    let trees = || trees_within(host, store).map(|tree| &states[tree.id.0]);
    let kept = |tree: &SeriesState| match &tree.leak {
        Some(leak) => leak.rate() * growth.age,
        None => tree.trend.kept_lately(growth.age).unwrap_or(0.0),
    };
    // Each of many ranks takes too little of the room to be a leak by itself.
    let leaks = |tree: &SeriesState| {
        tree.leak.is_some() || tree.run_state == RunState::Running && tree.trend.climbs_past_start_up()
    };
    match trees().map(kept).reduce(|a, b| a + b) {
        None if host.is_a_jobs_own_limit() => Grower::Unknown,
        None => by_the_ranks_sum(&states[host.id.0], growth),
        // Other tasks' part in it is the job's too.
        Some(_) if host.is_a_jobs_own_limit() && trees().any(leaks) => Grower::Job,
        Some(kept) if 2.0 * kept < growth.gained().as_f64() => Grower::Others,
        Some(_) if trees().any(leaks) => Grower::Job,
        Some(_) => Grower::HealthyJob,
    }
}

/// Ranks that use cards have no series of host memory, and only their sum is known.
fn by_the_ranks_sum(host: &SeriesState, growth: &Leak) -> Grower {
    let Some(sum) = host.ranks.as_deref() else { return Grower::Unknown };
    // What the ranks free as they end was still theirs.
    let climb = leak_alone(sum, host.run_state).or(sum.climb().filter(|climb| climb.doubted.is_some()));
    let kept = climb.map(|climb| climb.top.level - climb.onset.level).or_else(|| sum.kept_lately(growth.age));
    if 2.0 * kept.unwrap_or(0.0) < growth.gained().as_f64() { Grower::Others } else { Grower::Unknown }
}

/// The process trees that count toward the limit of `host`.
pub fn trees_within<'a>(host: &'a Series, store: &'a Store) -> impl Iterator<Item = &'a Series> {
    let job = |series: &'a Series| store.jobs.of(&series.origin).map(|job| &job.name);
    let own_job = job(host).filter(|_| host.is_a_jobs_own_limit());
    store.all().iter().filter(move |tree| {
        tree.origin.device.memory == Memory::Tree
            && tree.origin.host == host.origin.host
            && tree.first_event <= host.last_event
            && host.last_event.since(tree.last_event) < RECORDER_LAG
            && own_job.is_none_or(|own| job(tree) == Some(own))
    })
}
