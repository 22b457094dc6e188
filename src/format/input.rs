//! Recognises a file by its content, and opens it as lines of JSON.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::document::{self, Document};
use super::lines::{Converted, Lines, Splitter};
use super::table::{self, Table};
pub use super::unpack::{Counted, Stream};
use super::{limits, python, unpack};

/// How much of a file decides what it is.
pub const HEAD: usize = 64 << 10;
/// What a compressed file's name may end in.
const PACKED_SUFFIXES: [&str; 3] = [".gz", ".zst", ".zstd"];
/// What is said of an input that holds no record.
pub const EXPECTED: &str = "expected stormlog telemetry: JSONL records, a JSON or CSV export, a sink, \
                            or an OOM or diagnose bundle";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Lines,
    /// Each starts this far into the text, after any title or log lines.
    Document(usize),
    Table(usize, u8),
}

/// Opens a stream of any layout. `name` only settles what the first [`HEAD`] bytes leave open.
pub fn open<'a>(stream: Stream<'a>, name: &str) -> io::Result<Box<dyn Lines + 'a>> {
    let mut text = unpack::unpack(stream)?;
    let (mut head, mut piece) = (Vec::new(), [0; 8192]);
    // A pipe may be slow, so no more is awaited than it takes to decide.
    let layout = loop {
        let count = text.read(&mut piece)?;
        head.extend_from_slice(&piece[..count]);
        if head.get(257..262) == Some(b"ustar") {
            return Err(limits::refusal("it is a tar archive; unpack it and give the folder"));
        }
        let ended = count == 0 || head.len() >= HEAD;
        if let Some(layout) = recognise(&head, name, ended).or(ended.then_some(Layout::Lines)) {
            break layout;
        }
    };
    let start = match layout {
        Layout::Lines => 0,
        Layout::Document(start) | Layout::Table(start, _) => start,
    };
    let line = 1 + memchr::memchr_iter(b'\n', &head[..start]).count() as u64;
    let text = Cursor::new(head.split_off(start)).chain(text);
    Ok(match layout {
        Layout::Lines => Box::new(Splitter::new(text)),
        Layout::Document(_) => {
            Box::new(Converted::new(Document::new(BufReader::with_capacity(HEAD, text), line)))
        }
        Layout::Table(_, delimiter) => Box::new(Converted::new(Table::new(text, delimiter, line)?)),
    })
}

/// Whether a file with these first bytes is JSONL as it stands, so that it can be read from any line.
pub fn can_be_tailed(head: &[u8], name: &str) -> bool {
    let layout = recognise(unpack::without_mark(head), name, true);
    unpack::is_plain(head)
        && head.get(257..262) != Some(b"ustar")
        && layout.is_none_or(|layout| layout == Layout::Lines)
}

/// Whether the start of a file names a time and one of our counters. Folders also hold data sets and configs.
pub fn looks_like_telemetry(stream: Stream<'_>) -> bool {
    const MARKS: [&str; 5] =
        ["allocator_allocated_bytes", "device_used_bytes", "memory_allocated", "memory_mb", "peak_memory\""];
    let (mut head, Ok(text)) = (Vec::new(), unpack::unpack(stream)) else { return false };
    text.take(HEAD as u64).read_to_end(&mut head).ok();
    head.make_ascii_lowercase();
    let starts_a_word =
        |at: usize| head[..at].last().is_none_or(|before| *before != b'_' && !before.is_ascii_alphanumeric());
    let names = |word: &str| memchr::memmem::find_iter(&head, word).any(starts_a_word);
    MARKS.into_iter().any(names) && (names("timestamp") || names("memory_usage"))
}

/// The first line that settles the matter does.
fn recognise(head: &[u8], name: &str, ended: bool) -> Option<Layout> {
    let mut start = 0;
    for line in head.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
        if !ended && !line.ends_with(b"\n") && !line.ends_with(b"\r") {
            break;
        }
        let rest = head[start..].trim_ascii_start();
        let opening = rest.get(1..).unwrap_or_default().trim_ascii_start().first();
        match line.trim_ascii() {
            [] => {}
            [b'[' | b'{'] => return Some(Layout::Document(start)),
            [b'[', ..] if matches!(opening, Some(b'{' | b'[' | b']')) => {
                return Some(Layout::Document(start));
            }
            json @ [b'{', ..] if opening == Some(&b'"') => {
                let continued = json.ends_with(b",")
                    && matches!(head[start + line.len()..].trim_ascii_start(), [b'"', ..]);
                let endless = line.len() + start >= HEAD
                    && Path::new(unpacked_name(name)).extension() == Some("json".as_ref());
                let document = continued || endless || document::names_a_series(json);
                return Some(if document { Layout::Document(start) } else { Layout::Lines });
            }
            text if memchr::memmem::find(text, b"{\"").is_some() && text.ends_with(b"}") => {
                return Some(Layout::Lines);
            }
            text => {
                if let Some(delimiter) = table::delimiter_of_header(text) {
                    return Some(Layout::Table(start, delimiter));
                }
            }
        }
        start += line.len();
    }
    None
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
