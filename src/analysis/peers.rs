//! Which series do the same work, and so can be compared.

use std::collections::HashMap;

use super::attempts;
use super::run_state::RunState;
use super::state::SeriesState;
use super::statistics::median;
use super::steps::START_UP_SECONDS;
use crate::model::{Origin, SeriesId, SessionId};
use crate::store::{Series, Store};

/// How many of its neighbours a series is compared with.
const NEIGHBOURS: usize = 8;
/// A rank's usual peak is known after this many steps, and while it runs after this many seconds of them.
const FEW_STEPS: u32 = 3;
const SETTLE_SECONDS: f64 = 20.0;
/// A rank that ended within this many seconds of a new peak may not have loaded everything.
const LAST_RISE_SECONDS: f64 = 5.0;

#[derive(PartialEq, Eq, Hash)]
enum GroupKey<'a> {
    /// Job id, world size, and how often the job was restarted before.
    Job(Option<&'a str>, u32, usize),
    Session(&'a SessionId),
}

/// The ranks of one start of one job, or else the devices of one session.
#[derive(Debug, Default)]
pub struct PeerGroup {
    pub members: Vec<SeriesId>,
    pub is_job: bool,
    /// The median of the usual peaks of those that did not die, once all have started up.
    pub usual_peak: Option<f64>,
    /// The rank that vanished first, if several did.
    pub first_to_die: Option<SeriesId>,
}

#[derive(Debug, Default)]
pub struct Peers {
    pub groups: Vec<PeerGroup>,
    /// By series: its group and its place in it.
    places: Vec<Option<(usize, usize)>>,
    measured: usize,
}

impl Peers {
    /// Sorts the series into groups again, if there are new ones.
    pub fn regroup(&mut self, store: &Store) {
        let devices = || store.all().iter().filter(|series| series.origin.device.memory.is_tracked());
        let measured = || devices().filter(|series| series.latest.is_some());
        if measured().count() == self.measured {
            return;
        }
        let mut devices: Vec<_> = measured().collect();
        devices
            .sort_by_key(|series| (series.origin.identity.rank, series.origin.device.id, series.first_event));
        *self = Self { groups: Vec::new(), places: vec![None; store.all().len()], measured: devices.len() };
        let (attempts, mut groups) = (attempts_of(&devices), HashMap::new());
        for series in devices {
            let (identity, origin) = (&series.origin.identity, &series.origin);
            let (job, size) = (identity.job_id.as_deref(), identity.world_size);
            let key = match attempts.get(&series.id) {
                Some(&attempt) => GroupKey::Job(job, size, attempt),
                None => GroupKey::Session(&origin.session),
            };
            // A rank may have its host memory watched beside its card.
            let group = *groups.entry((key, series.origin.device.is_host())).or_insert_with(|| {
                self.groups.push(PeerGroup { is_job: size > 1, ..PeerGroup::default() });
                self.groups.len() - 1
            });
            self.places[series.id.0] = Some((group, self.groups[group].members.len()));
            self.groups[group].members.push(series.id);
        }
    }

    pub fn compare_peaks(&mut self, states: &[SeriesState]) {
        for group in self.groups.iter_mut().filter(|group| group.is_job) {
            let members = || group.members.iter().map(|id| &states[id.0]);
            let trains = members().any(|state| state.steps.count >= FEW_STEPS);
            let living = members().filter(|state| !state.run_state.is_dead());
            group.usual_peak = members()
                .all(|state| has_started(state, trains))
                .then(|| median(living.map(SeriesState::usual_peak).collect()))
                .flatten();
        }
    }

    pub fn group_of(&self, id: SeriesId) -> Option<&PeerGroup> {
        Some(&self.groups[self.places.get(id.0)?.as_ref()?.0])
    }

    /// A few others of the series' group, spread over all of it.
    pub fn neighbours(&self, id: SeriesId) -> impl Iterator<Item = SeriesId> {
        self.places.get(id.0).copied().flatten().into_iter().flat_map(|(group, place)| {
            let members = &self.groups[group].members;
            // An odd stride does not land on the same card of every host.
            let stride = (members.len() / (NEIGHBOURS + 1)).saturating_sub(1) | 1;
            (1..members.len().min(NEIGHBOURS + 1))
                .map(move |step| members[(place + step * stride) % members.len()])
        })
    }
}

/// Ranks import and load at different times, so until then their peaks say nothing about their work.
/// `peers_train` says that some rank of its job has steps.
fn has_started(state: &SeriesState, peers_train: bool) -> bool {
    let (now, is_running) = (state.clock.seconds(), state.run_state == RunState::Running);
    let is_level_for = |seconds: f64| state.peaks.rose_at.is_none_or(|at| now - at >= seconds);
    match state.steps.training_since().filter(|_| state.steps.count >= FEW_STEPS) {
        Some(since) => state.usual_peak() > 0.0 && (!is_running || now - since >= SETTLE_SECONDS),
        // A rank that leaks never stops rising.
        None if is_running => {
            now >= START_UP_SECONDS && (is_level_for(SETTLE_SECONDS) || state.leak.is_some())
        }
        None => peers_train || is_level_for(LAST_RISE_SECONDS) || state.leak.is_some(),
    }
}

/// For each of the sorted `devices` that is a rank, how often its job was restarted before.
fn attempts_of(devices: &[&Series]) -> HashMap<SeriesId, usize> {
    let mut jobs: HashMap<_, Vec<_>> = HashMap::new();
    for &series in devices.iter().filter(|series| series.origin.identity.world_size > 1) {
        let Origin { identity, device, .. } = &*series.origin;
        jobs.entry((&identity.job_id, identity.world_size, device.is_host())).or_default().push(series);
    }
    jobs.values().flat_map(|job| attempts::number(job)).collect()
}
