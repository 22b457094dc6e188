//! Whether a series' lows have been rising lately. It describes the chart, and judges nothing.

use std::time::Duration;

use super::Series;
use crate::model::{Bytes, Memory};

/// A shorter stretch may be a part of one step.
const LEAST_TIME: Duration = Duration::from_secs(40);
const MOST_TIME: Duration = Duration::from_mins(5);
const PARTS: usize = 5;

impl Series {
    /// The bytes a second by which they have, if they rose in each part of that time but the first,
    /// which may be start-up.
    pub fn recent_rise(&self) -> Option<f64> {
        let latest = self.latest?;
        let from = self.history.start()?.max(latest.time.minus(MOST_TIME));
        let time = Some(latest.time.since(from)).filter(|time| *time >= LEAST_TIME)?;
        let parts = self.history.columns(from, latest.time, PARTS);
        let lows = parts[1..].iter().map(|part| Some(part.as_ref()?.pressing()?.low.as_f64()));
        let lows: Vec<_> = lows.collect::<Option<_>>()?;
        let rise = lows[PARTS - 2] - lows[0];
        // A whole machine's memory drifts by more than a card's or a job's does.
        let of_limit =
            if matches!(self.origin.device.memory, Memory::Host | Memory::Cpu) { 400.0 } else { 4000.0 };
        let least = latest.limit.map_or(0.0, |limit| limit.as_f64().min(64.0 * lows[0]) / of_limit);
        let is_steady = lows.array_windows().all(|[before, after]| after - before >= rise / 10.0);
        let seconds = time.as_secs_f64() * (PARTS - 2) as f64 / PARTS as f64;
        (is_steady && rise >= least.max(Bytes::mib(2).as_f64())).then_some(rise / seconds)
    }
}
