//! A Weights & Biases run file: its system metrics, and the job's output.

mod blocks;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use prost::Message;

use self::blocks::Blocks;
use super::log::{JobLog, Timing, prefix};
use super::parser::{CUT_OFF, Output, Parser, card, size, whole_of};
use crate::model::text::count;
use crate::model::{Body, Bytes, Device, Event, Extras, Memory, Origin, Reading, Timestamp};

pub const MAGIC: &[u8] = b":W&B\xe1\xbe";
const LONGEST_LINE: usize = 64 << 10;
const MOST_CARDS: u16 = 1024;

#[derive(Message)]
struct Record {
    #[prost(message, optional, tag = "4")]
    output: Option<Console>,
    #[prost(message, optional, tag = "7")]
    stats: Option<Stats>,
    #[prost(message, optional, tag = "13")]
    raw_output: Option<Console>,
    #[prost(message, optional, tag = "17")]
    run: Option<Run>,
    #[prost(message, optional, tag = "18")]
    exit: Option<Exit>,
}

#[derive(Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

#[derive(Message)]
struct Console {
    /// Standard error is 0.
    #[prost(int32, tag = "1")]
    stream: i32,
    #[prost(message, optional, tag = "2")]
    time: Option<Time>,
    #[prost(bytes, tag = "3")]
    text: Vec<u8>,
}

#[derive(Message)]
struct Stats {
    #[prost(message, optional, tag = "2")]
    time: Option<Time>,
    #[prost(message, repeated, tag = "3")]
    items: Vec<Item>,
}

#[derive(Message)]
struct Item {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "16")]
    json: String,
}

#[derive(Message)]
struct Run {
    #[prost(string, tag = "13")]
    host: String,
}

#[derive(Message)]
struct Exit {
    #[prost(int32, tag = "1")]
    code: i32,
}

fn timestamp(time: Option<&Time>) -> Option<Timestamp> {
    time.filter(|time| time.seconds > 0)
        .map(|time| Timestamp::from_seconds(time.seconds as f64 + f64::from(time.nanos) / 1e9))
}

/// A card's origin, and its size with the percentage that this was worked out from.
type Card = (Arc<Origin>, Option<(Bytes, f64)>);

#[derive(Default)]
struct Records {
    count: u64,
    cards: BTreeMap<u16, Card>,
    process: Option<Arc<Origin>>,
    has_asked_for_limit: bool,
    latest: Option<Timestamp>,
    /// Each stream's unfinished line. The two are written in pieces, and in turns.
    lines: [Vec<u8>; 2],
    log: JobLog,
    exit_status: Option<i32>,
}

#[derive(Default)]
pub struct RunFile {
    blocks: Blocks,
    records: Records,
}

impl Records {
    fn add(&mut self, record: Record, out: &mut Output) {
        if let Some(run) = record.run.filter(|run| !run.host.is_empty() && out.is_empty()) {
            run.host[..run.host.floor_char_boundary(255)].clone_into(&mut out.host);
        }
        if let Some((time, stats)) =
            record.stats.and_then(|stats| Some((timestamp(stats.time.as_ref())?, stats)))
        {
            self.latest = self.latest.max(Some(time));
            self.stats(time, &stats.items, out);
        }
        if let Some(console) = record.raw_output.or(record.output) {
            let time = timestamp(console.time.as_ref());
            self.latest = self.latest.max(time);
            self.print(usize::from(console.stream != 0), &console.text, time);
        }
        self.exit_status = record.exit.map(|exit| exit.code).or(self.exit_status);
    }

