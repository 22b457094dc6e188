//! CSV, whether the package, this program or a spreadsheet saved it last.

mod number;

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use csv::ByteRecord;
use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::number::Number;
use super::import::{FileStart, ImportedEvents, Importer};
use super::json::nests_too_deeply;
use super::record::{
    CHANGE_KEYS, COUNTER_KEYS, Decoded, Fields, RawField, RecordError, TIME_KEYS, TYPE_KEYS,
};
use super::{limits, python};
use crate::model::Event;
use crate::model::text::count;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Past this many bytes, the rows that are remembered are forgotten.
const REMEMBERED: usize = 4 << 20;
const OTHER_INTEGERS: [&str; 8] = [
    "schema_version",
    "timestamp_ns",
    "sampling_interval_ms",
    "pid",
    "rank",
    "local_rank",
    "world_size",
    "device_id",
];

pub(super) struct Csv;

impl Importer for Csv {
    fn recognises(&self, start: &FileStart<'_>) -> bool {
        !start.line.starts_with(b"{")
            && !start.line.ends_with(b"}")
            && delimiter_of_header(start.line).is_some()
    }

    fn import(
        &self,
        start: &FileStart<'_>,
        input: &mut dyn BufRead,
        out: &mut ImportedEvents<'_>,
    ) -> io::Result<Option<String>> {
        let delimiter = delimiter_of_header(start.line).unwrap_or(b',');
        let mut builder = csv::ReaderBuilder::new();
        let mut reader =
            builder.delimiter(delimiter).flexible(true).from_reader(RowLimit { inner: input, read: 0 });
        let header = reader.byte_headers().map_err(into_io)?.clone();
        let (columns, mut row) = (columns(&header)?, ByteRecord::new());
        let mut table = CsvRows { delimiter, ..CsvRows::default() };
        // The reader counts the line feed of a CRLF with the row after it.
        let first_line = start.line_number + u64::from(start.ends_in_crlf);
        loop {
            reader.get_mut().read = 0;
            if !reader.read_byte_record(&mut row).map_err(into_io)? {
                return Ok(table.caveat());
            }
            if !row.iter().all(is_blank) && row != header {
                let line = first_line + row.position().map_or(1, csv::Position::line) - 1;
                let event = table.read_row(&columns, &row, line, out)?;
                out.event(line, event)?;
            }
        }
    }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe, which reading takes off.
pub fn defuse(text: &str) -> Cow<'_, str> {
    if is_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// Leading apostrophes count, so that text which has its own reads back the same.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

/// The delimiter, if the line names a time column and an event type or a counter.
fn delimiter_of_header(line: &[u8]) -> Option<u8> {
    memchr::memmem::find(&line.to_ascii_lowercase(), b"timestamp")?;
    DELIMITERS.into_iter().find(|&delimiter| {
        let names: Vec<_> = line.split(|&byte| byte == delimiter).map(column_name).collect();
        let has = |keys: &[&str]| names.iter().any(|name| keys.contains(&name.as_str()));
        has(TIME_KEYS) && (has(&TYPE_KEYS[..1]) || COUNTER_KEYS.into_iter().any(has))
    })
}

/// `Event Type` is `event_type`.
fn column_name(cell: &[u8]) -> String {
    let name = String::from_utf8_lossy(cell);
    name.trim_matches(|character: char| !character.is_alphanumeric())
        .to_lowercase()
        .replace([' ', '-', '\u{a0}'], "_")
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Integer,
    Float,
    Metadata,
    /// A `metadata_*` column of a legacy export.
    Literal,
    /// Text whose spaces count.
    Context,
    Name,
}

impl Content {
    fn of(name: &str) -> Self {
        let is_counter = COUNTER_KEYS.iter().chain([&CHANGE_KEYS]).any(|keys| keys.contains(&name));
        match name {
            "timestamp" | "memory_mb" => Self::Float,
            "metadata" => Self::Metadata,
            "context" | "message" => Self::Context,
            _ if is_counter || OTHER_INTEGERS.contains(&name) => Self::Integer,
            _ if name.starts_with("metadata_") => Self::Literal,
            _ => Self::Name,
        }
    }
}

/// Refuses a row that goes on and on, as one does after a stray quote.
struct RowLimit<R> {
    inner: R,
    read: usize,
}

impl<R: Read> Read for RowLimit<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read > limits::LINE {
            return Err(long_row());
        }
        self.inner.read(buffer).inspect(|count| self.read += count)
    }
}

