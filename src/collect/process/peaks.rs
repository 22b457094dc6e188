//! A tree's peak between two samples, and between its last sample and its end.

use std::collections::BTreeMap;

use super::rows::Member;
use crate::collect::Roots;
use crate::collect::high_water::{self, HighWaterMark, Share};
use crate::model::Bytes;

/// A process at the previous sample.
struct Seen {
    started: u64,
    mark: HighWaterMark,
    /// Its part in the tree's total.
    part: Bytes,
}

pub struct ProcessPeaks {
    roots: Roots,
    seen: BTreeMap<u32, Seen>,
    total: Option<Bytes>,
    huge_faults: u64,
    /// This program started the tree, so all that its marks hold happened under watch.
    is_our_child: bool,
    /// The highest mark of any process so far.
    highest: Bytes,
    /// Of the processes that have ended: the faults that they were seen to make, and the huge
    /// pages that they may have taken after that.
    departed_faults: u64,
    departed_huge_faults: u64,
}

impl ProcessPeaks {
    pub fn new(roots: &Roots, is_our_child: bool) -> Self {
        Self {
            roots: roots.clone(),
            seen: BTreeMap::new(),
            total: None,
            huge_faults: high_water::huge_faults(roots),
            is_our_child,
            highest: Bytes(0),
            departed_faults: 0,
            departed_huge_faults: 0,
        }
    }

    /// The peak since the last call. Marks do not say when they were set, so those of several
    /// processes are never added up.
    pub fn since_last(&mut self, members: &BTreeMap<u32, Member>, total: Bytes) -> Option<Bytes> {
        let huge_before = std::mem::replace(&mut self.huge_faults, high_water::huge_faults(&self.roots));
        let huge_faults = self.huge_faults.saturating_sub(huge_before);
        let counts_from_birth = self.is_our_child || self.total.is_some();
        let total_before = self.total.replace(total).unwrap_or(total);
        let mut earlier = std::mem::take(&mut self.seen);
        let mut peak = None;
        for (&pid, member) in members {
            let Some(mark) = member.mark() else { continue };
            let (started, part) = (member.stat.started, member.anonymous);
            let at_start =
                Seen { started, mark: HighWaterMark { highest: Bytes(0), faults: [0; 2], ..mark }, part };
            let before = earlier.remove(&pid).filter(|seen| seen.started == started);
            if let Some(before) = before.or(counts_from_birth.then_some(at_start))
                && let Some(own) = mark.peak_since(&before.mark, huge_faults)
            {
                let before = Share { total: total_before, part: before.part };
                peak = peak.max(high_water::total_at(own, before, Share { total, part }));
            }
            self.highest = self.highest.max(mark.highest);
            self.seen.insert(pid, Seen { started, mark, part });
        }
        if !earlier.is_empty() {
            self.departed_faults += earlier.values().map(|seen| seen.mark.faults[0]).sum::<u64>();
            self.departed_huge_faults += huge_faults;
        }
        peak
    }

    /// What [`Baseline::final_peak`] needs, as of the last call. `reaped` is from before that.
    pub fn baseline(&self, reaped: Reaped) -> Option<Baseline> {
        let largest = self.seen.values().max_by_key(|seen| seen.part).filter(|_| self.is_our_child)?;
        let living_faults: u64 = self.seen.values().map(|seen| seen.mark.faults[0]).sum();
        Some(Baseline {
            roots: self.roots.clone(),
            mark: HighWaterMark {
                highest: self.highest.max(reaped.highest),
                faults: [reaped.faults + living_faults + self.departed_faults; 2],
                ..largest.mark
            },
            share: Share { total: self.total?, part: largest.part },
            huge_faults: self.huge_faults.saturating_sub(self.departed_huge_faults),
        })
    }
}

/// What the kernel keeps of the children that this program has waited for, and of theirs.
#[derive(Clone, Copy)]
pub struct Reaped {
    highest: Bytes,
    faults: u64,
}

impl Reaped {
    #[expect(unsafe_code, reason = "neither std nor rustix has getrusage")]
    pub fn read() -> Self {
        // SAFETY: zero is valid for each field of `rusage`, and the call only writes to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
            usage
        };
        Self {
            highest: Bytes::kib(usage.ru_maxrss as u64),
            faults: (usage.ru_minflt + usage.ru_majflt) as u64,
        }
    }
}

/// What had been seen of a tree by its last sample.
pub struct Baseline {
    roots: Roots,
    mark: HighWaterMark,
    share: Share,
    huge_faults: u64,
}

impl Baseline {
    /// The peak of a process that ended before a sample saw it. The tree's root must have been reaped.
    pub fn final_peak(&self, was_killed: bool) -> Option<Bytes> {
        let reaped = Some(Reaped::read()).filter(|reaped| reaped.highest > self.mark.highest)?;
        let end = HighWaterMark { highest: reaped.highest, faults: [reaped.faults; 2], ..self.mark };
        let huge_faults = high_water::huge_faults(&self.roots).saturating_sub(self.huge_faults);
        // A program that exits reads more of its libraries: PyTorch, half as much again.
        let doubt = if was_killed { Bytes(0) } else { self.mark.files };
        let peak = end
            .peak_since(&self.mark, huge_faults)
            .filter(|&peak| peak > self.mark.own.saturating_add(doubt))?;
        high_water::total_at(peak, self.share, self.share)
    }
}
