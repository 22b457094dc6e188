//! Parallel arrays as samples: monitor exports and diagnose timelines.

use std::io;

use serde::Deserialize;
use serde_json::Value;

use crate::format::import::ImportedEvents;
use crate::format::record::{Fields, RawField, RecordError, size_of_float, time_from_seconds};
use crate::format::{limits, python};
use crate::model::{Bytes, Event, Reading};

/// The members by which such a document is known.
pub const KEYS: [&[u8]; 2] = [b"\"timestamps\"", b"\"memory_usage\""];

type Numbers = Vec<Option<ArrayNumber>>;

/// A number, also where it is written as text.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct ArrayNumber(f64);

impl TryFrom<Value> for ArrayNumber {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        number.filter(|number| number.is_finite()).map(Self).ok_or("a value is not a number")
    }
}

#[derive(Deserialize)]
struct Arrays {
    timestamps: Numbers,
    memory_usage: Option<Numbers>,
    /// A count where memory is in bytes (JAX), and a list where it is in MiB (TensorFlow).
    alerts: Option<Value>,
    allocated: Option<Numbers>,
    reserved: Option<Numbers>,
    /// Our own timelines say where a column stands in for a counter that is not known.
    allocated_source: Option<String>,
    reserved_source: Option<String>,
}

/// `json` is the whole object, which begins on `line`.
pub fn import(json: &[u8], line: u64, out: &mut ImportedEvents<'_>) -> io::Result<()> {
    let arrays: Arrays = serde_json::from_str(&python::repair(&String::from_utf8_lossy(json)))
        .map_err(|error| limits::refusal(format!("not a monitor export or a timeline: {error}")))?;
    let is_timeline = arrays.memory_usage.is_none();
    let (collector, unit, values) = match (arrays.memory_usage, arrays.alerts, arrays.allocated) {
        (Some(values), Some(Value::Number(_)), _) => ("stormlog.jax.memory_tracker", Bytes(1), values),
        (Some(values), Some(Value::Array(_)), _) => {
            ("stormlog.tensorflow.memory_tracker", Bytes::mib(1), values)
        }
        (Some(_), _, _) => {
            return Err(limits::refusal(
                "`memory_usage` could be bytes or MiB; the unit goes by `alerts`, which is missing: \
                 add `\"alerts\": 0` for bytes or `\"alerts\": []` for MiB",
            ));
        }
        (None, _, Some(values)) => ("stormlog.diagnose", Bytes(1), values),
        (None, _, None) => {
            return Err(limits::refusal("it has `timestamps` but no `memory_usage` or `allocated`"));
        }
    };
    let is_of_device = is_timeline && arrays.allocated_source.as_deref() == Some("device_used");
    let is_reserved = arrays.reserved_source.is_none_or(|source| source == "reserved");
    let reserved = arrays.reserved.filter(|values| !values.is_empty() && is_reserved);
    let points = arrays.timestamps.len();
    if let Some(column) = [&values].into_iter().chain(&reserved).find(|column| column.len() != points) {
        let count = column.len();
        return Err(limits::refusal(format!(
            "it has {points} timestamps but {count} values, so they cannot be paired"
        )));
    }

    // A timeline's device is that of its bundle.
    let shared = [
        ("timestamp", RawField::Json("0")),
        ("memory_allocated", RawField::NULL),
        ("collector", RawField::Text(collector)),
        ("device_id", if is_timeline { RawField::NULL } else { RawField::Json("0") }),
    ];
    let empty =
        out.decode(&Fields::from_iter(shared)).map_err(|error| limits::refusal(error.to_string()))?.event;
    let sample = |index: usize| -> Result<Event, RecordError> {
        let ArrayNumber(seconds) = arrays.timestamps[index].ok_or(RecordError::NoTime)?;
        let value = size(values[index], unit, if is_timeline { "allocated" } else { "memory_usage" })?;
        let reserved = size(reserved.as_ref().and_then(|column| column[index]), Bytes(1), "reserved")?;
        let (allocated, used) = if is_of_device { (None, value) } else { (value, None) };
        let mut reading = Reading { allocated, reserved, used, ..empty.reading };
        reading.derive_free();
        let time = time_from_seconds(seconds).ok_or(RecordError::NotUnixSeconds(seconds))?;
        Ok(Event { time, reading, ..empty.clone() })
    };
    (0..points).try_for_each(|index| out.event(line, sample(index)))
}

fn size(figure: Option<ArrayNumber>, unit: Bytes, key: &'static str) -> Result<Option<Bytes>, RecordError> {
    let Some(ArrayNumber(number)) = figure else { return Ok(None) };
    let size = size_of_float(number * unit.as_f64());
    size.map(Some).map_err(|fault| RecordError::Number { key, text: number.to_string(), fault })
}
