//! One process with a probe: its devices and phases, turned into events.

use std::sync::Arc;
use std::time::Duration;

use super::cards::Cards;
use super::journal::Journal;
use crate::format::probe::{Counters, DeviceFacts, PhaseChange};
use crate::model::{
    Bytes, Device, Event, EventKind, Extras, Identity, Origin, PhaseScope, Reading, Timestamp,
};
use crate::source::{Feed, Update};

const COLLECTOR: &str = "stormlog_tui.probe";
const MOST_DEVICES: usize = 256;
const MOST_OPEN_PHASES: usize = 1024;

/// One device, as the process's allocator sees it.
pub struct Allocator {
    pub facts: DeviceFacts,
    /// The driver's index, once known.
    pub card: Option<i32>,
    pub device: Device,
    last: Option<Counters>,
    /// When reserved was last seen to have fallen.
    shrank: Timestamp,
}

/// The latest sample of the process's tree, with the process's own anonymous memory at that time.
pub struct HostSample {
    pub event: Event,
    pub anonymous: Option<Bytes>,
}

pub struct Member {
    pub pid: u32,
    pub parent: u32,
    pub identity: Identity,
    pub allocators: Vec<Allocator>,
    pub host: Option<HostSample>,
    /// Keeps the sampler of its own tree running.
    pub sampler: Option<Feed>,
    /// When it connected, and when it last spoke, by the steady clock.
    pub born: Duration,
    pub heard: Duration,
    pub said_bye: bool,
    pub gone: bool,
    /// The probe's id of each phase that is open, in the order of entry.
    open: Vec<(u64, PhaseScope)>,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.sampler.iter().for_each(Feed::close);
    }
}

impl Member {
    pub fn new(pid: u32, parent: u32, identity: Identity, now: Duration) -> Self {
        let (allocators, open) = (Vec::new(), Vec::new());
        let (born, heard, said_bye, gone) = (now, now, false, false);
        Self {
            pid,
            parent,
            identity,
            allocators,
            host: None,
            sampler: None,
            born,
            heard,
            said_bye,
            gone,
            open,
        }
    }

    pub fn add_device(&mut self, facts: DeviceFacts) {
        if self.allocators.len() == MOST_DEVICES
            || self.allocators.iter().any(|known| known.facts.key == facts.key)
        {
            return;
        }
        // Two frameworks in one process can both have a device 0, and an id names one series.
        let taken = |id: &i32| self.allocators.iter().any(|known| known.device.id == *id);
        let id = (i32::from(facts.index)..).step_by(1000).find(|id| !taken(id)).unwrap_or_default();
        let device = Device {
            id,
            backend: facts.backend.clone(),
            label: (id != i32::from(facts.index)).then(|| facts.key.clone()),
            name: facts.name.clone(),
            uuid: facts.uuid.clone(),
            unified: facts.backend == "mps",
            ..Device::default()
        };
        self.allocators.push(Allocator { facts, card: None, device, last: None, shrank: Timestamp(0) });
    }

    pub fn join(&mut self, cards: &Cards) {
        let only = self.allocators.len() == 1;
        for allocator in self.allocators.iter_mut().filter(|allocator| allocator.card.is_none()) {
            allocator.card = cards.find(&allocator.facts, self.pid, only);
            let Some(card) = allocator.card.and_then(|card| cards.latest(card)) else { continue };
            let (driver, device) = (&card.origin.device, &mut allocator.device);
            let name = driver.name.clone().or(device.name.take());
            let place = (driver.id != device.id).then(|| format!("(card {})", driver.id));
            device.name = [name, place].into_iter().flatten().reduce(|name, place| format!("{name} {place}"));
            (device.uuid, device.unified) = (driver.uuid.clone().or(device.uuid.take()), driver.unified);
        }
    }

    /// The origin of one of its devices, or with `None`, of its host memory.
    pub fn origin(&self, allocator: Option<&Allocator>, journal: &mut Journal) -> Arc<Origin> {
        match (allocator, &self.host) {
            (Some(allocator), _) => journal.origin(&allocator.device, COLLECTOR),
            (None, Some(host)) => journal.origin(&host.event.origin.device, COLLECTOR),
            (None, None) => host_origin(journal),
        }
    }

    /// The device with this index in the process, or else the one that holds the most.
    pub fn allocator(&self, index: Option<i32>) -> Option<&Allocator> {
        self.allocators.iter().max_by_key(|allocator| {
            (Some(allocator.facts.index.into()) == index, allocator.last.as_ref().map(|last| last.allocated))
        })
    }

    /// The path of the phase that it entered last and has not left.
    pub fn phase(&self) -> Option<String> {
        self.open.last().map(|(_, scope)| scope.path.join(" / "))
    }

