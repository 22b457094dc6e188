//! One process with a probe: its devices and phases, turned into events.

use std::sync::Arc;
use std::time::Duration;

use super::allocator::Allocator;
use super::cards::Cards;
use super::training::Training;
use super::writer::SessionWriter;
use crate::format::probe::{Counters, DeviceFacts, PhaseChange};
use crate::model::{
    Bytes, Device, Event, EventKind, Extras, Identity, Memory, Origin, PhaseScope, Reading, Timestamp,
};
use crate::source::{Feed, Update};

const COLLECTOR: &str = "stormlog_tui.probe";
const MOST_DEVICES: usize = 256;
const MOST_OPEN_PHASES: usize = 1024;

/// The latest sample of the process's tree, with the process's own anonymous memory at that time.
pub struct HostSample {
    pub event: Event,
    pub anonymous: Option<Bytes>,
}

pub struct ProbedProcess {
    pub pid: u32,
    pub parent: u32,
    pub identity: Identity,
    pub allocators: Vec<Allocator>,
    pub host: Option<HostSample>,
    /// Keeps the sampler of its own tree running.
    pub sampler: Option<Feed>,
    /// When it connected, and when its last message came, by the steady clock.
    pub connected: Duration,
    pub last_received: Duration,
    /// The time that its last message bore.
    pub last_sent: Option<Timestamp>,
    pub said_bye: bool,
    pub is_fork_of_rank: bool,
    pub gone: bool,
    /// Why the probe cannot read its allocator.
    pub driver_only: Option<String>,
    /// How many steps it has ended.
    pub step: Option<u64>,
    /// The time of its latest sample.
    sampled_at: Option<Timestamp>,
    /// The probe's id of each phase that is open, in the order of entry.
    open: Vec<(u64, PhaseScope)>,
}

impl Drop for ProbedProcess {
    fn drop(&mut self) {
        self.sampler.iter().for_each(Feed::close);
    }
}

impl ProbedProcess {
    pub fn new(pid: u32, parent: u32, identity: Identity, now: Duration) -> Self {
        let (allocators, open) = (Vec::new(), Vec::new());
        Self {
            pid,
            parent,
            identity,
            allocators,
            host: None,
            sampler: None,
            connected: now,
            last_received: now,
            last_sent: None,
            said_bye: false,
            is_fork_of_rank: false,
            gone: false,
            driver_only: None,
            step: None,
            sampled_at: None,
            open,
        }
    }

    pub fn add_device(&mut self, facts: DeviceFacts, cards: &Cards) {
        if self.allocators.len() == MOST_DEVICES
            || self.allocators.iter().any(|known| known.facts.key == facts.key)
        {
            return;
        }
        let (guess, mut allocator) = (cards.guess(&facts), Allocator::new(facts, self.sampled_at));
        allocator.place_on(guess, cards, &self.ids_except(self.allocators.len()));
        self.allocators.push(allocator);
        self.join_by(cards, |allocator| allocator.facts.uuid.is_some());
    }

    /// Call it with a sample, by which time the process has told of all its devices.
    pub fn join(&mut self, cards: &Cards) {
        self.join_by(cards, |_| true);
    }

    fn join_by(&mut self, cards: &Cards, is_ready: impl Fn(&Allocator) -> bool) {
        for at in 0..self.allocators.len() {
            let allocator = &self.allocators[at];
            if allocator.card.is_some() || !is_ready(allocator) {
                continue;
            }
            let is_alike = |other: &&Allocator| other.facts.framework() == allocator.facts.framework();
            let devices = self.allocators.iter().filter(is_alike).count();
            if let Some(card) = cards.find(&allocator.facts, self.pid, devices) {
                let taken = self.ids_except(at);
                self.allocators[at].join(card, cards, &taken);
            }
        }
    }

    fn ids_except(&self, own: usize) -> Vec<i32> {
        let others = self.allocators.iter().enumerate().filter(|(at, _)| *at != own);
        others.map(|(_, other)| other.device.id).collect()
    }

    /// The cards whose use its allocators explain, even if it is not known which explains which.
    pub fn cards_accounted_for(&self, cards: &Cards) -> Vec<i32> {
        let (joined, held) = (self.allocators.iter().filter_map(|known| known.card), cards.held_by(self.pid));
        joined.chain(held.iter().copied().filter(|_| held.len() <= self.allocators.len())).collect()
    }

    /// Why only the driver's figures are shown for a device of its.
    pub fn why_driver_only(&self) -> Option<String> {
        let unmapped = || {
            let device = self.allocators.iter().find(|known| known.counts_unmapped_memory())?.device.label();
            Some(format!("PyTorch still counts memory on {device} that the job has given back to the driver"))
        };
        self.driver_only.clone().or_else(unmapped)
    }