    fn print(&mut self, stream: usize, text: &[u8], time: Option<Timestamp>) {
        for piece in text.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let line = &mut self.lines[stream];
            line.extend(piece.iter().take(LONGEST_LINE - line.len()));
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                let text = String::from_utf8_lossy(line);
                let text = prefix::without_colours(&text);
                if !text.trim().is_empty() {
                    self.log.line(text.trim_end(), Timing::Recorded, || time.or(self.latest));
                }
                line.clear();
            }
        }
    }

    fn stats(&mut self, time: Timestamp, items: &[Item], out: &mut Output) {
        let values: BTreeMap<_, _> = items
            .iter()
            .filter_map(|item| Some((item.key.as_str(), item.json.parse::<f64>().ok()?)))
            .collect();
        let index = |key: &&str| key.strip_prefix("gpu.")?.strip_suffix(".memoryAllocated")?.parse().ok();
        for index in values.keys().filter_map(index).filter(|index: &u16| *index < MOST_CARDS) {
            let value = |name: &str| values.get(format!("gpu.{index}.{name}").as_str()).copied();
            let whole = |name| value(name).map(|number| number.round() as u32);
            let (origin, total) = self
                .cards
                .entry(index)
                .or_insert_with(|| (out.origin("wandb", None, card(index.into())), None));
            // Despite its name, it is the use of the whole card.
            let (bytes, percent) = (
                value("memoryAllocatedBytes").and_then(|bytes| size(bytes, Bytes(1))),
                value("memoryAllocated"),
            );
            let is_better = percent.filter(|now| total.is_none_or(|(_, best)| *now > best + 10.0));
            *total = whole_of(bytes, is_better).zip(is_better).or(*total);
            let used = bytes.or_else(|| size(percent? / 100.0, out.file.options.limit?));
            if used.is_none() && !std::mem::replace(&mut self.has_asked_for_limit, true) {
                out.notice(
                    time,
                    origin,
                    "no sizes",
                    "it gives the cards' memory only in percent; give the size of a card with --limit",
                );
            }
            let reading = Reading { used, total: total.map(|(total, _)| total), ..Reading::default() };
            let extras = Extras {
                busy_percent: whole("gpu"),
                celsius: whole("temp"),
                watts: whole("powerWatts"),
                ..Extras::default()
            };
            out.sample(time, origin, reading, &extras);
        }
        let mib = |key: &str| size(*values.get(key)?, Bytes::mib(1));
        if let Some(resident) = mib("proc.memory.rssMB") {
            let label = Some("process".to_owned());
            let device = Device {
                id: -1,
                memory: Memory::Tree,
                backend: "cpu".to_owned(),
                label,
                ..Device::default()
            };
            let origin = self.process.get_or_insert_with(|| out.origin("wandb", None, device));
            let total = mib("proc.memory.availableMB").map(|available| available.saturating_add(resident));
            let reading =
                Reading { allocated: Some(resident), used: Some(resident), total, ..Reading::default() };
            out.sample(time, origin, reading, &Extras::default());
        }
    }
}

impl Parser for RunFile {
    fn feed(&mut self, bytes: &[u8], out: &mut Output) -> io::Result<usize> {
        let records = &mut self.records;
        Ok(self.blocks.feed(bytes, |data| {
            records.count += 1;
            match Record::decode(data) {
                Ok(record) => records.add(record, out),
                Err(_) => out.skip(records.count, "the record is damaged"),
            }
        }))
    }

    fn pause(&mut self, out: &mut Output) {
        let records = &mut self.records;
        records.log.report(out);
        let origin = records.process.as_ref().or(records.cards.values().next().map(|(origin, _)| origin));
        if let Some(((origin, time), status)) = origin.zip(records.latest).zip(records.exit_status.take()) {
            out.event(
                Event::stop(time, Arc::clone(origin), None)
                    .with_body(Body::Stop { exit_status: Some(status.into()) }),
            );
        }
    }

    fn finish(&mut self, rest: &[u8], _: &mut Output) -> Option<String> {
        (0..2).for_each(|stream| self.records.print(stream, b"\n", None));
        match self.blocks.damaged {
            0 => (rest.iter().any(|byte| *byte != 0) || self.blocks.is_within_a_record())
                .then(|| CUT_OFF.to_owned()),
            blocks => Some(format!("it is damaged in {}, and the rest was read", count(blocks, "block"))),
        }
    }

    fn contents(&self) -> String {
        format!(
            "it is a W&B run with {}, and no system metrics or failure",
            count(self.records.count, "record")
        )
    }
}
