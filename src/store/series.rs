//! One memory as one session saw it: its history, latest state and exact whole-run figures.

use std::sync::Arc;
use std::time::Duration;

use super::history::{History, Point};
use super::succession::Lineage;
use crate::model::{
    Body, Breakdown, Bytes, Cadence, Event, EventKind, Extras, Health, MemorySnapshot, Now, Origin, Process,
    Reading, SeriesId, Timestamp,
};

/// A step back this large is the clock being set. A smaller one is two threads writing.
const CLOCK_STEP: Duration = Duration::from_secs(5);

/// The greatest value of each counter, over events of every type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peaks {
    pub allocated: Option<Bytes>,
    pub reserved: Option<Bytes>,
    pub used: Option<Bytes>,
    /// The most pinned host memory, and how much of it was last cached.
    pub pinned: Option<(Bytes, Option<Bytes>)>,
    /// Of [`Extras::job_used`], with the spikes between samples.
    pub job_used: Option<Bytes>,
}

/// Exact figures of [`Point::pressing`] over every point, whatever was thinned away.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub points: u64,
    pub minimum: Bytes,
    pub peak: Bytes,
    pub peak_time: Timestamp,
    peak_limit: Option<Bytes>,
    peak_step: Option<u64>,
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
    /// What its memory is made of, if its process trains.
    pub breakdown: Option<Arc<Breakdown>>,
    /// What a memory snapshot says of it.
    pub snapshot: Option<Arc<MemorySnapshot>>,
    pub health: Health,
    /// Why it is not healthy.
    pub error: Option<String>,
    /// The least and greatest time of its events.
    pub first_event: Timestamp,
    pub last_event: Timestamp,
    pub(super) session: usize,
    pub(super) lineage: Lineage,
    /// When its latest point arrived by the steady clock, and how old that point then was.
    arrival: (Duration, Duration),
    /// The usual time between points, as measured.
    pace: Duration,
    gap_pending: bool,
}

