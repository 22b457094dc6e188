//! The fast decoder. Nearly all of a line repeats an earlier line, so it compares those parts with
//! shapes that the plain decoder has vouched for, and reads only the values between them.
//!
//! Whatever it is unsure of, it leaves to the plain decoder. A property test holds the two equal.

mod learn;
mod scalar;
mod trie;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use self::scalar::{Kind, Scalar};
use self::trie::Trie;
use super::decode::Detail;
use super::limits;
use super::record::{Decoded, Defaults, Fields, time_from_seconds};
use crate::model::{Bytes, Event, Extras, Metadata, Origin, Timestamp, stable_hash};

/// Past any of these, everything is forgotten and learnt anew.
const MAX_SHAPES: usize = 1024;
const MAX_ORIGINS: usize = 1 << 17;
const MAX_LEARNT_LINE: usize = 8 << 10;
/// Lines that never repeat must not pay for learning: a shape costs this much, and a line earns 1.
const PRICE: u32 = 32;
const MAX_CREDIT: u32 = 256 * PRICE;

/// Sets one of the extras, unless the number does not fit.
type SetExtra = fn(&mut Extras, u64) -> Option<()>;

/// What a changing value means.
#[derive(Clone, Copy)]
enum Role {
    Nanoseconds,
    Seconds,
    /// The counter at this index of `Reading::counters`.
    Counter(u8),
    Change,
    /// The same, from `metadata.stormlog_tui`, where it cannot be null.
    OurChange,
    Context,
    Origin,
    /// A part of the origin that must be a string.
    DeviceName,
    ScopeId,
    Extra(SetExtra),
    Unread,
}

/// A place in a line: so many bytes after the end of the first so many values.
#[derive(Clone, Copy)]
struct Place {
    values: usize,
    bytes: usize,
}

struct Shape {
    roles: Vec<Role>,
    /// The latest event of this shape, as far as its shared parts go.
    model: Event,
    derives_free: bool,
    /// Where the metadata lies, if it holds changing values and is kept.
    metadata: Option<[Place; 2]>,
}

pub struct Shapes {
    trie: Trie,
    known: Vec<Shape>,
    /// By shape, file and the text of the values that bear on the origin.
    origins: HashMap<Box<[u8]>, Arc<Origin>>,
    values: Vec<Scalar>,
    key: Vec<u8>,
    /// The last line matched in all but its origin, whose key is still in `key`.
    lacks_origin: bool,
    credit: u32,
}

impl Default for Shapes {
    fn default() -> Self {
        Self {
            trie: Trie::default(),
            known: Vec::new(),
            origins: HashMap::default(),
            values: Vec::new(),
            key: Vec::new(),
            lacks_origin: false,
            credit: MAX_CREDIT,
        }
    }
}

impl Shapes {
    /// Reads the record that `text` starts with, if it ends its line, and gives the bytes used.
    pub fn read(&mut self, text: &[u8], defaults: &Defaults, events: &mut Vec<Event>) -> Option<usize> {
        self.lacks_origin = false;
        self.credit = (self.credit + 1).min(MAX_CREDIT);
        let (index, length) = self.trie.find(text, &mut self.values)?;
        let used = match text[length..] {
            _ if length >= limits::LINE / 2 => return None,
            [b'\n', ..] => length + 1,
            [b'\r', b'\n', ..] => length + 2,
            _ => return None,
        };
        let shape = &mut self.known[index];
        self.key.clear();
        self.key.extend_from_slice(&(defaults.serial << 16 | index as u64).to_le_bytes());
        shape.take_values(text, &self.values, &mut self.key)?;
        let Some(origin) = self.origins.get(self.key.as_slice()) else {
            self.lacks_origin = true;
            return None;
        };
        let model = &shape.model;
        events.push(Event {
            time: model.time,
            kind: model.kind.clone(),
            origin: Arc::clone(origin),
            reading: model.reading,
            change: model.change,
            context: model.context.clone(),
            metadata: model.metadata.clone(),
            extras: model.extras.clone(),
            phase: model.phase.clone(),
            severity: model.severity,
        });
        Some(used)
    }

