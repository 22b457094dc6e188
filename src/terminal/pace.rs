//! How soon the next frame may be drawn. Whatever happens until then goes into that one frame.

use std::time::Duration;

/// This many frames may follow each other at once.
const BURST: u32 = 6;
const USUAL_GAP: Duration = Duration::from_millis(100);
const HEAVY_GAP: Duration = Duration::from_millis(400);
const SMALL_SCREEN: u32 = 80 * 24;
/// The slowest link that is catered for takes this many bytes a second for each cell: 3.1 kB/s at 80×24.
const SLOW_LINK: f64 = 1.6;
/// New data takes at most half of such a link, so that a key finds it free.
const DATA_SHARE: f64 = 0.5;
/// At 80×24, data may be this far ahead of its share, so that a lone change is drawn at once.
const DATA_LEAD: Duration = Duration::from_millis(150);

/// Two token buckets, of frames and of bytes. Bytes are counted because ssh and tmux take any
/// amount at once, and so hide a slow link.
#[derive(Debug, Default)]
pub struct FrameRate {
    /// When the frames so far will have been paid for.
    paid: Duration,
    /// When their bytes will have passed a slow link, and the data's share of one.
    link_free: Duration,
    share_free: Duration,
    lead: Duration,
}

impl FrameRate {
    /// Books a frame of new data, and gives the time to wait for it.
    pub fn wait(&mut self, now: Duration, heavy: bool) -> Duration {
        let owed = self.paid.saturating_sub(now);
        self.paid = now + owed + if heavy { HEAVY_GAP } else { USUAL_GAP };
        owed.saturating_sub(USUAL_GAP * BURST).max(self.share_free.saturating_sub(now + self.lead))
    }

    /// The time until a slow link has shown all frames so far.
    pub fn backlog(&self, now: Duration) -> Duration {
        self.link_free.saturating_sub(now)
    }

    /// Notes a frame of so many bytes, on a screen of so many cells.
    pub fn sent(&mut self, now: Duration, bytes: usize, cells: u32) {
        let cells = cells.max(SMALL_SCREEN);
        let takes = Duration::from_secs_f64(bytes as f64 / f64::from(cells) / SLOW_LINK);
        self.lead = DATA_LEAD * cells / SMALL_SCREEN;
        // On a fast link, a key that is held down must not keep the data still for long afterwards.
        self.link_free = (self.link_free.max(now) + takes).min(now + Duration::from_millis(500));
        self.share_free =
            (self.share_free.max(now) + takes.div_f64(DATA_SHARE)).min(now + Duration::from_millis(1500));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_drawn_at_once_and_a_flood_at_a_steady_rate() {
        let mut pace = FrameRate::default();
        assert!((0..100).all(|tick| pace.wait(Duration::from_millis(100) * tick, false).is_zero()));
        let mut now = Duration::from_secs(10);
        let frames = std::iter::repeat_with(|| {
            now += pace.wait(now, true);
            now
        });
        assert_eq!(frames.take_while(|now| *now < Duration::from_secs(20)).count(), 27);
    }

    #[test]
    fn large_frames_are_dropped_so_that_data_takes_half_of_a_slow_link() {
        let (mut pace, mut now, mut bytes) = (FrameRate::default(), Duration::ZERO, 0.0);
        while now < Duration::from_secs(100) {
            now += pace.wait(now, false);
            pace.sent(now, 1500, SMALL_SCREEN);
            bytes += 1500.0;
        }
        assert!((1400.0..1700.0).contains(&(bytes / 100.0)), "{bytes}");
    }
}
