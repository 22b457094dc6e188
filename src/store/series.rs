//! One memory as one session saw it: its history, latest state and exact whole-run figures.

use std::sync::Arc;
use std::time::Duration;

use super::history::{History, Point};
use crate::model::{
    Bytes, Event, EventKind, Extras, Health, Now, Origin, Process, Reading, SeriesId, Timestamp,
};

/// A step back this large is the clock being set. A smaller one is two threads writing.
const CLOCK_STEP: Duration = Duration::from_secs(5);
/// The Python package holds records back this long before it writes them.
const PACKAGE_FLUSH: Duration = Duration::from_secs(2);

/// The greatest value of each counter, over events of every type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peaks {
    pub allocated: Option<Bytes>,
    pub reserved: Option<Bytes>,
    pub used: Option<Bytes>,
}

/// Exact figures of [`Reading::pressing`] over every point, whatever was thinned away.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub points: u64,
    pub minimum: Bytes,
    pub peak: Bytes,
    pub peak_time: Timestamp,
    peak_limit: Option<Bytes>,
    sum: u128,
}

impl Totals {
    pub fn average(&self) -> Bytes {
        Bytes((self.sum / u128::from(self.points)) as u64)
    }
}

/// What a series says of the present. Whatever it has stopped giving is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Current {
    pub point: Option<Point>,
    pub reading: Reading,
    pub extras: Extras,
    pub fragmentation: Option<f64>,
}

impl Current {
    /// How full it is, where 1 is the limit.
    pub fn share(&self) -> Option<f64> {
        self.point?.share()
    }
}

#[derive(Debug)]
pub struct Series {
    pub id: SeriesId,
    /// The origin of its latest point.
    pub origin: Arc<Origin>,
    pub history: History,
    /// Its latest point, and the full counters behind it.
    pub latest: Option<Point>,
    pub reading: Reading,
    pub extras: Extras,
    pub peaks: Peaks,
    pub totals: Option<Totals>,
    pub health: Health,
    /// Why it is not healthy.
    pub error: Option<String>,
    /// The least and greatest time of its events.
    pub first_event: Timestamp,
    pub last_event: Timestamp,
    pub(super) session: usize,
    /// Its device, whichever session saw it.
    pub(super) place: usize,
    /// When its latest point arrived by the steady clock, and how old that point then was.
    heard: (Duration, Duration),
    /// The usual time between points, as measured.
    pace: Duration,
    gap_pending: bool,
}

impl Series {
    pub(super) fn new(id: SeriesId, session: usize, place: usize, origin: Arc<Origin>) -> Self {
        Self {
            id,
            pace: origin.interval,
            origin,
            history: History::new(),
            latest: None,
            reading: Reading::default(),
            extras: Extras::default(),
            peaks: Peaks::default(),
            totals: None,
            health: Health::Healthy,
            error: None,
            first_event: Timestamp(i64::MAX),
            last_event: Timestamp(i64::MIN),
            session,
            place,
            heard: (Duration::ZERO, Duration::ZERO),
            gap_pending: false,
        }
    }

    /// Whether it deserves a row: it has been measured, or is known to be failing.
    pub fn has_figures(&self) -> bool {
        self.latest.is_some() || self.health != Health::Healthy
    }

    /// Its latest figures, as far as they hold: what a device said before it failed does not.
    pub fn current(&self) -> Current {
        if self.health == Health::Unhealthy {
            return Current::default();
        }
        let point = self.latest.filter(|_| self.reading.pressing().is_some());
        let fragmentation = point.and(self.fragmentation()).map(|found| found.value);
        Current { point, reading: self.reading, extras: self.extras, fragmentation }
    }

    /// The time between its points: as configured, or as measured where that is longer.
    pub fn interval(&self) -> Duration {
        self.origin.interval.max(self.pace)
    }

    /// How old its latest point is. Setting the clock does not change this.
    pub fn age(&self, now: Now) -> Option<Duration> {
        self.latest.map(|_| now.steady.saturating_sub(self.heard.0) + self.heard.1)
    }

    /// Whether its figures are more than three intervals overdue.
    pub fn is_stale(&self, now: Now) -> bool {
        let delay = if self.origin.is_ours() { Duration::from_millis(250) } else { PACKAGE_FLUSH };
        self.age(now).is_some_and(|age| age > 3 * self.interval() + delay)
    }

    /// The limit that held at its peak. Neighbours on the card move it.
    pub fn limit_at_peak(&self) -> Option<Bytes> {
        self.totals?.peak_limit.or(self.latest?.limit)
    }

    /// How full it was at its peak, where 1 is the limit of that moment.
    pub fn peak_share(&self) -> Option<f64> {
        self.totals?.peak.share_of(self.limit_at_peak()?)
    }

    /// From 0 (none) to 1, where the allocator gives the figures.
    pub fn fragmentation(&self) -> Option<Fragmentation> {
        if let Some(largest) = self.extras.largest_free.filter(|largest| largest.0 > 0) {
            let free = self.latest?.limit?.checked_sub(self.reading.allocated?)?;
            return Some(Fragmentation {
                value: (1.0 - largest.share_of(free)?).max(0.0),
                by_largest_block: true,
            });
        }
        let value = self.reading.inactive?.share_of(self.reading.pool()?)?.min(1.0);
        Some(Fragmentation { value, by_largest_block: false })
    }

