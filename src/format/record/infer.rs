//! The memory in what the package's `stormlog infer` writes. Its records have schemas of their own.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{Fields, Origins, RecordError, TIME_KEYS, members};
use crate::model::{
    Body, Device, Event, EventKind, Extras, Identity, Memory, Metadata, Origin, Reading, SessionId,
    Timestamp, stable_hash,
};

/// The type of `infer collect-server`'s records, each of which holds one counter.
pub const SERVER_SAMPLE: &str = "infer.telemetry_sample";
/// The type of `infer profile`'s samples of the machine that it runs on.
pub const SYSTEM_SAMPLE: &str = "infer.system_sample";
/// A card of unknown index gets a number from here up, which no driver gives.
const FIRST_UNNUMBERED: i32 = 1_000_000;

/// Whether it is one of a profile's descriptions of its workload or server, which are no events.
pub fn is_description(fields: &Fields<'_>) -> bool {
    let is_described =
        |kind: String| kind.starts_with("infer.") && kind != SERVER_SAMPLE && kind != SYSTEM_SAMPLE;
    fields.first(TIME_KEYS).is_none() && fields.name("event_type").ok().flatten().is_some_and(is_described)
}

/// Turns an event of `infer profile`, read as any record is, into what it means.
/// Says whether that took more of the record than any other has.
pub fn refine(event: &mut Event, fields: &Fields<'_>, origins: &Origins) -> Result<bool, RecordError> {
    match event.kind.name() {
        SYSTEM_SAMPLE => read_system_sample(event, fields, origins)?,
        "infer.session" if fields.name("status")?.as_deref() == Some("completed") => {
            (event.kind, event.body) = (EventKind::Stop, EventKind::Stop.empty_body());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// It has either `nvidia-smi`'s figures of a card, or the RSS of the profiler itself.
fn read_system_sample(event: &mut Event, fields: &Fields<'_>, origins: &Origins) -> Result<(), RecordError> {
    let Reading { used, free, total, .. } = event.reading;
    let mut origin = Origin { collector: "stormlog.infer.profile".to_owned(), ..(*event.origin).clone() };
    if origin.device.memory == Memory::Device {
        origin.device.name = fields.name("device_name")?;
        if fields.name("sampler")?.as_deref() == Some("nvidia-smi") {
            "cuda".clone_into(&mut origin.device.backend);
        }
    }
    let busy_percent = fields.float("gpu_utilization_percent")?.filter(|busy| (0.0..=100.0).contains(busy));
    let used = used.or(fields.size("process_rss_bytes")?);
    (event.kind, event.body) = (EventKind::Sample, Body::Sample);
    event.reading = Reading { used, free, total, ..Reading::default() };
    event.extras = busy_percent
        .map(|busy| Arc::new(Extras { busy_percent: Some(busy.round() as u32), ..Extras::default() }));
    event.origin = origins.share(origin);
    Ok(())
}

/// A record of `infer collect-server`. It names no size of the card, so there is no limit.
pub fn read_server_sample(fields: &Fields<'_>, origins: &Origins) -> Result<Event, RecordError> {
    let time = fields.whole::<i64>("observed_at_ns")?.ok_or(RecordError::Missing("observed_at_ns"))?;
    if time < 0 {
        return Err(RecordError::Negative("observed_at_ns"));
    }
    let metric = fields.name("metric")?.ok_or(RecordError::Missing("metric"))?;
    let (value, state) = (fields.size("value_bytes")?, fields.name("state")?);
    let origin = origins.share(server_origin(fields, metric == "process_rss_bytes")?);
    let (kind, used) = match (metric.as_str(), state.as_deref()) {
        // The collector ends with this, once its process has.
        ("process_rss_bytes", Some("invalid")) => (EventKind::Stop, None),
        ("process_rss_bytes" | "device_memory_used_bytes" | "instance_memory_used_bytes", Some("valid")) => {
            (EventKind::Sample, value)
        }
        // A card's "reserved" is the driver's own share, and not an allocator's pool.
        _ => (EventKind::Other(SERVER_SAMPLE.into()), None),
    };
    let mut event =
        Event::new(Timestamp(time), kind, origin).with_reading(Reading { used, ..Reading::default() });
    event.metadata =
        Metadata::from_object(&json!({ "metric": metric, "value_bytes": value, "state": state }));
    event.context = fields.text("detail")?.map(Arc::from);
    Ok(event)
}

fn server_origin(fields: &Fields<'_>, is_process: bool) -> Result<Origin, RecordError> {
    let server = fields.get("identity").and_then(members).ok_or(RecordError::Missing("identity"))?;
    let run = fields.name("run_id")?.ok_or(RecordError::Missing("run_id"))?;
    let host = server.name("host")?.unwrap_or_else(|| "unknown".to_owned());
    let (pid, rank) = (server.whole("pid")?.unwrap_or(-1), server.whole::<u32>("rank")?.unwrap_or(0));
    // The servers of one run are separate jobs, unless they are declared a group.
    let member_of =
        server.name("group_id")?.or(server.name("replica_id")?).unwrap_or_else(|| pid.to_string());
    let slice = server.name("gpu_instance_id")?.filter(|_| fields.get("scope") != Some("\"gpu_device\""));
    let device = match slice.or(server.name("device_uuid")?) {
        _ if is_process => {
            Device { id: -1, memory: Memory::Tree, label: Some(format!("pid {pid}")), ..Device::default() }
        }
        Some(uuid) => card(uuid),
        None => return Err(RecordError::Missing("device_uuid")),
    };
    Ok(Origin {
        session: SessionId::Named(format!("{run}/{host}/{pid}").into()),
        host,
        pid,
        identity: Identity {
            job_id: Some(format!("{run}/{member_of}")),
            rank,
            local_rank: rank,
            world_size: server.whole("world_size")?.unwrap_or(1).max(rank.saturating_add(1)),
        },
        run: None,
        device,
        collector: "stormlog.infer.collect_server".to_owned(),
        interval: Duration::from_millis(fields.whole::<u32>("interval_ms")?.unwrap_or(0).into()),
    })
}

/// The record has no index for it, so it goes by the start of its UUID, as `nvidia-smi -L` shows it.
fn card(uuid: String) -> Device {
    Device {
        id: FIRST_UNNUMBERED + (stable_hash(uuid.as_bytes()) % 1_000_000_000) as i32,
        backend: "cuda".to_owned(),
        label: Some(uuid.chars().take("GPU-12345678".len()).collect()),
        uuid: Some(uuid),
        ..Device::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::format::decode::{Batch, Decoder, Defaults};
    use crate::model::Bytes;

    /// Decodes a card's used memory for each change, with that pointer set to that value.
    fn decode(changes: &[(&str, Value)]) -> Batch {
        let line = |(pointer, value): &(&str, Value)| {
            let mut record = json!({
                "schema_version": 1, "event_type": SERVER_SAMPLE, "run_id": "r", "observed_at_ns": 5, "state": "valid",
                "metric": "device_memory_used_bytes", "value_bytes": 7, "interval_ms": 100,
                "identity": {"host": "a", "pid": 1, "device_uuid": "GPU-1"},
            });
            record.pointer_mut(pointer).unwrap().clone_from(value);
            format!("{record}\n")
        };
        let text: String = changes.iter().map(line).collect();
        Decoder::new(Origins::default()).decode(text.as_bytes(), &Defaults::new("server.jsonl"))
    }

    #[test]
    fn only_a_valid_figure_of_used_memory_is_a_sample() {
        let batch = decode(&[
            ("/value_bytes", json!(7)),
            ("/value_bytes", json!(9)),
            ("/state", json!("stale")),
            ("/metric", json!("device_memory_reserved_bytes")),
            ("/metric", json!("engine_cache_occupied_bytes")),
        ]);
        let found =
            batch.events.iter().map(|event| (event.kind == EventKind::Sample, event.reading.pressing()));
        let [seven, nine] = [7, 9].map(|size| (true, Some(Bytes(size))));
        assert_eq!(found.collect::<Vec<_>>(), [seven, nine, (false, None), (false, None), (false, None)]);
    }

    #[test]
    fn a_damaged_record_is_skipped_with_the_key_at_fault() {
        for (pointer, value) in [
            ("/observed_at_ns", json!(-1)),
            ("/value_bytes", json!(-1)),
            ("/metric", Value::Null),
            ("/run_id", json!(" ")),
            ("/identity", json!("a")),
            ("/identity/device_uuid", Value::Null),
            ("/identity/host", json!("h".repeat(2000))),
        ] {
            let (batch, key) = (decode(&[(pointer, value)]), pointer.rsplit('/').next().unwrap());
            assert!(batch.events.is_empty() && batch.examples[0].reason.contains(key), "{batch:?}");
        }
    }
}
