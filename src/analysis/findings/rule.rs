//! What a rule is, and what it is given.

use crate::analysis::peers::PeerGroup;
use crate::analysis::state::{SeriesState, outside_allocator};
use crate::model::{Finding, FindingKind, LimitKind, Memory, Pool, Severity};
use crate::store::{Series, Store};

/// One thing that can be wrong with a series.
pub struct Rule {
    /// How bad it is, if it holds. It is asked about every series, so it must be cheap.
    pub weigh: fn(&RuleInput) -> Option<f64>,
    pub write: fn(&RuleInput) -> Option<Finding>,
}

/// What the findings are written for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The state now, cheap enough to renew every second.
    Review,
    /// The same for every series, however many there are.
    FullList,
}

/// A series, with all that is known about it.
pub struct RuleInput<'a> {
    pub series: &'a Series,
    pub state: &'a SeriesState,
    pub store: &'a Store,
    /// Those of every series, in the store's order.
    pub states: &'a [SeriesState],
    pub group: Option<&'a PeerGroup>,
    pub purpose: Purpose,
}

impl RuleInput<'_> {
    pub fn subject(&self) -> String {
        self.state.subject(self.series)
    }

    /// A finding about the moment `at` of the series' own clock, with no evidence or advice yet.
    pub fn finding(&self, kind: FindingKind, severity: Severity, at: f64, message: String) -> Finding {
        let time = self.state.clock.wall_at(at);
        Finding::new(kind, severity, self.series.id, &self.series.origin, time, message)
    }

    pub fn now(&self) -> f64 {
        self.state.clock.seconds()
    }

    pub fn reporter(&self) -> Reporter {
        match self.series.origin.device.memory.pool() {
            Pool::Shm => Reporter::Shared,
            _ if self.series.origin.device.is_host() => Reporter::Host,
            _ if self.series.reading.allocated.is_none() => Reporter::Driver,
            _ => Reporter::Allocator,
        }
    }

    /// What happens at a limit on host memory, where that is not simply a kill.
    pub fn at_the_limit(&self) -> impl Iterator<Item = String> {
        let (device, extras) = (&self.series.origin.device, &self.series.extras);
        let kind = extras.limit_kind.and_then(|kind| match kind {
            LimitKind::MemoryHigh => {
                Some("above memory.high the kernel stalls the job, and does not kill it".to_owned())
            }
            LimitKind::AddressSpace | LimitKind::Data => Some(format!(
                "{} counts what {} has mapped, in use or not; at that limit allocations fail",
                kind.name()?,
                device.name.as_deref()?
            )),
            LimitKind::Other => None,
        });
        let swap = extras.swap_limit.map(|limit| {
            let beyond =
                if device.memory == Memory::Tree { "the limit includes" } else { "beyond the limit are" };
            let taken = extras.swapped.filter(|swapped| swapped.0 > 0);
            let taken = taken.map(|taken| format!(", with {taken} in use at the last sample"));
            format!("{beyond} {limit} of swap{}; swapping slows a job", taken.unwrap_or_default())
        });
        kind.into_iter().chain(swap)
    }

    /// Where an accelerator's memory is at the last sample.
    pub fn breakdown(&self) -> Option<String> {
        let reading = Some(&self.series.reading).filter(|_| self.reporter() == Reporter::Allocator)?;
        let (live, pool) = (reading.allocated?, reading.pool()?);
        let outside = outside_allocator(reading).map(|bytes| format!(", {bytes} outside the allocator"));
        let cache = pool.saturating_sub(live);
        Some(format!("last sample: {live} in live tensors, {cache} cached{}", outside.unwrap_or_default()))
    }
}

/// Who reports a memory, which decides what can be said about it.
#[derive(Clone, Copy, PartialEq)]
pub enum Reporter {
    Allocator,
    Driver,
    Host,
    Shared,
}

pub fn lines<const N: usize>(lines: [&str; N]) -> Vec<String> {
    lines.map(str::to_owned).into()
}
