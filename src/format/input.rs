//! Recognises a file by its content, and opens it.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::decode::{Batch, Decoder, Defaults};
use super::document::JsonDocument;
use super::import::{FileStart, ImportedEvents, Importer};
use super::lines::{Block, Lines, Splitter};
use super::record::infer;
use super::table::Csv;
use super::tools::Kind;
pub use super::unpack::{Counted, Stream, to_utf8};
use super::{limits, python, unpack};
use crate::model::Event;

/// Every format but JSONL, which can be followed as it grows and so has a reader of its own.
const IMPORTERS: [&dyn Importer; 2] = [&JsonDocument, &Csv];

/// How much of a file decides what it is.
pub const HEAD: usize = 64 << 10;
/// What a compressed file's name may end in.
const PACKED_SUFFIXES: [&str; 3] = [".gz", ".zst", ".zstd"];
/// What is said of an input that holds no record.
pub const EXPECTED: &str = "expected stormlog telemetry (JSONL records, a JSON or CSV export, a sink or a bundle), a \
                            job's or a sampler's log, a PyTorch memory snapshot, or a W&B or TensorBoard file";

/// An open file.
pub enum Input<'a> {
    Jsonl(Splitter<Stream<'a>>),
    Other(Import<'a>),
    /// Another tool's, from its first byte.
    Tool(Kind, Stream<'a>),
}

/// A file that an importer has recognised.
pub struct Import<'a> {
    importer: &'static dyn Importer,
    name: &'a str,
    /// What has been read of it, and where in that the data starts.
    head: Vec<u8>,
    offset: usize,
    rest: Stream<'a>,
}

impl Import<'_> {
    /// Gives batches to `take` until it declines one, and then what the user should know about the file.
    pub fn read(
        self,
        decoder: &mut Decoder,
        defaults: &Defaults,
        take: &mut dyn FnMut(Batch) -> bool,
    ) -> io::Result<Option<String>> {
        let Some((_, start)) = starts(&self.head, self.name).find(|(offset, _)| *offset == self.offset)
        else {
            return Ok(None);
        };
        let mut input = BufReader::with_capacity(HEAD, Read::chain(&self.head[self.offset..], self.rest));
        ImportedEvents::collect(decoder, defaults, take, |out| self.importer.import(&start, &mut input, out))
    }
}

enum Format {
    Jsonl,
    /// It starts this far into the text, after any title or log lines.
    Other(&'static dyn Importer, usize),
    Tool(Kind),
}

/// Opens a stream of any format. `name` only settles what the first [`HEAD`] bytes leave open.
pub fn open<'a>(stream: Stream<'a>, name: &'a str) -> io::Result<Input<'a>> {
    let mut text = unpack::unpack(stream)?;
    let (mut head, mut piece) = (Vec::new(), [0; 8192]);
    // A pipe may be slow, so no more is awaited than it takes to decide.
    let format = loop {
        let count = text.read(&mut piece)?;
        head.extend_from_slice(&piece[..count]);
        if head.get(257..262) == Some(b"ustar") {
            return Err(limits::refusal("it is a tar archive; unpack it and give the folder"));
        }
        let ended = count == 0 || head.len() >= HEAD;
        if let Some(format) = recognise(&head, name, ended).or(ended.then_some(Format::Jsonl)) {
            break format;
        }
    };
    Ok(match format {
        Format::Jsonl => Input::Jsonl(Splitter::new(Box::new(Cursor::new(head).chain(text)))),
        Format::Other(importer, offset) => Input::Other(Import { importer, name, head, offset, rest: text }),
        Format::Tool(kind) => Input::Tool(kind, Box::new(Cursor::new(head).chain(text))),
    })
}

/// The first record of a stream, if it is in the first block.
pub fn first_event(stream: Stream<'_>, defaults: &Defaults) -> Option<Event> {
    let (mut decoder, mut first) = (Decoder::plain(), None);
    let mut take = |batch: Batch| {
        first = batch.events.into_iter().next();
        first.is_none()
    };
    match open(stream, &defaults.path).ok()? {
        Input::Jsonl(mut lines) => {
            let mut block = Block::default();
            lines.fill(&mut block).ok();
            block.lines().split(|&byte| byte == b'\n').all(|line| take(decoder.decode(line, defaults)));
        }
        Input::Other(import) => _ = import.read(&mut decoder, defaults, &mut take),
        Input::Tool(..) => {}
    }
    first
}

/// How a file can be read as it grows.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    /// It is JSONL as it stands, and can be read from any line.
    ByLines,
    /// A parser of this kind can go on where it stopped.
    Parsed(Kind),
    /// Only from its start.
    Whole,
}

pub fn growth_of(head: &[u8], name: &str) -> Growth {
    let mut text = Vec::with_capacity(head.len());
    if !unpack::is_plain(head)
        || head.get(257..262) == Some(b"ustar")
        || to_utf8(head).read_to_end(&mut text).is_err()
    {
        return Growth::Whole;
    }
    match recognise(&text, name, true) {
        Some(Format::Tool(kind)) if text.len() == head.len() => Growth::Parsed(kind),
        Some(Format::Other(..) | Format::Tool(_)) => Growth::Whole,
        Some(Format::Jsonl) | None => Growth::ByLines,
    }
}

/// For a file that a search has found: whether it is another tool's, and may tell of memory.
pub fn is_a_tool_s(stream: Stream<'_>, name: &str, is_named_as_a_log: bool) -> bool {
    let Ok(Input::Tool(kind, text)) = open(stream, name) else { return false };
    let mut head = Vec::new();
    text.take(HEAD as u64).read_to_end(&mut head).ok();
    super::tools::is_worth_reading(kind, &head, is_named_as_a_log)
}

