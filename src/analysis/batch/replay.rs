//! A trace of allocations, played again as it would be at another batch size.

use std::collections::{BTreeMap, HashMap};

use super::allocator::{CachingAllocator, rounded};
use super::scaling::{Allocation, Role, classify};
use crate::model::{AllocationTrace, Bytes, StepPart, TraceEvent};

/// A size that a forward pass saves this often comes from repeated layers.
const REPEATED: usize = 4;

pub struct Replay<'a> {
    trace: &'a AllocationTrace,
    allocations: Vec<Allocation>,
    /// How many steps the trace holds from their first allocation to their last.
    pub whole_steps: usize,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a AllocationTrace, shapes_vary: bool) -> Self {
        let whole_steps = trace.marks.iter().filter(|(_, part)| *part == StepPart::StepEnd).count();
        Self { trace, allocations: classify(trace, shapes_vary), whole_steps }
    }

    /// Leaves out all from the first optimiser step on.
    pub fn keep_first_passes(&mut self) {
        let first = self.trace.marks.iter().find(|(_, part)| *part == StepPart::Optimizer);
        self.allocations.truncate(first.map_or(usize::MAX, |(start, _)| *start));
    }

    pub fn count_of(&self, part: StepPart) -> usize {
        self.trace.marks.iter().filter(|(start, it)| *it == part && *start < self.allocations.len()).count()
    }

    /// Each allocation with its stream, or with `None` its free.
    fn events(&self) -> impl Iterator<Item = (usize, Option<u32>)> {
        let mut count = 0;
        let numbered = self.trace.events.iter().filter_map(move |event| match *event {
            TraceEvent::Allocate(_, stream) => {
                count += 1;
                Some((count - 1, Some(stream)))
            }
            TraceEvent::Free(number) => (number < count).then_some((number, None)),
        });
        numbered.take_while(|(number, _)| *number < self.allocations.len())
    }

    /// Each allocation, with the sum of `size_of` over all that are alive once it is made.
    fn levels(&self, size_of: impl Fn(&Allocation) -> u64) -> impl Iterator<Item = (&Allocation, u64)> {
        let mut level = 0_u64;
        self.events().filter_map(move |(number, stream)| {
            let (allocation, size) = (&self.allocations[number], size_of(&self.allocations[number]));
            level = if stream.is_some() { level.saturating_add(size) } else { level.saturating_sub(size) };
            stream.map(|_| (allocation, level))
        })
    }

    /// What was allocated before the trace, and stays.
    pub fn base(&self) -> u64 {
        self.trace.allocated.saturating_sub(self.trace.freed_earlier).0
    }

    /// The most that is allocated at once, with a batch of `factor` times the traced one.
    pub fn peak(&self, factor: f64) -> u64 {
        let most = self.levels(|allocation| size_at(allocation, factor)).map(|(_, level)| level).max();
        self.base().saturating_add(most.unwrap_or(0))
    }

    pub fn fits(&self, factor: f64, room: u64) -> bool {
        let trace = self.trace;
        // An input that is made once, before the first step, is not in the trace.
        let lasting_input =
            if trace.freed_earlier < trace.input_bytes { trace.input_bytes.as_f64() } else { 0.0 };
        let room =
            room.saturating_sub(trace.trapped.0).saturating_sub((lasting_input * (factor - 1.0)) as u64);
        if self.peak(factor) > room {
            return false;
        }
        let (mut allocator, mut addresses) = (CachingAllocator::new(room - self.base()), Vec::new());
        trace.is_expandable
            || self.events().all(|(number, stream)| {
                if let Some(stream) = stream {
                    addresses.push(allocator.allocate(size_at(&self.allocations[number], factor), stream));
                } else if let Some(address) = addresses[number].take() {
                    allocator.release(address);
                }
                stream.is_none() || addresses[number].is_some()
            })
    }

    /// The most that the training passes hold at once in allocations of these roles.
    pub fn highest(&self, roles: &[Role]) -> u64 {
        let counts = |allocation: &Allocation| {
            roles.contains(&allocation.role) && allocation.part != StepPart::Evaluation
        };
        let levels = self.levels(|allocation| if counts(allocation) { rounded(allocation.size) } else { 0 });
        levels.map(|(_, level)| level).max().unwrap_or(0)
    }

    /// What is alive at the end in allocations of at least this size.
    pub fn alive_from(&self, least: u64) -> u64 {
        let alive = self.allocations.iter().filter(|it| it.freed_before == usize::MAX && it.size >= least);
        alive.map(|allocation| allocation.size).sum()
    }

    /// Of what the first forward pass saves: the sizes that repeat, less two of each.
    pub fn repeated(&self) -> u64 {
        let is_forward = |allocation: &Allocation| allocation.part == StepPart::Forward;
        let start = self.allocations.iter().position(is_forward).unwrap_or(self.allocations.len());
        let end = start + self.allocations[start..].iter().take_while(|it| is_forward(it)).count();
        let mut counts: HashMap<u64, usize> = HashMap::new();
        for saved in
            self.allocations[start..end].iter().filter(|it| it.freed_before > end && it.role == Role::Scaled)
        {
            *counts.entry(saved.size).or_default() += 1;
        }
        counts
            .iter()
            .filter(|(_, count)| **count >= REPEATED)
            .map(|(size, count)| size * (*count as u64 - 2))
            .sum()
    }

    pub fn part_peaks(&self) -> BTreeMap<String, Bytes> {
        let mut peaks = BTreeMap::new();
        for (allocation, level) in self.levels(|allocation| rounded(allocation.size)) {
            let name = match allocation.part {
                StepPart::Forward => "forward",
                StepPart::Backward => "backward",
                StepPart::Optimizer => "optimizer",
                StepPart::Evaluation => "evaluation",
                StepPart::StepEnd | StepPart::Other => continue,
            };
            let peak = peaks.entry(name).or_insert(0);
            *peak = self.base().saturating_add(level).max(*peak);
        }
        peaks.into_iter().map(|(name, peak)| (name.to_owned(), Bytes(peak))).collect()
    }
}

fn size_at(allocation: &Allocation, factor: f64) -> u64 {
    let factor = if allocation.role == Role::Scaled { factor } else { 1.0 };
    rounded((allocation.size as f64 * factor).min(1e15) as u64)
}
