//! All of this machine's accelerators: finding them, numbering them, and saying why there are none.

use std::time::{Duration, Instant};

use super::Batch;
use super::cards::Card;
use super::channel::Stamp;
use crate::collect::process::Held;
use crate::collect::worker::Worker;
use crate::collect::{Collector, Discovered, Roots, Vendor};
use crate::config::Settings;
use crate::model::SourceState;
use crate::source::Feed;

/// Ids from here on belong to slices, whose card is not known until it has been asked.
const WHOLE_DEVICES: i32 = 1000;

/// A vendor whose devices have not been found yet.
struct Search {
    vendor: &'static Vendor,
    worker: Option<Worker<(), Discovered>>,
    /// Why the last attempt failed.
    failure: Option<String>,
    failures: u32,
    retry_at: Option<Instant>,
}

pub struct Fleet {
    roots: Roots,
    backend: &'static str,
    wanted: Vec<i32>,
    searches: Vec<Search>,
    cards: Vec<Card>,
    /// How many devices have been numbered, wanted or not.
    count: i32,
    /// The warnings that stand, by topic.
    warnings: Vec<(&'static str, String)>,
}

impl Fleet {
    pub fn new(settings: &Settings, roots: &Roots, vendors: Vec<&'static Vendor>) -> Self {
        let search = |vendor| Search { vendor, worker: None, failure: None, failures: 0, retry_at: None };
        Self {
            roots: roots.clone(),
            backend: settings.backend,
            wanted: settings.devices.clone(),
            searches: vendors.into_iter().map(search).collect(),
            cards: Vec::new(),
            count: 0,
            warnings: Vec::new(),
        }
    }

    /// Begins a session, giving the drivers until `deadline` to list their devices.
    pub fn begin(&mut self, deadline: Instant, feed: &Feed, batch: &mut Batch) {
        self.cards.iter_mut().for_each(Card::restart);
        for search in self.searches.iter_mut().filter(|search| search.worker.is_none()) {
            let (discover, roots) = (search.vendor.discover, self.roots.clone());
            search.worker.insert(Worker::spawn("discovery", move |()| discover(&roots))).ask(());
        }
        // In turn, so that the numbering does not depend on which driver is quickest.
        let mut index = 0;
        while index < self.searches.len() && !feed.is_closed() {
            let before = self.searches.len();
            let answered = self.advance(index, deadline.min(Instant::now() + Duration::from_millis(50)));
            let is_over = answered || self.searches[index].failure.is_some() || Instant::now() >= deadline;
            index += usize::from(is_over && self.searches.len() == before);
        }
        self.renew_warnings(batch);
    }

    /// Gathers the answers that have come. On a tick that `is_due` it asks for new ones first.
    pub fn poll(&mut self, tick: Instant, is_due: bool, deadline: Instant, stamp: &Stamp, batch: &mut Batch) {
        for index in (0..self.searches.len()).rev() {
            self.advance(index, tick);
        }
        if is_due {
            self.cards.iter_mut().for_each(|card| card.ask(tick));
        }
        // The last to be asked is likely the last to answer, so this thread wakes only once.
        let first = batch.events.len();
        for card in self.cards.iter_mut().rev() {
            card.collect(tick, deadline, stamp, &mut batch.events);
        }
        batch.events[first..].sort_by_key(|event| event.origin.device.id);
        self.renew_warnings(batch);
    }

    pub fn is_empty(&self) -> bool {
        self.cards.is_empty()
    }

    /// Whether a device's figures are those of RAM itself. `None` until a card has had its say.
    pub fn shows_ram(&self) -> Option<bool> {
        let is_known = self.is_empty() || self.cards.iter().any(Card::has_reported);
        is_known.then(|| self.cards.iter().any(Card::shows_ram))
    }

    pub fn held(&self) -> Vec<Held> {
        self.cards.iter().flat_map(Card::held).cloned().collect()
    }

    pub fn state(&self) -> SourceState {
        if !self.cards.iter().all(Card::has_reported) {
            return SourceState::Connecting;
        }
        let shows_nothing = self.cards.iter().all(|card| card.shown().next().is_none());
        self.missing().filter(|_| shows_nothing).map_or(SourceState::Live, SourceState::Failed)
    }

    /// Moves one search on, and says whether its driver answered. One that succeeds is removed.
    fn advance(&mut self, index: usize, deadline: Instant) -> bool {
        let search = &mut self.searches[index];
        let Some(worker) = &search.worker else { return false };
        if search.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            worker.ask(());
        }
        match worker.answer(deadline) {
            None => return false,
            Some(Ok(collectors)) => {
                self.searches.remove(index);
                self.adopt(collectors);
            }
            Some(Err(why)) => {
                (search.failure, search.failures) = (Some(why), search.failures + 1);
                search.retry_at = Some(Instant::now() + crate::source::backoff(search.failures));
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
                self.cards.push(Card::spawn(collector, offset, &self.wanted));
            }
        }
    }

    /// What `--device` names that does not exist, once every card has had its say.
    fn missing(&self) -> Option<String> {
        let has = |card: &Card, id| card.ids.contains(&id) || card.shown().any(|device| device.id == id);
        let missing = self.wanted.iter().filter(|&&id| !self.cards.iter().any(|card| has(card, id)));
        let missing: Vec<_> = missing.map(i32::to_string).collect();
        let present = match self.count {
            0 => "no accelerator was found, so leave out --device".to_owned(),
            1 => "the only device is 0".to_owned(),
            count => format!("the devices are 0 to {}", count - 1),
        };
        (!missing.is_empty() && self.cards.iter().all(Card::has_reported))
            .then(|| format!("there is no device {}: {present}", missing.join(" or ")))
    }

    fn renew_warnings(&mut self, batch: &mut Batch) {
        let consequence = if self.count == 0 { ". Showing host memory instead" } else { "" };
        let trouble = |search: &Search| {
            let title = search.vendor.title;
            let waiting =
                || format!("the {title} driver does not answer: it is slow to start or hung; see dmesg");
            (title, format!("{}{consequence}", search.failure.clone().unwrap_or_else(waiting)))
        };
        let mut warnings: Vec<_> = self.searches.iter().map(trouble).collect();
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
        for (topic, _) in self.warnings.iter().filter(|old| !warnings.contains(old)) {
            batch.warn(topic, None);
        }
        for (topic, text) in warnings.iter().filter(|new| !self.warnings.contains(new)) {
            batch.warn(topic, Some(text.clone()));
        }
        self.warnings = warnings;
    }
}
