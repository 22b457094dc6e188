//! The private parts that this repository's benchmarks use. Not part of the stable API.

#![allow(missing_docs, clippy::pedantic, reason = "these lints are for the public API")]

pub use crate::analysis::*;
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
    Event { phase, ..Event::new(time, kind, std::sync::Arc::clone(origin)).with_reading(reading) }
}
