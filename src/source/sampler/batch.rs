//! What one pass of the sampler has to send.

use crate::model::{Event, SourceState, SourceStatus};
use crate::source::{Feed, Update};

/// What the sampler's status goes by.
pub const NAME: &str = "devices";

#[derive(Default)]
pub struct PendingUpdates {
    pub events: Vec<Event>,
    pub updates: Vec<Update>,
}

impl PendingUpdates {
    pub fn warn(&mut self, topic: &str, text: Option<String>) {
        self.updates.push(Update::Warning { topic: topic.to_owned(), text });
    }

    pub fn set_state(&mut self, state: SourceState) {
        self.updates.push(Update::Status(SourceStatus { name: NAME.to_owned(), host: None, state }));
    }

    /// Says whether the feed is still open.
    pub fn send(&mut self, feed: &Feed) -> bool {
        let Self { events, updates } = std::mem::take(self);
        let events = (!events.is_empty()).then_some(Update::Events { events, live: true });
        events.is_none() && updates.is_empty() || feed.send(events.into_iter().chain(updates))
    }
}
