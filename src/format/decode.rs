//! Lines of JSON to events: the fast decoder where it can, and the plain one where it cannot.

use std::borrow::Cow;

use super::record::{self, Fields};
pub use super::record::{Defaults, Origins};
use super::shapes::Shapes;
use super::{limits, python};
use crate::model::{Event, Metadata, SkippedLine};

/// How many skipped lines a batch describes.
const EXAMPLES: usize = 10;
/// How often a line is searched for a record after a `{` that began none.
const ATTEMPTS: usize = 8;

/// The reason given for a line that ends inside its record.
pub const CUT_SHORT: &str = "the record is cut short";

/// What some lines held.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub events: Vec<Event>,
    /// How many line ends there were.
    pub lines: u64,
    pub skipped: u64,
    /// The first of the skipped lines.
    pub examples: Vec<SkippedLine>,
}

impl Batch {
    /// Numbers the skipped lines as following `lines` others, and adds its own to that count.
    pub fn place_after(&mut self, lines: &mut u64) {
        self.examples.iter_mut().for_each(|example| example.line += *lines);
        *lines += self.lines;
    }
}

/// How much of a routine event is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Whole,
    /// All but its metadata, which is most of a line and which no analysis reads.
    Figures,
}

/// Decodes on one thread. It gets faster as it meets lines.
pub struct Decoder {
    origins: Origins,
    detail: Detail,
    shapes: Option<Shapes>,
    /// How many events the last batch had.
    expected: usize,
}

impl Decoder {
    pub fn new(origins: Origins) -> Self {
        Self { origins, detail: Detail::Whole, shapes: Some(Shapes::default()), expected: 0 }
    }

    pub fn keeping(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    /// A decoder that learns nothing, for a line or two.
    pub fn plain() -> Self {
        Self { shapes: None, ..Self::new(Origins::default()) }
    }

    /// Decodes whole lines. The last one needs no line end.
    pub fn decode(&mut self, mut text: &[u8], defaults: &Defaults) -> Batch {
        let events = Vec::with_capacity((self.expected + self.expected / 8).min(text.len() / 32));
        let mut batch = Batch { events, ..Batch::default() };
        while let Some(&first) = text.first() {
            // A launcher may put `[rank0]:` before each line.
            let start = match first {
                b'{' | b'\n' => 0,
                _ => memchr::memchr2(b'{', b'\n', &text[..text.len().min(limits::NAME)]).unwrap_or(0),
            };
            let fast = match text[start] {
                b'\n' if start == 0 => Some(1),
                _ => self
                    .shapes_for(defaults)
                    .and_then(|shapes| shapes.read(&text[start..], defaults, &mut batch.events)),
            };
            if let Some(used) = fast {
                text = &text[start + used..];
                batch.lines += 1;
                continue;
            }
            let end = memchr::memchr(b'\n', text);
            if let Err(reason) =
                self.decode_line(&text[..end.unwrap_or(text.len())], defaults, &mut batch.events)
            {
                batch.skipped += 1;
                if batch.examples.len() < EXAMPLES {
                    let (path, reason) = (defaults.path.to_string(), reason.into_owned());
                    batch.examples.push(SkippedLine { path, line: batch.lines + 1, reason });
                }
            }
            batch.lines += u64::from(end.is_some());
            text = &text[end.map_or(text.len(), |end| end + 1)..];
        }
        self.expected = batch.events.len();
        batch
    }

    /// Shapes are shared between files, so a counter that only one file knows must stay out of them.
    fn shapes_for(&mut self, defaults: &Defaults) -> Option<&mut Shapes> {
        self.shapes.as_mut().filter(|_| defaults.total.is_none())
    }

    /// Adds every record on the line. An error is about the first part that is none.
    fn decode_line(
        &mut self,
        line: &[u8],
        defaults: &Defaults,
        events: &mut Vec<Event>,
    ) -> Result<(), Cow<'static, str>> {
        if line.len() > limits::LINE {
            return Err(limits::long_line().into());
        }
        let line = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
        let Some(start) = line.find('{') else {
            return if is_filler(&line) { Ok(()) } else { Err("not a record".into()) };
        };
        let line = &line[start..];
        if nests_too_deeply(line.as_bytes()) {
            return Err(limits::deep_nesting().into());
        }
        if let Some(fields) = record::members(line)
            && let Ok(mut decoded) = record::decode(&fields, defaults, &self.origins)
        {
            let is_routine = decoded.event.kind.is_routine() && decoded.event.severity.is_none();
            let detail = if is_routine { self.detail } else { Detail::Whole };
            if detail == Detail::Figures {
                decoded.event.metadata = Metadata::default();
            }
            if let Some(shapes) = self.shapes_for(defaults) {
                shapes.learn(line.trim_ascii_end(), &fields, &decoded, detail);
            }
            events.push(decoded.event);
            return Ok(());
        }
        Ok(self.salvage(&python::repair(line), defaults, events)?)
    }

