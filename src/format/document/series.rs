//! Parallel arrays as records: monitor exports and diagnose timelines.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::format::python;

/// The members by which such a document is known.
pub const KEYS: [&[u8]; 2] = [b"\"timestamps\"", b"\"memory_usage\""];

type Column = Vec<Option<Figure>>;

/// A number, also where it is written as text.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Figure(f64);

impl TryFrom<Value> for Figure {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        number.filter(|number| number.is_finite()).map(Self).ok_or("a value is not a number")
    }
}

#[derive(Deserialize)]
struct Arrays {
    timestamps: Column,
    memory_usage: Option<Column>,
    /// A count where memory is in bytes (JAX), and a list where it is in MiB (TensorFlow).
    alerts: Option<Value>,
    allocated: Option<Column>,
    reserved: Option<Column>,
    /// Our own timelines say where a column stands in for a counter that is not known.
    allocated_source: Option<String>,
    reserved_source: Option<String>,
}

pub struct Series {
    /// What every record has.
    record: Value,
    columns: Vec<(&'static str, Column)>,
    next: usize,
}

impl Series {
    pub fn read(json: &[u8]) -> Result<Self, String> {
        let arrays: Arrays = serde_json::from_str(&python::repair(&String::from_utf8_lossy(json)))
            .map_err(|error| format!("not a monitor export or a timeline: {error}"))?;
        let monitor = |framework| json!({ "device_id": 0, "collector": format!("stormlog.{framework}.memory_tracker") });
        let (record, key, used) = match (arrays.memory_usage, arrays.alerts, arrays.allocated) {
            (Some(used), Some(Value::Number(_)), _) => (monitor("jax"), "memory_allocated", used),
            (Some(used), Some(Value::Array(_)), _) => (monitor("tensorflow"), "memory_mb", used),
            (Some(_), _, _) => {
                return Err(
                    "`memory_usage` could be bytes or MiB; the unit goes by `alerts`, which is missing: \
                            add `\"alerts\": 0` for bytes or `\"alerts\": []` for MiB"
                        .to_owned(),
                );
            }
            (None, _, Some(used)) => {
                let from_device = arrays.allocated_source.as_deref() == Some("device_used");
                let record = json!({ "collector": "stormlog.diagnose", "memory_allocated": null });
                (record, if from_device { "device_used" } else { "memory_allocated" }, used)
            }
            (None, _, None) => {
                return Err("it has `timestamps` but no `memory_usage` or `allocated`".to_owned());
            }
        };
        let is_reserved = arrays.reserved_source.is_none_or(|source| source == "reserved");
        let points = arrays.timestamps.len();
        let mut columns = vec![("timestamp", arrays.timestamps), (key, used)];
        columns.extend(
            arrays
                .reserved
                .filter(|values| !values.is_empty() && is_reserved)
                .map(|values| ("memory_reserved", values)),
        );
        match columns.iter().find(|(_, values)| values.len() != points) {
            Some((_, values)) => Err(format!(
                "it has {points} timestamps but {} values, so they cannot be paired",
                values.len()
            )),
            None => Ok(Self { record, columns, next: 0 }),
        }
    }

    /// Appends the next point's record, if there is one.
    pub fn next_record(&mut self, out: &mut Vec<u8>) -> bool {
        for (key, values) in &self.columns {
            let Some(&value) = values.get(self.next) else { return false };
            let value = value.map(|figure| figure.0);
            let in_bytes = !matches!(*key, "timestamp" | "memory_mb");
            self.record[key] = if in_bytes { json!(value.map(|bytes| bytes as i64)) } else { json!(value) };
        }
        self.next += 1;
        serde_json::to_writer(out, &self.record).is_ok()
    }
}
