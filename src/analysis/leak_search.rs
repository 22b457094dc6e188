//! Decides whether a series leaks, from its own trend and those of its peers.

use super::blame::blame;
use super::climb::Climb;
use super::leak::Leak;
use super::run_state::RunState;
use super::state::SeriesState;
use super::trend::{End, Trend};
use crate::store::Series;

/// The phases are judged again when the leak has lasted this many times as long.
const REBLAME: f64 = 1.1;
/// More steady peers than this add cost and little evidence.
const MOST_PEERS: usize = 4;

impl Leak {
    /// The series' leak, if it has one.
    pub fn find<'a>(
        series: &Series,
        state: &SeriesState,
        neighbours: impl Iterator<Item = &'a SeriesState>,
    ) -> Option<Self> {
        Self::inside(series, state, neighbours).or_else(|| {
            let trend = state.outside.as_deref()?;
            Some(Self { outside: true, ..Self::of(trend, leak_alone(trend, state.run_state)?) })
        })
    }

    fn inside<'a>(
        series: &Series,
        state: &SeriesState,
        neighbours: impl Iterator<Item = &'a SeriesState>,
    ) -> Option<Self> {
        let alone = leak_alone(&state.trend, state.run_state);
        let climb = alone.or_else(|| state.trend.leak_beside_steady_peers())?;
        let (mut steady, mut growing) = (Vec::new(), 0);
        for peer in neighbours {
            match peer.trend.stayed_flat_during(climb) {
                Some(true) => steady.push(&peer.phases),
                Some(false) => growing += 1,
                None => {}
            }
        }
        if alone.is_none() && steady.len() <= growing {
            return None;
        }
        let leak = Self { peers: (steady.len(), growing), ..Self::of(&state.trend, climb) };
        let current = |old: &&Self| {
            old.blamed.1 == state.run_state && (1.0..REBLAME).contains(&(leak.age / old.blamed.0))
        };
        if let Some(old) = state.leak.as_ref().filter(current) {
            return Some(Self { phase: old.phase.clone(), blamed: old.blamed, ..leak });
        }
        steady.truncate(MOST_PEERS);
        let phase = blame(&state.phases, &steady, &leak, series.origin.device.is_host());
        Some(Self { phase, blamed: (leak.age, state.run_state), ..leak })
    }
}

pub fn leak_alone(trend: &Trend, run_state: RunState) -> Option<&Climb> {
    match run_state {
        RunState::Running => trend.leak(),
        RunState::Stopped => trend.leak_at(End::Clean),
        RunState::BrokeOff => trend.leak_at(End::BrokeOff),
        RunState::Crashed | RunState::Vanished(_) => trend.leak_at(End::Crash),
    }
}
