//! The private parts that this repository's benchmarks and fuzzer use. Not part of the stable API.

pub mod fuzz;

pub use crate::analysis::*;
pub use crate::format::decode::{Decoder, Defaults, Detail, Origins};
pub use crate::model::*;
pub use crate::store::*;

/// What an event is made of, since its fields are private.
pub fn event(
    time: Timestamp,
    kind: EventKind,
    origin: &std::sync::Arc<Origin>,
    reading: Reading,
    phase: Option<PhaseMark>,
) -> Event {
    let body = phase.map_or_else(|| kind.empty_body(), Body::Phase);
    Event::new(time, kind, std::sync::Arc::clone(origin)).with_reading(reading).with_body(body)
}

/// A dashboard with no terminal and no source.
pub struct Dashboard {
    tracked: crate::session::Tracked,
    state: crate::app::State,
    buffer: ratatui::buffer::Buffer,
    theme: crate::ui::Theme,
}

impl Dashboard {
    pub fn new(columns: u16, rows: u16) -> Self {
        let settings = crate::config::Settings::default();
        Self {
            tracked: crate::session::Tracked::new(&settings),
            state: crate::app::State::new(&settings, crate::ui::tabs()),
            buffer: ratatui::buffer::Buffer::empty(ratatui::layout::Rect::new(0, 0, columns, rows)),
            theme: crate::ui::Theme::new(crate::ui::Palette::Full, false, jiff::tz::TimeZone::UTC),
        }
    }

    pub fn feed(&mut self, events: Vec<Event>, now: Now) {
        let mut outbox = crate::session::Outbox::default();
        self.tracked.apply(crate::source::Update::Events { events, live: true }, now, &mut outbox);
        self.tracked.review(now, true, &mut outbox);
    }

    /// Handles a key, or else a refresh, and draws the frame that follows.
    pub fn frame(&mut self, key: Option<char>, now: Now) {
        use crate::app::{Message, World, update};
        let world = World { tracked: &self.tracked, now, unreachable: None };
        let key = key.map(|key| Message::Key(crossterm::event::KeyCode::Char(key).into()));
        update(&mut self.state, key.unwrap_or(Message::Refresh), world);
        self.buffer.reset();
        self.state.hits = crate::ui::draw(&mut self.buffer, &self.state, world, &self.theme);
    }

    pub fn store(&self) -> &Store {
        &self.tracked.store
    }
}
