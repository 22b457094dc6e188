//! Events as schema v4 records that the Python package accepts.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::ours::{self, Ours};
use crate::model::{Bytes, Event, PhaseMark, Pool, Reading, SessionId};

const CAPABILITIES: &str = "memory_capabilities";
const CAPABILITY_NAMES: [&str; 3] = ["backend", "telemetry_collector", "sampling_source"];
/// The flags of the counters come first, in the order of [`counters`].
const CAPABILITY_FLAGS: [&str; 11] = [
    "supports_allocator_allocated",
    "supports_allocator_reserved",
    "supports_allocator_active",
    "supports_allocator_inactive",
    "supports_device_used",
    "supports_device_free",
    "supports_device_total",
    "supports_native_allocator_history",
    "supports_fragmentation_analysis",
    "supports_allocator_attribution",
    "supports_bounded_profiling",
];

/// The keys of a record, in the order of the package's CSV columns.
pub const COLUMNS: [&str; 23] = [
    "schema_version",
    "session_id",
    "timestamp_ns",
    "event_type",
    "collector",
    "sampling_interval_ms",
    "pid",
    "host",
    "job_id",
    "rank",
    "local_rank",
    "world_size",
    "device_id",
    "allocator_allocated_bytes",
    "allocator_reserved_bytes",
    "allocator_active_bytes",
    "allocator_inactive_bytes",
    "allocator_change_bytes",
    "device_used_bytes",
    "device_free_bytes",
    "device_total_bytes",
    "context",
    "metadata",
];

