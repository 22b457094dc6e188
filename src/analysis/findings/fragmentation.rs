//! Memory that the allocator holds and does not use, even at its peaks: cache and fragments.

use super::{Case, Rule};
use crate::analysis::advice::against_fragmentation;
use crate::model::{Bytes, Finding, FindingKind, Severity};

/// A cache that has grown by this share of the limit is worth knowing of.
const GROWN: f64 = 0.1;

pub(super) const RULE: Rule = Rule { weigh, write };

fn weigh(case: &Case) -> Option<f64> {
    match case.watch.cache.over_level() {
        Some((_, value)) => Some(1.0 + value),
        None => grown(case)?.share_of(whole(case)?),
    }
    .filter(|_| !case.store.is_replaced(case.series))
}

fn whole(case: &Case) -> Option<Bytes> {
    case.series.latest?.limit.or(case.series.reading.pool())
}

/// By how much the cache has grown, if that is a lot. JAX takes its pool at once and for good.
fn grown(case: &Case) -> Option<Bytes> {
    let grown = case.watch.cache.latest?.cache?.checked_sub(case.watch.cache.least?)?;
    let preallocated =
        || case.series.extras.largest_free.is_some() || case.series.origin.collector.contains("jax");
    (grown.share_of(whole(case)?)? >= GROWN && !preallocated()).then_some(grown)
}

fn write(case: &Case) -> Option<Finding> {
    let (idle, subject) = (case.watch.cache.latest?, case.subject());
    let over = case.watch.cache.over_level().map(|(_, value)| value);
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
            format!("the level is {}; 0 is no fragmentation, 1 the worst", idle.level(&case.watch.levels))
        }),
        grown(case).map(|grown| format!("reserved memory grew by {grown} more than live tensors did")),
        case.series.extras.largest_free.map(|largest| format!("the largest free block is {largest}")),
        case.series
            .extras
            .retries
            .filter(|&retries| retries > 0)
            .map(|retries| format!("failed allocations forced {retries} flushes of the cache")),
        case.breakdown(),
    ];
    let cleanup = (!by_largest_block)
        .then_some("Clean up (`c`, or `torch.cuda.empty_cache()`); split blocks will stay.");
    let advice = cleanup.into_iter().chain(against_fragmentation(by_largest_block));
    Some(Finding {
        evidence: evidence.into_iter().flatten().collect(),
        advice: advice.map(str::to_owned).collect(),
        ..case.finding(FindingKind::Fragmentation, severity, idle.at, message)
    })
}
