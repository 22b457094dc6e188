//! Growth that has been judged a leak.

use std::sync::Arc;

use super::climb::Climb;
use super::run_state::RunState;
use super::trend::Trend;
use crate::model::{Bytes, Forecast, Outlook};

#[derive(Clone, Debug)]
pub struct Leak {
    pub climb: Climb,
    /// The floor now, and for how many seconds it has climbed.
    pub level: f64,
    pub age: f64,
    pub forecast: Option<Forecast>,
    /// What grows is memory outside the allocator.
    pub outside: bool,
    /// What grows is a whole host, and a job's own figures account for it.
    pub is_the_jobs: bool,
    /// Of the peers that it was compared with, how many stayed flat, and how many grew too.
    pub peers: (usize, usize),
    pub phase: Option<Arc<str>>,
    /// The age and run state at which the phases were judged.
    pub blamed: (f64, RunState),
}

impl Leak {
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

    pub fn outlook(&self, recent_peak: f64, run_state: RunState) -> Outlook {
        Outlook::Growing {
            bytes_per_s: self.rate(),
            peak: if self.outside { Bytes(recent_peak as u64) } else { self.peak() },
            forecast: self.forecast.filter(|_| !run_state.is_dead()),
        }
    }

    pub fn of(trend: &Trend, climb: &Climb) -> Self {
        let last = trend.last_of(climb);
        Self {
            climb: *climb,
            level: climb.level(last),
            age: last.at - climb.onset.at,
            forecast: trend.forecast(climb),
            outside: false,
            is_the_jobs: false,
            peers: (0, 0),
            phase: None,
            blamed: (0.0, RunState::Running),
        }
    }
}
