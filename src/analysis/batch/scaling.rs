//! Which allocations of a trace grow with the batch. One that may is taken to.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::model::{AllocationTrace, StepPart, TraceEvent};

/// No real request is this large, and sums of such sizes cannot overflow.
const LARGEST: u64 = 1 << 44;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It grows with the batch.
    Scaled,
    /// A part of a pass that does not grow, such as autocast's copy of a weight.
    WeightCopy,
    /// A gradient, optimiser state, a workspace.
    Fixed,
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub size: u64,
    pub part: StepPart,
    pub role: Role,
    /// The number of the first allocation after it was freed.
    pub freed_before: usize,
}

/// How many copies of one size autocast makes in a forward pass.
#[derive(Clone, Copy, Default)]
struct Copies {
    all: usize,
    frozen: usize,
}

pub fn classify(trace: &AllocationTrace, shapes_vary: bool) -> Vec<Allocation> {
    let mut all = allocations(trace);
    let parts = parts(trace, all.len());
    for (range, part) in &parts {
        all[range.clone()].iter_mut().for_each(|allocation| allocation.part = *part);
    }
    let copies: HashMap<_, _> =
        trace.weight_sizes.iter().map(|&(size, all, frozen)| (size, Copies { all, frozen })).collect();
    // A compiled step's forward pass has no mark.
    let has_forward = parts.iter().any(|(_, part)| *part == StepPart::Forward);
    let is_pass =
        |part| matches!(part, StepPart::Forward | StepPart::Evaluation) || !has_forward && is_between(part);
    let mut activation_sizes = HashSet::new();
    for (range, _) in parts.iter().filter(|(_, part)| is_pass(*part)) {
        mark_weight_copies(&mut all, range.clone(), &copies, &mut activation_sizes);
    }
    for (range, part) in parts.iter().filter(|(_, part)| !is_pass(*part)) {
        // A backward pass that was cut short has not freed its own working memory.
        let has_ended = range.end < all.len() || trace.marks.last().is_some_and(|(_, last)| last != part);
        for allocation in &mut all[range.clone()] {
            let is_weight_sized = copies.contains_key(&allocation.size);
            let is_gradient =
                *part == StepPart::Backward && has_ended && allocation.freed_before >= range.end;
            if *part == StepPart::Optimizer
                || is_gradient && (is_weight_sized || allocation.freed_before > range.end)
                || is_weight_sized && !activation_sizes.contains(&allocation.size)
            {
                allocation.role = Role::Fixed;
            }
        }
    }
    mark_one_time_allocations(trace, &mut all, shapes_vary);
    all
}

fn is_between(part: StepPart) -> bool {
    matches!(part, StepPart::Other | StepPart::StepEnd)
}

fn allocations(trace: &AllocationTrace) -> Vec<Allocation> {
    let mut all: Vec<Allocation> = Vec::new();
    for event in &trace.events {
        let count = all.len();
        match *event {
            TraceEvent::Allocate(size, _) => all.push(Allocation {
                size: size.min(LARGEST),
                part: StepPart::Other,
                role: Role::Scaled,
                freed_before: usize::MAX,
            }),
            TraceEvent::Free(number) => {
                all.get_mut(number).into_iter().for_each(|it| it.freed_before = count);
            }
        }
    }
    all
}

/// The allocations of each part of each step.
pub fn parts(trace: &AllocationTrace, count: usize) -> Vec<(Range<usize>, StepPart)> {
    let ends = trace.marks.iter().skip(1).map(|(start, _)| *start).chain([count]);
    let parts = trace.marks.iter().zip(ends).map(|(&(start, part), end)| (start..end.min(count), part));
    parts.filter(|(range, _)| !range.is_empty()).collect()
}

/// Sizes are often powers of two, so an activation can be as large as a weight. Then they are told
/// apart by number: autocast makes one copy of each weight.
fn mark_weight_copies(
    all: &mut [Allocation],
    pass: Range<usize>,
    copies: &HashMap<u64, Copies>,
    activation_sizes: &mut HashSet<u64>,
) {
    let mut by_size: HashMap<u64, Vec<usize>> = HashMap::new();
    pass.clone().for_each(|number| by_size.entry(all[number].size).or_default().push(number));
    let expected = |size: &u64| copies.get(size).copied().unwrap_or_default();
    let is_saved = |number: &usize| all[*number].freed_before > pass.end;
    let (plain, shared): (Vec<_>, Vec<_>) =
        by_size.into_iter().partition(|(size, same)| same.len() <= expected(size).all);
    let trained: usize =
        plain.iter().map(|(size, same)| same.len().saturating_sub(expected(size).frozen)).sum();
    let mut found: Vec<_> = plain.into_iter().flat_map(|(_, same)| same).collect();
    // Under checkpointing they are not. A lone one may be the head's, which is outside that.
    let copies_are_saved =
        trained > 1 && 2 * found.iter().filter(|number| is_saved(number)).count() > trained;
    for (size, same) in shared {
        activation_sizes.insert(size);
        let (saved, mut dropped): (Vec<_>, Vec<_>) = same.into_iter().partition(is_saved);
        // A frozen weight's copy is saved only if a gradient has to pass through it.
        let copies = expected(&size);
        let wanted = copies.all.saturating_sub(copies.frozen.min(dropped.len()));
        let kept = if saved.len() >= if copies_are_saved { wanted } else { 2 * wanted } { wanted } else { 0 };
        found.extend((0..kept).map(|nth| saved[nth * saved.len() / kept]));
        // Autocast keeps a trained weight's copy to the end of the pass.
        dropped.sort_by_key(|number| std::cmp::Reverse(all[*number].freed_before));
        found.extend(dropped.into_iter().take(copies.all.saturating_sub(copies.frozen + kept)));
    }
    for number in found {
        all[number].role = Role::WeightCopy;
    }
}

/// What only the first steps allocate, such as workspaces and DDP's buckets.
fn mark_one_time_allocations(trace: &AllocationTrace, all: &mut [Allocation], shapes_vary: bool) {
    let mut ends = trace.marks.iter().rev().filter(|(_, part)| *part == StepPart::StepEnd);
    let Some(&(last_step, _)) = ends.nth(1) else { return };
    let (earlier, last) = all.split_at_mut(last_step.min(all.len()));
    let usual: HashSet<_> = last.iter().map(|allocation| allocation.size).collect();
    for allocation in earlier {
        let is_unusual =
            !shapes_vary && allocation.part != StepPart::Evaluation && !usual.contains(&allocation.size);
        if allocation.freed_before == usize::MAX || is_unusual {
            allocation.role = Role::Fixed;
        }
    }
}
