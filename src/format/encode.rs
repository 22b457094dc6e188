//! Events as schema v4 records that the Python package accepts.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::Serialize;

use super::ours::{self, Ours};
use super::record::members;
use super::{escape, metadata};
use crate::model::{Bytes, Event, EventKind, Pool, Reading, SessionId, stable_hash};

const CAPABILITIES: &str = "memory_capabilities";
const CAPABILITY_NAMES: [&str; 3] = ["backend", "telemetry_collector", "sampling_source"];
/// The flags of the counters come first, in the order of [`Reading::counters`].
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
pub enum RecordValue<'a> {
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
                RecordValue::Null => out.extend_from_slice(b"null"),
                RecordValue::Number(number) => write_json(out, number),
                RecordValue::Text(text) => write_json(out, text),
                RecordValue::Json(json) => out.extend_from_slice(json),
            }
        }
    });
    out.push(b'}');
    keep_to_one_ascii_line(out, start);
}

/// Shows `look` the values of the event's record, in the order of [`COLUMNS`].
pub fn with_cells<T>(event: &Event, look: impl FnOnce(&[RecordValue<'_>; 23]) -> T) -> T {
    let (origin, identity) = (&*event.origin, &event.origin.identity);
    let session = match &origin.session {
        SessionId::Named(id) => Cow::Borrowed(or_unknown(id)),
        SessionId::Unnamed(path) => format!("legacy-{:016x}", stable_hash(path.as_bytes())).into(),
    };
    let mut reading = event.reading;
    if reading.total.is_some() && reading.used.max(reading.free) > reading.total {
        (reading.total, reading.free) = (None, None);
    }
    let mut metadata = Vec::with_capacity(1024);
    let change = write_metadata(event, &reading, &mut metadata);
    let size =
        |bytes: Option<Bytes>| bytes.map_or(RecordValue::Null, |bytes| RecordValue::Number(bytes.0.into()));
    let highest_rank = i128::from(identity.rank.max(identity.local_rank));
    look(&[
        RecordValue::Number(4),
        RecordValue::Text(&session),
        RecordValue::Number(event.time.0.max(0).into()),
        RecordValue::Text(or_unknown(event.kind.name())),
        RecordValue::Text(or_unknown(&origin.collector)),
        RecordValue::Number(origin.interval.as_millis() as i128),
        RecordValue::Number(origin.pid.max(-1).into()),
        RecordValue::Text(or_unknown(&origin.host)),
        identity.job_id.as_deref().filter(|id| !is_blank(id)).map_or(RecordValue::Null, RecordValue::Text),
        RecordValue::Number(identity.rank.into()),
        RecordValue::Number(identity.local_rank.into()),
        RecordValue::Number(i128::from(identity.world_size).max(highest_rank + 1)),
        RecordValue::Number(origin.device.id.into()),
        size(reading.allocated),
        size(reading.reserved),
        size(reading.active),
        size(reading.inactive),
        change.map_or(RecordValue::Null, |change| RecordValue::Number(change.into())),
        size(reading.used),
        size(reading.free),
        size(reading.total),
        event.context().map_or(RecordValue::Null, RecordValue::Text),
        RecordValue::Json(&metadata),
    ])
}

/// Writes the event's own metadata with ours, and gives the change that the record may carry.
fn write_metadata(event: &Event, written: &Reading, out: &mut Vec<u8>) -> Option<i64> {
    let own = metadata::write(event);
    let (own, device) = (members(&own).unwrap_or_default(), &event.origin.device);
    let known = { *written }.counters().map(|counter| counter.is_some());
    let allows =
        |(_, flags): &(&str, [bool; 7])| flags.iter().zip(known).all(|(flag, known)| *flag || !known);
    let kept = own.get(CAPABILITIES).and_then(|json| Some((json, counter_flags(json)?))).filter(allows);
    write_key(out, b'{', CAPABILITIES);
    match kept {
        Some((json, _)) => out.extend_from_slice(json.as_bytes()),
        None => write_capabilities(event, known, out),
    }
    let change = event.change.filter(|_| kept.map_or(known, |(_, flags)| flags)[0]);
    let own_backend = own.get("backend").map(|json| serde_json::from_str::<&str>(json).ok());
    if own_backend.is_none() && !device.backend.is_empty() {
        write_key(out, b',', "backend");
        write_json(out, &device.backend);
    }
    let ours = Ours {
        pool: Some(device.memory.pool())
            .filter(|pool| *pool != Pool::Device || event.kind == EventKind::LimitSample),
        run: event.origin.run.as_ref().map(|run| Cow::from(&*run.0)),
        local_index: device.local_index,
        backend: own_backend.filter(|own| *own != Some(&device.backend)).map(|_| (&device.backend).into()),
        label: device.label.as_ref().map(Cow::from),
        name: device.name.as_ref().map(Cow::from),
        uuid: device.uuid.as_ref().map(Cow::from),
        limit_source: device.limit_source.as_ref().map(Cow::from),
        unified: device.unified,
        severity: event.severity.filter(|_| event.severity != event.kind.severity()),
        total: event.reading.total.filter(|_| written.total.is_none()),
        free: event.reading.free.filter(|_| written.free.is_none()),
        change: event.change.filter(|_| change.is_none()),
        extras: event.extras.as_deref().copied().unwrap_or_default(),
    };
    write_ours(&ours, own.get(ours::KEY), out);
    for (key, json) in own.all().iter().filter(|(key, _)| key != CAPABILITIES && key != ours::KEY) {
        out.push(b',');
        write_json(out, key);
        out.push(b':');
        out.extend_from_slice(json.get().as_bytes());
    }
    out.push(b'}');
    change
}

/// Writes our object, with the members of its `stored` form that it lacks: a later release's.
fn write_ours(ours: &Ours<'_>, stored: Option<&str>, out: &mut Vec<u8>) {
    if stored.is_none() && *ours == Ours::default() {
        return;
    }
    write_key(out, b',', ours::KEY);
    let start = out.len();
    write_json(out, ours);
    let Some(stored) = stored.filter(|stored| stored.as_bytes() != &out[start..]).and_then(members) else {
        return;
    };
    let written = String::from_utf8_lossy(&out[start..]).into_owned();
    let written = members(&written).unwrap_or_default();
    out.pop();
    for (key, json) in stored.all().iter().filter(|(key, _)| written.get(key).is_none()) {
        out.extend((out.len() > start + 1).then_some(b','));
        write_json(out, key);
        out.push(b':');
        out.extend_from_slice(json.get().as_bytes());
    }
    out.push(b'}');
}

/// Which counters the capabilities support, if the package would accept them.
fn counter_flags(capabilities: &str) -> Option<[bool; 7]> {
    thread_local! {
        /// A recording repeats the same ones in every record.
        static LAST: RefCell<(String, Option<[bool; 7]>)> = RefCell::default();
    }
    let check = || {
        let given = members(capabilities)?;
        let named = |key: &&str| {
            given.get(key).is_some_and(|json| serde_json::from_str(json).is_ok_and(|name| !is_blank(name)))
        };
        let flags: Vec<_> =
            CAPABILITY_FLAGS.iter().map(|key| given.get(key)?.parse().ok()).collect::<Option<_>>()?;
        let complete =
            given.all().len() == CAPABILITY_NAMES.len() + flags.len() && CAPABILITY_NAMES.iter().all(named);
        flags.first_chunk().copied().filter(|_| complete)
    };
    LAST.with_borrow_mut(|last| {
        if last.0 != capabilities {
            *last = (capabilities.to_owned(), check());
        }
        last.1
    })
}

fn write_capabilities(event: &Event, known: [bool; 7], out: &mut Vec<u8>) {
    let collector = or_unknown(&event.origin.collector);
    let source = or_unknown(collector.rsplit('.').next().unwrap_or_default());
    let names = [or_unknown(&event.origin.device.backend), collector, source];
    for (index, (key, name)) in CAPABILITY_NAMES.iter().zip(names).enumerate() {
        write_key(out, if index == 0 { b'{' } else { b',' }, key);
        write_json(out, name);
    }
    let [allocated, reserved, active, inactive, used, free, total] = known;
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
            _ => escape::write(character, out),
        }
    }
}
