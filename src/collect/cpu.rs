//! How busy the machine's CPUs are.

use std::time::Instant;

use super::kernel::{self, Roots};
use super::pace::{self, Pace};

pub struct CpuLoad {
    roots: Roots,
    pace: Pace,
    /// Idle and total time at the last reading.
    before: Option<(u64, u64)>,
    percent: Option<u32>,
}

impl CpuLoad {
    pub fn new(roots: &Roots) -> Self {
        Self { roots: roots.clone(), pace: Pace::every(pace::SENSORS), before: None, percent: None }
    }

    /// The share of all cores that computed between the last two readings, from 0 to 100.
    pub fn percent(&mut self, tick: Instant) -> Option<u32> {
        if self.pace.is_due(tick) {
            let now = kernel::text(self.roots.proc.join("stat")).as_deref().and_then(times);
            self.percent = std::mem::replace(&mut self.before, now).zip(now).and_then(busy_between);
        }
        self.percent
    }
}

fn times(stat: &str) -> Option<(u64, u64)> {
    // The fields after these, the guests' times, are part of the first two.
    let fields = kernel::field(stat, "cpu")?.split_ascii_whitespace().take(8);
    let ticks: Vec<u64> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let sum = |ticks: &[u64]| ticks.iter().copied().fold(0, u64::saturating_add);
    Some((sum(ticks.get(3..5)?), sum(&ticks)))
}

fn busy_between((before, now): ((u64, u64), (u64, u64))) -> Option<u32> {
    let (idle, total) = (now.0.saturating_sub(before.0), now.1.checked_sub(before.1)?);
    (total > 0).then(|| (100.0 - idle.min(total) as f64 / total as f64 * 100.0).round() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_disk_is_idle_and_counters_that_stand_still_are_unknown() {
        let at = |line: &str| times(&format!("cpu  {line}\ncpu0 1 1 1 1 1 1 1 1 0 0\n")).unwrap();
        let before = at("100 0 50 800 50 0 0 0 0 0");
        assert_eq!(busy_between((before, at("160 0 65 820 55 0 0 0 30 0"))), Some(75));
        assert_eq!(busy_between((before, before)), None);
    }
}
