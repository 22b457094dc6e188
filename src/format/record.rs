//! The plain decoder: one JSON object of any schema to an event. It defines what a record means.

mod error;
mod fields;
pub mod infer;
mod keys;
mod origin;

use std::sync::Arc;

pub use error::RecordError;
pub use fields::{Fields, Members, RawField, members, size_of_float};
pub use keys::{CHANGE_KEYS, CONTEXT_KEYS, COUNTER_KEYS, MLX, MLX_LIMIT, TIME_KEYS, TYPE_KEYS};
pub use origin::{Defaults, ORIGIN_KEYS, Origins};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::json::lenient;
use super::ours::{self, Ours};
use super::{metadata, sessions};
use crate::model::{Bytes, Event, EventKind, Extras, Metadata, Reading, SessionSummary, Severity, Timestamp};

const TOTAL: usize = 6;

/// How much of a routine event is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Whole,
    /// All but its metadata, which is most of a line and which no analysis reads.
    Figures,
}

/// An event, and which keys of its record it came from.
pub struct Decoded {
    pub event: Event,
    pub keys: Keys,
    /// Whether each value means the same whatever the other values are.
    pub regular: bool,
    /// The status of its session, which an export puts in one of its records.
    pub session: Option<Box<SessionSummary>>,
}

impl Decoded {
    /// The event of a record that differs from this regular one only in its time, counters and text.
    pub fn with_figures_of(&self, fields: &Fields<'_>) -> Result<Event, RecordError> {
        let mut event = Event { time: read_time(fields)?, ..self.event.clone() };
        self.keys.read(fields, &mut event)?;
        Ok(event)
    }
}

/// The keys that an event's figures came from.
#[derive(Default)]
pub struct Keys {
    /// `None` if the record lacks that counter, or lists it as not measured.
    pub counters: [Option<&'static str>; 7],
    pub change: Option<&'static str>,
    /// Whether free was worked out from total and used.
    pub derives_free: bool,
}

impl Keys {
    fn read(&self, fields: &Fields<'_>, event: &mut Event) -> Result<(), RecordError> {
        for (counter, key) in event.reading.counters().into_iter().zip(self.counters) {
            if let Some(key) = key {
                *counter = fields.size(key)?;
            }
        }
        if self.derives_free {
            event.reading.derive_free();
        }
        if let Some(key) = self.change {
            event.change = fields.whole(key)?;
        }
        event.context =
            fields.first(CONTEXT_KEYS).map(|key| fields.text(key)).transpose()?.flatten().map(Arc::from);
        Ok(())
    }
}

impl Reading {
    #[inline]
    pub(super) fn counters(&mut self) -> [&mut Option<Bytes>; 7] {
        let Self { allocated, reserved, active, inactive, used, free, total } = self;
        [allocated, reserved, active, inactive, used, free, total]
    }

