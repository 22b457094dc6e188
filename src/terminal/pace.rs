//! How soon a change in the data may be drawn. Keys are never held back.

use std::time::Duration;

/// This many frames may follow each other at once.
const BURST: u32 = 6;
const USUAL_GAP: Duration = Duration::from_millis(100);
const HEAVY_GAP: Duration = Duration::from_millis(400);

/// A token bucket: a lone change is drawn at once, a stream of them at a steady rate.
#[derive(Debug, Default)]
pub struct Pace {
    /// When the frames so far will have been paid for.
    paid: Duration,
}

impl Pace {
    /// Books a frame, and gives the time to wait for it.
    pub fn wait(&mut self, now: Duration, heavy: bool) -> Duration {
        let owed = self.paid.saturating_sub(now);
        self.paid = now + owed + if heavy { HEAVY_GAP } else { USUAL_GAP };
        owed.saturating_sub(USUAL_GAP * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_drawn_at_once_and_a_flood_at_a_steady_rate() {
        let mut pace = Pace::default();
        assert!((0..100).all(|tick| pace.wait(Duration::from_millis(100) * tick, false).is_zero()));
        let mut now = Duration::from_secs(10);
        let frames = std::iter::repeat_with(|| {
            now += pace.wait(now, true);
            now
        });
        assert_eq!(frames.take_while(|now| *now < Duration::from_secs(20)).count(), 27);
    }
}
