//! The plain decoder: one JSON object of any schema to an event. It defines what a record means.

mod fields;
mod origin;

use std::sync::Arc;

pub use fields::{Fields, Members, members};
pub use origin::{Defaults, ORIGIN_KEYS, Origins};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::ours::{self, Ours};
use crate::model::{
    Bytes, Event, EventKind, Extras, Metadata, PhaseMark, Reading, Severity, Timestamp, stable_hash,
};

/// The keys that each counter may have, the v4 key first, in the order of [`Reading::counters`].
pub const COUNTER_KEYS: [&[&str]; 7] = [
    &["allocator_allocated_bytes", "memory_allocated", "memory_mb"],
    &["allocator_reserved_bytes", "memory_reserved"],
    &["allocator_active_bytes", "active_memory"],
    &["allocator_inactive_bytes", "inactive_memory"],
    &["device_used_bytes", "device_used"],
    &["device_free_bytes", "device_free"],
    &["device_total_bytes", "total_memory", "device_total", "total_bytes"],
];
pub const CHANGE_KEYS: &[&str] = &["allocator_change_bytes", "memory_change"];
pub const CONTEXT_KEYS: &[&str] = &["context", "message"];
pub const TIME_KEYS: &[&str] = &["timestamp_ns", "timestamp"];
pub const TYPE_KEYS: &[&str] = &["event_type", "type"];
const TOTAL: usize = 6;

/// An event, and which keys of its record it came from.
pub struct Decoded {
    pub event: Event,
    /// The key that filled each counter. `None` if the record has none, or disowns its value.
    pub counter_keys: [Option<&'static str>; 7],
    pub change_key: Option<&'static str>,
    /// Whether free was worked out from total and used.
    pub derives_free: bool,
    /// Whether each value means the same whatever the other values are.
    pub regular: bool,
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

/// The error says what is wrong with the record.
pub fn decode(fields: &Fields<'_>, defaults: &Defaults, origins: &Origins) -> Result<Decoded, String> {
    let has_counter = COUNTER_KEYS.iter().any(|keys| fields.first(keys).is_some());
    if !has_counter && fields.get("event_type").is_none() {
        return Err("not a telemetry record: it has no memory counter and no `event_type`".to_owned());
    }
    let time = read_time(fields)?;
    let legacy = fields.whole::<i64>("schema_version")?.is_none_or(|version| version < 2);
    let (json, metadata, composed) = read_metadata(fields)?;
    let given = metadata.get(ours::KEY).map(Ours::deserialize);
    let regular = !composed && !matches!(given, Some(Err(_)));
    let ours = given.and_then(Result::ok).unwrap_or_default();
    let kind = fields.first(TYPE_KEYS).map(|key| fields.name(key)).transpose()?.flatten();
    let kind = kind.map_or(EventKind::Sample, |name| read_kind(name.trim()));
    let origin = origin::read(fields, legacy.then_some(&metadata), &metadata, &ours, &kind, defaults)?;

    let mut event = Event::new(time, kind, origins.share(origin));
    let partial = metadata.get("collector_partial_fields").and_then(Value::as_array);
    let disowned = |keys: &[&str]| partial.is_some_and(|names| names.iter().any(|name| name == keys[0]));
    let mut counter_keys = COUNTER_KEYS.map(|keys| fields.first(keys));
    if legacy && counter_keys[0].is_none() {
        counter_keys[0] = fields.first(&["device_used_bytes"]);
    }
    let derives_free = legacy && counter_keys[5].is_none() && !disowned(COUNTER_KEYS[5]);
    if legacy && counter_keys[TOTAL].is_none() && !disowned(COUNTER_KEYS[TOTAL]) {
        event.reading.total = COUNTER_KEYS[TOTAL]
            .iter()
            .find_map(|key| metadata.get(*key)?.as_u64())
            .map(Bytes)
            .or(defaults.total);
    }
    for ((counter, key), keys) in
        event.reading.counters().into_iter().zip(&mut counter_keys).zip(COUNTER_KEYS)
    {
        *key = key.filter(|_| !disowned(keys));
        if let Some(key) = key {
            *counter = fields.size(key)?;
        }
    }
    if derives_free {
        event.reading.derive_free();
    }
    let change_key = fields.first(CHANGE_KEYS).filter(|_| !disowned(CHANGE_KEYS) && ours.change.is_none());
    event.change = change_key.map_or(Ok(ours.change), |key| fields.whole(key))?;
    event.reading.total = ours.total.or(event.reading.total);
    event.reading.free = ours.free.or(event.reading.free);
    event.context =
        fields.first(CONTEXT_KEYS).map(|key| fields.text(key)).transpose()?.flatten().map(Arc::from);
    event.extras = (ours.extras != Extras::default()).then(|| Arc::new(ours.extras));
    event.phase = read_phase(&event.kind, &metadata);
    event.severity = ours.severity.or(event.severity.max(read_severity(&metadata)));
    event.metadata = json;
    let shares_a_key = counter_keys[0] == Some("device_used_bytes");
    let regular = regular && !shares_a_key && ours.total.or(ours.free).is_none();
    Ok(Decoded { event, counter_keys, change_key, derives_free, regular })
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

fn read_time(fields: &Fields<'_>) -> Result<Timestamp, String> {
    if let Some(nanoseconds) = fields.whole::<i64>("timestamp_ns")? {
        return (nanoseconds >= 0)
            .then_some(Timestamp(nanoseconds))
            .ok_or("`timestamp_ns` is negative".into());
    }
    let seconds = fields.float("timestamp")?.ok_or("the record has no `timestamp_ns` or `timestamp`")?;
    time_from_seconds(seconds).ok_or_else(|| format!("`timestamp` is {seconds:e}, which is not Unix seconds"))
}

/// The metadata as text and as values, and whether it took in top-level `metadata_*` keys.
fn read_metadata(fields: &Fields<'_>) -> Result<(Metadata, Map<String, Value>, bool), String> {
    let broken = |error: serde_json::Error| format!("`metadata` cannot be read: {error}");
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
        _ if composed => Metadata::from_value(&Value::Object(object.clone())),
        Some(json) => Metadata::from_json(json.into()),
        None => Metadata::default(),
    };
    Ok((metadata, object, composed))
}

fn read_phase(kind: &EventKind, metadata: &Map<String, Value>) -> Option<PhaseMark> {
    let action = kind.name().strip_prefix("phase_").filter(|_| !matches!(kind, EventKind::Other(_)))?;
    let scope = metadata.get("phase_scope").filter(|scope| scope["action"] == action)?;
    let names = scope["path"].as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?;
    (!names.is_empty()).then_some(PhaseMark {
        path: names.join(" / ").into(),
        depth: names.len() as u32,
        scope: stable_hash(scope["scope_id"].as_str()?.as_bytes()),
    })
}

fn read_severity(metadata: &Map<String, Value>) -> Option<Severity> {
    match metadata.get("severity")?.as_str()?.trim().to_ascii_lowercase().as_str() {
        "warning" => Some(Severity::Warning),
        "critical" | "error" => Some(Severity::Critical),
        _ => None,
    }
}
