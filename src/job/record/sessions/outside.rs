//! The memory on a card that lies outside one allocator: contexts, libraries and other processes.
//!
//! The driver and the allocator are read at different moments, and reserved memory can move by
//! gigabytes in between. What lies outside moves slowly, so that is carried from one to the other.

use crate::format::probe::Counters;
use crate::model::{Bytes, Timestamp};

/// Drivers round, so counters are not taken to exceed theirs by less.
const TOLERANCE: Bytes = Bytes::mib(64);

#[derive(Clone, Copy, Debug)]
struct Reserved {
    time: Timestamp,
    now: Bytes,
    ever: Option<Bytes>,
}

#[derive(Debug, Default)]
pub struct OutsideAllocator {
    pub estimate: Option<Bytes>,
    /// Whether the two have ever been read in one state. Until then the estimate may lack the context.
    pub is_measured: bool,
    /// The allocator has counted more than the driver did, so some of its memory is not on the card.
    pub has_unmapped: bool,
    /// The first reading after the driver's previous figure.
    earlier: Option<Reserved>,
}

impl OutsideAllocator {
    /// For an allocator that held nothing at `time`, when the card had `used` in use.
    pub fn since(time: Timestamp, used: Option<Bytes>) -> Self {
        let earlier = Some(Reserved { time, now: Bytes(0), ever: Some(Bytes(0)) });
        Self { estimate: used, is_measured: false, has_unmapped: false, earlier }
    }

    /// Takes a reading of the allocator, and the driver's latest figure with its time.
    pub fn update(&mut self, time: Timestamp, counters: &Counters, (read_at, used): (Timestamp, Bytes)) {
        let Some(now) = counters.reserved else { return };
        let later = Reserved { time, now, ever: counters.ever_reserved };
        let earlier = *self.earlier.get_or_insert(later);
        if read_at <= earlier.time || read_at > time {
            return;
        }
        self.earlier = Some(later);
        let grown = later.ever.zip(earlier.ever).and_then(|(later, earlier)| later.checked_sub(earlier));
        let (mut least, mut most) = (earlier.now.min(later.now), earlier.now.max(later.now));
        if let Some(grown) = grown {
            least = least.min(later.now.saturating_sub(grown));
            most = most.max(earlier.now.saturating_add(grown));
            self.has_unmapped |= least > used.saturating_add(TOLERANCE);
        }
        let (low, high) = (used.saturating_sub(most), used.saturating_sub(least));
        self.is_measured |= high.saturating_sub(low) <= TOLERANCE;
        self.estimate = self.estimate.map(|known| known.clamp(low, high)).or((low == high).then_some(low));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    /// The estimate after each step: the driver's figure, and then reserved and all that ever was.
    fn estimates(mut outside: OutsideAllocator, steps: &[[u64; 3]]) -> (Vec<Option<u64>>, bool) {
        let mut found = Vec::new();
        for (second, &[used, reserved, ever]) in (1..).zip(steps) {
            let [reserved, ever_reserved] = [reserved, ever].map(|gib| Some(Bytes::gib(gib)));
            let counters = Counters { reserved, ever_reserved, ..Counters::default() };
            outside.update(at(f64::from(second)), &counters, (at(f64::from(second) - 0.5), Bytes::gib(used)));
            found.push(outside.estimate.map(|bytes| bytes.0 >> 30));
        }
        (found, outside.has_unmapped)
    }

    #[test]
    fn it_holds_while_reserved_moves_and_follows_the_driver_while_reserved_is_still() {
        let beside_a_neighbour = OutsideAllocator::since(at(0.0), Some(Bytes::gib(18)));
        let steps = [[20, 5, 5], [24, 5, 5], [24, 1, 5], [23, 1, 9], [11, 1, 9]];
        assert_eq!(estimates(beside_a_neighbour, &steps), ([18, 19, 19, 19, 10].map(Some).into(), false));
    }

    #[test]
    fn it_is_unknown_until_both_figures_are_of_one_state() {
        let steps = [[9, 5, 5], [12, 8, 8], [12, 8, 8]];
        assert_eq!(estimates(OutsideAllocator::default(), &steps).0, [None, None, Some(4)]);
    }

    #[test]
    fn only_counters_that_stay_above_the_driver_show_unmapped_memory() {
        let emptied_and_filled_again = [[49, 48, 48], [1, 48, 96]];
        assert!(!estimates(OutsideAllocator::default(), &emptied_and_filled_again).1);
        assert!(estimates(OutsideAllocator::default(), &[[49, 48, 48], [1, 48, 48]]).1);
    }
}
