//! What the rules go by: an error's own figures, and the samples where it gives none.

use crate::model::oom_text::OomText;
use crate::model::{Bytes, Failure, Finding, Holder, Process, Timestamp};
use crate::store::{Point, Series, Store};

/// A memory that is this full is a sign of trouble.
pub const NEARLY_FULL: f64 = 0.9;

/// What advice is wanted about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    DeviceOom,
    HostOom,
    /// `/dev/shm` ran out, or is nearly full.
    Shm,
    /// A process ended by a signal.
    Death,
    /// An error that is no OOM.
    Error,
    DeviceFull,
    HostFull,
    Fragmented,
    /// Much of a card is taken outside the job's allocator.
    Outside,
}

pub struct Evidence<'a> {
    pub topic: Topic,
    /// The memory in question, and its sample from that moment.
    pub series: &'a Series,
    pub sample: Option<Point>,
    pub store: &'a Store,
    pub time: Timestamp,
    /// What was recorded of an OOM or a death, and what its error says.
    pub failure: Option<&'a Failure>,
    pub text: OomText,
    /// The leak that filled this memory.
    pub leak: Option<&'a Finding>,
}

impl<'a> Evidence<'a> {
    /// What the samples alone say of a moment.
    pub fn at(topic: Topic, series: &'a Series, store: &'a Store, time: Timestamp) -> Self {
        // A peak between two samples has the time of the second.
        let margin = series.interval() / 2;
        let around = series.history.columns(time.minus(margin), time.plus(margin), 1).pop().flatten();
        let peak = around.and_then(|column| column.allocated()).map(|extent| extent.high);
        let sample = series.history.at(time.plus(margin)).map(|(point, _)| point).or(series.latest);
        let sample = sample.map(|point| Point { allocated: point.allocated.max(peak), ..point });
        let text = OomText::default();
        Self { topic, series, sample, store, time, failure: None, text, leak: None }
    }

    pub fn is_oom(&self) -> bool {
        matches!(self.topic, Topic::DeviceOom | Topic::HostOom)
    }

    pub fn was_survived(&self) -> bool {
        self.failure.is_some_and(|failure| failure.recovered)
    }

    /// The processes now, if that is the moment in question. Their table does not say which host it is of.
    pub fn processes(&self) -> &[Process] {
        let (store, series) = (self.store, self.series);
        let is_now = self.failure.is_none() && !store.processes.is_empty() && !store.has_stopped(series);
        let is_its = is_now && store.all().iter().all(|other| other.origin.host == series.origin.host);
        if is_its { &store.processes } else { &[] }
    }

    pub fn requested(&self) -> Option<Bytes> {
        self.failure.and_then(|failure| failure.requested).or(self.text.figures.requested)
    }

    /// The device's size, or the allocator's limit where that is all that is known.
    pub fn capacity(&self) -> Option<Bytes> {
        self.text.figures.capacity.or(self.sample.and(self.series.reading.total)).or(self.limit())
    }

    /// How far the memory could grow.
    pub fn limit(&self) -> Option<Bytes> {
        self.sample?.limit
    }

    /// What the allocator could still get from the driver.
    pub fn free(&self) -> Option<Bytes> {
        let sampled = || {
            let sample = self.sample?;
            Some(sample.limit?.saturating_sub(sample.reserved.or(sample.pressing())?))
        };
        self.text.figures.free.or_else(|| self.failure?.free).or_else(sampled)
    }

    /// By how much the request exceeds what was free.
    pub fn missing(&self) -> Option<Bytes> {
        Some(self.requested()?.saturating_sub(self.free()?))
    }

    /// In live tensors.
    pub fn live(&self) -> Option<Bytes> {
        self.text.figures.allocated.or_else(|| self.sample?.allocated)
    }

    pub fn sampled_cache(&self) -> Option<Bytes> {
        let sample = self.sample?;
        let counted = || sample.reserved?.checked_sub(sample.pressing()?);
        counted().or(self.series.extras.cached.min(sample.used))
    }

    /// What the allocator had cached when it failed. An earlier sample's cache may have been in
    /// use again by then, so only the one that the allocator itself set off will do.
    pub fn cache_at_failure(&self) -> Option<Bytes> {
        let is_from_the_allocator = self.failure.is_some_and(|failure| failure.requested.is_some());
        self.text.figures.cached.or_else(|| self.sampled_cache().filter(|_| is_from_the_allocator))
    }

    /// The other processes on a device, or the job's own on the host. The recorder knows their
    /// names, and the error only their pids.
    pub fn holders(&self) -> &[Holder] {
        let recorded = self.failure.map(|failure| &failure.holders[..]).filter(|list| !list.is_empty());
        recorded.unwrap_or(&self.text.figures.others)
    }

    /// What other processes hold of a device.
    pub fn held_by_others(&self) -> Option<Bytes> {
        self.text.figures.held_by_others().or_else(|| total(self.holders()))
    }

    /// What is taken on a device outside the allocator, where nothing tells whose that is.
    pub fn unattributed(&self) -> Option<Bytes> {
        let figures = &self.text.figures;
        let sampled = || self.sample?.used?.checked_sub(self.sample?.reserved?);
        let told = || figures.capacity?.checked_sub(figures.free?)?.checked_sub(figures.allocated?);
        sampled().or_else(told).filter(|_| figures.own.is_none())
    }

    /// The memory fraction as a size, if it is below the device's size.
    pub fn cap(&self) -> Option<Bytes> {
        let cap = self.text.figures.allowed.or(self.sample.and(self.series.extras.cap))?;
        let is_told = self.text.figures.allowed.is_some();
        let share = cap.share_of(self.capacity()?)?;
        (share < if is_told { 1.0 } else { NEARLY_FULL }).then_some(cap)
    }

    /// Whether it is the memory fraction that stops the job, while the device has room.
    pub fn is_capped(&self) -> bool {
        let Some(cap) = self.cap() else { return false };
        match (self.requested(), self.text.figures.free) {
            (Some(requested), Some(free)) => requested <= free,
            (Some(requested), None) => {
                self.limit() == Some(cap) && self.capacity().is_some_and(|all| requested.0 <= all.0 - cap.0)
            }
            (None, _) => !self.is_oom() && self.limit() == Some(cap),
        }
    }

    /// Whether `bytes` is a tenth of the device or more, and would have been enough for the request.
    /// With no request to go by, the device must have had less than that left.
    pub fn is_decisive(&self, bytes: Bytes) -> bool {
        let is_enough = match self.missing() {
            Some(missing) => bytes >= missing,
            None => self.free().is_some_and(|free| bytes >= free),
        };
        is_enough && self.capacity().is_some_and(|all| bytes.0 >= all.0 / 10)
    }

    pub fn is_jax(&self) -> bool {
        let series = self.series;
        self.text.is_xla
            || series.extras.largest_free.is_some()
            || series.extras.largest_allocation.is_some()
            || series.origin.is_from_jax()
    }
}

pub fn total<'a>(holders: impl IntoIterator<Item = &'a Holder>) -> Option<Bytes> {
    holders.into_iter().map(|holder| holder.bytes).reduce(Bytes::saturating_add)
}

/// `python (pid 7) 6.0 GiB, pid 9 1.0 GiB and 3 more`.
pub fn list(holders: &[Holder]) -> String {
    const NAMED: usize = 3;
    let named: Vec<_> = holders.iter().take(NAMED).map(|held| format!("{held} {}", held.bytes)).collect();
    match holders.len().saturating_sub(NAMED) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
