//! Gathers what the files yield into sends of a size that holds the session up for a moment only.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::format::decode::Batch;
use crate::model::text::count;
use crate::model::{Bytes, Event, SourceState, SourceStatus, Timestamp, UNSEEN_TOPIC};
use crate::source::{Feed, Update};

/// A send waits for this many events, and a larger batch than the second figure is split.
const FEW_EVENTS: usize = 128;
const MOST_EVENTS: usize = 2048;
const PROGRESS_EVERY: Duration = Duration::from_millis(50);
/// Problems past this many are only counted.
const PROBLEMS_SHOWN: usize = 8;

pub struct Outlet {
    pub feed: Feed,
    pub name: String,
    /// The bytes read so far, and how many there are.
    pub done: Arc<AtomicU64>,
    pub total: Option<u64>,
    /// For devices whose records give none.
    pub limit: Option<Bytes>,
    waiting: Vec<Update>,
    waiting_events: usize,
    /// `None` while loading.
    state: Option<SourceState>,
    last_progress: Instant,
    /// By path.
    problems: BTreeMap<String, String>,
    problems_changed: bool,
}

impl Outlet {
    pub fn new(feed: Feed, name: String) -> Self {
        Self {
            feed,
            name,
            done: Arc::default(),
            total: None,
            limit: None,
            waiting: Vec::new(),
            waiting_events: 0,
            state: None,
            last_progress: Instant::now(),
            problems: BTreeMap::new(),
            problems_changed: false,
        }
    }

    /// Says whether the feed is still open.
    pub fn batch(&mut self, batch: Batch, live: bool) -> bool {
        self.waiting.extend(batch.sessions.into_iter().map(Update::Session));
        if batch.skipped > 0 {
            self.update(Update::Skipped { count: batch.skipped, examples: batch.examples });
        }
        if batch.events.len() <= MOST_EVENTS {
            return self.events(batch.events, live);
        }
        let mut events = batch.events.into_iter();
        (0..events.len().div_ceil(MOST_EVENTS))
            .all(|_| self.events(events.by_ref().take(MOST_EVENTS).collect(), live))
    }

    /// The same for a batch that is live if it reaches the time `live_from`.
    pub fn batch_from(&mut self, batch: Batch, live_from: Option<Timestamp>) -> bool {
        let live = live_from.zip(batch.events.last()).is_some_and(|(from, last)| last.time >= from);
        self.batch(batch, live)
    }

    pub fn update(&mut self, update: Update) {
        self.waiting.push(update);
    }

    /// Shows a problem with a path until it is replaced or, with `None`, ended.
    pub fn problem(&mut self, path: &str, why: Option<&str>) {
        let text = why.map(|why| format!("{path}: {why}"));
        if self.problems.get(path) != text.as_ref() {
            self.problems_changed = true;
            match text {
                Some(text) => self.problems.insert(path.to_owned(), text),
                None => self.problems.remove(path),
            };
        }
    }

    /// Sends all that waits, with the state if it is a new one.
    pub fn set_state(&mut self, state: SourceState) {
        if self.state.as_ref() != Some(&state) {
            self.state = Some(state.clone());
            self.status(state);
        }
        self.flush();
    }

    pub fn flush(&mut self) -> bool {
        if std::mem::take(&mut self.problems_changed) {
            let more = self.problems.len().checked_sub(PROBLEMS_SHOWN).filter(|more| *more > 0);
            let more = more.map(|more| format!("problems with {}", count(more as u64, "more file")));
            let mut texts = self.problems.values().take(PROBLEMS_SHOWN).cloned().chain(more);
            let topics = (0..=PROBLEMS_SHOWN).map(|slot| format!("{UNSEEN_TOPIC} {} {slot}", self.name));
            self.waiting.extend(topics.map(|topic| Update::Warning { topic, text: texts.next() }));
        }
        self.waiting_events = 0;
        self.waiting.is_empty() || self.feed.send(self.waiting.drain(..))
    }

    fn events(&mut self, mut events: Vec<Event>, live: bool) -> bool {
        if self.limit.is_some() {
            let lacks_one = |event: &&mut Event| {
                !event.origin.device.is_host()
                    && event.reading.pressing().is_some()
                    && event.limit().is_none()
            };
            events.iter_mut().filter(lacks_one).for_each(|event| event.reading.total = self.limit);
        }
        self.waiting_events += events.len();
        match self.waiting.last_mut() {
            _ if events.is_empty() => {}
            Some(Update::Events { events: earlier, live: same }) if *same == live => {
                earlier.append(&mut events);
            }
            _ => self.waiting.push(Update::Events { events, live }),
        }
        let progress_is_due = self.state.is_none() && self.last_progress.elapsed() > PROGRESS_EVERY;
        if progress_is_due {
            self.last_progress = Instant::now();
            let done = self.done.load(Ordering::Relaxed);
            self.status(SourceState::Loading { done, total: self.total.map(|total| total.max(done)) });
        }
        self.waiting_events.max(self.waiting.len()) < FEW_EVENTS && !progress_is_due || self.flush()
    }

    fn status(&mut self, state: SourceState) {
        self.waiting.push(Update::Status(SourceStatus { name: self.name.clone(), host: None, state }));
    }
}
