//! Reads slow-changing things less often than each tick.

use std::time::{Duration, Instant};

/// How often lists of processes are renewed.
pub const PROCESSES: Duration = Duration::from_secs(2);
/// How often utilisation, temperature and power are.
pub const SENSORS: Duration = Duration::from_secs(2);
/// How often what seldom changes is: the MIG layout, a power limit, a cgroup's limits.
pub const LAYOUT: Duration = Duration::from_secs(10);

/// Something to do once in each period. Paces that are given the same ticks stay in step.
#[derive(Debug)]
pub struct Pace {
    period: Duration,
    last: Option<Instant>,
}

impl Pace {
    pub fn every(period: Duration) -> Self {
        Self { period, last: None }
    }

    /// Whether it is time. Ticks jitter, so a little early counts.
    pub fn is_due(&mut self, tick: Instant) -> bool {
        let due = self.last.is_none_or(|last| tick.duration_since(last) >= self.period.mul_f32(0.95));
        if due {
            self.last = Some(tick);
        }
        due
    }

    pub fn make_due(&mut self) {
        self.last = None;
    }
}
