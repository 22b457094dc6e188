//! The session of the cards that the job uses and no probe accounts for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cards::{Cards, PROBE_DELAY};
use super::writer::SessionWriter;
use crate::model::{Bytes, Event};
use crate::source::Update;

/// Less than any process's context on a card.
const NEARLY_EMPTY: Bytes = Bytes::mib(64);

pub struct UnprobedCards {
    pub writer: SessionWriter,
    /// When the job began, if a probe is expected and none has connected.
    pub awaiting_probe: Option<Duration>,
    shown: BTreeSet<i32>,
    /// The cards that a probe accounts for, each with the pid of that probe.
    joined: BTreeSet<(i32, u32)>,
}

impl UnprobedCards {
    pub fn new(writer: SessionWriter, awaiting_probe: Option<Duration>) -> Self {
        Self { writer, awaiting_probe, shown: BTreeSet::new(), joined: BTreeSet::new() }
    }

    pub fn note_joined(&mut self, cards: &[i32], pid: u32) {
        self.joined.extend(cards.iter().map(|card| (*card, pid)));
    }

    /// The driver goes on listing a process for a moment after its probe has left.
    pub fn forget_left(&mut self, cards: &Cards, has_probe: impl Fn(u32) -> bool) {
        self.joined.retain(|&(card, pid)| cards.is_held_by(card, pid) || has_probe(pid));
    }

    /// A neighbour's card must not raise the job's alerts, nor a preallocated pool pass for use.
    pub fn sample(&mut self, event: Event, cards: &Cards, now: Duration, out: &mut Vec<Update>) {
        let card = event.origin.device.id;
        let no_probe = self.awaiting_probe.is_some_and(|began| now >= began + PROBE_DELAY);
        let is_joined = self.joined.iter().any(|(joined, _)| *joined == card);
        // A script may take long to reach its Python, and an empty card is no job's meanwhile.
        let is_empty =
            event.reading.used.is_some_and(|used| used < NEARLY_EMPTY) && !self.shown.contains(&card);
        if no_probe && !is_empty || cards.is_held_by_the_job(card, now) && !is_joined {
            self.shown.insert(card);
            self.writer.adopt(event, out);
        } else if self.shown.contains(&card) {
            self.shown.clear();
            let why = if is_joined { "a probe has taken over" } else { "the job holds no memory on a card" };
            self.writer.close(why, out);
        }
    }
}
