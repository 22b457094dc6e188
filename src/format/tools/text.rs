//! A text file, line by line. Jobs print tables, and samplers share a file with jobs, so each line
//! goes to whichever reader knows it.

use std::io;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::cards::Cards;
use super::dmon::{self, Dmon};
use super::figures::{self, FigureSeries, Figures};
use super::log::{JobLog, Timing, any_of, prefix};
use super::parser::{CUT_OFF, Output, Parser};
use super::smi_csv::{SmiCsv, lacks_a_header};
use super::smi_table::SmiTable;
use super::stamp::Stamp;
use crate::format::decode::{Decoder, Defaults};
use crate::model::Timestamp;
use crate::model::text::count;

/// Only so much of a line is looked at.
const LONGEST: usize = 64 << 10;
/// A figure takes the time of a line that is at most this far above it.
const NEAR: u64 = 200;
const HEADER_MARKS: [&str; 6] =
    ["memory.used", "memory.free", "memory_used", "VRAM Total Used Memory (B)", "vram_used", "# gpu"];
const RECORD_MARK: &str = "\"allocator_allocated_bytes\"";

static MARKS: LazyLock<AhoCorasick> =
    LazyLock::new(|| any_of(&[&HEADER_MARKS[..], &figures::MARKS, &[RECORD_MARK]].concat()));

