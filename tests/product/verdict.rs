//! One verdict on every surface, and each alert once.

mod alerts;
mod surfaces;
mod unseen;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::Home;

/// The present, in Unix seconds.
fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A record of the package's tracker, of a card of 100 GiB.
fn record(rank: usize, second: i64, kind: &str, percent: f64) -> Value {
    let bytes = (percent * f64::from(1 << 30)) as u64;
    json!({
        "schema_version": 4, "session_id": format!("session-{rank}"), "timestamp_ns": second * 1_000_000_000,
        "event_type": kind, "collector": "stormlog.cuda_tracker", "sampling_interval_ms": 1000, "pid": 7,
        "host": "node-a", "job_id": "job", "rank": rank, "local_rank": rank, "world_size": 2, "device_id": rank,
        "allocator_allocated_bytes": bytes, "allocator_reserved_bytes": bytes, "device_used_bytes": bytes,
        "device_total_bytes": 100_u64 << 30, "metadata": { "backend": "cuda" },
    })
}

/// A sink's manifest, with a session for each rank.
fn manifest(started: i64, statuses: &[&str]) -> String {
    let session = |(rank, status)| {
        json!({
            "session_id": format!("session-{rank}"), "status": status, "started_at_ns": started * 1_000_000_000,
            "host": "node-a", "job_id": "job", "rank": rank, "world_size": 2, "source": "stormlog.tracker",
        })
    };
    let sessions: Vec<_> = statuses.iter().enumerate().map(session).collect();
    json!({ "format": "stormlog.append_only_telemetry_sink", "sessions": sessions }).to_string()
}

fn jsonl(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| record.to_string() + "\n").collect()
}

fn put(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

/// The verdict, the exit code of `--check`, and each finding's kind and severity.
fn check(home: &Home, path: &str) -> Value {
    let finished = home.run(&["report", "--json", "--check", path]);
    let report = finished.json();
    let findings = report["findings"].as_array().unwrap().iter();
    let findings: Value = findings.map(|finding| json!([finding["kind"], finding["severity"]])).collect();
    json!([report["verdict"], finished.code, findings])
}