    /// Takes note of a record that [`Self::read`] has just passed over. `json` is its whole text.
    pub fn learn(&mut self, json: &str, fields: &Fields<'_>, decoded: &Decoded, detail: Detail) {
        if self.origins.len() >= MAX_ORIGINS {
            self.origins.clear();
        }
        if std::mem::take(&mut self.lacks_origin) {
            self.origins.insert(self.key.as_slice().into(), Arc::clone(&decoded.event.origin));
        } else if self.credit >= PRICE && json.len() <= MAX_LEARNT_LINE && decoded.regular {
            self.credit -= PRICE;
            if self.known.len() >= MAX_SHAPES {
                *self = Self { credit: self.credit, ..Self::default() };
            }
            if let Some((shape, gaps)) = learn::shape(json, fields, decoded)
                && self.trie.insert(json.as_bytes(), &gaps, self.known.len())
            {
                let metadata = shape.metadata.filter(|_| detail == Detail::Whole);
                self.known.push(Shape { metadata, ..shape });
            }
        }
    }
}

impl Shape {
    /// Brings the model up to date with a line, and adds what bears on its origin to `key`.
    /// Each call sets every changing part, so one that gives up half-way does no harm.
    #[inline]
    fn take_values(&mut self, line: &[u8], values: &[Scalar], key: &mut Vec<u8>) -> Option<()> {
        let model = &mut self.model;
        let counters = model.reading.counters();
        for (role, value) in self.roles.iter().zip(values) {
            let text = || &line[value.span()];
            match (*role, value.kind) {
                (Role::Unread, _) => {}
                (Role::Counter(index), Kind::Natural) => {
                    *counters[usize::from(index)] = Some(Bytes(value.number));
                }
                (Role::Counter(index), Kind::Null) => *counters[usize::from(index)] = None,
                // No JSON text starts with this byte.
                (Role::Origin, Kind::Natural) => {
                    key.push(1);
                    key.extend_from_slice(&value.number.to_le_bytes());
                }
                (Role::Origin, _) | (Role::DeviceName, Kind::Text | Kind::Escaped) => {
                    key.extend_from_slice(text());
                    key.push(0);
                }
                (Role::Nanoseconds, Kind::Natural) => model.time = Timestamp(value.number as i64),
                (Role::Seconds, Kind::Natural | Kind::OtherNumber) => {
                    model.time = time_from_seconds(str::from_utf8(text()).ok()?.parse().ok()?)?;
                }
                (Role::Change | Role::OurChange, Kind::Natural) => model.change = Some(value.number as i64),
                (Role::Change | Role::OurChange, Kind::Negative) => {
                    model.change = Some(-(value.number as i64));
                }
                (Role::Change, Kind::Null) => model.change = None,
                (Role::Context, Kind::Null) => model.context = None,
                (Role::Context, Kind::Text) => {
                    let context = &line[value.inside_quotes()];
                    if model.context.as_deref().map(str::as_bytes) != Some(context) {
                        model.context = Some(str::from_utf8(context).ok()?.into());
                    }
                }
                (Role::Context, Kind::Escaped) => model.context = Some(serde_json::from_slice(text()).ok()?),
                (Role::ScopeId, Kind::Text) => {
                    model.phase.as_mut()?.scope = stable_hash(&line[value.inside_quotes()]);
                }
                (Role::Extra(set), Kind::Natural) => {
                    set(Arc::make_mut(model.extras.as_mut()?), value.number)?;
                }
                _ => return None,
            }
        }
        if self.derives_free {
            model.reading.derive_free();
        }
        if let Some(places) = self.metadata {
            let metadata = &line[Place::span(places, values)];
            if model.metadata.as_json().as_bytes() != metadata {
                model.metadata = Metadata::from_json(str::from_utf8(metadata).ok()?.into());
            }
        }
        Some(())
    }
}

impl Place {
    fn span(places: [Self; 2], values: &[Scalar]) -> Range<usize> {
        let [start, end] = places
            .map(|place| place.values.checked_sub(1).map_or(0, |last| values[last].span().end) + place.bytes);
        start..end
    }
}
