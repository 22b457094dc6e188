//! What a tree's members hold together.

use std::time::{Duration, Instant};

use super::{Focus, ProcessTable};
use crate::collect::host::HostLimit;
use crate::collect::kernel;
use crate::collect::process::peaks::Baseline;
use crate::collect::process::rows::{AddressSpace, Member};
use crate::model::{Bytes, Reading};

/// A total that is carried further than this from its PSS reading is an estimate.
const FRESH: Duration = Duration::from_secs(5);

/// The host memory of a whole tree, with each shared page counted once.
pub struct TreeMemory {
    /// Both include what is in swap.
    pub unreclaimable: Bytes,
    pub whole: Bytes,
    pub swapped: Bytes,
    pub approximate: bool,
    /// The most that was unreclaimable since the previous total, where the kernel's marks tell.
    pub peak: Option<Bytes>,
    /// Of the process that is nearest to its own limit, if any has one.
    pub address_space: Option<AddressSpace>,
    /// Set while the root is a child of this program's, and lives.
    pub baseline: Option<Baseline>,
}

impl TreeMemory {
    /// As counters: what cannot be reclaimed stands for allocated, and the whole for reserved.
    pub fn reading(&self, limit: Option<HostLimit>) -> Reading {
        Reading {
            allocated: Some(self.unreclaimable),
            reserved: Some(self.whole),
            used: Some(self.unreclaimable),
            total: limit.map(|limit| limit.with_swap()),
            ..Reading::default()
        }
    }
}

impl ProcessTable {
    /// The members' total, unless each has gone or is exiting.
    pub fn total(&mut self, tick: Instant) -> Option<TreeMemory> {
        if self.members.values().all(|member| member.stat.is_exiting) {
            return None;
        }
        let estimates =
            || self.members.values().map(|member| member.estimate(self.members.get(&member.stat.parent)));
        let unreclaimable =
            kernel::sum(estimates().map(|(part, _)| part))?.saturating_add(self.left_by_exited);
        // A reading that meets a fork or an exit gives a share of the pages to a process that it
        // does not count. The tree never holds less than its programs' own pages.
        let own = kernel::sum(self.members.values().filter_map(Member::own_pages));
        let missed = own.map_or(Bytes(0), |own| own.saturating_sub(unreclaimable));
        let whole = kernel::sum(estimates().map(|(_, whole)| whole))?.saturating_add(self.left_by_exited);
        let swapped = |member: &Member| member.swapped(self.members.get(&member.stat.parent));
        let swapped = kernel::sum(self.members.values().map(swapped))?;
        let [total, whole] =
            [unreclaimable, whole].map(|size| size.saturating_add(missed).saturating_add(swapped));
        let address_spaces = self.members.iter().flat_map(|(pid, member)| member.address_spaces(*pid));
        let fullness = |space: &AddressSpace| space.mapped.as_f64() / space.limit.as_f64();
        let has_root = matches!(self.focus, Focus::Tree(root) if self.members.get(&root.pid).is_some_and(|root| !root.stat.is_exiting));
        Some(TreeMemory {
            unreclaimable: total,
            whole,
            swapped,
            peak: self.peaks.as_mut().and_then(|peaks| peaks.since_last(&self.members, total)),
            address_space: address_spaces.max_by(|a, b| fullness(a).total_cmp(&fullness(b))),
            baseline: self.peaks.as_ref().filter(|_| has_root).and_then(|peaks| peaks.baseline(self.reaped)),
            approximate: self.members.values().any(|member| member.shares.is_none())
                || missed.0 > unreclaimable.0 / 100
                || self.pss_read.is_none_or(|read| tick.duration_since(read) > FRESH),
        })
    }
}
