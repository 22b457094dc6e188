//! A collector's failures. One that keeps failing and recovering is one alert.

use std::time::Duration;

use super::clock::Clock;
use super::hysteresis::CLEAR_AFTER;
use crate::model::Health;

/// How long a first recovery must last to clear the alert. A later one takes as long as any alert.
const FIRST_CLEAR_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct CollectorState {
    /// How often it failed, wholly or in part, and when it last did.
    pub failures: Option<(u64, f64)>,
    /// The length of the outages that are over.
    pub seconds_lost: f64,
    pub is_alerting: bool,
    outages: u64,
    is_out: bool,
    /// When the latest outage began or ended, gaps included.
    since: f64,
}

impl CollectorState {
    /// Takes in a change of health, and says whether that raises the alert.
    pub fn note(&mut self, health: Health, clock: &Clock) -> bool {
        if health != Health::Healthy {
            self.failures = Some((self.failures.map_or(1, |(count, _)| count + 1), clock.seconds()));
        }
        let is_out = health == Health::Unhealthy;
        if is_out == std::mem::replace(&mut self.is_out, is_out) {
            return false;
        }
        let lasted = clock.elapsed() - std::mem::replace(&mut self.since, clock.elapsed());
        if is_out {
            self.outages += 1;
        } else {
            self.seconds_lost += lasted;
        }
        is_out && !std::mem::replace(&mut self.is_alerting, true)
    }

    /// Says whether the alert clears now. With `is_over`, no further sample is awaited.
    pub fn clears(&mut self, clock: &Clock, is_over: bool) -> bool {
        let wait = if self.outages > 1 { CLEAR_AFTER } else { FIRST_CLEAR_AFTER };
        let has_recovered = !self.is_out && (is_over || clock.elapsed() - self.since >= wait.as_secs_f64());
        has_recovered && std::mem::take(&mut self.is_alerting)
    }
}
