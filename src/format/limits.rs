//! How large an input may be. docs/formats.md lists these.

use std::io;

use crate::model::Bytes;

/// One line, CSV row or element of a JSON array. A real one is under 2 KiB.
pub const LINE: usize = 8 << 20;
/// Past this without a line break, a stream is taken to have none.
pub const ENDLESS_LINE: u64 = 1 << 30;
/// Arrays and objects within each other.
pub const NESTING: usize = 100;
/// A host, session id, event type or other name.
pub const NAME: usize = 1024;
/// A JSON document, not counting its array of events, which is streamed.
pub const DOCUMENT: usize = 64 << 20;
/// How many times its own size a compressed file may unpack to, once past [`FREE_EXPANSION`].
pub const EXPANSION: u64 = 1000;
pub const FREE_EXPANSION: u64 = 256 << 20;

/// The reason given for a line that ends inside its record.
pub const CUT_SHORT: &str = "the record is cut short";

pub fn long_line() -> String {
    format!("longer than the limit of {} for one line", Bytes(LINE as u64))
}

pub fn deep_nesting() -> String {
    format!("nesting is deeper than the limit of {NESTING} levels")
}

pub fn large_document() -> io::Error {
    refusal(format!(
        "the JSON document, apart from its events, is larger than the limit of {}; save it as JSONL",
        Bytes(DOCUMENT as u64)
    ))
}

/// An error that ends the reading of a file.
pub fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
