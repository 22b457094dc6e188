//! The latest events, whole, read by cursor.

use std::collections::VecDeque;

use super::bounded::push_bounded;
use super::packed::Packed;
use crate::model::{Event, SeriesId};

/// Alerts, OOMs and lifecycle events have a ring of their own, of this size.
const NOTABLE_EVENTS: usize = 10_000;

/// A reader's place among a session's events. The default is before the first.
///
/// It counts events, so equal or backward timestamps lose and repeat nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub(crate) u64);

/// The answer to one poll.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventBatch {
    /// The next events, in the order of arrival.
    pub events: Vec<Event>,
    /// What to pass to the next poll.
    pub next: Cursor,
    /// How many events between the two cursors were evicted or cleared unseen.
    pub missed: u64,
}

/// An event with its place in the log and in the store.
#[derive(Clone, Debug)]
pub struct Logged {
    pub sequence: u64,
    pub series: SeriesId,
    pub event: Event,
    notable: bool,
}

#[derive(Debug)]
struct Entry {
    sequence: u64,
    series: SeriesId,
    event: Packed,
}

impl Entry {
    fn unpack(&self) -> Logged {
        Logged { sequence: self.sequence, series: self.series, event: self.event.unpack(), notable: false }
    }
}

/// Two rings, so that routine events cannot push out those that matter.
#[derive(Debug)]
pub struct EventLog {
    routine: VecDeque<Entry>,
    notable: VecDeque<Logged>,
    capacity: usize,
    next: u64,
    dropped: u64,
}

impl EventLog {
    /// A log that keeps `capacity` routine events.
    pub fn new(capacity: usize) -> Self {
        Self { routine: VecDeque::new(), notable: VecDeque::new(), capacity, next: 0, dropped: 0 }
    }

    pub fn push(&mut self, event: Event, series: SeriesId, notable: bool) {
        let sequence = self.next;
        self.next += 1;
        let evicted = if notable {
            push_bounded(&mut self.notable, Logged { sequence, series, event, notable }, NOTABLE_EVENTS)
        } else {
            push_bounded(
                &mut self.routine,
                Entry { sequence, series, event: Packed::new(event) },
                self.capacity,
            )
        };
        self.dropped += u64::from(evicted);
    }

    /// The retained events from `cursor` on, in the order of arrival.
    pub fn since(&self, cursor: Cursor) -> impl Iterator<Item = Logged> {
        let first = self.routine.partition_point(|entry| entry.sequence < cursor.0);
        let mut routine = self.routine.range(first..).map(Entry::unpack).peekable();
        let first = self.notable.partition_point(|logged| logged.sequence < cursor.0);
        let mut notable = self.notable.range(first..).cloned().peekable();
        std::iter::from_fn(move || match (routine.peek(), notable.peek()) {
            (Some(first), Some(second)) if first.sequence < second.sequence => routine.next(),
            (_, Some(_)) => notable.next(),
            (_, None) => routine.next(),
        })
    }

    /// Takes at most `limit` events from `cursor` on, and leaves the rest for the next poll.
    pub fn poll(&self, cursor: Cursor, limit: usize) -> EventBatch {
        let mut waiting = self.since(cursor);
        let events: Vec<_> = waiting.by_ref().take(limit).map(|logged| logged.event).collect();
        let next = waiting.next().map_or(self.next, |logged| logged.sequence).max(cursor.0);
        EventBatch { missed: next - cursor.0 - events.len() as u64, events, next: Cursor(next) }
    }

    /// Whether an event that was read from this log is still retained.
    pub fn holds(&self, logged: &Logged) -> bool {
        let oldest = if logged.notable {
            self.notable.front().map(|oldest| oldest.sequence)
        } else {
            self.routine.front().map(|oldest| oldest.sequence)
        };
        oldest.is_some_and(|oldest| oldest <= logged.sequence)
    }

    /// A series' retained events, apart from its samples.
    pub fn of_series(&self, series: SeriesId) -> impl Iterator<Item = &Event> {
        let notable = self.notable.iter().filter(move |logged| logged.series == series);
        let routine = self.routine.iter().filter(move |entry| entry.series == series);
        notable.map(|logged| &logged.event).chain(routine.filter_map(|entry| entry.event.unless_sample()))
    }

    /// The retained alerts, OOMs and lifecycle events, oldest first.
    pub fn notable(&self) -> &VecDeque<Logged> {
        &self.notable
    }

    /// The cursor after the newest event.
    pub fn end(&self) -> Cursor {
        Cursor(self.next)
    }

    pub fn retained(&self) -> usize {
        self.routine.len() + self.notable.len()
    }

    /// How many events were evicted to make room.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Forgets every event. Cursors stay valid.
    pub fn clear(&mut self) {
        self.routine.clear();
        self.notable.clear();
        self.dropped = 0;
    }
}