    pub(super) fn derive_free(&mut self) {
        self.free = self.total.zip(self.used).map(|(total, used)| total.saturating_sub(used));
    }
}

pub fn decode(fields: &Fields<'_>, defaults: &Defaults, origins: &Origins) -> Result<Decoded, RecordError> {
    let has_counter = COUNTER_KEYS.iter().any(|keys| fields.first(keys).is_some());
    if !has_counter && fields.get("event_type").is_none() {
        return Err(RecordError::NotTelemetry);
    }
    let legacy = fields.whole::<i64>("schema_version")?.is_none_or(|version| version < 2);
    if legacy && fields.name("event_type")?.as_deref() == Some(infer::SERVER_SAMPLE) {
        let event = infer::read_server_sample(fields, origins)?;
        return Ok(Decoded { event, keys: Keys::default(), regular: false, session: None });
    }
    let time = read_time(fields)?;
    let (json, metadata, composed) = read_metadata(fields)?;
    let given = metadata.get(ours::KEY).map(|given| Ours::deserialize(given).map_err(|_| given));
    let regular = !composed && !sessions::is_in(&metadata) && !matches!(given, Some(Err(_)));
    let ours = given.map(|read| read.unwrap_or_else(lenient)).unwrap_or_default();
    let kind = fields.first(TYPE_KEYS).map(|key| fields.name(key)).transpose()?.flatten();
    let kind = kind.map_or(EventKind::Sample, |name| read_kind(name.trim()));
    let origin = origin::read(fields, legacy.then_some(&metadata), &metadata, &ours, &kind, defaults)?;

    let mut event = Event::new(time, kind, origins.share(origin));
    let partial = metadata.get("collector_partial_fields").and_then(Value::as_array);
    let unmeasured = |keys: &[&str]| partial.is_some_and(|names| names.iter().any(|name| name == keys[0]));
    let mut counter_keys = COUNTER_KEYS.map(|keys| fields.first(keys));
    if legacy && counter_keys[0].is_none() {
        counter_keys[0] = fields.first(&["device_used_bytes"]);
    }
    let derives_free = legacy && counter_keys[5].is_none() && !unmeasured(COUNTER_KEYS[5]);
    if legacy && counter_keys[TOTAL].is_none() && !unmeasured(COUNTER_KEYS[TOTAL]) {
        event.reading.total = COUNTER_KEYS[TOTAL]
            .iter()
            .find_map(|key| metadata.get(*key)?.as_u64())
            .map(Bytes)
            .or(defaults.total);
    }
    for (key, keys) in counter_keys.iter_mut().zip(COUNTER_KEYS) {
        *key = key.filter(|_| !unmeasured(keys));
    }
    let change_key = fields.first(CHANGE_KEYS).filter(|_| !unmeasured(CHANGE_KEYS) && ours.change.is_none());
    event.change = ours.change;
    let keys = Keys { counters: counter_keys, change: change_key, derives_free };
    keys.read(fields, &mut event)?;
    event.reading.total = ours.total.or(event.reading.total);
    event.reading.free = ours.free.or(event.reading.free);
    let extras = Extras { cap: ours.extras.cap.or_else(|| read_mlx_limit(&metadata)), ..ours.extras };
    event.extras = (extras != Extras::default()).then(|| Arc::new(extras));
    event.body = metadata::read(&event.kind, &metadata);
    if event.phase().is_some_and(|mark| mark.path.split(" / ").any(|name| name.len() > super::limits::NAME)) {
        return Err(RecordError::LongName("phase_scope.path"));
    }
    event.severity = ours.severity.or(event.severity.max(read_severity(&metadata)));
    event.metadata = json;
    let shares_a_key = counter_keys[0] == Some("device_used_bytes");
    let is_refined = legacy && infer::refine(&mut event, fields, origins)?;
    let regular = regular
        && !metadata::has_facts(&event.kind, &metadata)
        && !is_refined
        && !shares_a_key
        && ours.total.or(ours.free).is_none();
    Ok(Decoded { event, keys, regular, session: sessions::read(&metadata).map(Box::new) })
}

/// `None` unless the time lies between 1970 and 2262.
pub fn time_from_seconds(seconds: f64) -> Option<Timestamp> {
    (0.0..9.2e9).contains(&seconds).then(|| Timestamp::from_seconds(seconds))
}

/// A known type is known in any letter case.
fn read_kind(name: &str) -> EventKind {
    match EventKind::from_name(&name.to_ascii_lowercase()) {
        EventKind::Other(_) => EventKind::Other(name.into()),
        known => known,
    }
}

fn read_time(fields: &Fields<'_>) -> Result<Timestamp, RecordError> {
    if let Some(nanoseconds) = fields.whole::<i64>("timestamp_ns")? {
        return (nanoseconds >= 0)
            .then_some(Timestamp(nanoseconds))
            .ok_or(RecordError::Negative("timestamp_ns"));
    }
    let seconds = fields.float("timestamp")?.ok_or(RecordError::NoTime)?;
    time_from_seconds(seconds).ok_or(RecordError::NotUnixSeconds(seconds))
}

/// The metadata as text and as values, and whether it took in top-level `metadata_*` keys.
fn read_metadata(fields: &Fields<'_>) -> Result<(Metadata, Map<String, Value>, bool), RecordError> {
    let broken = |error| RecordError::Unreadable("metadata", error);
    let json = fields.get("metadata").filter(|json| json.starts_with('{'));
    let mut object: Map<_, _> =
        json.map(serde_json::from_str).transpose().map_err(broken)?.unwrap_or_default();
    let mut composed = false;
    for (key, value) in fields.all() {
        if let Some(key) = key.strip_prefix("metadata_").filter(|_| value.get() != "null") {
            object.insert(key.to_owned(), serde_json::from_str(value.get()).map_err(broken)?);
            composed = true;
        }
    }
    let metadata = match json {
        _ if composed => Metadata::from_object(&Value::Object(object.clone())),
        Some(json) => Metadata::from_stored_json(json.into()),
        None => Metadata::default(),
    };
    Ok((metadata, object, composed))
}

/// MLX's tracker leaves the device's total null, and gives the allocator's limit here.
fn read_mlx_limit(metadata: &Map<String, Value>) -> Option<Bytes> {
    metadata.get(MLX)?.get(MLX_LIMIT)?.as_u64().filter(|limit| *limit > 0).map(Bytes)
}

fn read_severity(metadata: &Map<String, Value>) -> Option<Severity> {
    match metadata.get("severity")?.as_str()?.trim().to_ascii_lowercase().as_str() {
        "warning" => Some(Severity::Warning),
        "critical" | "error" => Some(Severity::Critical),
        _ => None,
    }
}
