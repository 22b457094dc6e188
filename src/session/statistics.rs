//! The figures that an embedding program asks for.

use std::time::Duration;

use super::Tracked;
use crate::model::{Bytes, Timestamp};
use crate::store::Series;

const MAX_TIMELINE_POINTS: u32 = 100_000;

/// A session's figures so far.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// Each device, the fullest first.
    pub devices: Vec<DeviceStatistics>,
    /// How many warning and critical alerts were raised.
    pub alerts: u64,
    /// The time from the first event to the last.
    pub duration: Duration,
    /// How many events can still be polled.
    pub retained_events: usize,
    /// How many were evicted to make room.
    pub dropped_events: u64,
    /// How many lines of followed files could not be read.
    pub skipped_lines: u64,
    /// How many cleanups were carried out.
    pub cleanups: u64,
    /// How many times the sink began a new segment.
    pub sink_rollovers: u64,
    /// How many old segments the sink deleted.
    pub sink_prunings: u64,
}

/// One device's figures: allocated memory where an allocator reports it, else used memory.
/// They are exact over the whole run. `None` is unknown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceStatistics {
    /// The short name, such as `cuda:3`.
    pub device: String,
    /// The rank that reported it.
    pub rank: u32,
    /// The latest sample.
    pub current: Option<Bytes>,
    /// The greatest.
    pub peak: Option<Bytes>,
    /// The mean.
    pub average: Option<Bytes>,
    /// The least.
    pub minimum: Option<Bytes>,
    /// How far it can grow.
    pub limit: Option<Bytes>,
}

impl Statistics {
    pub(super) fn of(tracked: &Tracked) -> Self {
        let device = |series: &Series| DeviceStatistics {
            device: series.origin.device.label(),
            rank: series.origin.identity.rank,
            current: series.reading.pressing(),
            peak: series.totals.map(|totals| totals.peak),
            average: series.totals.map(|totals| totals.average()),
            minimum: series.totals.map(|totals| totals.minimum),
            limit: series.latest.and_then(|latest| latest.limit),
        };
        Self {
            devices: tracked.fullest_first().into_iter().map(device).collect(),
            alerts: tracked.alerts_raised,
            duration: tracked.store.duration(),
            retained_events: tracked.log.retained(),
            dropped_events: tracked.log.dropped(),
            skipped_lines: tracked.skipped_lines,
            cleanups: tracked.watchdog.cleanups,
            sink_rollovers: tracked.sink.rollovers,
            sink_prunings: tracked.sink.prunings,
        }
    }
}

/// One device's history at a chosen interval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timeline {
    /// The short name, such as `cuda:3`.
    pub device: String,
    /// The rank that reported it.
    pub rank: u32,
    /// A point for each interval that has a sample, oldest first.
    pub points: Vec<TimelinePoint>,
}

/// The greatest value of each counter within one interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimelinePoint {
    /// When the interval begins.
    pub time: Timestamp,
    /// Bytes in live tensors.
    pub allocated: Option<Bytes>,
    /// Bytes that the allocator holds.
    pub reserved: Option<Bytes>,
    /// The device's own figure.
    pub used: Option<Bytes>,
}

impl Timeline {
    pub(super) fn of(series: &Series, interval: Duration) -> Self {
        let span = series.history.start().zip(series.latest);
        let points = span.map_or_else(Vec::new, |(start, latest)| {
            let length = latest.time.since(start);
            let interval = interval.clamp(
                length / (MAX_TIMELINE_POINTS - 1) + Duration::from_nanos(1),
                length + Duration::from_secs(1),
            );
            let count = (length.as_nanos() / interval.as_nanos()) as u32 + 1;
            let end = Timestamp(start.plus(interval * count).0 - 1);
            let columns = series.history.columns(start, end, count as usize);
            let point = |(index, column): (u32, Option<crate::store::Column>)| {
                let [allocated, reserved, used] = [column?.allocated(), column?.reserved(), column?.used()]
                    .map(|extent| Some(extent?.high));
                Some(TimelinePoint { time: start.plus(interval * index), allocated, reserved, used })
            };
            (0..).zip(columns).filter_map(point).collect()
        });
        Self { device: series.origin.device.label(), rank: series.origin.identity.rank, points }
    }
}