    /// The origin of one of its devices, or with `None`, of its host memory.
    pub fn origin(&self, allocator: Option<&Allocator>, writer: &mut SessionWriter) -> Arc<Origin> {
        match (allocator, &self.host) {
            (Some(allocator), _) => writer.origin(&allocator.device, COLLECTOR),
            (None, Some(host)) => writer.origin(&host.event.origin.device, COLLECTOR),
            (None, None) => host_origin(writer),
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
        writer: &mut SessionWriter,
        out: &mut Vec<Update>,
    ) -> Option<i32> {
        let mut failed = None;
        self.sampled_at = Some(time);
        for counters in devices {
            let Some(allocator) = self.allocators.iter_mut().find(|known| known.facts.key == counters.key)
            else {
                continue;
            };
            let last = allocator.last.take().unwrap_or_default();
            if counters.ooms.unwrap_or(0) > last.ooms.unwrap_or(0) {
                failed = Some(allocator.facts.index.into());
            }
            let event = Event::new(time, EventKind::Sample, writer.origin(&allocator.device, COLLECTOR));
            let mut event = allocator.measure(event, &counters, cards);
            // Higher is a new record, and lower follows the job's own reset: both were reached just now.
            let allocated = event.reading.allocated;
            let interval_peak =
                allocated.and(counters.peak_allocated).filter(|peak| Some(*peak) != last.peak_allocated);
            allocator.marked_peak = counters.peak_allocated;
            let extras = Extras {
                interval_peak,
                step: self.step,
                ..event.extras.as_deref().copied().unwrap_or_default()
            };
            event.extras = Some(Arc::new(extras));
            event.change = allocated.zip(last.allocated).map(|(new, old)| new.0 as i64 - old.0 as i64);
            allocator.last = Some(if counters.allocated.is_some() { counters } else { last });
            writer.write(event, out);
        }
        self.write_breakdowns(time, false, cards, writer, out);
        failed
    }

    pub fn training_on(&mut self, key: &str) -> Option<&mut Training> {
        Some(&mut self.allocators.iter_mut().find(|known| known.facts.key == key)?.training)
    }

    /// Those that have changed. `is_last` says that the process is ending.
    pub fn write_breakdowns(
        &mut self,
        time: Timestamp,
        is_last: bool,
        cards: &Cards,
        writer: &mut SessionWriter,
        out: &mut Vec<Update>,
    ) {
        for allocator in &mut self.allocators {
            if let Some(breakdown) = allocator.training.renew(allocator.room(cards), time, is_last) {
                let origin = writer.origin(&allocator.device, COLLECTOR);
                writer.write(Event::of_breakdown(time, origin, breakdown), out);
            }
        }
    }

    /// A sample of its tree, with the step that it has come to.
    pub fn with_step(&self, event: Event) -> Event {
        let Some(step) = self.step else { return event };
        let extras = Extras { step: Some(step), ..event.extras.as_deref().copied().unwrap_or_default() };
        Event { extras: Some(Arc::new(extras)), ..event }
    }

    pub fn change_phase(
        &mut self,
        time: Timestamp,
        change: &PhaseChange,
        cards: &Cards,
        writer: &mut SessionWriter,
        out: &mut Vec<Update>,
    ) {
        let origin = self.origin(self.allocators.first(), writer);
        let event = if change.action == "exit" {
            let Some(at) = self.open.iter().rposition(|(id, _)| *id == change.id) else { return };
            self.open.remove(at).1.exit(writer.next_in_sequence(), time, &origin)
        } else {
            // The exits of these were dropped from a full queue.
            let stale = |scope: &PhaseScope| {
                scope.thread_id == change.thread && scope.path.len() >= change.path.len()
            };
            self.close_phases(time, stale, writer, out);
            if change.path.is_empty() || self.open.len() == MOST_OPEN_PHASES {
                return;
            }
            let parent = self.open.iter().rfind(|(id, _)| Some(*id) == change.parent_id);
            let scope = PhaseScope {
                path: change.path.clone(),
                id: writer.next_in_sequence(),
                parent: parent.map(|(_, scope)| scope.id),
                thread_id: change.thread,
                thread_name: change.thread_name.clone(),
                attributes: change.attributes.clone(),
            };
            let event = scope.enter(time, &origin);
            self.open.push((change.id, scope));
            event
        };
        let event = match self.allocators.first_mut() {
            Some(first) => match change.devices.iter().find(|counters| counters.key == first.facts.key) {
                Some(counters) => {
                    let mut event = first.measure(event, counters, cards);
                    let before = std::mem::replace(&mut first.marked_peak, counters.peak_allocated);
                    let peak = counters.peak_allocated.filter(|peak| Some(*peak) != before);
                    if let Some(extras) = &mut event.extras {
                        Arc::make_mut(extras).interval_peak = event.reading.allocated.and(peak);
                    }
                    event
                }
                None => event,
            },
            None => event.with_reading(self.host_reading(change.anonymous).unwrap_or_default()),
        };
        self.step = change.step.or(self.step);
        writer.write(self.with_step(event), out);
    }

    pub fn close_phases(
        &mut self,
        time: Timestamp,
        which: impl Fn(&PhaseScope) -> bool,
        writer: &mut SessionWriter,
        out: &mut Vec<Update>,
    ) {
        while let Some(at) = self.open.iter().rposition(|(_, scope)| which(scope)) {
            let origin = self.origin(self.allocators.first(), writer);
            let exit = self.open.remove(at).1.exit(writer.next_in_sequence(), time, &origin);
            writer.write(exit, out);
        }
    }

    /// The two figures are not read together. If the process grew in between, the last pair is kept.
    pub fn note_host(&mut self, new: HostSample) {
        let excess =
            |sample: &HostSample| Some(sample.anonymous?.as_f64() - sample.event.reading.allocated?.as_f64());
        let is_torn = |old: &HostSample| {
            let change = excess(&new).zip(excess(old)).map_or(0.0, |(new, old)| new - old);
            change > Bytes::mib(8).as_f64() && new.event.time.since(old.event.time) < Duration::from_secs(1)
        };
        if !self.host.as_ref().is_some_and(is_torn) {
            self.host = Some(new);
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
pub fn host_origin(writer: &mut SessionWriter) -> Arc<Origin> {
    writer.origin(
        &Device { id: -1, memory: Memory::Tree, backend: "cpu".to_owned(), ..Device::default() },
        COLLECTOR,
    )
}

/// Under `inspect` a worker can connect before the rank that it belongs to.
pub fn is_fork_of_rank(pid: u32, rank: u32) -> bool {
    let system = crate::collect::process::real_system();
    system.stat(pid).is_some_and(|stat| stat.forked && system.details(stat.parent).rank == Some(rank))
}
