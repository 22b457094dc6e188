//! Sets the growth that censuses have shown against the room that is left for it.

use std::collections::HashMap;

use super::held_growth::{GrowthClass, HeldGrowth, Room};
use super::state::SeriesState;
use crate::model::{Bytes, Memory, RunId};
use crate::store::{Series, Store};

/// The processes of one run on one host share that host's memory.
type HostOfRun<'a> = (&'a str, Option<&'a RunId>);

pub fn judge(store: &Store, states: &mut [SeriesState]) {
    let found: Vec<_> = (store.all().iter().zip(&*states))
        .filter_map(|(series, state)| Some((series, HeldGrowth::of(state.censuses.as_deref()?)?)))
        .collect();
    if found.is_empty() {
        return;
    }
    let mut hosts: HashMap<HostOfRun, Room> = HashMap::new();
    let is_limit =
        |series: &&Series| matches!(series.origin.device.memory, Memory::Host | Memory::AddressSpace);
    for series in store.all().iter().filter(is_limit).filter(|series| !store.is_replaced(series)) {
        let Some(room) = room_in(series, &states[series.id.0]) else { continue };
        let tightest = hosts.entry(host_of(series)).or_insert(room);
        *tightest = if room.free < tightest.free { room } else { *tightest };
    }
    for (series, held) in
        found.iter().filter(|(series, held)| series.origin.device.is_host() && held.goes_on())
    {
        if let Some(room) = hosts.get_mut(&host_of(series)) {
            room.rate += held.rate;
            room.to_caps = room.to_caps.saturating_add(held.to_cap().unwrap_or(Bytes(0)));
        }
    }
    for (series, mut held) in found {
        let (state, is_host) = (&mut states[series.id.0], series.origin.device.is_host());
        let shared = hosts.get(&host_of(series)).copied().filter(|_| is_host);
        held.room = shared.or_else(|| room_in(series, state));
        held.classify(is_host);
        // The samples cannot know of a cap.
        let is_capped = held.class == GrowthClass::Capped;
        state.leak.take_if(|leak| is_capped && !held.has_stopped && held.rate >= leak.rate() / 2.0);
        let charted = held.room.filter(|_| held.is_leak() && !series.has_figures());
        state.set_held(held);
        if let Some(room) = charted {
            states[room.series.0].leaking_rank = Some(series.id);
        }
    }
}

fn host_of(series: &Series) -> HostOfRun<'_> {
    (&series.origin.host, series.origin.run.as_ref())
}

fn room_in(series: &Series, state: &SeriesState) -> Option<Room> {
    let free = series.latest?.limit?.saturating_sub(Bytes(state.peaks.recent() as u64));
    Some(Room { series: series.id, free, rate: 0.0, to_caps: Bytes(0) })
}