fn long_row() -> io::Error {
    limits::refusal(format!("a row is {}; is a quote left open?", limits::long_line()))
}

struct CsvColumn {
    name: String,
    content: Content,
    /// Whether it is a time, a counter or the text, which change from row to row.
    varies: bool,
}

fn columns(header: &ByteRecord) -> io::Result<Vec<CsvColumn>> {
    let column = |name: String| {
        let mut varying =
            COUNTER_KEYS.iter().chain(&[CHANGE_KEYS, TIME_KEYS, &["context", "message", "datetime"]]);
        CsvColumn {
            content: Content::of(&name),
            varies: varying.any(|keys| keys.contains(&name.as_str())),
            name,
        }
    };
    let columns: Vec<_> = header.iter().map(column_name).map(column).collect();
    let mut read: Vec<_> =
        columns.iter().filter(|column| column.content != Content::Name).map(|column| &column.name).collect();
    read.sort();
    if let Some([name, _]) = read.array_windows().find(|[first, second]| first == second) {
        return Err(limits::refusal(format!("two columns are named `{name}`; remove one")));
    }
    Ok(columns)
}

fn is_blank(cell: &[u8]) -> bool {
    matches!(cell.trim_ascii(), b"" | b"\x1a")
}

/// A cell's value.
enum CsvCell<'a> {
    Empty,
    Json(Cow<'a, str>),
    Text(&'a str),
}

#[derive(Default)]
struct CsvRows {
    delimiter: u8,
    /// Rows by their cells that do not vary. Most rows repeat an earlier one in those.
    remembered: HashMap<Vec<u8>, Decoded>,
    remembered_bytes: usize,
    unreadable_metadata: u64,
    /// How many nanosecond times there were, and how many look cut to a spreadsheet's 15 digits.
    times: (u64, u64),
    /// The first row of the wrong length, and how many there were.
    ragged: Option<(u64, u64)>,
}

impl CsvRows {
    /// The outer error refuses the file, and the inner one skips the row.
    fn read_row(
        &mut self,
        columns: &[CsvColumn],
        row: &ByteRecord,
        line: u64,
        out: &mut ImportedEvents<'_>,
    ) -> io::Result<Result<Event, RecordError>> {
        // `RowLimit` counts whole blocks, and so lets a row that is a little too long through.
        if row.as_slice().len() > limits::LINE {
            return Err(long_row());
        }
        let overflows = !row.iter().skip(columns.len()).all(is_blank);
        // Spreadsheets leave out empty cells at a row's end, but a row that lacks figures may be torn.
        let is_needed = |column: &CsvColumn| {
            matches!(column.content, Content::Integer | Content::Float | Content::Metadata)
        };
        if overflows || columns.iter().skip(row.len()).any(is_needed) {
            self.ragged = Some(self.ragged.map_or((line, 1), |(first, count)| (first, count + 1)));
            return Ok(Err(RecordError::RaggedRow));
        }
        let mut key = Vec::with_capacity(row.as_slice().len() + 4 * columns.len());
        for (_, cell) in columns.iter().zip(row).filter(|(column, _)| !column.varies) {
            key.extend_from_slice(&(cell.len() as u32).to_le_bytes());
            key.extend_from_slice(cell);
        }
        let (is_known, unreadable) = (self.remembered.contains_key(&key), self.unreadable_metadata);
        let needed = columns.iter().enumerate().filter(|(_, column)| column.varies || !is_known);
        let texts: Vec<_> = needed
            .map(|(index, column)| (column, String::from_utf8_lossy(row.get(index).unwrap_or_default())))
            .collect();
        let cells = texts.iter().map(|(column, text)| self.read_cell(column, text, line));
        let cells = cells.collect::<io::Result<Vec<_>>>()?;
        let values = cells.iter().map(|cell| match cell {
            CsvCell::Empty => RawField::NULL,
            CsvCell::Json(json) => RawField::Json(json),
            CsvCell::Text(text) => RawField::Text(text),
        });
        let fields: Fields<'_> = texts.iter().map(|(column, _)| column.name.as_str()).zip(values).collect();
        if let Some(earlier) = self.remembered.get(&key) {
            return Ok(earlier.with_figures_of(&fields));
        }
        Ok(out.decode(&fields).map(|decoded| {
            let event = decoded.event.clone();
            if decoded.regular && self.unreadable_metadata == unreadable {
                self.remember(key, decoded);
            }
            event
        }))
    }

    fn remember(&mut self, key: Vec<u8>, decoded: Decoded) {
        self.remembered_bytes += key.len() + size_of::<Decoded>();
        if self.remembered_bytes > REMEMBERED {
            self.remembered.clear();
            self.remembered_bytes = 0;
        }
        self.remembered.insert(key, decoded);
    }

    fn read_cell<'a>(&mut self, column: &CsvColumn, cell: &'a str, line: u64) -> io::Result<CsvCell<'a>> {
        let (CsvColumn { name, content, .. }, trimmed) = (column, cell.trim());
        Ok(match content {
            _ if cell.is_empty() => CsvCell::Empty,
            Content::Integer | Content::Float => {
                let refuse = |why| limits::refusal(format!("line {line}: `{name}` is {trimmed}, {why}"));
                match number::read(trimmed, *content == Content::Integer, self.delimiter).map_err(refuse)? {
                    Number::Missing => CsvCell::Empty,
                    // The decoder names the fault, and skips the row.
                    Number::Text => CsvCell::Text(trimmed),
                    Number::Plain(digits) => {
                        if name == "timestamp_ns" && digits.len() == 19 && !digits.ends_with("000000") {
                            self.times =
                                (self.times.0 + 1, self.times.1 + u64::from(digits.ends_with("0000")));
                        }
                        CsvCell::Json(digits)
                    }
                }
            }
            Content::Metadata => {
                let object = literal(trimmed).filter(|json| json.starts_with('{'));
                self.unreadable_metadata += u64::from(object.is_none() && !trimmed.is_empty());
                object.map_or(CsvCell::Empty, CsvCell::Json)
            }
            Content::Literal => {
                CsvCell::Json(literal(trimmed).unwrap_or_else(|| Value::from(trimmed).to_string().into()))
            }
            Content::Context | Content::Name => {
                let text = if *content == Content::Name { trimmed } else { cell };
                CsvCell::Text(text.strip_prefix('\'').filter(|text| is_formula(text)).unwrap_or(text))
            }
        })
    }

    fn caveat(&self) -> Option<String> {
        let rounded = (self.times.0 >= 3 && self.times.0 == self.times.1).then(|| {
            "`timestamp_ns` has only 15 digits, as after a spreadsheet: precision below 10 microseconds is lost".to_owned()
        });
        let metadata = (self.unreadable_metadata > 0).then(|| {
            format!(
                "the `metadata` of {} is neither JSON nor a Python dict and was left out",
                count(self.unreadable_metadata, "row")
            )
        });
        let ragged = self.ragged.map(|(first, rows)| {
            format!("{} with more or fewer cells than the header, first at line {first}", count(rows, "row"))
        });
        [rounded, metadata, ragged].into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
    }
}

/// A cell that holds JSON or a Python `repr`, as JSON.
fn literal(cell: &str) -> Option<Cow<'_, str>> {
    let json = python::repair(cell);
    match serde_json::from_str::<IgnoredAny>(&json) {
        Ok(_) => Some(json).filter(|json| !nests_too_deeply(json.as_bytes())),
        Err(_) => python::read_repr(cell).map(|value| value.to_string().into()),
    }
}

fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => limits::refusal(format!("the CSV cannot be read: {other:?}")),
    }
}
