//! One device as a process's allocator sees it, joined with the driver's view of its card.

use std::sync::Arc;

use super::cards::Cards;
use super::outside::OutsideAllocator;
use super::training::Training;
use crate::analysis::batch::Room;
use crate::format::probe::{Counters, DeviceFacts};
use crate::model::{Bytes, Cadence, Device, Event, Extras, Reading, Timestamp};

pub struct Allocator {
    pub facts: DeviceFacts,
    /// The driver's index, once known.
    pub card: Option<i32>,
    pub device: Device,
    pub last: Option<Counters>,
    /// When the process last said that it had no such device.
    unused_at: Option<Timestamp>,
    outside: OutsideAllocator,
    /// The peak counter at the last sample or phase mark.
    pub marked_peak: Option<Bytes>,
    pub training: Training,
}

/// What a context and the libraries are taken to hold, until that has been measured.
const USUAL_CONTEXT: Bytes = Bytes::mib(700);

impl Allocator {
    pub fn new(facts: DeviceFacts, unused_at: Option<Timestamp>) -> Self {
        let device = Device {
            backend: facts.backend.clone(),
            name: facts.name.clone(),
            uuid: facts.uuid.clone(),
            unified: facts.backend == "mps",
            ..Device::default()
        };
        Self {
            facts,
            card: None,
            device,
            last: None,
            unused_at,
            outside: OutsideAllocator::default(),
            marked_peak: None,
            training: Training::default(),
        }
    }

    /// Names the device after the card with this index, which is sure only once it is joined.
    /// Two frameworks in one process can share a card, and an id names one series.
    pub fn place_on(&mut self, card: i32, cards: &Cards, taken: &[i32]) {
        let driver = cards.latest(card).map(|event| &event.origin.device);
        let (device, facts) = (&mut self.device, &self.facts);
        if let Some(driver) = driver.filter(|_| self.card.is_some() || facts.backend == "gpu") {
            (device.backend, device.label) = (driver.backend.clone(), driver.label.clone());
        }
        device.id = (card..).step_by(1000).find(|id| !taken.contains(id)).unwrap_or_default();
        if device.id != card {
            device.label = Some(format!("{}:{}:{card}", facts.framework(), facts.backend));
        }
        device.local_index = Some(facts.index).filter(|index| i32::from(*index) != card);
    }

    pub fn join(&mut self, card: i32, cards: &Cards, taken: &[i32]) {
        let Some(driver) = cards.latest(card).map(|event| &event.origin.device) else { return };
        self.card = Some(card);
        self.place_on(card, cards, taken);
        let device = &mut self.device;
        device.name = driver.name.clone().or(device.name.take());
        (device.uuid, device.unified) = (driver.uuid.clone().or(device.uuid.take()), driver.unified);
        if let Some(time) = self.unused_at {
            self.outside = OutsideAllocator::since(time, cards.used_at(card, time));
        }
    }

    /// Whether its counters include memory that the job has given back to the driver.
    pub fn counts_unmapped_memory(&self) -> bool {
        self.outside.has_unmapped && !self.device.unified
    }

    pub fn room(&self, cards: &Cards) -> Room {
        let driver =
            self.card.and_then(|card| cards.latest(card)).map(|card| card.reading).unwrap_or_default();
        let usable =
            driver.used.zip(driver.free).map(|(used, free)| used.saturating_add(free)).or(self.facts.total);
        let outside = self.outside.estimate.filter(|_| self.outside.is_measured);
        let taken =
            outside.unwrap_or(self.outside.estimate.unwrap_or(Bytes(0)).saturating_add(USUAL_CONTEXT));
        let last = self.last.as_ref();
        let limits = [usable.map(|usable| usable.saturating_sub(taken)), last.and_then(|last| last.limit)];
        Room {
            limit: limits.into_iter().flatten().min(),
            outside,
            unused: last.and_then(|last| last.peak_reserved?.checked_sub(last.peak_allocated?)),
        }
    }

    /// Gives `event` the allocator's counters and the driver's figures, as of one moment.
    pub fn measure(&mut self, event: Event, counters: &Counters, cards: &Cards) -> Event {
        let card = self.card.and_then(|card| cards.latest(card));
        let total = card.and_then(|card| card.reading.total).or(self.facts.total).or(counters.limit);
        let gap = Cadence::every(event.origin.interval).gap();
        let recent = card.filter(|card| event.time.since(card.time) <= gap);
        let driver = recent.map(|card| card.reading).unwrap_or_default();
        if let Some(used) = recent.and_then(|card| Some((card.time, card.reading.used?))) {
            self.outside.update(event.time, counters, used);
        }
        let reserved_beyond_the_card =
            card.is_some() && counters.ever_reserved.and(counters.reserved) > total;
        self.outside.has_unmapped |= total.is_some() && reserved_beyond_the_card;

        let own_cache =
            counters.reserved.zip(counters.allocated).map(|(pool, live)| pool.saturating_sub(live));
        let unknown = Counters::default();
        let counters = if self.counts_unmapped_memory() { &unknown } else { counters };
        let (used, free) = self.used_and_free(counters, &driver, total);
        let reading = Reading {
            allocated: counters.allocated,
            reserved: counters.reserved,
            active: counters.active,
            // Expandable segments have no split blocks, whatever their holes.
            inactive: counters.inactive_split.filter(|_| !counters.expandable),
            used,
            free,
            total,
        };
        let cached = reading.pool().zip(reading.allocated).map(|(pool, live)| pool.saturating_sub(live));
        let is_in_pool = self.facts.framework() == "torch";
        let extras = Extras {
            cap: counters.limit,
            // A graph's share of the pool was measured a while ago.
            set_aside: if is_in_pool { counters.set_aside.min(cached) } else { counters.set_aside }
                .filter(|bytes| bytes.0 > 0),
            cached: own_cache.filter(|_| self.counts_unmapped_memory()),
            expandable_segments: counters.expandable,
            pinned: counters.pinned,
            pinned_cached: counters.pinned_cached,
            largest_free: counters.largest_free,
            largest_allocation: counters.largest_alloc,
            allocations: counters.num_allocs,
            retries: counters.retries,
            approximate: false,
            ..recent.and_then(|card| card.extras.as_deref().copied()).unwrap_or_default()
        };
        Event { reading, extras: Some(Arc::new(extras)), ..event }
    }

    fn used_and_free(
        &mut self,
        counters: &Counters,
        driver: &Reading,
        total: Option<Bytes>,
    ) -> (Option<Bytes>, Option<Bytes>) {
        let Some(reserved) = counters.reserved else { return (driver.used, driver.free) };
        let usable = driver.used.zip(driver.free).map(|(used, free)| used.saturating_add(free));
        if let Some(free) = counters.free {
            let used = usable.or(total).map(|usable| usable.saturating_sub(free));
            self.outside.estimate = used.map(|used| used.saturating_sub(reserved));
            self.outside.is_measured = true;
            return (used, Some(free));
        }
        let Some((usable, outside)) = usable.zip(self.outside.estimate) else { return (None, None) };
        let used = reserved.saturating_add(outside).min(usable);
        // The limit needs an estimate of free memory, but used is the driver's own figure or unknown.
        (driver.used.filter(|own| *own == used), Some(usable.saturating_sub(used)))
    }
}
