//! Lines of JSON to events: the fast decoder where it can, and the plain one where it cannot.

use std::borrow::Cow;

use super::json::nests_too_deeply;
use super::record::{self, Decoded, Fields, RecordError};
pub use super::record::{Defaults, Detail, Origins};
use super::shapes::Shapes;
use super::{limits, python};
use crate::model::{Event, Metadata, SessionSummary, SkippedLine};

/// How many skipped lines a batch describes.
const EXAMPLES: usize = 10;
/// How often a line is searched for a record after a `{` that began none.
const ATTEMPTS: usize = 8;

/// What some lines held.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub events: Vec<Event>,
    /// How many line ends there were.
    pub lines: u64,
    pub skipped: u64,
    /// The first of the skipped lines.
    pub examples: Vec<SkippedLine>,
    /// What the records of an export say about their sessions.
    pub sessions: Vec<SessionSummary>,
}

impl Batch {
    /// Numbers the skipped lines as following `lines` others, and adds its own to that count.
    pub fn place_after(&mut self, lines: &mut u64) {
        self.examples.iter_mut().for_each(|example| example.line += *lines);
        *lines += self.lines;
    }

    pub(super) fn skip(&mut self, defaults: &Defaults, line: u64, error: &RecordError) {
        self.skipped += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(SkippedLine {
                path: defaults.path.to_string(),
                line,
                reason: error.to_string(),
            });
        }
    }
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

    #[must_use]
    pub fn keeping(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    /// A decoder that learns nothing, for a line or two.
    pub fn plain() -> Self {
        Self { shapes: None, ..Self::new(Origins::default()) }
    }

    /// Decodes whole lines. The last one needs no line end.
    pub fn decode(&mut self, text: &[u8], defaults: &Defaults) -> Batch {
        let events = Vec::with_capacity((self.expected + self.expected / 8).min(text.len() / 32));
        let mut batch = Batch { events, ..Batch::default() };
        self.decode_into(text, defaults, &mut batch);
        self.expected = batch.events.len();
        batch
    }

    pub(super) fn decode_into(&mut self, mut text: &[u8], defaults: &Defaults, batch: &mut Batch) {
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
            if let Err(error) = self.decode_line(&text[..end.unwrap_or(text.len())], defaults, batch) {
                batch.skip(defaults, batch.lines + 1, &error);
            }
            batch.lines += u64::from(end.is_some());
            text = &text[end.map_or(text.len(), |end| end + 1)..];
        }
    }

    /// Decodes one record. `batch` gets what it says about its session, and not its event.
    pub(super) fn decode_fields(
        &self,
        fields: &Fields<'_>,
        defaults: &Defaults,
        batch: &mut Batch,
    ) -> Result<Decoded, RecordError> {
        let mut decoded = record::decode(fields, defaults, &self.origins)?;
        if self.detail_of(&decoded.event) == Detail::Figures {
            decoded.event.metadata = Metadata::default();
        }
        batch.sessions.extend(decoded.session.take().map(|session| *session));
        Ok(decoded)
    }

    fn detail_of(&self, event: &Event) -> Detail {
        if event.kind.is_routine() && event.severity.is_none() { self.detail } else { Detail::Whole }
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
        batch: &mut Batch,
    ) -> Result<(), RecordError> {
        if line.len() > limits::LINE {
            return Err(RecordError::TooLong);
        }
        let line = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
        let Some(start) = line.find('{') else {
            return if is_filler(&line) { Ok(()) } else { Err(RecordError::NoRecord) };
        };
        let line = &line[start..];
        if nests_too_deeply(line.as_bytes()) {
            return Err(RecordError::TooDeep);
        }
        if let Some(fields) = record::members(line)
            && let Ok(decoded) = self.decode_fields(&fields, defaults, batch)
        {
            let detail = self.detail_of(&decoded.event);
            if let Some(shapes) = self.shapes_for(defaults) {
                shapes.learn(line.trim_ascii_end(), &fields, &decoded, detail);
            }
            batch.events.push(decoded.event);
            return Ok(());
        }
        self.salvage(&python::repair(line), defaults, batch)
    }

    /// Finds the records of a line that holds several, or one after the stump of another.
    fn salvage(&self, mut rest: &str, defaults: &Defaults, batch: &mut Batch) -> Result<(), RecordError> {
        let (mut fault, mut attempts) = (None, 0);
        while let Some(start) = rest.find('{').filter(|_| attempts < ATTEMPTS) {
            rest = &rest[start..];
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Fields<'_>>();
            let value = values.next();
            let is_description = matches!(&value, Some(Ok(fields)) if record::infer::is_description(fields));
            let (used, outcome) = match value {
                Some(Ok(fields)) => (values.byte_offset(), self.decode_fields(&fields, defaults, batch)),
                Some(Err(error)) if error.is_eof() => (1, Err(RecordError::CutShort)),
                Some(Err(error)) => (1, Err(RecordError::NotJson(error.column()))),
                None => break,
            };
            rest = &rest[used..];
            match outcome {
                // After a fault, an object that does not end the line is a piece of the broken one.
                Ok(decoded) if fault.is_none() || rest.trim().is_empty() => batch.events.push(decoded.event),
                Ok(_) => attempts += 1,
                Err(_) if is_description => {}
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
