//! CSV as lines of JSON, whether the package, this program or a spreadsheet saved it last.

mod number;

use std::borrow::Cow;
use std::io::{self, Read, Write};

use csv::ByteRecord;
use serde_json::Value;

use self::number::Number;
use super::lines::Convert;
use super::record::{CHANGE_KEYS, COUNTER_KEYS, TIME_KEYS, TYPE_KEYS};
use super::{limits, python};

const DELIMITERS: [u8; 4] = *b",;\t|";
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
pub(super) fn delimiter_of_header(line: &[u8]) -> Option<u8> {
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
            return Err(limits::refusal(format!("a row is {}; is a quote left open?", limits::long_line())));
        }
        self.inner.read(buffer).inspect(|count| self.read += count)
    }
}

pub(super) struct Table<R> {
    reader: csv::Reader<RowLimit<R>>,
    delimiter: u8,
    header_line: u64,
    header: ByteRecord,
    columns: Vec<(String, Content)>,
    row: ByteRecord,
    /// The last metadata cell and its JSON. Most rows repeat it.
    metadata: (String, Option<String>),
    unreadable_metadata: u64,
    /// How many nanosecond times there were, and how many look cut to a spreadsheet's 15 digits.
    times: (u64, u64),
    ragged: Option<(u64, u64)>,
}

impl<R: Read> Table<R> {
    /// `text` starts with the header, which is line `header_line` of its file.
    pub fn new(text: R, delimiter: u8, header_line: u64) -> io::Result<Self> {
        let mut builder = csv::ReaderBuilder::new();
        let mut reader =
            builder.delimiter(delimiter).flexible(true).from_reader(RowLimit { inner: text, read: 0 });
        let header = reader.byte_headers().map_err(into_io)?.clone();
        let columns: Vec<_> =
            header.iter().map(column_name).map(|name| (name.clone(), Content::of(&name))).collect();
        let mut read: Vec<_> =
            columns.iter().filter(|(_, content)| *content != Content::Name).map(|(name, _)| name).collect();
        read.sort();
        if let Some([name, _]) = read.array_windows().find(|[first, second]| first == second) {
            return Err(limits::refusal(format!("two columns are named `{name}`; remove one")));
        }
        Ok(Self {
            reader,
            delimiter,
            header_line,
            header,
            columns,
            row: ByteRecord::new(),
            metadata: Default::default(),
            unreadable_metadata: 0,
            times: (0, 0),
            ragged: None,
        })
    }

    fn write_row(&mut self, line: u64, out: &mut Vec<u8>) -> io::Result<()> {
        for (index, (name, content)) in self.columns.iter().enumerate() {
            let cell = String::from_utf8_lossy(self.row.get(index).unwrap_or_default());
            out.push(if index == 0 { b'{' } else { b',' });
            serde_json::to_writer(&mut *out, name)?;
            out.push(b':');
            let trimmed = cell.trim();
            match content {
                _ if cell.is_empty() => out.extend_from_slice(b"null"),
                Content::Integer | Content::Float => {
                    let refuse = |why| limits::refusal(format!("line {line}: `{name}` is {trimmed}, {why}"));
                    match number::read(trimmed, *content == Content::Integer, self.delimiter)
                        .map_err(refuse)?
                    {
                        Number::Missing => out.extend_from_slice(b"null"),
                        // The decoder names the fault, and skips the row.
                        Number::Text => serde_json::to_writer(&mut *out, trimmed)?,
                        Number::Plain(digits) => {
                            if name == "timestamp_ns" && digits.len() == 19 && !digits.ends_with("000000") {
                                self.times =
                                    (self.times.0 + 1, self.times.1 + u64::from(digits.ends_with("0000")));
                            }
                            out.extend_from_slice(digits.as_bytes());
                        }
                    }
                }
                Content::Metadata => {
                    if self.metadata.0 != trimmed {
                        self.metadata =
                            (trimmed.to_owned(), literal(trimmed).filter(|json| json.starts_with('{')));
                    }
                    self.unreadable_metadata += u64::from(self.metadata.1.is_none() && !trimmed.is_empty());
                    out.extend_from_slice(self.metadata.1.as_deref().unwrap_or("{}").as_bytes());
                }
                Content::Literal => {
                    write!(out, "{}", literal(trimmed).unwrap_or_else(|| Value::from(trimmed).to_string()))?;
                }
                Content::Context | Content::Name => {
                    let text = if *content == Content::Name { trimmed } else { &cell };
                    let text = text.strip_prefix('\'').filter(|text| is_formula(text)).unwrap_or(text);
                    serde_json::to_writer(&mut *out, text)?;
                }
            }
        }
        out.push(b'}');
        Ok(())
    }
}

impl<R: Read + Send> Convert for Table<R> {
    fn next_record(&mut self, out: &mut Vec<u8>) -> io::Result<Option<u64>> {
        loop {
            self.reader.get_mut().read = 0;
            if !self.reader.read_byte_record(&mut self.row).map_err(into_io)? {
                return Ok(None);
            }
            let line = self.header_line + self.row.position().map_or(1, csv::Position::line) - 1;
            let is_blank = |cell: &[u8]| matches!(cell.trim_ascii(), b"" | b"\x1a");
            if self.row.iter().all(is_blank) || self.row == self.header {
                continue;
            }
            let overflows = !self.row.iter().skip(self.columns.len()).all(is_blank);
            // Spreadsheets leave out empty cells at a row's end, but a row that lacks figures may be torn.
            let mut missing = self.columns.iter().skip(self.row.len());
            let cut = missing
                .any(|(_, content)| matches!(content, Content::Integer | Content::Float | Content::Metadata));
            if overflows || cut {
                self.ragged = Some(self.ragged.map_or((line, 1), |(first, count)| (first, count + 1)));
                // Text that is no record, so that the decoder counts the line as skipped.
                out.extend_from_slice(b"ragged");
            } else {
                self.write_row(line, out)?;
            }
            return Ok(Some(line));
        }
    }

    fn caveat(&self) -> Option<String> {
        use crate::model::text::count;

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

/// A cell that holds JSON or a Python `repr`, as JSON on one line.
fn literal(cell: &str) -> Option<String> {
    let json = python::repair(cell);
    match serde_json::from_str::<Value>(&json) {
        Ok(_) => Some(json.replace(['\n', '\r'], " ")),
        Err(_) => python::read_repr(cell).map(|value| value.to_string()),
    }
}

fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => limits::refusal(format!("the CSV cannot be read: {other:?}")),
    }
}
