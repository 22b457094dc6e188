//! JSON documents: arrays of records, objects that hold one, and bare records.
//! Records are passed on as they come, so an export of any size takes little memory.

mod series;

use std::io::{self, BufRead};
use std::path::Path;

use super::import::{FileStart, ImportedEvents, Importer};
use super::json::Nesting;
use super::limits;

const EVENT_KEYS: [&[u8]; 2] = [b"\"events\"", b"\"telemetry_events\""];

pub struct JsonDocument;

impl Importer for JsonDocument {
    fn recognises(&self, start: &FileStart<'_>) -> bool {
        let rest = start.line.get(1..).unwrap_or_default();
        match (start.line.first(), rest.trim_ascii_start().first()) {
            (Some(b'[' | b'{'), None) | (Some(b'['), Some(b'{' | b'[' | b']')) => true,
            (Some(b'{'), Some(b'"')) => {
                let goes_on = rest.ends_with(b",") && start.following.trim_ascii_start().starts_with(b"\"");
                let is_one_long_line =
                    start.is_cut && Path::new(start.name).extension() == Some("json".as_ref());
                goes_on || is_one_long_line || names_a_series(start.line)
            }
            _ => false,
        }
    }

    fn import(
        &self,
        start: &FileStart<'_>,
        input: &mut dyn BufRead,
        out: &mut ImportedEvents<'_>,
    ) -> io::Result<Option<String>> {
        let mut document = Document { reader: input, line: start.line_number };
        loop {
            match document.peek(b",\x1a")? {
                Some(b'[') => _ = document.read_records(out)?,
                Some(b'{') => document.read_object(out)?,
                Some(_) => {
                    return Ok(Some(format!(
                        "the text from line {} on is not JSON and was left out",
                        document.line
                    )));
                }
                None => return Ok(None),
            }
        }
    }
}

/// Whether the object that `json` starts has an array of events or of points among its members.
fn names_a_series(json: &[u8]) -> bool {
    let mut nesting = Nesting::default();
    json.iter().enumerate().any(|(at, &byte)| {
        nesting.pass(byte);
        byte == b'[' && nesting.depth == 2 && !nesting.in_string && {
            let key = json[..at].trim_ascii_end().strip_suffix(b":").unwrap_or_default().trim_ascii_end();
            EVENT_KEYS.iter().chain(&series::KEYS).any(|name| key.ends_with(name))
        }
    })
}

struct Document<'a> {
    reader: &'a mut dyn BufRead,
    line: u64,
}

impl Document<'_> {
    /// Passes over white space and `filler`, and gives the next byte without taking it.
    fn peek(&mut self, filler: &[u8]) -> io::Result<Option<u8>> {
        while let Some(&byte) = self.reader.fill_buf()?.first() {
            if !byte.is_ascii_whitespace() && !filler.contains(&byte) {
                return Ok(Some(byte));
            }
            self.line += u64::from(byte == b'\n');
            self.reader.consume(1);
        }
        Ok(None)
    }

    fn expect_more(&mut self, filler: &[u8]) -> io::Result<u8> {
        self.peek(filler)?.ok_or_else(|| cut_short(self.line))
    }

    /// Appends one value or key without its layout, up to one byte past `limit` in all.
    fn copy_value(&mut self, out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
        let (mut nesting, start) = (Nesting::default(), out.len());
        loop {
            let text = self.reader.fill_buf()?;
            if text.is_empty() {
                return Err(cut_short(self.line));
            }
            let mut at = 0;
            while let Some(&byte) = text.get(at) {
                if nesting.in_string && !nesting.escaped && !matches!(byte, b'"' | b'\\' | b'\n') {
                    let plain = memchr::memchr3(b'"', b'\\', b'\n', &text[at..]).unwrap_or(text.len() - at);
                    out.extend_from_slice(&text[at..at + plain]);
                    at += plain;
                    continue;
                }
                if nesting.depth == 0 && !nesting.in_string && matches!(byte, b',' | b':' | b']' | b'}') {
                    self.reader.consume(at);
                    return if out.len() > start { Ok(()) } else { Err(self.malformed()) };
                }
                nesting.pass(byte);
                at += 1;
                self.line += u64::from(byte == b'\n');
                match byte {
                    // No JSON string holds a line break. The decoder refuses its stand-in too.
                    b'\n' if nesting.in_string => out.push(0),
                    // Two words must not grow together into one number.
                    b' ' | b'\t' | b'\r' | b'\n' if !nesting.in_string => {
                        out.extend(out.last().filter(|last| last.is_ascii_digit()).map(|_| b' '));
                    }
                    _ if nesting.depth > limits::NESTING => {
                        return Err(limits::refusal(format!(
                            "line {}: {}",
                            self.line,
                            limits::deep_nesting()
                        )));
                    }
                    _ => out.push(byte),
                }
                if nesting.depth == 0 && !nesting.in_string && matches!(byte, b']' | b'}') {
                    self.reader.consume(at);
                    return Ok(());
                }
            }
            self.reader.consume(at);
            if out.len() > limit && limit == limits::DOCUMENT {
                return Err(limits::large_document());
            }
            out.truncate(limit + 1);
        }
    }

    fn malformed(&self) -> io::Error {
        limits::refusal(format!("line {}: not valid JSON", self.line))
    }

    /// Reads the array that comes next, and says whether it had any records.
    fn read_records(&mut self, out: &mut ImportedEvents<'_>) -> io::Result<bool> {
        let mut record = Vec::new();
        self.reader.consume(1);
        while self.expect_more(b",")? != b']' {
            let line = self.line;
            record.clear();
            self.copy_value(&mut record, limits::LINE)?;
            record.push(b'\n');
            out.json_record(line, &record)?;
        }
        self.reader.consume(1);
        Ok(!record.is_empty())
    }

    /// Reads the object that comes next. It holds records or parallel arrays, or is a record itself.
    fn read_object(&mut self, out: &mut ImportedEvents<'_>) -> io::Result<()> {
        let (line, mut others, mut had_records) = (self.line, Vec::new(), false);
        self.reader.consume(1);
        while self.expect_more(b",")? != b'}' {
            let start = others.len();
            others.push(if start == 0 { b'{' } else { b',' });
            self.copy_value(&mut others, limits::DOCUMENT)?;
            if self.expect_more(b"")? != b':' {
                return Err(self.malformed());
            }
            self.reader.consume(1);
            if self.expect_more(b"")? == b'[' && !had_records && EVENT_KEYS.contains(&&others[start + 1..]) {
                others.truncate(start);
                had_records = self.read_records(out)?;
            } else {
                others.push(b':');
                self.copy_value(&mut others, limits::DOCUMENT)?;
            }
        }
        self.reader.consume(1);
        if had_records || others.is_empty() {
            return Ok(());
        }
        others.extend_from_slice(b"}\n");
        if names_a_series(&others) {
            series::import(&others, line, out)
        } else {
            out.json_record(line, &others)
        }
    }
}

fn cut_short(line: u64) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("the JSON is cut short at line {line}"))
}