/// The value of one key.
#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    Null,
    Number(i128),
    Text(&'a str),
    Json(&'a [u8]),
}

/// Appends the event as one v4 record in ASCII, without a newline.
pub fn write_record(event: &Event, out: &mut Vec<u8>) {
    let start = out.len();
    with_cells(event, |cells| {
        for (index, (key, cell)) in COLUMNS.iter().zip(cells).enumerate() {
            write_key(out, if index == 0 { b'{' } else { b',' }, key);
            match cell {
                Cell::Null => out.extend_from_slice(b"null"),
                Cell::Number(number) => write_json(out, number),
                Cell::Text(text) => write_json(out, text),
                Cell::Json(json) => out.extend_from_slice(json),
            }
        }
    });
    out.push(b'}');
    keep_to_one_ascii_line(out, start);
}

/// Shows `look` the values of the event's record, in the order of [`COLUMNS`].
pub fn with_cells<T>(event: &Event, look: impl FnOnce(&[Cell<'_>; 23]) -> T) -> T {
    let (origin, identity) = (&*event.origin, &event.origin.identity);
    let session = match &origin.session {
        SessionId::Named(id) => Cow::Borrowed(or_unknown(id)),
        SessionId::Unnamed(path) => format!("legacy-{:016x}", PhaseMark::scope_of(path.as_bytes())).into(),
    };
    let mut reading = event.reading;
    if reading.total.is_some() && reading.used.max(reading.free) > reading.total {
        (reading.total, reading.free) = (None, None);
    }
    let mut metadata = Vec::with_capacity(1024);
    let change = write_metadata(event, &reading, &mut metadata);
    let size = |bytes: Option<Bytes>| bytes.map_or(Cell::Null, |bytes| Cell::Number(bytes.0.into()));
    let highest_rank = i128::from(identity.rank.max(identity.local_rank));
    look(&[
        Cell::Number(4),
        Cell::Text(&session),
        Cell::Number(event.time.0.max(0).into()),
        Cell::Text(or_unknown(event.kind.name())),
        Cell::Text(or_unknown(&origin.collector)),
        Cell::Number(origin.interval.as_millis() as i128),
        Cell::Number(origin.pid.max(-1).into()),
        Cell::Text(or_unknown(&origin.host)),
        identity.job_id.as_deref().filter(|id| !is_blank(id)).map_or(Cell::Null, Cell::Text),
        Cell::Number(identity.rank.into()),
        Cell::Number(identity.local_rank.into()),
        Cell::Number(i128::from(identity.world_size).max(highest_rank + 1)),
        Cell::Number(origin.device.id.into()),
        size(reading.allocated),
        size(reading.reserved),
        size(reading.active),
        size(reading.inactive),
        change.map_or(Cell::Null, |change| Cell::Number(change.into())),
        size(reading.used),
        size(reading.free),
        size(reading.total),
        event.context().map_or(Cell::Null, Cell::Text),
        Cell::Json(&metadata),
    ])
}

/// Writes the event's own metadata with ours, and gives the change that the record may carry.
fn write_metadata(event: &Event, written: &Reading, out: &mut Vec<u8>) -> Option<i64> {
    let mut own: BTreeMap<String, &RawValue> =
        serde_json::from_str(event.metadata.as_json()).unwrap_or_default();
    let device = &event.origin.device;
    let kept = own.remove(CAPABILITIES).and_then(|json| Some((json, supports_allocated(json, written)?)));
    out.extend_from_slice(b"{\"memory_capabilities\":");
    match kept {
        Some((json, _)) => out.extend_from_slice(json.get().as_bytes()),
        None => write_capabilities(event, written, out),
    }
    let change = event.change.filter(|_| kept.map_or(written.allocated.is_some(), |(_, flag)| flag));
    let own_backend = own.get("backend").map(|json| serde_json::from_str::<String>(json.get()).ok());
    if own_backend.is_none() && !device.backend.is_empty() {
        write_key(out, b',', "backend");
        write_json(out, &device.backend);
    }
    let by_type = Event::new(event.time, event.kind.clone(), event.origin.clone()).severity;
    let ours = Ours {
        pool: Some(device.pool).filter(|pool| *pool != Pool::Device),
        backend: own_backend
            .filter(|own| own.as_ref() != Some(&device.backend))
            .map(|_| (&device.backend).into()),
        label: device.label.as_ref().map(Cow::from),
        name: device.name.as_ref().map(Cow::from),
        uuid: device.uuid.as_ref().map(Cow::from),
        limit_source: device.limit_source.as_ref().map(Cow::from),
        unified: device.unified,
        severity: event.severity.filter(|_| event.severity != by_type),
        total: event.reading.total.filter(|_| written.total.is_none()),
        free: event.reading.free.filter(|_| written.free.is_none()),
        change: event.change.filter(|_| change.is_none()),
        extras: event.extras.as_deref().copied().unwrap_or_default(),
    };
    write_ours(&ours, own.remove(ours::KEY), out);
    for (key, json) in own {
        out.push(b',');
        write_json(out, &key);
        out.push(b':');
        out.extend_from_slice(json.get().as_bytes());
    }
    out.push(b'}');
    change
}

/// Keys that `earlier` has and this release does not know are kept.
fn write_ours(ours: &Ours<'_>, earlier: Option<&RawValue>, out: &mut Vec<u8>) {
    let earlier = earlier.and_then(|json| serde_json::from_str::<Map<String, Value>>(json.get()).ok());
    if earlier.is_none() && *ours == Ours::default() {
        return;
    }
    write_key(out, b',', ours::KEY);
    let Some(mut merged) = earlier else { return write_json(out, ours) };
    if let Ok(Value::Object(ours)) = serde_json::to_value(ours) {
        merged.extend(ours);
    }
    write_json(out, &merged);
}

fn counters(reading: &Reading) -> [Option<Bytes>; 7] {
    let Reading { allocated, reserved, active, inactive, used, free, total } = *reading;
    [allocated, reserved, active, inactive, used, free, total]
}

/// The first flag of `capabilities`, if the package would accept them beside this reading.
fn supports_allocated(capabilities: &RawValue, reading: &Reading) -> Option<bool> {
    let given: BTreeMap<&str, &RawValue> = serde_json::from_str(capabilities.get()).ok()?;
    let named = |key: &&str| {
        given.get(key).is_some_and(|json| serde_json::from_str(json.get()).is_ok_and(|name| !is_blank(name)))
    };
    let flag = |key: &str| given.get(key)?.get().parse::<bool>().ok();
    let known = counters(reading).into_iter().map(|counter| counter.is_some()).chain([false; 4]);
    let valid = given.len() == CAPABILITY_NAMES.len() + CAPABILITY_FLAGS.len()
        && CAPABILITY_NAMES.iter().all(named)
        && CAPABILITY_FLAGS
            .iter()
            .zip(known)
            .all(|(key, known)| flag(key).is_some_and(|flag| flag || !known));
    flag(CAPABILITY_FLAGS[0]).filter(|_| valid)
}

fn write_capabilities(event: &Event, reading: &Reading, out: &mut Vec<u8>) {
    let collector = or_unknown(&event.origin.collector);
    let source = or_unknown(collector.rsplit('.').next().unwrap_or_default());
    let names = [or_unknown(&event.origin.device.backend), collector, source];
    for (index, (key, name)) in CAPABILITY_NAMES.iter().zip(names).enumerate() {
        write_key(out, if index == 0 { b'{' } else { b',' }, key);
        write_json(out, name);
    }
    let [allocated, reserved, active, inactive, used, free, total] = counters(reading).map(|c| c.is_some());
    // The package wants every collector to support one of allocated and used.
    let used = used || !allocated;
    let fragmentation = allocated && reserved && inactive;
    let flags =
        [allocated, reserved, active, inactive, used, free, total, false, fragmentation, false, false];
    for (key, flag) in CAPABILITY_FLAGS.iter().zip(flags) {
        write_key(out, b',', key);
        write_json(out, &flag);
    }
    out.push(b'}');
}

/// Python's `strip` also takes the four separator characters for white space.
fn is_blank(text: &str) -> bool {
    text.chars().all(|character| character.is_whitespace() || ('\x1c'..='\x1f').contains(&character))
}

fn or_unknown(text: &str) -> &str {
    if is_blank(text) { "unknown" } else { text }
}

fn write_key(out: &mut Vec<u8>, before: u8, key: &str) {
    out.extend_from_slice(&[before, b'"']);
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

fn write_json<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    // A vector takes every byte, and none of these values has a key that is not a string.
    serde_json::to_writer(out, value).ok();
}

/// The package splits lines on some characters that `serde_json` writes raw, and refuses a whole
/// sink whose last line was torn inside a character. Metadata may have line breaks between tokens.
fn keep_to_one_ascii_line(out: &mut Vec<u8>, start: usize) {
    if out[start..].is_ascii() && memchr::memchr2(b'\n', b'\r', &out[start..]).is_none() {
        return;
    }
    for character in String::from_utf8_lossy(&out.split_off(start)).chars() {
        match character {
            '\n' | '\r' => out.push(b' '),
            ..'\u{80}' => out.push(character as u8),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    out.extend_from_slice(format!("\\u{unit:04x}").as_bytes());
                }
            }
        }
    }
}
