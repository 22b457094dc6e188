//! What a file format other than JSONL implements, and where it puts its events.

use std::io::{self, BufRead};

use super::decode::{Batch, Decoder, Defaults};
use super::record::{Decoded, Fields, RecordError};
use crate::model::Event;

/// How many records are handed on at once.
const BATCH: u64 = 1024;

/// One file format. `input::IMPORTERS` lists them.
pub trait Importer {
    /// Whether a file of this format starts here. Each of a file's first lines is offered in turn,
    /// since a title or a log may precede the data. A binary format looks only at line 1.
    fn recognises(&self, start: &FileStart<'_>) -> bool;

    /// Reads `input`, which begins at the start that was recognised, to its end.
    /// Gives what the user should know about the file.
    fn import(
        &self,
        start: &FileStart<'_>,
        input: &mut dyn BufRead,
        out: &mut ImportedEvents<'_>,
    ) -> io::Result<Option<String>>;
}

/// A place near the beginning of a file, after any decompression.
pub struct FileStart<'a> {
    /// Counted from 1.
    pub line_number: u64,
    /// That line, without the white space around it.
    pub line: &'a [u8],
    pub ends_in_crlf: bool,
    /// What has been read beyond that line.
    pub following: &'a [u8],
    /// Whether the line runs on past all that is looked at.
    pub is_cut: bool,
    /// The file's name, without a suffix of compression. It may settle what the content leaves open.
    pub name: &'a str,
}

/// Gathers an importer's events into batches. An error from it ends the import.
pub struct ImportedEvents<'a> {
    decoder: &'a mut Decoder,
    defaults: &'a Defaults,
    batch: Batch,
    /// Says whether more batches are wanted.
    take: &'a mut dyn FnMut(Batch) -> bool,
    is_wanted: bool,
}

impl<'a> ImportedEvents<'a> {
    /// Runs `import`, and hands on all that it gave, also before an error.
    pub(super) fn collect(
        decoder: &'a mut Decoder,
        defaults: &'a Defaults,
        take: &'a mut dyn FnMut(Batch) -> bool,
        import: impl FnOnce(&mut Self) -> io::Result<Option<String>>,
    ) -> io::Result<Option<String>> {
        let mut out = Self { decoder, defaults, batch: Batch::default(), take, is_wanted: true };
        let outcome = import(&mut out);
        if out.is_wanted && out.hand_on() { outcome } else { Ok(None) }
    }

    /// Adds the event of the record that begins on `line`, or counts that record as skipped.
    pub fn event(&mut self, line: u64, event: Result<Event, RecordError>) -> io::Result<()> {
        match event {
            Ok(event) => self.batch.events.push(event),
            Err(error) => self.batch.skip(self.defaults, line, &error),
        }
        self.hand_on_if_full()
    }

    /// Adds a record that the file itself holds as JSON. `json` is one line, with its line end.
    pub fn json_record(&mut self, line: u64, json: &[u8]) -> io::Result<()> {
        self.batch.lines = line - 1;
        self.decoder.decode_into(json, self.defaults, &mut self.batch);
        self.hand_on_if_full()
    }

    /// What values under the keys of a telemetry record mean.
    pub fn decode(&mut self, fields: &Fields<'_>) -> Result<Decoded, RecordError> {
        self.decoder.decode_fields(fields, self.defaults, &mut self.batch)
    }

    fn hand_on_if_full(&mut self) -> io::Result<()> {
        let is_full = self.batch.events.len() as u64 + self.batch.skipped >= BATCH;
        if is_full && !self.hand_on() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    fn hand_on(&mut self) -> bool {
        // Its skipped lines have their numbers in the file already.
        self.is_wanted = (self.take)(Batch { lines: 0, ..std::mem::take(&mut self.batch) });
        self.is_wanted
    }
}