/// Whether the start of a file shows a failure, a figure or a sampler's header.
pub fn has_marks(head: &[u8]) -> bool {
    let others = [
        "Traceback (most recent call last)",
        "NVIDIA-SMI",
        "#Entity",
        "#Date",
        "#Time",
        "VRAM%",
        " MiB\n",
        " MiB,",
    ];
    let mut marks = HEADER_MARKS.iter().chain(&figures::MARKS).chain(&others);
    marks.any(|mark| memchr::memmem::find(head, mark.as_bytes()).is_some())
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct TextFile {
    /// How many line ends there have been.
    lines: u64,
    /// The rest of an overlong line is being passed over.
    is_skipping: bool,
    is_binary: bool,
    has_text: bool,
    lacks_header: bool,
    /// The last time in the file with its line, and the last year.
    stamp: Option<(Stamp, u64)>,
    year: Option<i16>,
    csv: Option<SmiCsv>,
    dmon: Option<Dmon>,
    table: SmiTable,
    cards: Cards,
    figures: FigureSeries,
    log: JobLog,
}

impl TextFile {
    fn time(&self, out: &Output) -> Option<Timestamp> {
        self.stamp.filter(|(_, line)| self.lines - line <= NEAR)?.0.time(self.year, out)
    }

    fn line(&mut self, bytes: &[u8], out: &mut Output) {
        let bytes = &bytes[..bytes.len().min(LONGEST)];
        if bytes.is_empty() {
            return;
        }
        let text = String::from_utf8_lossy(bytes);
        let line = prefix::without_colours(&text);
        let line = line.trim_end();
        if !std::mem::replace(&mut self.has_text, true) {
            self.csv = out.file.options.columns.as_deref().and_then(SmiCsv::with_header);
            (self.lacks_header, self.is_binary) = (lacks_a_header(line), line.contains(['\0', '\u{fffd}']));
        }
        let has_mark = MARKS.is_match(line);
        if self.sampler_line(line, has_mark, out) {
            return;
        }
        if let Some(stamp) = Stamp::find(line) {
            (self.stamp, self.year) = (Some((stamp, self.lines)), stamp.year.or(self.year));
        }
        let (stamp, year, lines) = (self.stamp, self.year, self.lines);
        let time = |out: &Output| stamp.filter(|(_, line)| lines - line <= NEAR)?.0.time(year, out);
        if self.table.line(line, time, &mut self.cards, out) {
            return;
        }
        if has_mark && line.contains(RECORD_MARK) {
            Decoder::plain()
                .decode(bytes, &Defaults::new(&out.file.path))
                .events
                .into_iter()
                .for_each(|it| out.event(it));
        } else if let Some(figures) = has_mark.then(|| Figures::printed_in(line)).flatten() {
            self.figures.add("log", prefix::rank_in(line), time(out), &figures, out);
        }
        let timing = if stamp.is_some_and(|(_, line)| line == lines) {
            Timing::InTheLine
        } else {
            Timing::EarlierLine
        };
        self.log.line(line, timing, || stamp?.0.time(year, out));
    }

    /// Whether it is a header or a row of a sampler's.
    fn sampler_line(&mut self, line: &str, has_mark: bool, out: &mut Output) -> bool {
        if let Some(next) = has_mark.then(|| SmiCsv::with_header(line)).flatten() {
            match &mut self.csv {
                Some(csv) => csv.go_on_with(next),
                None => self.csv = Some(next),
            }
            return true;
        }
        if let Some(dmon) = Dmon::with_header(line) {
            self.dmon = Some(dmon);
            return true;
        }
        if self.csv.is_none() && self.dmon.is_none() {
            return false;
        }
        // A row with no time of its own takes that of a `date` just above its round.
        let near = self.time(out).filter(|_| self.stamp.is_some_and(|(_, at)| self.lines - at <= 20));
        let is_row = self.csv.as_mut().is_some_and(|csv| csv.row(line, near, &mut self.cards, out))
            || self.dmon.as_ref().is_some_and(|dmon| dmon.row(line, near, &mut self.cards, out));
        let is_torn =
            !is_row && self.csv.as_ref().is_some_and(|csv| csv.is_torn(line)) && !self.log.has_failed();
        if is_torn {
            out.skip(self.lines + 1, "it does not match the columns");
        }
        is_row
    }
}

impl Parser for TextFile {
    fn feed(&mut self, bytes: &[u8], out: &mut Output) -> io::Result<usize> {
        let mut start = 0;
        // A progress bar ends its lines with a carriage return alone.
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            if !std::mem::take(&mut self.is_skipping) {
                self.line(&bytes[start..end], out);
            }
            (start, self.lines) = (end + 1, self.lines + u64::from(bytes[end] == b'\n'));
        }
        if bytes.len() - start > LONGEST {
            if !std::mem::replace(&mut self.is_skipping, true) {
                self.line(&bytes[start..], out);
            }
            start = bytes.len();
        }
        Ok(start)
    }

    fn pause(&mut self, out: &mut Output) {
        self.log.report(out);
    }

    fn finish(&mut self, rest: &[u8], out: &mut Output) -> Option<String> {
        // A number at the very end may have lost digits.
        let is_cut = !self.cards.is_empty() && !rest.trim_ascii().is_empty() && !rest.ends_with(b"+") && {
            let text = String::from_utf8_lossy(rest);
            text.starts_with(|it: char| it.is_ascii_digit() || "| ".contains(it))
                && !text.ends_with(['B', 'W', '%', '|'])
        };
        if !is_cut && !self.is_skipping {
            self.line(rest, out);
        }
        self.lines += u64::from(!rest.is_empty());
        (is_cut || self.log.is_within_a_traceback()).then(|| CUT_OFF.to_owned())
    }

    fn missing_option(&self) -> Option<String> {
        const EXAMPLE: &str =
            "as given to --query-gpu, such as --columns timestamp,index,memory.used,memory.total";
        Some(match &self.dmon {
            Some(dmon) if !dmon.has_memory() => dmon::NO_MEMORY.to_owned(),
            _ if self.table.needs_limit => {
                "it gives memory only in percent; give the size of a card with --limit".to_owned()
            }
            _ if self.lacks_header && self.csv.is_some() => {
                format!("its rows do not match --columns; name every column in order, {EXAMPLE}")
            }
            _ if self.lacks_header => format!(
                "it looks like the CSV of nvidia-smi with no header; name its columns, with memory.used among them, {EXAMPLE}"
            ),
            _ => return None,
        })
    }

    fn contents(&self) -> String {
        match self.lines {
            _ if self.is_binary => "it is binary data of no known kind".to_owned(),
            _ if self.csv.is_some() => "it has a sampler's header, and no row with memory in use".to_owned(),
            _ if !self.has_text => "it is empty".to_owned(),
            lines => {
                format!("it holds {} of text, with no failure and no memory figure", count(lines, "line"))
            }
        }
    }
}
