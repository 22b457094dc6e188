//! An event as the log keeps it. Most are samples, which take half the room that way.

use std::sync::Arc;

use crate::model::{Body, Bytes, Event, EventKind, Extras, Metadata, Origin, Reading, Timestamp};

#[derive(Debug)]
pub enum Packed {
    Sample(Sample),
    Other(Box<Event>),
}

#[derive(Debug)]
pub struct Sample {
    time: Timestamp,
    origin: Arc<Origin>,
    /// The reading's counters and the change, and a bit for each that is known.
    figures: [u64; 8],
    known: u8,
    is_of_a_limit: bool,
    context: Option<Arc<str>>,
    metadata: Metadata,
    extras: Option<Arc<Extras>>,
}

impl Packed {
    pub fn new(event: Event) -> Self {
        let Event {
            kind: kind @ (EventKind::Sample | EventKind::LimitSample),
            body: Body::Sample,
            severity: None,
            time,
            origin,
            reading: Reading { allocated, reserved, active, inactive, used, free, total },
            change,
            context,
            metadata,
            extras,
        } = event
        else {
            return Self::Other(Box::new(event));
        };
        let change = change.map(|change| Bytes(change as u64));
        let figures = [allocated, reserved, active, inactive, used, free, total, change];
        Self::Sample(Sample {
            time,
            origin,
            figures: figures.map(|figure| figure.map_or(0, |bytes| bytes.0)),
            known: figures.iter().rev().fold(0, |known, figure| known << 1 | u8::from(figure.is_some())),
            is_of_a_limit: kind == EventKind::LimitSample,
            context,
            metadata,
            extras,
        })
    }

    pub fn unpack(&self) -> Event {
        let sample = match self {
            Self::Sample(sample) => sample,
            Self::Other(event) => return Event::clone(event),
        };
        let [allocated, reserved, active, inactive, used, free, total, change] =
            std::array::from_fn(|index| {
                (sample.known >> index & 1 == 1).then_some(Bytes(sample.figures[index]))
            });
        let kind = if sample.is_of_a_limit { EventKind::LimitSample } else { EventKind::Sample };
        Event {
            reading: Reading { allocated, reserved, active, inactive, used, free, total },
            change: change.map(|change| change.0 as i64),
            context: sample.context.clone(),
            metadata: sample.metadata.clone(),
            extras: sample.extras.clone(),
            ..Event::new(sample.time, kind, Arc::clone(&sample.origin))
        }
    }

    pub fn unless_sample(&self) -> Option<&Event> {
        match self {
            Self::Sample(_) => None,
            Self::Other(event) => Some(event),
        }
    }
}
