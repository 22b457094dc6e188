//! What `fuzz/run` feeds. Each target panics if a parser does, or breaks a promise.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Dashboard;
use crate::format::decode::{Batch, Decoder, Defaults, Origins};
use crate::format::tools::{FileFacts, ImportOptions, Kind, ToolFile};
use crate::format::{encode, input, pprof, probe, python};
use crate::model::{
    Bytes, Event, EventKind, Exception, Failure, Level, Now, Process, Timestamp, parse_duration, text,
};

/// A target's name, and what it does with one input.
pub type Target = (&'static str, fn(&[u8]));

pub const TARGETS: &[Target] = &[
    ("lines", lines),
    ("files", files),
    ("recordings", recordings),
    ("repr", repr),
    ("levels", levels),
    ("pprof", profiles),
    ("probe", probe_messages),
    ("oom", oom_texts),
    ("text", outside_text),
    ("logs", |data| tool_file(Kind::Text, data)),
    ("samplers", |data| tool_file(Kind::Text, data)),
    ("snapshots", |data| tool_file(Kind::Snapshot, data)),
    ("wandb", |data| tool_file(Kind::Wandb, &with_wandb_checksums(data))),
    ("tensorboard", |data| tool_file(Kind::TensorBoard, &with_tensorboard_checksums(data))),
];

/// Another tool's file gives the same events in two pieces as in one, and they can be drawn.
fn tool_file(kind: Kind, data: &[u8]) {
    let read = |cut: usize| {
        let facts = FileFacts {
            path: "fuzz".into(),
            written: Timestamp(1_799_999_000_000_000_000),
            options: ImportOptions::default(),
        };
        let (mut events, mut input) = (Vec::new(), std::io::Read::chain(&data[..cut], &data[cut..]));
        let mut take = |batch: Batch| {
            events.extend(batch.events);
            true
        };
        ToolFile::new(kind, facts).read_all(&mut input, &mut || false, &mut take).ok().map(|_| events)
    };
    let whole = read(0);
    assert_eq!(read(data.len() / 2), whole);
    show(whole.unwrap_or_default(), "157");
}

/// A fuzzer cannot guess checksums, so the input is also given as one sound record.
fn with_wandb_checksums(data: &[u8]) -> Vec<u8> {
    let (record, mut sum) = (&data[..data.len().min(30_000)], flate2::Crc::new());
    sum.update(&[&[1], record].concat());
    [
        b":W&B\xe1\xbe\0",
        &sum.sum().to_le_bytes()[..],
        &(record.len() as u16).to_le_bytes(),
        &[1],
        record,
        data,
    ]
    .concat()
}

fn with_tensorboard_checksums(data: &[u8]) -> Vec<u8> {
    let sum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &sum(&length), data, &sum(data), data].concat()
}

fn plain(text: &[u8]) -> Vec<Event> {
    Decoder::plain().decode(text, &Defaults::new("fuzz")).events
}

/// The fast decoder equals the plain one, and what is read can be written and read again.
fn lines(data: &[u8]) {
    // A line is met three times before its shape and origin are both known.
    let (text, defaults) = ([data, b"\n"].concat().repeat(3), Defaults::new("fuzz"));
    let batch = Decoder::plain().decode(&text, &defaults);
    assert_eq!(Decoder::new(Origins::default()).decode(&text, &defaults), batch);
    for event in &batch.events[..batch.events.len() / 3] {
        let mut line = Vec::new();
        encode::write_record(event, &mut line);
        let figures = |event: &Event| (event.time, event.reading, event.change, event.body.clone());
        assert_eq!(plain(&line).iter().map(figures).collect::<Vec<_>>(), [figures(event)]);
    }
}

/// CSV, JSON documents, compression and encodings.
fn files(data: &[u8]) {
    let Ok(input::Input::Other(import)) = input::open(Box::new(data), "fuzz") else { return };
    let mut check = |batch: Batch| {
        assert!(batch.events.iter().all(|event| serde_json::from_str::<Value>(&event.to_json()).is_ok()));
        true
    };
    import.read(&mut Decoder::plain(), &Defaults::new("fuzz"), &mut check).ok();
}

/// Whatever figures a file holds can be analysed and drawn.
fn recordings(data: &[u8]) {
    show(plain(data), "12h+[5p");
}

fn show(events: Vec<Event>, keys: &str) {
    let now = Now { wall: Timestamp(1_800_000_000_000_000_000), steady: Duration::from_secs(100) };
    if !events.is_empty() {
        let mut dashboard = Dashboard::new(80, 24);
        dashboard.feed(events, now);
        keys.chars().for_each(|key| dashboard.frame(Some(key), now));
    }
}

fn repr(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Some(value) = python::read_repr(&text) {
        assert_eq!(serde_json::from_str::<Value>(&value.to_string()).ok(), Some(value));
    }
    let repaired = python::repair(&text);
    if let Ok(sound) = serde_json::from_str::<Value>(&text) {
        assert_eq!(serde_json::from_str::<Value>(&repaired).ok(), Some(sound));
    }
}

/// A level that is accepted is saved so that it reads back the same.
fn levels(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(level) = text.parse::<Level>() {
        assert_eq!(level.exact_text().parse(), Ok(level));
        assert!(level.resolve(Some(Bytes::gib(80))).is_some_and(|size| size.0 > 0), "it would always fire");
    }
    if let Ok(duration) = parse_duration(&text) {
        assert!(parse_duration(&format!("{}s", duration.as_secs_f64())).is_ok());
    }
}

fn profiles(data: &[u8]) {
    if let Ok(sites) = pprof::call_sites(data) {
        assert!(sites.is_sorted_by(|a, b| a.bytes >= b.bytes));
    }
}

/// Damage costs only its own line.
fn probe_messages(data: &[u8]) {
    let input = [data, b"\n{\"type\":\"bye\",\"ts_ns\":7}\n"].concat();
    let mut input = input.as_slice();
    let last = std::iter::from_fn(|| probe::read(&mut input).ok().flatten()).last();
    assert_eq!(last.and_then(Result::ok).map(|message| message.time), Some(Timestamp(7)));
}

fn oom_texts(data: &[u8]) {
    let message = String::from_utf8_lossy(data);
    crate::analysis::oom::classify("RuntimeError", &message);
    let mut events = plain(br#"{"timestamp":1799999999,"memory_allocated":5,"total_memory":9}"#);
    let exception = Some(Exception { message: message.into_owned(), ..Exception::default() });
    let failure = Failure { exception, ..Failure::default() };
    events.push(Event::failed(events[0].time, EventKind::Error, Arc::clone(&events[0].origin), failure));
    show(events, "5");
}

/// Wrapped text fits and moves no cursor, and masking ends.
fn outside_text(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for line in text::wrap(&Process::mask_secrets(&text), 12) {
        assert!(text::width(&line) <= 12 && !line.contains(char::is_control), "{line:?}");
    }
}
