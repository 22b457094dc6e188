//! The fast decoder. Nearly all of a line repeats an earlier line, so it compares those parts with
//! shapes that the plain decoder has read, and reads only the values between them.
//!
//! Whatever it is unsure of, it leaves to the plain decoder. A property test holds the two equal.

mod learn;
mod scalar;
mod shape;
mod trie;

use std::sync::Arc;

use foldhash::HashMap;

use self::learn::Learnt;
use self::scalar::Scalar;
use self::shape::Shape;
use self::trie::Trie;
use super::limits;
use super::record::{Decoded, Defaults, Detail, Fields};
use crate::model::{Event, Origin};

/// Past any of these, everything is forgotten and learnt anew.
const MAX_SHAPES: usize = 1024;
const MAX_ORIGINS: usize = 1 << 17;
const MAX_LEARNT_LINE: usize = 8 << 10;
/// Lines that never repeat must not pay for learning: a shape costs this much, and a line earns 1.
const PRICE: u32 = 32;
const MAX_CREDIT: u32 = 256 * PRICE;

pub struct Shapes {
    trie: Trie,
    known: Vec<Shape>,
    /// The number of each outline.
    families: HashMap<Vec<u8>, usize>,
    /// By family, file and the text of the values that bear on the origin.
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
            families: HashMap::default(),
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
        self.key.extend_from_slice(&(defaults.serial << 16 | shape.family as u64).to_le_bytes());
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
            body: model.body.clone(),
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
            if let Some(Learnt { shape, gaps, outline }) = learn::shape(json, fields, decoded)
                && self.trie.insert(json.as_bytes(), &gaps, self.known.len())
            {
                let metadata = shape.metadata.filter(|_| detail == Detail::Whole);
                let family = *self.families.entry(outline).or_insert(self.known.len());
                self.known.push(Shape { family, metadata, ..shape });
            }
        }
    }
}
