//! `report`, `export` and `--follow`, on the package's own files and on what people make of them.

mod exports;
mod following;
mod limits;
mod reports;
mod saved;
mod verdicts;

use serde_json::{Map, Value};

use crate::support::{Home, corpus};

/// The fields that `expected.json` defines.
const FIELDS: [&str; 6] =
    ["events", "sessions", "event_types", "devices", "first_timestamp_ns", "last_timestamp_ns"];

fn expected() -> Map<String, Value> {
    serde_json::from_slice(&std::fs::read(corpus("expected.json")).unwrap()).unwrap()
}

fn item(name: &str) -> String {
    corpus(name).to_str().unwrap().to_owned()
}

fn text_of(name: &str) -> String {
    std::fs::read_to_string(corpus(name)).unwrap()
}

#[track_caller]
fn assert_same(report: &Value, expected: &Value, what: &str) {
    for field in FIELDS {
        assert_eq!(report[field], expected[field], "{field} of {what}");
    }
}

/// A home that holds one file.
fn home_with(name: &str, content: impl AsRef<[u8]>) -> Home {
    let home = Home::new();
    put(&home, name, content);
    home
}

fn put(home: &Home, name: &str, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
    std::fs::write(home.path(name), content).unwrap();
}

/// Copies a folder of the corpus, changing each file's name and content.
fn copy_folder(home: &Home, from: &str, to: &str, change: &dyn Fn(String, Vec<u8>) -> (String, Vec<u8>)) {
    for entry in corpus(from).read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            copy_folder(home, &format!("{from}/{name}"), &format!("{to}/{name}"), change);
        } else {
            let (name, content) = change(name, std::fs::read(entry.path()).unwrap());
            put(home, &format!("{to}/{name}"), content);
        }
    }
}

/// A v4 sample of a card of 1,000 MiB, so many seconds into the run.
fn record(second: u64, mib: u64) -> Value {
    serde_json::json!({
        "schema_version": 4, "session_id": "run", "timestamp_ns": (1_790_000_000 + second) * 1_000_000_000,
        "event_type": "sample", "collector": "stormlog.cuda_tracker", "sampling_interval_ms": 1000, "host": "node-a",
        "device_id": 0, "allocator_allocated_bytes": mib << 20, "device_total_bytes": 1000 << 20, "metadata": {},
    })
}

fn jsonl(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| record.to_string() + "\n").collect()
}
