//! What a process has told of its training on one device, kept to work out its breakdown.

use std::time::Duration;

use crate::analysis::batch::{Room, breakdown};
use crate::model::{AllocationTrace, Breakdown, Timestamp, TraceEvent, TrainingFacts};

/// The probe's history has room for no more.
const MOST_EVENTS: usize = 100_000;
/// A replay takes a while, so a limit that keeps moving is followed only this often.
const RENEWAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Training {
    arriving: Vec<TraceEvent>,
    trace: Option<AllocationTrace>,
    facts: Option<TrainingFacts>,
    /// What the last breakdown went by, and its time.
    written: Option<(Room, Timestamp)>,
}

impl Training {
    pub fn add_events(&mut self, offset: usize, events: &[TraceEvent]) {
        self.arriving.truncate(offset);
        if self.arriving.len() == offset && offset + events.len() <= MOST_EVENTS {
            self.arriving.extend(events);
        }
    }

    pub fn set_trace(&mut self, trace: AllocationTrace) {
        let events = std::mem::take(&mut self.arriving);
        self.trace = (events.len() == trace.length).then_some(AllocationTrace { events, ..trace });
    }

    pub fn set_facts(&mut self, facts: TrainingFacts) {
        (self.facts, self.written) = (Some(facts), None);
    }

    /// A new breakdown, if there are new facts or the room on the card has changed.
    pub fn renew(&mut self, room: Room, time: Timestamp, is_last: bool) -> Option<Breakdown> {
        let facts = self.facts.as_ref()?;
        if let Some((then, written)) = self.written {
            let is_due =
                is_last || time.since(written) >= RENEWAL || then.outside.is_none() && room.outside.is_some();
            if !is_due || facts.failure.is_some() || !room.differs_from(then) {
                return None;
            }
        }
        self.written = Some((room, time));
        let found = breakdown(facts, self.trace.as_ref(), room);
        // The trace of a step that failed says nothing about the batch that is tried next.
        if facts.failure.is_some() {
            self.trace = None;
        }
        Some(found)
    }
}
