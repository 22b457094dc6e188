//! Peaks between samples, from the high-water marks that the kernel keeps. They are only read:
//! resetting one would change what the job learns about itself.

use super::kernel::{self, Roots};
use crate::model::Bytes;

/// The kernel counts resident pages in batches, so a smaller excess may be no peak at all.
const LEAST_EXCESS: Bytes = Bytes::mib(1);

/// A high-water mark, with the figures that tell how much of it was not files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HighWaterMark {
    /// The most that was ever resident, file pages included.
    pub highest: Bytes,
    /// What is resident now: the part whose peak is wanted, and the rest.
    pub own: Bytes,
    pub files: Bytes,
    /// The count of page faults just before and just after the mark was read.
    pub faults: [u64; 2],
}

impl HighWaterMark {
    /// The peak of [`Self::own`] since `before`, if the mark has moved and that peak is past.
    /// `huge_faults` is how many of the faults since then may have taken a huge page.
    pub fn peak_since(&self, before: &Self, huge_faults: u64) -> Option<Bytes> {
        // A file that was mapped and unmapped in between raises the mark too. It takes few faults,
        // whereas each anonymous page takes one.
        let page = rustix::param::page_size() as u64;
        let pages = self.faults[1].saturating_sub(before.faults[0]);
        let faulted = pages.saturating_add(huge_faults.saturating_mul(page / 8)).saturating_mul(page);
        let peak = self.highest.saturating_sub(self.files.max(before.files));
        let peak = peak.min(before.own.saturating_add(Bytes(faulted)));
        above(peak, self.own).filter(|_| self.highest != before.highest)
    }
}

/// One reading of a total and of a part of it.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub total: Bytes,
    pub part: Bytes,
}

/// The total when its part reached `peak`, between two readings. The rest counts at the lesser.
pub fn total_at(peak: Bytes, before: Share, now: Share) -> Option<Bytes> {
    let with = |share: Share| share.total.saturating_add(peak).saturating_sub(share.part);
    above(with(before).min(with(now)), now.total)
}

fn above(peak: Bytes, present: Bytes) -> Option<Bytes> {
    (peak > present.saturating_add(LEAST_EXCESS)).then_some(peak)
}

/// How many faults on this machine have taken a huge page.
pub fn huge_faults(roots: &Roots) -> u64 {
    let count = |text: String| kernel::count_field(&text, "thp_fault_alloc");
    kernel::text(roots.proc.join("vmstat")).and_then(count).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(highest: u64, own: u64, files: u64, faulted: u64) -> HighWaterMark {
        let faults = Bytes::mib(faulted).0 / rustix::param::page_size() as u64;
        let [highest, own, files] = [highest, own, files].map(Bytes::mib);
        HighWaterMark { highest, own, files, faults: [faults; 2] }
    }

    #[test]
    fn only_anonymous_memory_that_set_a_new_mark_is_a_peak() {
        let before = mark(150, 100, 50, 100);
        for (case, now, huge_faults, peak) in [
            ("a spike", mark(850, 100, 50, 800), 0, Some(800)),
            ("a spike in huge pages", mark(850, 100, 50, 102), 350, Some(800)),
            ("a file, mapped for a moment", mark(850, 100, 50, 102), 0, Some(102)),
            ("a file that is still mapped", mark(850, 100, 750, 800), 0, None),
            ("growth that is still held", mark(850, 800, 50, 800), 0, None),
            ("a spike under the mark", mark(150, 20, 50, 800), 0, None),
            ("a spike after the job reset its mark", mark(120, 20, 50, 800), 0, Some(70)),
        ] {
            assert_eq!(now.peak_since(&before, huge_faults), peak.map(Bytes::mib), "{case}");
        }
    }

    #[test]
    fn what_others_took_after_a_peak_is_not_added_to_it() {
        let share = |total, part| Share { total: Bytes::mib(total), part: Bytes::mib(part) };
        assert_eq!(total_at(Bytes::mib(800), share(300, 100), share(700, 100)), Some(Bytes::mib(1000)));
        assert_eq!(total_at(Bytes::mib(400), share(300, 100), share(700, 100)), None);
    }
}