/// Whether the start of a file names a time and one of our counters. Folders also hold data sets and configs.
pub fn looks_like_telemetry(stream: Stream<'_>) -> bool {
    let (mut head, Ok(text)) = (Vec::new(), unpack::unpack(stream)) else { return false };
    text.take(HEAD as u64).read_to_end(&mut head).ok();
    names_our_counters(&head)
}

fn names_our_counters(head: &[u8]) -> bool {
    const MARKS: [&str; 5] =
        ["allocator_allocated_bytes", "device_used_bytes", "memory_allocated", "memory_mb", "peak_memory\""];
    let head = head.to_ascii_lowercase();
    let starts_a_word =
        |at: usize| head[..at].last().is_none_or(|before| *before != b'_' && !before.is_ascii_alphanumeric());
    let names = |word: &str| memchr::memmem::find_iter(&head, word).any(starts_a_word);
    MARKS.into_iter().any(names) && (names("timestamp") || names("memory_usage"))
        || [infer::SERVER_SAMPLE, infer::SYSTEM_SAMPLE].into_iter().any(names)
}

/// Logs hold JSON too, so telemetry is known by its counters, by how it begins, or by its name.
fn recognise(head: &[u8], name: &str, ended: bool) -> Option<Format> {
    if let Some(kind) = Kind::of_binary(head) {
        return Some(Format::Tool(kind));
    }
    let own = recognise_telemetry(head, name, ended);
    let is_plainly_text = Kind::is_plainly_text(head);
    let begins_as_json = matches!(
        head.trim_ascii_start(),
        [] | [b'{', ..] | [b'[', b'{' | b'[' | b']' | b' ' | b'\r' | b'\n', ..] | [b'[']
    );
    let is_named_so = [".json", ".ndjson"].iter().any(|part| crate::model::file_name(name).contains(part));
    let has_time = memchr::memmem::find(head, b"\"timestamp").is_some();
    let is_csv = matches!(own, Some(Format::Other(_, at)) if !head[at..].trim_ascii_start().starts_with(b"{") && !head[at..].trim_ascii_start().starts_with(b"["));
    match own {
        Some(_) if is_csv || names_our_counters(head) => own,
        // An export on one line can quote a traceback before its counters have been seen.
        None if !ended && begins_as_json && !head.contains(&b'\n') => None,
        _ if !is_plainly_text && (is_named_so || begins_as_json || has_time) => own,
        _ => (ended || is_plainly_text).then_some(Format::Tool(Kind::Text)),
    }
}

/// The first line that settles the matter does. Until the head has `ended`, its last may be partial.
fn recognise_telemetry(head: &[u8], name: &str, ended: bool) -> Option<Format> {
    let whole_lines =
        memchr::memrchr2(b'\n', b'\r', head.strip_suffix(b"\r").unwrap_or(head)).map_or(0, |end| end + 1);
    starts(head, name).take_while(|(offset, _)| ended || *offset < whole_lines).find_map(|(offset, start)| {
        let importer = IMPORTERS.into_iter().find(|importer| importer.recognises(&start));
        let other = importer.map(|importer| Format::Other(importer, offset));
        other.or_else(|| is_json_record(start.line).then_some(Format::Jsonl))
    })
}

/// A launcher may put `[rank0]:` before it.
fn is_json_record(line: &[u8]) -> bool {
    line.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
        || memchr::memmem::find(line, b"{\"").is_some() && line.ends_with(b"}")
}

/// Each line of a file's first bytes, and its offset.
fn starts<'a>(head: &'a [u8], name: &'a str) -> impl Iterator<Item = (usize, FileStart<'a>)> {
    let (mut end, mut next_number) = (0, 1);
    head.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')).map(move |line| {
        let (offset, line_number) = (end, next_number);
        end += line.len();
        next_number += u64::from(line.ends_with(b"\n"));
        // A byte-order mark may have been taken off the head.
        let is_cut = end + 3 >= HEAD;
        (
            offset,
            FileStart {
                line_number,
                line: line.trim_ascii(),
                ends_in_crlf: line.ends_with(b"\r") && head.get(end) == Some(&b'\n'),
                following: &head[end..],
                is_cut,
                name: unpacked_name(name),
            },
        )
    })
}

/// `segment-000001.jsonl` for `segment-000001.jsonl.gz`.
pub fn unpacked_name(name: &str) -> &str {
    PACKED_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

/// The file `name` in `folder`, or its compressed form.
pub fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut paths = [""].iter().chain(&PACKED_SUFFIXES).map(|suffix| folder.join(format!("{name}{suffix}")));
    paths.find(|path| path.is_file())
}

/// Reads a small JSON file such as a manifest.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> io::Result<T> {
    let mut bytes = Vec::with_capacity(4096);
    unpack::unpack(Box::new(BufReader::new(File::open(path)?)))?
        .take(limits::DOCUMENT as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > limits::DOCUMENT {
        return Err(limits::large_document());
    }
    let repaired = |_| serde_json::from_str(&python::repair(&String::from_utf8_lossy(&bytes)));
    Ok(serde_json::from_slice(&bytes).or_else(repaired)?)
}

/// A small file that a user has written, however their editor encoded it.
pub fn read_text(path: &Path, most_mib: u64) -> io::Result<String> {
    let (most, mut bytes) = (most_mib << 20, Vec::new());
    to_utf8(std::fs::File::open(path)?).take(most + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {most_mib} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))
}
