//! An event's body as the keys of a record's `metadata`, and back.
//!
//! The first release and the Python package read these keys, so they stay. New data gets new keys.

mod failure;
mod phase;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::Object;
use crate::model::{AlertChange, Body, Event, EventKind, Health, HealthChange, Metadata, Severity};

const ALERT: &str = "stormlog_tui_alert";
const BREAKDOWN: &str = "stormlog_tui_breakdown";
const CENSUS: &str = "stormlog_tui_census";
const CLEANUP: &str = "stormlog_tui_cleanup";
const NOTICE: &str = "stormlog_tui_notice";
const SLURM: &str = "stormlog_tui_slurm";
const SNAPSHOT: &str = "stormlog_tui_snapshot";
const STALL: &str = "stormlog_tui_stall";

impl Metadata {
    pub(in crate::format) fn from_object(object: &Value) -> Self {
        Self::from_stored_json(object.to_string().into())
    }

    /// Too slow for every sample.
    pub(in crate::format) fn parse(&self) -> Object {
        serde_json::from_str(self.stored_json()).unwrap_or_default()
    }
}

/// Whether the body of such a record depends on more of its metadata than a phase's scope.
pub(super) fn has_facts(kind: &EventKind, metadata: &Object) -> bool {
    matches!(kind, EventKind::Census | EventKind::Breakdown | EventKind::Stall)
        || !kind.is_routine() && (!kind.is_measurement() || metadata.contains_key(ALERT))
}

/// The body of a record of this type. A key that cannot be read counts as missing.
pub(super) fn read(kind: &EventKind, metadata: &Object) -> Body {
    let alert = |severity| {
        Some(Body::Alert(Arc::new(AlertChange {
            kind: field(metadata, ALERT)?,
            severity,
            percent: field(metadata, "usage_percent"),
        })))
    };
    let body = match kind {
        EventKind::PhaseEnter | EventKind::PhaseExit => phase::read(kind, metadata).map(Body::Phase),
        EventKind::Warning => alert(Severity::Warning),
        EventKind::Critical => alert(Severity::Critical),
        EventKind::AlertCleared => alert(Severity::Info),
        EventKind::Error if !failure::is_oom(metadata) => None,
        EventKind::Error | EventKind::Died | EventKind::Failed => {
            Some(Body::Failure(Arc::new(failure::read(metadata))))
        }
        EventKind::Census => object(metadata, CENSUS).map(Body::Census),
        EventKind::Breakdown => object(metadata, BREAKDOWN).map(Body::Breakdown),
        EventKind::Snapshot => object(metadata, SNAPSHOT).map(Body::Snapshot),
        EventKind::SlurmJob => object(metadata, SLURM).map(Body::SlurmJob),
        EventKind::Stall => object(metadata, STALL).map(Body::Stall),
        EventKind::Cleanup => field(metadata, CLEANUP).map(Body::Cleanup),
        EventKind::CollectorDegraded | EventKind::CollectorRecovered => {
            Some(Body::Health(Arc::new(read_health(kind, metadata))))
        }
        EventKind::Stop => Some(Body::Stop { exit_status: field(metadata, "exit_status") }),
        EventKind::Notice => field(metadata, NOTICE).map(|topic| Body::Notice { topic }),
        _ => None,
    };
    body.unwrap_or_else(|| kind.empty_body())
}

/// The metadata to store. What was read is kept as it is, unless the body has been changed since.
pub(super) fn write(event: &Event) -> Cow<'_, str> {
    let stored = event.metadata.stored_json();
    let Some(Value::Object(members)) = members_of(&event.body) else { return stored.into() };
    let mut metadata = event.metadata.parse();
    if !metadata.is_empty() && read(&event.kind, &metadata) == event.body {
        return stored.into();
    }
    for (key, value) in members {
        if !value.is_null() || !metadata.contains_key(&key) {
            metadata.insert(key, value);
        }
    }
    Value::Object(metadata).to_string().into()
}

/// The event's metadata for people: each value under its dotted name.
pub fn describe(event: &Event) -> Vec<(String, String)> {
    fn flatten(name: String, value: Value, into: &mut Vec<(String, String)>) {
        match value {
            Value::Object(members) => {
                members.into_iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, into));
            }
            Value::String(text) => into.push((name, text)),
            other => into.push((name, other.to_string())),
        }
    }
    let mut metadata: Object = serde_json::from_str(&write(event)).unwrap_or_default();
    // The same on every line of a file, and told by which counters are known.
    metadata.remove("memory_capabilities");
    let mut flat = Vec::new();
    metadata.into_iter().for_each(|(name, value)| flatten(name, value, &mut flat));
    flat
}

fn members_of(body: &Body) -> Option<Value> {
    Some(match body {
        Body::Sample | Body::Phase(_) | Body::Other => return None,
        Body::Alert(alert) => json!({ ALERT: alert.kind, "usage_percent": alert.percent }),
        Body::Failure(failure) => failure::write(failure),
        Body::Census(census) => json!({ CENSUS: census }),
        Body::Breakdown(breakdown) => json!({ BREAKDOWN: breakdown }),
        Body::Snapshot(snapshot) => json!({ SNAPSHOT: snapshot }),
        Body::SlurmJob(job) => json!({ SLURM: job }),
        Body::Stall(stall) => json!({ STALL: stall }),
        Body::Cleanup(outcome) => json!({ CLEANUP: outcome }),
        Body::Health(change) => write_health(change),
        Body::Stop { exit_status } => json!({ "exit_status": (*exit_status)? }),
        Body::Notice { topic } => json!({ NOTICE: topic }),
    })
}

fn field<'a, T: Deserialize<'a>>(metadata: &'a Object, key: &str) -> Option<T> {
    T::deserialize(metadata.get(key)?).ok()
}

/// Some tools save whole numbers as `8.0`.
fn object<T: serde::de::DeserializeOwned>(metadata: &Object, key: &str) -> Option<T> {
    serde_json::from_value(super::json::with_whole_numbers(metadata.get(key)?)).ok()
}

fn read_health(kind: &EventKind, metadata: &Object) -> HealthChange {
    if *kind == EventKind::CollectorRecovered {
        return HealthChange {
            health: Health::Healthy,
            before: field(metadata, "collector_recovered_from"),
            error: field(metadata, "collector_previous_error"),
            failures: field(metadata, "collector_previous_failure_count"),
            retry: None,
        };
    }
    let is_partial = field(metadata, "collector_health_status") == Some(Health::Degraded);
    let retry = field(metadata, "collector_retry_delay_s");
    HealthChange {
        health: if is_partial { Health::Degraded } else { Health::Unhealthy },
        before: field(metadata, "collector_degraded_from"),
        error: field(metadata, "collector_last_error"),
        failures: field(metadata, "collector_consecutive_failures"),
        retry: retry.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    }
}

fn write_health(change: &HealthChange) -> Value {
    let HealthChange { health, before, error, failures, retry } = change;
    if *health == Health::Healthy {
        return json!({
            "collector_transition": "recovered",
            "collector_health_status": health,
            "collector_recovered_from": before,
            "collector_previous_error": error,
            "collector_previous_failure_count": failures,
        });
    }
    json!({
        "collector_transition": "degraded",
        "collector_health_status": health,
        "collector_degraded_from": before,
        "collector_degradation_reason": error,
        "collector_last_error": error,
        "collector_consecutive_failures": failures,
        "collector_retry_delay_s": retry.map(|retry| retry.as_secs_f64()),
    })
}
