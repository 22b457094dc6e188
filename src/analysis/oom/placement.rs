//! Placing an OOM that a log tells of on the curve of a file beside it.

use std::time::Duration;

use crate::analysis::advice::NEARLY_FULL;
use crate::model::{Event, Memory, OomCause, Timestamp};
use crate::store::{Series, Store};

/// A sampler may have taken its last sample this long before, beside three of its intervals.
const SLACK: Duration = Duration::from_secs(30);
const COLUMNS: usize = 512;

/// The series of the memory that ran out, and the OOM's time on it.
pub fn find<'a>(event: &Event, store: &'a Store) -> Option<(&'a Series, Timestamp)> {
    let (failure, origin) = (event.failure()?, &event.origin);
    let is_its_memory = |series: &&Series| {
        let (other, memory) = (&series.origin, series.origin.device.memory);
        let is_its_kind = match failure.cause {
            Some(OomCause::Device) => memory == Memory::Device,
            Some(OomCause::Host) => matches!(memory, Memory::Tree | Memory::Cpu | Memory::Host),
            _ => false,
        };
        let is_its_rank = other.identity.world_size == 1 || other.identity.rank == origin.identity.rank;
        let is_its_host =
            other.host == origin.host || [&other.host, &origin.host].contains(&&"unknown".to_owned());
        series.totals.is_some() && is_its_kind && is_its_rank && is_its_host
    };
    let moment = |series: &'a Series| {
        let slack = SLACK + 3 * series.interval();
        let is_during =
            series.first_event.since(event.time) <= slack && event.time.since(series.last_event) <= slack;
        // A table that the job printed as it began is no curve.
        let is_curve = series.totals.is_some_and(|totals| totals.points > 2);
        let time = match Some(event.time.max(series.history.start()?)).filter(|_| is_during) {
            until if failure.is_untimed => until
                .and_then(|until| last_high(series, until))
                .or_else(|| last_high(series, series.last_event)),
            during => during,
        };
        Some((series, time.filter(|_| is_curve)?))
    };
    let candidates: Vec<_> = store.all().iter().filter(is_its_memory).filter_map(moment).collect();
    let fullness = |&(series, time): &(&Series, Timestamp)| {
        let before = series
            .history
            .columns(time.minus(SLACK + 3 * series.interval()), time.plus(2 * series.interval()), 1)
            .pop()
            .flatten();
        let high = before.and_then(|column| column.pressing()).map(|extent| extent.high);
        (
            high.zip(series.latest.and_then(|latest| latest.limit))
                .and_then(|(high, limit)| high.share_of(limit)),
            high,
        )
    };
    // `CUDA_VISIBLE_DEVICES` renumbers a job's cards, so its number holds only if that card was about as full as any.
    let fullest = candidates.iter().max_by_key(|it| fullness(it).1)?;
    let named = candidates
        .iter()
        .find(|(series, _)| series.origin.device.id == origin.device.id && series.is_of_the_driver());
    let is_full = |it: &&(&Series, Timestamp)| {
        let (share, high) = fullness(it);
        share > Some(NEARLY_FULL)
            || high.zip(fullness(fullest).1).and_then(|(own, most)| own.share_of(most)) > Some(NEARLY_FULL)
    };
    Some(*named.filter(is_full).unwrap_or(fullest))
}

/// The last moment up to `until` at which the series was near its peak.
fn last_high(series: &Series, until: Timestamp) -> Option<Timestamp> {
    let peak = series.totals?.peak;
    let columns = series.history.columns(series.history.start()?, until, COLUMNS);
    let is_high = |column: &crate::store::Column| {
        column.pressing().and_then(|extent| extent.high.share_of(peak)) > Some(0.98)
    };
    columns.into_iter().flatten().rfind(is_high).map(|column| column.last)
}
