//! All of this machine's accelerators: finding them, numbering them, and saying why there are none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::PendingUpdates;
use super::cards::{CardCall, CardSampler};
use super::channel::SampleContext;
use crate::collect::process::Held;
use crate::collect::worker::Worker;
use crate::collect::{Collector, Discovered, Roots, Vendor};
use crate::config::Settings;
use crate::model::{Event, Extras, Process, SourceState, UNSEEN_TOPIC};
use crate::source::Feed;

/// Ids from here on belong to slices, whose card is not known until it has been asked.
const WHOLE_DEVICES: i32 = 1000;
/// How long one thread gets to read every card.
const IN_TURN_TIME: Duration = Duration::from_millis(20);

/// A vendor whose devices have not been found yet.
struct Discovery {
    vendor: &'static Vendor,
    worker: Option<Worker<(), Discovered>>,
    /// Why the last attempt failed.
    failure: Option<String>,
    failures: u32,
    retry_at: Option<Instant>,
}

pub struct Accelerators {
    roots: Roots,
    backend: &'static str,
    wanted: Vec<i32>,
    discoveries: Vec<Discovery>,
    cards: Vec<CardSampler>,
    /// Reads them all in turn, which costs far less than waking a thread for each.
    in_turn: Option<Worker<Vec<CardCall>, ()>>,
    /// How many devices have been numbered, wanted or not.
    count: i32,
    /// By card. Samples share them until they change.
    last_extras: BTreeMap<i32, Arc<Extras>>,
    /// The warnings that stand, by topic.
    warnings: Vec<(&'static str, String)>,
}

impl Accelerators {
    pub fn new(settings: &Settings, roots: &Roots, vendors: Vec<&'static Vendor>) -> Self {
        let discovery =
            |vendor| Discovery { vendor, worker: None, failure: None, failures: 0, retry_at: None };
        Self {
            roots: roots.clone(),
            backend: settings.backend,
            wanted: settings.devices.clone(),
            discoveries: vendors.into_iter().map(discovery).collect(),
            cards: Vec::new(),
            in_turn: None,
            count: 0,
            last_extras: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// Begins a session, giving the drivers until `deadline` to list their devices.
    pub fn begin(&mut self, deadline: Instant, feed: &Feed, batch: &mut PendingUpdates) {
        self.cards.iter_mut().for_each(CardSampler::restart);
        for discovery in self.discoveries.iter_mut().filter(|discovery| discovery.worker.is_none()) {
            let (discover, roots) = (discovery.vendor.discover, self.roots.clone());
            discovery.worker.insert(Worker::spawn("discovery", move |()| discover(&roots))).ask(());
        }
        // In turn, so that the numbering does not depend on which driver is quickest.
        let mut index = 0;
        while index < self.discoveries.len() && !feed.is_closed() {
            let before = self.discoveries.len();
            let answered = self.advance(index, deadline.min(Instant::now() + Duration::from_millis(50)));
            let is_over = answered || self.discoveries[index].failure.is_some() || Instant::now() >= deadline;
            index += usize::from(is_over && self.discoveries.len() == before);
        }
        self.renew_warnings(batch);
    }

    /// Gathers the answers that have come. On a tick that `is_due` it asks for new ones first.
    pub fn poll(
        &mut self,
        tick: Instant,
        is_due: bool,
        deadline: Instant,
        context: &SampleContext,
        batch: &mut PendingUpdates,
    ) {
        for index in (0..self.discoveries.len()).rev() {
            self.advance(index, tick);
        }
        if is_due {
            self.ask(tick, tick + deadline.duration_since(tick).min(IN_TURN_TIME * 4) / 4);
        }
        let first = batch.events.len();
        for card in &mut self.cards {
            card.collect(tick, deadline, context, &mut batch.events);
        }
        batch.events[first..].sort_by_key(|event| event.origin.device.id);
        self.add_other_ranks(&mut batch.events[first..]);
        self.renew_warnings(batch);
    }

    /// Cards that have not been reached by `deadline`, as behind one that hangs, use their own threads.
    fn ask(&mut self, tick: Instant, deadline: Instant) {
        let calls: Vec<_> = self.cards.iter_mut().filter_map(|card| card.ask(tick)).collect();
        if calls.len() > 1 {
            let make_all = |calls: Vec<CardCall>| calls.iter().for_each(CardCall::make);
            let in_turn = self.in_turn.get_or_insert_with(|| Worker::spawn("cards", make_all));
            in_turn.answer(tick);
            if in_turn.ask(calls) {
                in_turn.answer(deadline);
            }
        }
        self.cards.iter().for_each(CardSampler::wake);
    }

    pub fn is_empty(&self) -> bool {
        self.cards.is_empty()
    }

    /// Whether a device's figures are those of RAM itself. `None` until a card has answered.
    pub fn shows_ram(&self) -> Option<bool> {
        let is_known = self.is_empty() || self.cards.iter().any(CardSampler::has_reported);
        is_known.then(|| self.cards.iter().any(CardSampler::shows_ram))
    }

    pub fn held(&self) -> Vec<Held> {
        self.cards.iter().flat_map(CardSampler::held).cloned().collect()
    }

    pub fn state(&self) -> SourceState {
        if !self.cards.iter().all(CardSampler::has_reported) {
            return SourceState::Connecting;
        }
        let shows_nothing = self.cards.iter().all(|card| card.shown().next().is_none());
        self.missing().filter(|_| shows_nothing).map_or(SourceState::Live, SourceState::Failed)
    }

    /// A recording has no table of processes, so its samples carry this figure.
    fn add_other_ranks(&mut self, events: &mut [Event]) {
        let held = self.cards.iter().flat_map(CardSampler::held);
        let uses = held.filter_map(|held| Some((held.holder.pid, held.device_id, held.holder.used?)));
        let by_card = Process::held_from_other_cards(uses);
        for event in events.iter_mut().filter(|event| event.kind.is_measurement()) {
            if let Some(&bytes) = by_card.get(&event.origin.device.id) {
                let extras = Extras {
                    other_ranks: Some(bytes),
                    ..event.extras.as_deref().copied().unwrap_or_default()
                };
                let last = self.last_extras.entry(event.origin.device.id).or_default();
                if **last != extras {
                    *last = Arc::new(extras);
                }
                event.extras = Some(Arc::clone(last));
            }
        }
    }

    /// Moves one search on, and says whether its driver answered. One that succeeds is removed.
    fn advance(&mut self, index: usize, deadline: Instant) -> bool {
        let discovery = &mut self.discoveries[index];
        let Some(worker) = &discovery.worker else { return false };
        if discovery.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            worker.ask(());
        }
        match worker.answer(deadline) {
            None => return false,
            Some(Ok(collectors)) => {
                self.discoveries.remove(index);
                self.adopt(collectors);
            }
            Some(Err(why)) => {
                (discovery.failure, discovery.failures) = (Some(why.to_string()), discovery.failures + 1);
                discovery.retry_at = Some(Instant::now() + crate::source::backoff(discovery.failures));
            }
        }
        true
    }

    fn adopt(&mut self, collectors: Vec<Box<dyn Collector>>) {
        let offset = self.count;
        for collector in collectors {
            let devices = collector.devices();
            self.count += devices.len() as i32;
            let names_it =
                |&id: &i32| id >= WHOLE_DEVICES || devices.iter().any(|device| device.id + offset == id);
            if self.wanted.is_empty() || self.wanted.iter().any(names_it) {
                self.cards.push(CardSampler::spawn(collector, offset, &self.wanted));
            }
        }
    }

    /// What `--device` names that does not exist, once every card has answered.
    fn missing(&self) -> Option<String> {
        let has =
            |card: &CardSampler, id| card.ids.contains(&id) || card.shown().any(|device| device.id == id);
        let missing = self.wanted.iter().filter(|&&id| !self.cards.iter().any(|card| has(card, id)));
        let missing: Vec<_> = missing.map(i32::to_string).collect();
        let present = match self.count {
            0 => "no accelerator was found, so leave out --device".to_owned(),
            1 => "the only device is 0".to_owned(),
            count => format!("the devices are 0 to {}", count - 1),
        };
        (!missing.is_empty() && self.cards.iter().all(CardSampler::has_reported))
            .then(|| format!("there is no device {}: {present}", missing.join(" or ")))
    }

    fn renew_warnings(&mut self, batch: &mut PendingUpdates) {
        let consequence = if self.count == 0 { ". Showing host memory instead" } else { "" };
        let trouble = |discovery: &Discovery| {
            let title = discovery.vendor.title;
            let waiting =
                || format!("the {title} driver does not answer: it is slow to start or hung; see dmesg");
            (title, format!("{}{consequence}", discovery.failure.clone().unwrap_or_else(waiting)))
        };
        let mut warnings: Vec<_> = self.discoveries.iter().map(trouble).collect();
        match self.backend {
            _ if self.count > 0 || !warnings.is_empty() => {}
            crate::collect::CPU => {}
            crate::collect::AUTO => {
                warnings.push(("fallback", "no accelerator was found, so this is host memory".to_owned()));
            }
            chosen => {
                warnings.push(("backend", format!("no {chosen} device was found{consequence}")));
            }
        }
        warnings.extend(
            self.missing().filter(|_| self.state() == SourceState::Live).map(|text| ("device", text)),
        );
        // With no accelerator at all, nothing is missing.
        let marked = |topic: &str| {
            if topic == "fallback" { topic.to_owned() } else { format!("{UNSEEN_TOPIC} {topic}") }
        };
        for (topic, _) in self.warnings.iter().filter(|old| !warnings.contains(old)) {
            batch.warn(&marked(topic), None);
        }
        for (topic, text) in warnings.iter().filter(|new| !self.warnings.contains(new)) {
            batch.warn(&marked(topic), Some(text.clone()));
        }
        self.warnings = warnings;
    }
}
