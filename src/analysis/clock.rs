//! A series' own time, which setting the wall clock does not disturb.

use std::time::Duration;

use crate::model::Timestamp;

/// A longer jump forward may be the clock being set, and nothing tells the two apart.
const LONGEST_GAP: f64 = 60.0;
const LONGEST_GAP_IN_INTERVALS: f64 = 10.0;
/// Two threads that write at once disagree by less.
const WRITE_RACE: f64 = 1.0;
/// Past this many, the shortest gap is counted with the next.
const MAX_GAPS: usize = 256;

/// Seconds since the series' first event. A gap or a step of the wall clock counts as one interval.
#[derive(Debug, Default)]
pub struct Clock {
    seconds: f64,
    wall: Option<Timestamp>,
    /// Oldest first.
    gaps: Vec<Gap>,
    /// The sum of their lengths.
    skipped: f64,
    /// How often the wall clock was set back.
    pub setbacks: u32,
}

/// Seconds by which the wall clock went on and the series' own did not.
#[derive(Clone, Copy, Debug)]
struct Gap {
    ended_at: f64,
    length: f64,
}

impl Clock {
    /// Moves on to an event's time.
    pub fn advance(&mut self, time: Timestamp, interval: Duration) -> f64 {
        let passed = self.wall.map_or(0.0, |wall| time.0.saturating_sub(wall.0) as f64 * 1e-9);
        if (-WRITE_RACE..0.0).contains(&passed) {
            return self.seconds;
        }
        let plausible = (0.0..=LONGEST_GAP).contains(&passed)
            || passed > 0.0
                && (interval.is_zero() || passed <= LONGEST_GAP_IN_INTERVALS * interval.as_secs_f64());
        let counted = if plausible { passed } else { interval.as_secs_f64() };
        self.setbacks += u32::from(passed < 0.0);
        self.seconds += counted;
        self.wall = Some(time);
        if passed > counted {
            self.note_gap(passed - counted);
        }
        self.seconds
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Seconds since the first event, with the gaps at their full length.
    pub fn elapsed(&self) -> f64 {
        self.seconds + self.skipped
    }

    /// The time of the latest event.
    pub fn wall(&self) -> Timestamp {
        self.wall.unwrap_or(Timestamp(0))
    }

    /// The wall time of one of this clock's moments. Like history, it moves back with a clock that
    /// is set back, and stays put across a gap.
    pub fn wall_at(&self, seconds: f64) -> Timestamp {
        let since = self.gaps.iter().rev().take_while(|gap| gap.ended_at > seconds);
        self.wall().minus(duration(self.seconds - seconds + since.map(|gap| gap.length).sum::<f64>()))
    }

    #[cold]
    fn note_gap(&mut self, length: f64) {
        if self.gaps.len() == MAX_GAPS {
            let by_length = |a: &usize, b: &usize| self.gaps[*a].length.total_cmp(&self.gaps[*b].length);
            let shortest = (0..MAX_GAPS - 1).min_by(by_length).unwrap_or(0);
            let merged = self.gaps.remove(shortest);
            self.gaps[shortest].length += merged.length;
        }
        self.gaps.push(Gap { ended_at: self.seconds, length });
        self.skipped += length;
    }
}

/// Seconds as a duration, whatever arithmetic made of them.
pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