impl Series {
    pub(super) fn new(id: SeriesId, session: usize, lineage: Lineage, origin: Arc<Origin>) -> Self {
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
            breakdown: None,
            snapshot: None,
            health: Health::Healthy,
            error: None,
            first_event: Timestamp(i64::MAX),
            last_event: Timestamp(i64::MIN),
            session,
            lineage,
            arrival: (Duration::ZERO, Duration::ZERO),
            gap_pending: false,
        }
    }

    /// Whether it deserves a row: it has been measured, or is known to be failing.
    pub fn has_figures(&self) -> bool {
        self.latest.is_some() || self.health != Health::Healthy
    }

    /// Whether it exists only because a log told of a failure there.
    pub fn is_only_a_failure(&self) -> bool {
        self.origin.is_log() && self.latest.is_none()
    }

    /// Whether it is the host memory of a rank on a card, which has censuses and failures but no samples.
    pub fn is_unsampled_host_memory(&self) -> bool {
        self.origin.is_ours() && self.origin.device.is_host() && self.latest.is_none()
    }

    /// Whether it is a card as the driver sees it, outside any run.
    pub fn is_of_the_driver(&self) -> bool {
        self.origin.run.is_none() && !self.origin.device.is_host() && self.peaks.allocated.is_none()
    }

    /// Whether it is a limit on host memory that holds for one Slurm job alone.
    pub fn is_a_jobs_own_limit(&self) -> bool {
        self.extras.job_used.is_some() && self.origin.device.limit_source.as_deref() != Some("ram")
    }

    /// Whether it is a card that computes nothing and holds next to nothing.
    pub fn is_idle(&self) -> bool {
        let is_empty = self.latest.and_then(|latest| latest.share()).is_some_and(|share| share < 0.005);
        self.is_of_the_driver() && self.extras.busy_percent == Some(0) && is_empty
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
        self.latest.map(|_| now.steady.saturating_sub(self.arrival.0) + self.arrival.1)
    }

    /// How old its latest point was when it was read. Zero if it came live.
    pub fn age_on_arrival(&self) -> Duration {
        self.arrival.1
    }

    pub fn cadence(&self) -> Cadence {
        Cadence { interval: self.interval(), is_buffered: !self.origin.is_ours() }
    }

    pub fn is_stale(&self, now: Now) -> bool {
        self.age(now).is_some_and(|age| age > self.cadence().stale())
    }

    /// The limit that held at its peak. Neighbours on the card move it.
    pub fn limit_at_peak(&self) -> Option<Bytes> {
        self.totals?.peak_limit.or(self.latest?.limit)
    }

    /// How many steps had ended by `time`. Only the present and the peak are remembered.
    pub fn step_at(&self, time: Timestamp) -> Option<u64> {
        let totals = self.totals?;
        match self.latest?.time.since(time) {
            _ if totals.peak_time.distance_to(time) < self.interval() / 2 => totals.peak_step,
            ago if ago <= self.interval() => self.extras.step,
            _ => None,
        }
    }

    /// How full it was at its peak, where 1 is the limit of that moment.
    pub fn peak_share(&self) -> Option<f64> {
        self.totals?.peak.share_of(self.limit_at_peak()?)
    }

    /// From 0 (none) to 1, where the allocator gives the figures.
    pub fn fragmentation(&self) -> Option<Fragmentation> {
        if let Some(largest) = self.extras.largest_free.filter(|largest| largest.0 > 0) {
            let free =
                self.latest?.limit?.checked_sub(self.reading.allocated.and(self.latest?.pressing())?)?;
            return Some(Fragmentation {
                value: (1.0 - largest.share_of(free)?).max(0.0),
                by_largest_block: true,
            });
        }
        let value = self.reading.inactive?.share_of(self.reading.pool()?)?.min(1.0);
        Some(Fragmentation { value, by_largest_block: false })
    }

    /// A sentence on the most host memory that its process had pinned.
    pub fn pinned_memory(&self) -> Option<String> {
        let (all, cached) = self.peaks.pinned?;
        let cached = cached.filter(|cached| cached.0 > 0).map(|cached| format!(", {cached} of it cached"));
        let who = Some(&self.origin)
            .filter(|origin| origin.identity.world_size > 1)
            .map(|origin| format!(" in {}", origin.subject()));
        Some(format!(
            "PyTorch{} pinned {all} of host memory{}",
            who.unwrap_or_default(),
            cached.unwrap_or_default()
        ))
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
        let pinned = event.extras.as_ref().and_then(|extras| Some((extras.pinned?, extras.pinned_cached)));
        let job_used = event.extras.as_ref().and_then(|extras| {
            let spike =
                extras.interval_peak.zip(reading.allocated).map(|(peak, now)| peak.saturating_sub(now));
            Some(extras.job_used?.saturating_add(spike.unwrap_or(Bytes(0))))
        });
        self.peaks = Peaks {
            job_used: self.peaks.job_used.max(job_used),
            allocated: self.peaks.allocated.max(reading.allocated),
            reserved: self.peaks.reserved.max(reading.reserved),
            used: self.peaks.used.max(reading.used),
            pinned: pinned
                .filter(|(now, _)| self.peaks.pinned.is_none_or(|(most, _)| *now >= most))
                .or(self.peaks.pinned),
        };
        match &event.body {
            Body::Breakdown(breakdown) => self.breakdown = Some(Arc::clone(breakdown)),
            Body::Snapshot(snapshot) => self.snapshot = Some(Arc::clone(snapshot)),
            _ => {}
        }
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
        let pressing = event.taken().filter(|_| event.kind.is_measurement())?;
        // Our own alerts quote the last sample, which may be long past.
        if event.severity.is_some() && event.origin.is_ours() || self.repeats_tick(event) {
            return None;
        }
        let age = if live { Duration::ZERO } else { now.wall.since(event.time) };
        self.arrival = (now.steady, age);
        Some(self.add_point(event, pressing))
    }

    fn degrade(&mut self, event: &Event) {
        let Body::Health(change) = &event.body else { return };
        self.health = change.health;
        self.error = change.error.as_deref().or(event.context()).map(Process::mask_secrets);
        self.gap_pending |= change.health != Health::Degraded;
    }

    /// The package writes up to six records for one tick, all with the same counters.
    fn repeats_tick(&self, event: &Event) -> bool {
        let tick =
            if self.origin.interval.is_zero() { Duration::from_millis(5) } else { self.origin.interval / 4 };
        let is_news = event.extras.as_ref().is_some_and(|extras| {
            extras.interval_peak.is_some_and(|peak| Some(peak) != self.extras.interval_peak)
                || extras.set_aside != self.extras.set_aside
        });
        event.reading == self.reading
            && !is_news
            && self.latest.is_some_and(|latest| event.time.0.abs_diff(latest.time.0) < tick.as_nanos() as u64)
    }

    fn add_point(&mut self, event: &Event, pressing: Bytes) -> Point {
        let (time, after_gap) = self.place_in_time(event.time);
        let reading = event.reading;
        self.extras = event.extras.as_deref().copied().unwrap_or_default();
        let point = Point {
            time,
            allocated: reading.allocated,
            reserved: reading.pool(),
            used: reading.used,
            limit: event.limit(),
            set_aside: self.extras.set_aside,
            busy_percent: self.extras.busy_percent.map(|busy| busy.min(100) as u8),
            after_gap,
        };
        let between = self.peak_before(&point);
        if let Some(peak) = &between {
            self.history.push(peak);
            self.peaks.allocated = self.peaks.allocated.max(peak.allocated);
            self.peaks.reserved = self.peaks.reserved.max(peak.reserved);
            self.peaks.used = self.peaks.used.max(peak.used);
        }
        self.history.push(&Point { after_gap: after_gap && between.is_none(), ..point });

        let top = between.and_then(|peak| peak.pressing()).map_or(pressing, |peak| peak.max(pressing));
        let totals = self.totals.get_or_insert(Totals {
            points: 0,
            minimum: pressing,
            peak: top,
            peak_time: time,
            peak_limit: point.limit,
            peak_step: self.extras.step,
            sum: 0,
        });
        totals.points += 1;
        totals.sum += u128::from(pressing.0);
        totals.minimum = totals.minimum.min(pressing);
        if top > totals.peak {
            (totals.peak, totals.peak_time, totals.peak_limit) = (top, time, point.limit);
            totals.peak_step = self.extras.step;
        }
        if !Arc::ptr_eq(&self.origin, &event.origin) {
            self.origin = Arc::clone(&event.origin);
        }
        (self.latest, self.reading) = (Some(point), reading);
        point
    }

    /// The peak between the latest point and the next, where the source tells of one.
    fn peak_before(&self, next: &Point) -> Option<Point> {
        let peak = self.extras.interval_peak?;
        let rise = peak.checked_sub(next.allocated?).filter(|rise| rise.0 > 0)?;
        let (reserved, used) = if self.origin.device.is_host() {
            (
                next.reserved.map(|reserved| reserved.saturating_add(rise)),
                next.used.map(|used| used.max(peak)),
            )
        } else {
            (next.reserved.map(|reserved| reserved.max(peak)), next.used)
        };
        // What was set aside since the last point may be the very memory that the peak used.
        let set_aside = next.set_aside.min(self.latest.and_then(|latest| latest.set_aside));
        let room = reserved.or(next.limit).map(|whole| whole.saturating_sub(peak));
        Some(Point { allocated: Some(peak), reserved, used, set_aside: set_aside.min(room), ..*next })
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
        let overdue = !usual.is_zero() && elapsed > Cadence::every(usual).gap();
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
