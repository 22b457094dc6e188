//! Tells by a file's content whether this program wrote it. What earlier releases wrote must pass.
//!
//! The Python package sorts or indents its keys, puts spaces after colons, and ends CSV rows with CRLF.

use std::fs::File;
use std::os::unix::fs::FileExt;

use memchr::memmem;

use crate::format::encode::COLUMNS;
use crate::system::owned;

const HEAD: usize = 64 << 10;
const RECORD_START: &[u8] = br#"{"schema_version":4,"session_id":""#;
const METADATA_START: &[u8] = br#","metadata":{"memory_capabilities":"#;
const CSV_METADATA_START: &[u8] = br#","{""memory_capabilities"":"#;
/// Ends the first and the last line of a JSONL export. Nothing else tells it from the output of
/// `record --stdout`, which may be the only copy of its records.
pub const EXPORT_LINE_END: &[u8] = b" \n";

/// Whether it is JSONL from this program: a segment, the output of `record --stdout`, or an export.
pub fn is_our_jsonl(file: &File) -> bool {
    starts_with_our_record(&owned::head(file, HEAD))
}

/// Whether it is a CSV, JSON or JSONL export that is certain to be one.
pub fn is_export(file: &File) -> bool {
    let head = owned::head(file, HEAD);
    if let Some(array) = head.strip_prefix(b"[\n") {
        return array == b"]\n" || array.starts_with(RECORD_START) && starts_with_our_record(array);
    }
    if let Some(rows) = head.strip_prefix((COLUMNS.join(",") + "\n").as_bytes()) {
        return rows.is_empty() || memmem::find(rows, CSV_METADATA_START).is_some();
    }
    let (mut end, length) = ([0; EXPORT_LINE_END.len()], file.metadata().map_or(0, |found| found.len()));
    starts_with_our_record(&head)
        && first_line(&head).ends_with(EXPORT_LINE_END)
        && file.read_exact_at(&mut end, length.saturating_sub(EXPORT_LINE_END.len() as u64)).is_ok()
        && end == EXPORT_LINE_END
}

/// Whether it is a page from `report --html`.
pub fn is_report_page(file: &File) -> bool {
    let head = owned::head(file, HEAD);
    let marks = ["<link rel=\"icon\" href=\"data:,\">\n<title>", " · memory report</title>\n<style>"];
    head.trim_ascii_start().starts_with(b"<!doctype html>")
        && marks.iter().all(|mark| memmem::find(&head, mark.as_bytes()).is_some())
}

/// A line that a killed writer left unfinished must agree as far as it goes.
fn starts_with_our_record(text: &[u8]) -> bool {
    let line = first_line(text);
    if line.ends_with(b"\n") {
        line.starts_with(RECORD_START) && memmem::find(line, METADATA_START).is_some()
    } else {
        line.starts_with(RECORD_START) || !line.is_empty() && RECORD_START.starts_with(line)
    }
}

fn first_line(text: &[u8]) -> &[u8] {
    text.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default()
}