    /// The mean allocation over the largest one.
    pub fn allocation_efficiency(&self) -> Option<f64> {
        let mean = self.reading.allocated?.0.checked_div(self.extras.allocations?)?;
        Bytes(mean).share_of(self.extras.largest_allocation?)
    }

    pub(super) fn record(&mut self, event: &Event, now: Now, live: bool) -> Option<Point> {
        let reading = &event.reading;
        self.first_event = self.first_event.min(event.time);
        self.last_event = self.last_event.max(event.time);
        self.peaks = Peaks {
            allocated: self.peaks.allocated.max(reading.allocated),
            reserved: self.peaks.reserved.max(reading.reserved),
            used: self.peaks.used.max(reading.used),
        };
        match event.kind {
            EventKind::CollectorDegraded => self.degrade(event),
            // A device that answers, but not about its memory, has no figure to show.
            EventKind::Sample if event.origin.is_ours() && reading.pressing().is_none() => {
                (self.reading, self.gap_pending) = (*reading, true);
                self.extras = event.extras.as_deref().copied().unwrap_or_default();
            }
            EventKind::CollectorRecovered => (self.health, self.error) = (Health::Healthy, None),
            _ => {}
        }
        let pressing = reading.pressing().filter(|_| event.kind.is_measurement())?;
        // Our own alerts quote the last sample, which may be long past.
        if event.severity.is_some() && event.origin.is_ours() || self.repeats_tick(event) {
            return None;
        }
        let age = if live { Duration::ZERO } else { now.wall.since(event.time) };
        self.heard = (now.steady, age);
        Some(self.add_point(event, pressing))
    }

    fn degrade(&mut self, event: &Event) {
        let metadata = event.metadata.parse();
        let text = |key: &str| metadata.get(key)?.as_str();
        let partial = text("collector_health_status") == Some("degraded");
        self.health = if partial { Health::Degraded } else { Health::Unhealthy };
        self.error = text("collector_last_error").or(event.context()).map(Process::mask_secrets);
        self.gap_pending |= !partial;
    }

    /// The package writes up to six records for one tick, all with the same counters.
    fn repeats_tick(&self, event: &Event) -> bool {
        let tick =
            if self.origin.interval.is_zero() { Duration::from_millis(5) } else { self.origin.interval / 4 };
        event.reading == self.reading
            && self.latest.is_some_and(|latest| event.time.0.abs_diff(latest.time.0) < tick.as_nanos() as u64)
    }

    fn add_point(&mut self, event: &Event, pressing: Bytes) -> Point {
        let (time, after_gap) = self.place_in_time(event.time);
        let reading = event.reading;
        let point = Point {
            time,
            allocated: reading.allocated,
            reserved: reading.pool(),
            used: reading.used,
            limit: event.limit(),
            after_gap,
        };
        self.extras = event.extras.as_deref().copied().unwrap_or_default();
        let between =
            self.extras.interval_peak.filter(|&peak| peak > pressing && reading.allocated.is_some());
        if let Some(peak) = between {
            let reserved = point.reserved.map(|reserved| reserved.max(peak));
            self.history.push(&Point { allocated: Some(peak), reserved, ..point });
            self.peaks.allocated = self.peaks.allocated.max(between);
        }
        self.history.push(&Point { after_gap: after_gap && between.is_none(), ..point });

        let top = between.unwrap_or(pressing);
        let totals = self.totals.get_or_insert(Totals {
            points: 0,
            minimum: pressing,
            peak: top,
            peak_time: time,
            peak_limit: point.limit,
            sum: 0,
        });
        totals.points += 1;
        totals.sum += u128::from(pressing.0);
        totals.minimum = totals.minimum.min(pressing);
        if top > totals.peak {
            (totals.peak, totals.peak_time, totals.peak_limit) = (top, time, point.limit);
        }
        if !Arc::ptr_eq(&self.origin, &event.origin) {
            self.origin = Arc::clone(&event.origin);
        }
        (self.latest, self.reading) = (Some(point), reading);
        point
    }

    /// Keeps history in order whatever the clock does, and notices gaps.
    fn place_in_time(&mut self, time: Timestamp) -> (Timestamp, bool) {
        let failed = std::mem::take(&mut self.gap_pending);
        let Some(previous) = self.latest.map(|latest| latest.time) else { return (time, false) };
        if previous.since(time) > CLOCK_STEP {
            let step = previous.since(time) + self.interval();
            self.history.shift_back(step);
            if let Some(totals) = &mut self.totals {
                totals.peak_time = totals.peak_time.minus(step);
            }
            return (time, true);
        }
        let (elapsed, usual) = (time.since(previous), self.interval());
        let overdue = !usual.is_zero() && elapsed > 3 * usual + Duration::from_millis(500);
        let (pace, seen) = (self.pace.as_nanos() as u64, elapsed.as_nanos() as u64);
        // One long gap barely moves the pace; a source that is always slow soon sets it.
        self.pace = Duration::from_nanos(if pace == 0 {
            seen
        } else {
            pace - pace / 8 + seen.min(pace.saturating_mul(4)) / 8
        });
        (time.max(previous), failed || overdue)
    }
}

/// How much of an allocator's free memory cannot serve a large request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fragmentation {
    pub value: f64,
    /// JAX's measure, which has a level of its own, rather than PyTorch's.
    pub by_largest_block: bool,
}
