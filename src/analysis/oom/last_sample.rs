//! Which memory ran out, and how full it was just before.

use std::time::Duration;

use crate::analysis::advice::NEARLY_FULL;
use crate::model::oom_text::OomText;
use crate::model::text::{percent, size};
use crate::model::{Failure, Memory, OomCause, Pressure, Timestamp};
use crate::store::{Point, Series, Store};

/// A kill is noticed within this time and a sample. By then its victim's memory may be gone.
const NOTICED_WITHIN: Duration = Duration::from_secs(1);
/// A failure that another process reports, or that is read from the job's output, can be this old.
const REPORTED_WITHIN: Duration = Duration::from_secs(20);
/// How finely such a stretch is searched.
const COLUMNS: usize = 512;

/// What is known of an OOM or a death.
pub struct SampleSearch<'a> {
    pub time: Timestamp,
    pub cause: Option<OomCause>,
    pub failure: &'a Failure,
    pub text: &'a OomText,
}

/// A point, and whether it is a sample rather than the top of a stretch that was thinned away.
type FoundSample = Option<(Point, bool)>;

/// The series of the memory that ran out, and its point from just before the failure.
/// `last` is the last sample of `series`, which reported the event.
pub fn find<'a>(
    search: &SampleSearch,
    last: Option<Point>,
    series: &'a Series,
    store: &'a Store,
) -> (&'a Series, FoundSample) {
    let time = search.time;
    let own = last.map(|point| (point, true)).or_else(|| series.history.at(time));
    let beside = |memories: &'static [Memory]| beside(series, memories, time, store);
    let found = match search.cause {
        None => None,
        Some(OomCause::Shm) => beside(&[Memory::Shm]).map(|shm| (shm, fullest(shm, time, REPORTED_WITHIN))),
        Some(OomCause::Host) => {
            let address_space =
                beside(&[Memory::AddressSpace]).and_then(|space| address_space(search, space));
            address_space.or_else(|| host(search, series, beside(&[Memory::Host, Memory::Cpu])))
        }
        // A log's OOM has been placed on its card already.
        Some(OomCause::Device) if series.origin.is_import() && series.latest.is_some() => None,
        Some(OomCause::Device) => device(search, series, store),
    };
    let is_its_kind = match search.cause {
        None => true,
        Some(OomCause::Device) => !series.origin.device.is_host(),
        Some(OomCause::Host) => series.origin.device.is_host() || series.origin.device.backend == "cpu",
        Some(OomCause::Shm) => series.origin.device.memory == Memory::Shm,
    };
    found.unwrap_or((series, own.filter(|_| is_its_kind)))
}

/// The line of evidence for what [`find`] gave.
pub fn describe(series: &Series, last: Point, is_exact: bool) -> String {
    let device = &series.origin.device;
    if !is_exact {
        return format!("Around that time, {} had up to {} in use", device.label(), size(last.pressing()));
    }
    let limit = last.limit.map(|limit| {
        let source = device.limit_name(&series.extras).map(|source| format!(", limit: {source}"));
        format!(" of {limit} ({}{})", percent(last.share()), source.unwrap_or_default())
    });
    let cached = last.reserved.zip(last.pressing()).map(|(reserved, live)| reserved.saturating_sub(live));
    let cached = cached.filter(|cached| cached.0 > 0 && !device.is_host());
    format!(
        "Last sample of {}: {} in use{}{}",
        device.label(),
        size(last.pressing()),
        limit.unwrap_or_default(),
        cached.map(|cached| format!(", and {cached} cached")).unwrap_or_default()
    )
}

/// The series of that host which were being sampled at `time`.
fn sampled<'a>(series: &'a Series, time: Timestamp, store: &'a Store) -> impl Iterator<Item = &'a Series> {
    store.all().iter().filter(move |other| {
        other.latest.is_some()
            && other.origin.host == series.origin.host
            && (other.origin.run.is_none() || other.origin.run == series.origin.run)
            && other.first_event <= time
            && time.since(other.last_event) <= REPORTED_WITHIN + other.interval()
    })
}

