//! Memory that the allocator holds and does not use, even at its peaks: cache and fragments.

use super::rule::{Rule, RuleInput};
use crate::analysis::advice;
use crate::model::{Bytes, Finding, FindingKind, Severity};

/// A cache that has grown by this share of the limit is worth knowing of.
const GROWN: f64 = 0.1;

pub(super) const RULE: Rule = Rule { weigh, write };

fn weigh(input: &RuleInput) -> Option<f64> {
    match input.state.cache.over_level() {
        Some((_, value)) => Some(1.0 + value),
        None => grown(input)?.share_of(whole(input)?),
    }
    .filter(|_| !input.store.is_replaced(input.series))
}

fn whole(input: &RuleInput) -> Option<Bytes> {
    input.series.latest?.limit.or(input.series.reading.pool())
}

/// By how much the cache has grown, if that is a lot. JAX takes its pool at once and for good.
fn grown(input: &RuleInput) -> Option<Bytes> {
    let grown = input.state.cache.latest?.cache?.checked_sub(input.state.cache.least?)?;
    let preallocated = || input.series.extras.largest_free.is_some() || input.series.origin.is_from_jax();
    (grown.share_of(whole(input)?)? >= GROWN && !preallocated()).then_some(grown)
}

fn write(input: &RuleInput) -> Option<Finding> {
    let (idle, subject) = (input.state.cache.latest?, input.subject());
    let over = input.state.cache.over_level().map(|(_, value)| value);
    let by_largest_block = idle.by_largest_block;
    let (severity, message) = match (over, idle.trapped.filter(|_| !by_largest_block)) {
        (Some(over), Some(trapped)) => (
            Severity::Warning,
            format!("{subject} is fragmented ({over:.2}): {trapped} of cache is in split blocks"),
        ),
        (Some(over), None) => (
            Severity::Warning,
            format!("{subject} is fragmented ({over:.2}): its free memory is in small pieces"),
        ),
        (None, _) => (
            Severity::Info,
            format!("{subject} holds {} of cache that even its peaks do not use", idle.cache?),
        ),
    };
    let evidence = [
        over.map(|_| {
            format!("the level is {}; 0 is no fragmentation, 1 the worst", idle.level(&input.state.levels))
        }),
        grown(input).map(|grown| format!("reserved memory grew by {grown} more than live tensors did")),
        input.series.extras.largest_free.map(|largest| format!("the largest free block is {largest}")),
        input
            .series
            .extras
            .retries
            .filter(|&retries| retries > 0)
            .map(|retries| format!("failed allocations forced {retries} flushes of the cache")),
        input.breakdown(),
    ];
    Some(Finding {
        evidence: evidence.into_iter().flatten().collect(),
        advice: advice::when_fragmented(input.series, input.store, input.state.clock.wall_at(idle.at)),
        ..input.finding(FindingKind::Fragmentation, severity, idle.at, message)
    })
}
