//! Which series do the same work, and so can be compared.

use std::collections::HashMap;

use super::attempts;
use super::statistics::median;
use super::watch::Watch;
use crate::model::{Origin, Pool, SeriesId, SessionId};
use crate::store::{Series, Store};

/// How many of its neighbours a series is compared with.
const NEIGHBOURS: usize = 8;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    /// Job id, world size, and how often the job was restarted before.
    Job(Option<&'a str>, u32, usize),
    Session(&'a SessionId),
}

/// The ranks of one start of one job, or else the devices of one session.
#[derive(Debug, Default)]
pub struct Group {
    pub members: Vec<SeriesId>,
    pub is_job: bool,
    /// The median of the usual peaks of those that did not die.
    pub usual_peak: Option<f64>,
    /// The rank that vanished first, if several did.
    pub first_to_die: Option<SeriesId>,
}

#[derive(Debug, Default)]
pub struct Peers {
    pub groups: Vec<Group>,
    /// By series: its group and its place in it.
    places: Vec<Option<(usize, usize)>>,
    measured: usize,
}

impl Peers {
    /// Sorts the series into groups again, if there are new ones.
    pub fn regroup(&mut self, store: &Store) {
        let devices = || store.all().iter().filter(|series| series.origin.device.pool == Pool::Device);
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
                Some(&attempt) => Key::Job(job, size, attempt),
                None => Key::Session(&origin.session),
            };
            // A rank may have its host memory watched beside its card.
            let group = *groups.entry((key, series.origin.device.is_host())).or_insert_with(|| {
                self.groups.push(Group { is_job: size > 1, ..Group::default() });
                self.groups.len() - 1
            });
            self.places[series.id.0] = Some((group, self.groups[group].members.len()));
            self.groups[group].members.push(series.id);
        }
    }

    pub fn compare_peaks(&mut self, watches: &[Watch]) {
        for group in self.groups.iter_mut().filter(|group| group.is_job) {
            let living = group.members.iter().map(|id| &watches[id.0]).filter(|watch| !watch.life.is_dead());
            group.usual_peak = median(living.map(|watch| watch.peaks.usual).collect());
        }
    }

    pub fn group_of(&self, id: SeriesId) -> Option<&Group> {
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

/// For each of the sorted `devices` that is a rank, how often its job was restarted before.
fn attempts_of(devices: &[&Series]) -> HashMap<SeriesId, usize> {
    let mut jobs: HashMap<_, Vec<_>> = HashMap::new();
    for &series in devices.iter().filter(|series| series.origin.identity.world_size > 1) {
        let Origin { identity, device, .. } = &*series.origin;
        jobs.entry((&identity.job_id, identity.world_size, device.is_host())).or_default().push(series);
    }
    jobs.values().flat_map(|job| attempts::number(job)).collect()
}
