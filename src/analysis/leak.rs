//! The verdict on one series' growth, with its peers as witnesses.

use std::sync::Arc;

use super::blame::blame;
use super::life::Life;
use super::trend::{Backing, Climb, Trend};
use super::watch::Watch;
use crate::model::{Bytes, Forecast, Outlook};
use crate::store::Series;

/// The phases are judged again when the leak has lasted this many times as long.
const REBLAME: f64 = 1.1;
/// More steady peers than this add cost and little evidence.
const WITNESSES: usize = 4;

#[derive(Clone, Debug)]
pub struct Leak {
    pub climb: Climb,
    /// The floor now, and for how many seconds it has climbed.
    pub level: f64,
    pub age: f64,
    pub forecast: Option<Forecast>,
    /// What grows is memory outside the allocator.
    pub outside: bool,
    /// Of the peers that it was compared with, how many stayed flat, and how many grew too.
    pub peers: (usize, usize),
    pub phase: Option<Arc<str>>,
    /// The age and life at which the phases were judged.
    blamed: (f64, Life),
}

impl Leak {
    /// The series' leak, if it has one.
    pub fn find<'a>(
        series: &Series,
        watch: &Watch,
        neighbours: impl Iterator<Item = &'a Watch>,
    ) -> Option<Self> {
        let own = watch.trend.climb().and_then(|climb| Self::inside(series, watch, climb, neighbours));
        own.or_else(|| {
            let trend = watch.outside.as_deref().filter(|trend| is_leak_alone(trend, watch.life))?;
            Some(Self { outside: true, ..Self::of(trend, trend.climb()?) })
        })
    }

    pub fn rate(&self) -> f64 {
        self.climb.growth.rate()
    }

    /// What it has kept so far.
    pub fn gained(&self) -> Bytes {
        Bytes((self.level - self.climb.onset.level) as u64)
    }

    /// How high the peaks of the figure that grows are now.
    pub fn peak(&self) -> Bytes {
        Bytes((self.level + self.climb.growth.teeth[1]) as u64)
    }

    pub fn outlook(&self, watch: &Watch) -> Outlook {
        Outlook::Growing {
            bytes_per_s: self.rate(),
            peak: if self.outside { Bytes(watch.peaks.recent() as u64) } else { self.peak() },
            forecast: self.forecast.filter(|_| !watch.life.is_dead()),
        }
    }

    fn of(trend: &Trend, climb: &Climb) -> Self {
        Self {
            climb: *climb,
            level: trend.level(climb),
            age: trend.age(climb),
            forecast: trend.forecast(climb),
            outside: false,
            peers: (0, 0),
            phase: None,
            blamed: (0.0, Life::Running),
        }
    }

    fn inside<'a>(
        series: &Series,
        watch: &Watch,
        climb: &Climb,
        neighbours: impl Iterator<Item = &'a Watch>,
    ) -> Option<Self> {
        let alone = is_leak_alone(&watch.trend, watch.life);
        if !alone && !watch.trend.is_leak_with(Backing::SteadyPeers) {
            return None;
        }
        let (mut steady, mut growing) = (Vec::new(), 0);
        for peer in neighbours {
            match peer.trend.stayed_flat_during(climb) {
                Some(true) => steady.push(&peer.ledger),
                Some(false) => growing += 1,
                None => {}
            }
        }
        if !alone && steady.len() <= growing {
            return None;
        }
        let leak = Self { peers: (steady.len(), growing), ..Self::of(&watch.trend, climb) };
        let current =
            |old: &&Self| old.blamed.1 == watch.life && (1.0..REBLAME).contains(&(leak.age / old.blamed.0));
        if let Some(old) = watch.leak.as_ref().filter(current) {
            return Some(Self { phase: old.phase.clone(), blamed: old.blamed, ..leak });
        }
        steady.truncate(WITNESSES);
        let phase = blame(&watch.ledger, &steady, &leak, series.origin.device.is_host());
        Some(Self { phase, blamed: (leak.age, watch.life), ..leak })
    }
}

fn is_leak_alone(trend: &Trend, life: Life) -> bool {
    trend.is_proven()
        || match life {
            Life::Running => false,
            Life::BrokeOff => trend.is_leak_with(Backing::BrokeOff),
            Life::Stopped | Life::Crashed | Life::Vanished(_) => trend.is_leak_with(Backing::Ended),
        }
}
