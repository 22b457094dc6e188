//! Which ranks died without a record of it.

use std::collections::HashMap;

use super::run_state::{Delay, RunState};
use super::state::SeriesState;
use crate::model::{Health, Now, SeriesId};
use crate::store::{Series, Store};

/// The least lead of a peer that has not stopped either, in seconds.
const LEAD_WITHOUT_STOP: f64 = 10.0;
/// Ranks start within this many seconds of each other. A larger offset is their clocks'.
const STAGGER: f64 = 60.0;

/// The ranks of one job that ended with no stop while others went on, and by how many seconds.
///
/// Hosts' clocks disagree, so the wall clock alone proves nothing: the rank must also have run
/// for a shorter time, or have peers that stopped cleanly.
pub fn vanished(ranks: &[SeriesId], states: &[SeriesState], store: &Store, now: Now) -> Vec<(SeriesId, f64)> {
    let all = || ranks.iter().map(|&id| (store.series(id), &states[id.0]));
    let mut candidates = all().filter(|(series, state)| may_have_died(series, state, store, now)).peekable();
    if candidates.peek().is_none() {
        return Vec::new();
    }
    let longest = |run_state: RunState| {
        let ended = all().filter(|(_, state)| state.run_state == run_state);
        ended.max_by(|a, b| a.1.clock.seconds().total_cmp(&b.1.clock.seconds()))
    };
    let ended = [RunState::Stopped, RunState::BrokeOff, RunState::Crashed].map(longest);
    // Of the running, only a rank on the same host counts: a whole host may just be cut off.
    let mut latest_by_host = HashMap::new();
    for rank in all() {
        let latest = latest_by_host.entry(&rank.0.origin.host).or_insert(rank);
        if rank.1.clock.wall() > latest.1.clock.wall() {
            *latest = rank;
        }
    }
    let judge = |rank: (&Series, &SeriesState)| {
        let peers = ended.iter().flatten().chain(latest_by_host.get(&rank.0.origin.host));
        Some((rank.0.id, peers.filter_map(|&peer| outlived(rank, peer)).reduce(f64::max)?))
    };
    candidates.filter_map(judge).collect()
}

fn may_have_died(series: &Series, state: &SeriesState, store: &Store, now: Now) -> bool {
    let session_end = store.session_of(series).span.map_or(series.last_event, |(_, last)| last);
    matches!(state.run_state, RunState::Running | RunState::BrokeOff)
        && series.latest.is_some()
        // The age of a record from the future says nothing.
        && (state.activity.delay > Delay::None || state.clock.wall().since(now.wall) > series.cadence().gap())
        && series.health != Health::Unhealthy
        && session_end.since(series.last_event) <= series.cadence().overdue()
}

/// By how many seconds `peer` outlived `rank`, if it clearly did.
fn outlived(
    (series, rank): (&Series, &SeriesState),
    (peer_series, peer): (&Series, &SeriesState),
) -> Option<f64> {
    let longer = peer.clock.seconds() - rank.clock.seconds();
    let later = peer.clock.wall().seconds() - rank.clock.wall().seconds();
    let margin = series.cadence().overdue().as_secs_f64();
    let clocks_agree = (later - longer).abs() < STAGGER;
    let lead = match peer.run_state {
        RunState::Stopped if clocks_agree => later,
        // On one host, it is rather that old segments were pruned.
        RunState::Stopped if series.origin.host == peer_series.origin.host && longer.abs() > margin => later,
        RunState::Stopped => longer,
        _ => Some(later.min(longer)).filter(|&lead| lead > LEAD_WITHOUT_STOP)?,
    };
    (lead > margin).then_some(lead)
}