    /// Finds the records of a line that holds several, or one after the stump of another.
    fn salvage(&self, mut rest: &str, defaults: &Defaults, events: &mut Vec<Event>) -> Result<(), String> {
        let (mut fault, mut attempts) = (None, 0);
        while let Some(start) = rest.find('{').filter(|_| attempts < ATTEMPTS) {
            rest = &rest[start..];
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Fields<'_>>();
            let (used, outcome) = match values.next() {
                Some(Ok(fields)) => (values.byte_offset(), record::decode(&fields, defaults, &self.origins)),
                Some(Err(error)) if error.is_eof() => (1, Err(CUT_SHORT.to_owned())),
                Some(Err(error)) => (1, Err(format!("not valid JSON near column {}", error.column()))),
                None => break,
            };
            rest = &rest[used..];
            match outcome {
                // After a fault, an object that does not end the line is a piece of the broken one.
                Ok(decoded) if fault.is_none() || rest.trim().is_empty() => events.push(decoded.event),
                Ok(_) => attempts += 1,
                Err(why) => {
                    fault.get_or_insert(why);
                    attempts += 1;
                }
            }
        }
        fault.map_or(Ok(()), Err)
    }
}

/// White space, a byte-order mark, or the end-of-file mark of DOS.
fn is_filler(line: &str) -> bool {
    line.chars().all(|character| character.is_whitespace() || matches!(character, '\u{feff}' | '\x1a'))
}

fn nests_too_deeply(json: &[u8]) -> bool {
    memchr::memchr2_iter(b'{', b'[', json).nth(limits::NESTING).is_some() && {
        let mut nesting = super::document::Nesting::default();
        json.iter().any(|&byte| {
            nesting.pass(byte);
            nesting.depth > limits::NESTING
        })
    }
}

/// Decodes JSONL that arrives in pieces of any size.
pub struct LineStream {
    decoder: Decoder,
    defaults: Defaults,
    unfinished: Vec<u8>,
    lines: u64,
}

impl LineStream {
    /// `name` stands for the path in skipped lines.
    pub fn new(name: &str) -> Self {
        Self {
            decoder: Decoder::new(Origins::default()),
            defaults: Defaults::new(name),
            unfinished: Vec::new(),
            lines: 0,
        }
    }

    /// Decodes the lines that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8]) -> Batch {
        let (whole, rest) = bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        let mut batch = Batch::default();
        if !whole.is_empty() {
            let mut text = std::mem::take(&mut self.unfinished);
            text.extend_from_slice(whole);
            batch = self.decoder.decode(&text, &self.defaults);
            batch.place_after(&mut self.lines);
        }
        self.unfinished.extend_from_slice(rest);
        self.unfinished.truncate(limits::LINE + 1);
        batch
    }
}

#[cfg(test)]
mod tests;