    /// Writes a sample for each device, and gives the index of one whose count of OOMs has risen.
    pub fn sample(
        &mut self,
        time: Timestamp,
        devices: Vec<Counters>,
        cards: &Cards,
        journal: &mut Journal,
        out: &mut Vec<Update>,
    ) -> Option<i32> {
        let mut failed = None;
        for counters in devices {
            let Some(allocator) = self.allocators.iter_mut().find(|known| known.facts.key == counters.key)
            else {
                continue;
            };
            let last = allocator.last.take().unwrap_or_default();
            if counters.reserved < last.reserved {
                allocator.shrank = time;
            }
            if counters.ooms.unwrap_or(0) > last.ooms.unwrap_or(0) {
                failed = Some(allocator.facts.index.into());
            }
            let event = Event::new(time, EventKind::Sample, journal.origin(&allocator.device, COLLECTOR));
            let mut event = allocator.measure(event, &counters, cards);
            // Higher is a new record, and lower follows the job's own reset: both were reached just now.
            let interval_peak = counters.peak_allocated.filter(|peak| Some(*peak) != last.peak_allocated);
            let extras = Extras { interval_peak, ..event.extras.as_deref().copied().unwrap_or_default() };
            event.extras = Some(Arc::new(extras));
            event.change =
                counters.allocated.zip(last.allocated).map(|(new, old)| new.0 as i64 - old.0 as i64);
            allocator.last = Some(counters);
            journal.write(event, out);
        }
        failed
    }

    pub fn change_phase(
        &mut self,
        time: Timestamp,
        change: &PhaseChange,
        cards: &Cards,
        journal: &mut Journal,
        out: &mut Vec<Update>,
    ) {
        let origin = self.origin(self.allocators.first(), journal);
        let event = if change.action == "exit" {
            let Some(at) = self.open.iter().rposition(|(id, _)| *id == change.id) else { return };
            self.open.remove(at).1.exit(journal.next_in_sequence(), time, &origin)
        } else {
            // The exits of these were dropped from a full queue.
            let stale = |scope: &PhaseScope| {
                scope.thread_id == change.thread && scope.path.len() >= change.path.len()
            };
            self.close_phases(time, stale, journal, out);
            if change.path.is_empty() || self.open.len() == MOST_OPEN_PHASES {
                return;
            }
            let parent = self.open.iter().rfind(|(id, _)| Some(*id) == change.parent_id);
            let scope = PhaseScope {
                path: change.path.clone(),
                id: journal.next_in_sequence(),
                parent: parent.map(|(_, scope)| scope.id),
                thread_id: change.thread,
                thread_name: change.thread_name.clone(),
                attributes: change.attributes.clone(),
            };
            let event = scope.enter(time, &origin);
            self.open.push((change.id, scope));
            event
        };
        let event = match self.allocators.first() {
            Some(first) => match change.devices.iter().find(|counters| counters.key == first.facts.key) {
                Some(counters) => first.measure(event, counters, cards),
                None => event,
            },
            None => event.with_reading(self.host_reading(change.anonymous).unwrap_or_default()),
        };
        journal.write(event, out);
    }

    pub fn close_phases(
        &mut self,
        time: Timestamp,
        which: impl Fn(&PhaseScope) -> bool,
        journal: &mut Journal,
        out: &mut Vec<Update>,
    ) {
        while let Some(at) = self.open.iter().rposition(|(_, scope)| which(scope)) {
            let origin = self.origin(self.allocators.first(), journal);
            let exit = self.open.remove(at).1.exit(journal.next_in_sequence(), time, &origin);
            journal.write(exit, out);
        }
    }

    /// The tree's last figures, moved by what the process itself has gained or lost since.
    fn host_reading(&self, anonymous: Option<Bytes>) -> Option<Reading> {
        let host = self.host.as_ref()?;
        let (last, now, then) = (host.event.reading, anonymous?, host.anonymous?);
        let moved = |size: Option<Bytes>| size?.saturating_add(now).checked_sub(then);
        Some(Reading {
            allocated: moved(last.allocated),
            reserved: moved(last.reserved),
            used: moved(last.used),
            ..last
        })
    }
}

/// The origin for host memory that has not been sampled yet.
pub fn host_origin(journal: &mut Journal) -> Arc<Origin> {
    journal.origin(&Device { id: -1, backend: "cpu".to_owned(), ..Device::default() }, COLLECTOR)
}

impl Allocator {
    /// Gives `event` the allocator's counters, and the driver's where they are of the same moment.
    fn measure(&self, event: Event, counters: &Counters, cards: &Cards) -> Event {
        let card = self.card.and_then(|card| cards.latest(card));
        // Free memory from before the cache was emptied would put the limit far too low.
        let shrinking = self.last.as_ref().is_some_and(|last| counters.reserved < last.reserved);
        let fresh = card.filter(|card| {
            let recent =
                event.time.since(card.time) <= 3 * event.origin.interval + Duration::from_millis(500);
            recent && card.time > self.shrank && !shrinking
        });
        let reading = Reading {
            allocated: counters.allocated,
            reserved: counters.reserved,
            active: counters.active,
            inactive: counters.inactive_split,
            used: fresh.and_then(|card| card.reading.used),
            free: fresh.and_then(|card| card.reading.free),
            total: card.and_then(|card| card.reading.total).or(self.facts.total).or(counters.limit),
        };
        let extras = Extras {
            cap: counters.limit,
            largest_free: counters.largest_free,
            largest_allocation: counters.largest_alloc,
            allocations: counters.num_allocs,
            retries: counters.retries,
            approximate: false,
            ..fresh.and_then(|card| card.extras.as_deref().copied()).unwrap_or_default()
        };
        Event { reading, extras: Some(Arc::new(extras)), ..event }
    }
}
