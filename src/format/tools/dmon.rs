//! `nvidia-smi dmon` and `dcgmi dmon`: columns of words under a header that begins with `#`.

use super::cards::{CardRow, Cards, size_in, whole};
use super::parser::Output;
use super::stamp::Stamp;
use crate::model::{Bytes, Timestamp};

pub const NO_MEMORY: &str = "it is the output of dmon with no column for memory in use (`mem` is activity); sample with \
                             `nvidia-smi dmon -s m -o DT` or `dcgmi dmon -e 250,251,252`";

pub struct Dmon {
    headings: Vec<String>,
}

impl Dmon {
    pub fn with_header(line: &str) -> Option<Self> {
        let headings: Vec<_> = line.strip_prefix('#')?.split_whitespace().map(str::to_lowercase).collect();
        let key = headings.iter().find(|heading| !["date", "time"].contains(&heading.as_str()))?;
        let has = |names: &[&str]| headings.iter().any(|heading| names.contains(&heading.as_str()));
        // `pmon` lists processes in the same way.
        (key == "entity" || key == "gpu" && has(&["fb", "sm", "pwr", "mclk"]) && !has(&["pid"]))
            .then_some(Self { headings })
    }

    pub fn has_memory(&self) -> bool {
        self.headings.iter().any(|heading| ["fb", "fbusd", "fbfre"].contains(&heading.as_str()))
    }

    /// False if it is no row. `near` is the last time that the file gave.
    pub fn row(&self, line: &str, near: Option<Timestamp>, cards: &mut Cards, out: &mut Output) -> bool {
        let words = line.strip_prefix("GPU ").unwrap_or(line).split_whitespace();
        if words.clone().count() != self.headings.len() {
            return false;
        }
        let mut row = CardRow { time: near, ..CardRow::default() };
        for (heading, word) in self.headings.iter().zip(words) {
            match heading.as_str() {
                "gpu" | "entity" => match word.parse() {
                    Ok(index) => row.index = index,
                    Err(_) => return false,
                },
                "time" => row.time = time_of(line, word, out),
                "fb" | "fbusd" => row.used = size_in(word, Bytes::mib(1)),
                "fbfre" => row.free = size_in(word, Bytes::mib(1)),
                "fbttl" => row.total = size_in(word, Bytes::mib(1)),
                "sm" | "gputl" => row.extras.busy_percent = whole(word),
                "gtemp" | "temp" | "tmptr" => row.extras.celsius = whole(word),
                "pwr" | "power" => row.extras.watts = whole(word),
                _ => {}
            }
        }
        if row.used.or(row.free).is_some() {
            cards.add(&row, out);
        }
        true
    }
}

/// With `-o T` there is no date, so it is taken to be within a day before the file's last change.
fn time_of(line: &str, clock: &str, out: &Output) -> Option<Timestamp> {
    let day = || out.file.written.format(&out.zone, "%Y-%m-%d");
    if let Some(stamp) = Stamp::find(line) {
        return stamp.time(None, out);
    }
    let time = Stamp::find(&format!("{} {clock}", day()))?.time(None, out)?;
    let is_ahead = time.since(out.file.written) > std::time::Duration::from_hours(12);
    Some(if is_ahead { time.minus(std::time::Duration::from_hours(24)) } else { time })
}
