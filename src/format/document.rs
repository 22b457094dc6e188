//! JSON documents as lines: arrays of records, objects that hold one, and bare records.
//! Records are passed on as they come, so an export of any size takes little memory.

mod series;

use std::io::{self, BufRead};

use self::series::Series;
use super::limits;
use super::lines::Convert;

const EVENT_KEYS: [&[u8]; 2] = [b"\"events\"", b"\"telemetry_events\""];

/// Where in the structure of JSON text a reader is.
#[derive(Default)]
pub struct Nesting {
    pub depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    #[inline]
    pub fn pass(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.escaped = self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

/// Whether the object that `json` starts has an array of events or of points among its members.
pub fn names_a_series(json: &[u8]) -> bool {
    let mut nesting = Nesting::default();
    json.iter().enumerate().any(|(at, &byte)| {
        nesting.pass(byte);
        byte == b'[' && nesting.depth == 2 && !nesting.in_string && {
            let key = json[..at].trim_ascii_end().strip_suffix(b":").unwrap_or_default().trim_ascii_end();
            EVENT_KEYS.iter().chain(&series::KEYS).any(|name| key.ends_with(name))
        }
    })
}

enum State {
    BetweenDocuments,
    /// Among records: of the document itself, or of one of its members.
    InArray {
        of_member: bool,
    },
    InObject,
    InSeries(Series),
}

pub struct Document<R> {
    reader: R,
    state: State,
    line: u64,
    /// The object's first line, its members other than events, and whether it had any events.
    object_line: u64,
    others: Vec<u8>,
    had_events: bool,
    trailing_text: Option<u64>,
}

impl<R: BufRead> Document<R> {
    pub fn new(reader: R, line: u64) -> Self {
        let state = State::BetweenDocuments;
        Self {
            reader,
            state,
            line,
            object_line: line,
            others: Vec::new(),
            had_events: false,
            trailing_text: None,
        }
    }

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

    /// Reads one member of the object, or stops at the start of its events.
    fn read_member(&mut self) -> io::Result<()> {
        let mut others = std::mem::take(&mut self.others);
        let start = others.len();
        others.push(if start == 0 { b'{' } else { b',' });
        self.copy_value(&mut others, limits::DOCUMENT)?;
        if self.expect_more(b"")? != b':' {
            return Err(self.malformed());
        }
        self.reader.consume(1);
        if self.expect_more(b"")? == b'[' && !self.had_events && EVENT_KEYS.contains(&&others[start + 1..]) {
            self.reader.consume(1);
            self.state = State::InArray { of_member: true };
            others.truncate(start);
        } else {
            others.push(b':');
            self.copy_value(&mut others, limits::DOCUMENT)?;
        }
        self.others = others;
        Ok(())
    }
}

impl<R: BufRead + Send> Convert for Document<R> {
    fn next_record(&mut self, out: &mut Vec<u8>) -> io::Result<Option<u64>> {
        loop {
            match &mut self.state {
                State::BetweenDocuments => {
                    self.state = match self.peek(b",\x1a")? {
                        Some(b'[') => State::InArray { of_member: false },
                        Some(b'{') => State::InObject,
                        other => {
                            self.trailing_text = other.map(|_| self.line);
                            return Ok(None);
                        }
                    };
                    self.reader.consume(1);
                    (self.object_line, self.had_events) = (self.line, false);
                    self.others.clear();
                }
                &mut State::InArray { of_member } => {
                    if self.expect_more(b",")? != b']' {
                        let line = self.line;
                        self.had_events = true;
                        return self.copy_value(out, limits::LINE).map(|()| Some(line));
                    }
                    self.reader.consume(1);
                    self.state = if of_member { State::InObject } else { State::BetweenDocuments };
                }
                State::InObject => {
                    if self.expect_more(b",")? != b'}' {
                        self.read_member()?;
                        continue;
                    }
                    self.reader.consume(1);
                    self.state = State::BetweenDocuments;
                    if self.had_events || self.others.is_empty() {
                        continue;
                    }
                    self.others.push(b'}');
                    if !names_a_series(&self.others) {
                        out.append(&mut self.others);
                        return Ok(Some(self.object_line));
                    }
                    self.state = State::InSeries(Series::read(&self.others).map_err(limits::refusal)?);
                }
                State::InSeries(series) => {
                    if series.next_record(out) {
                        return Ok(Some(self.object_line));
                    }
                    self.state = State::BetweenDocuments;
                }
            }
        }
    }

    fn caveat(&self) -> Option<String> {
        self.trailing_text.map(|line| format!("the text from line {line} on is not JSON and was left out"))
    }
}

fn cut_short(line: u64) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("the JSON is cut short at line {line}"))
}