fn beside<'a>(
    series: &'a Series,
    memories: &[Memory],
    time: Timestamp,
    store: &'a Store,
) -> Option<&'a Series> {
    let watched = sampled(series, time, store).filter(|other| memories.contains(&other.origin.device.memory));
    watched.max_by_key(|other| (other.origin.session == series.origin.session, other.first_event))
}

/// A `ulimit` refuses a request, and never kills.
fn address_space<'a>(search: &SampleSearch, space: &'a Series) -> Option<(&'a Series, FoundSample)> {
    let last = fullest(space, search.time, NOTICED_WITHIN);
    (!search.failure.was_killed() && !search.text.is_kill).then_some((space, last))
}

/// The cgroup or the RAM, which others fill too. Only the job's own series counts its swap.
fn host<'a>(
    search: &SampleSearch,
    series: &'a Series,
    host: Option<&'a Series>,
) -> Option<(&'a Series, FoundSample)> {
    let time = search.time;
    let before = |series: &'a Series| {
        let recent = fullest(series, time, NOTICED_WITHIN);
        let is_high = |found: &FoundSample| Pressure::at(share(*found)) >= Pressure::High;
        let earlier =
            (search.text.is_kill && !is_high(&recent)).then(|| fullest(series, time, REPORTED_WITHIN));
        (series, earlier.filter(is_high).unwrap_or(recent))
    };
    let host = before(host?);
    let own = Some(series).filter(|series| series.origin.device.memory == Memory::Tree).map(before);
    // A dashboard of the whole machine has the RAM's series, and not that of the job's cgroup.
    let has_own_limit = |(tree, found): &(&Series, FoundSample)| {
        let limit = |found: FoundSample| found?.0.limit;
        limit(*found) != limit(host.1)
            && share(*found)
                > share(host.1).min(if tree.extras.swap_limit.is_some() { NEARLY_FULL } else { 1.0 })
    };
    Some(own.filter(has_own_limit).unwrap_or(host))
}

/// Another device than that of `series`, if there is reason to take one.
fn device<'a>(
    search: &SampleSearch,
    series: &'a Series,
    store: &'a Store,
) -> Option<(&'a Series, FoundSample)> {
    let time = search.time;
    let devices = || sampled(series, time, store).filter(|other| !other.origin.device.is_host());
    if series.origin.device.is_host() {
        // No probe saw it, so neither its time nor the job's numbers for the cards are known.
        let cards = devices().map(|card| (card, fullest(card, time, REPORTED_WITHIN)));
        let card = cards.max_by(|a, b| share(a.1).total_cmp(&share(b.1)))?;
        return (devices().count() == 1 || share(card.1) > NEARLY_FULL).then_some(card);
    }
    let is_named = |other: &Series| {
        let device = &other.origin.device;
        Some(device.local_index.map_or(device.id, i32::from)) == search.text.figures.device
    };
    let named = devices().find(|other| other.origin.session == series.origin.session && is_named(other));
    named.filter(|_| !is_named(series)).map(|other| (other, other.history.at(time)))
}

/// The fullest point of `span` and one interval up to `time`, or else the last before those.
fn fullest(series: &Series, time: Timestamp, span: Duration) -> FoundSample {
    let columns = series.history.columns(time.minus(span + series.interval()), time, COLUMNS);
    let tops = columns.into_iter().flatten().filter_map(|column| {
        let (point, is_exact) = series.history.at(column.last.min(time))?;
        let (allocated, used) = (column.allocated(), column.used());
        let [allocated, used] = [allocated, used].map(|extent| Some(extent?.high));
        Some((Point { allocated, used, ..point }, is_exact))
    });
    let order = |found: &(Point, bool)| (found.0.share(), found.0.pressing());
    let top = tops.max_by(|a, b| order(a).partial_cmp(&order(b)).unwrap_or(std::cmp::Ordering::Equal));
    top.or_else(|| series.history.at(time))
}

fn share(found: FoundSample) -> f64 {
    found.and_then(|(point, _)| point.share()).unwrap_or(0.0)
}

#[cfg(test)]
mod tests;
