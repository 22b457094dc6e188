//! Nothing of the user's is deleted, replaced or counted twice.

mod outputs;
mod pruning;
mod reading;
mod sinks;
mod viewing;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Home};

fn put(home: &Home, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
    fs::write(home.path(name), content).unwrap();
}

/// Runs a line of shell in the home. `$CORPUS` and `$FIXTURES` name the stored samples.
#[track_caller]
fn shell(home: &Home, line: &str) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let mut command = Command::new("sh");
    command.args(["-ec", line]).current_dir(home.path(""));
    let output = command.env("CORPUS", tests.join("corpus")).env("FIXTURES", tests.join("fixtures")).output();
    assert!(output.as_ref().unwrap().status.success(), "{line}: {output:?}");
}

fn run(home: &Home, words: &str) -> Finished {
    home.run(&words.split_whitespace().collect::<Vec<_>>())
}

#[track_caller]
fn succeed(home: &Home, words: &str) -> Finished {
    let finished = run(home, words);
    assert_eq!(finished.code, Some(0), "{words}: {finished:?}");
    finished
}

/// Each file at or below `path` with its content, and each link with its target.
fn contents(path: &Path) -> BTreeMap<PathBuf, String> {
    if let Ok(target) = path.read_link() {
        [(path.to_owned(), format!("a link to {}", target.display()))].into()
    } else if path.is_dir() {
        path.read_dir().unwrap().flat_map(|entry| contents(&entry.unwrap().path())).collect()
    } else {
        let content = fs::read(path).map(|bytes| bytes.escape_ascii().to_string());
        content.map(|text| (path.to_owned(), text)).into_iter().collect()
    }
}

/// The files of `before` that have changed or gone.
fn lost(before: &BTreeMap<PathBuf, String>) -> Vec<&PathBuf> {
    assert!(!before.is_empty());
    before.keys().filter(|path| contents(path).get(*path) != before.get(*path)).collect()
}

/// A sample as the package writes it, so many seconds into the run, of a card that is `percent` full.
fn record(rank: u64, second: u64, percent: u64) -> Value {
    json!({
        "schema_version": 4, "session_id": format!("rank-{rank}"), "rank": rank, "world_size": 4,
        "timestamp_ns": (1_790_000_000 + second) * 1_000_000_000, "event_type": "sample", "host": "node-a",
        "collector": "stormlog.cuda_tracker", "sampling_interval_ms": 1000, "device_id": 0, "metadata": {},
        "allocator_allocated_bytes": percent << 30, "device_total_bytes": 100_u64 << 30,
    })
}

fn samples(rank: u64, seconds: Range<u64>) -> String {
    seconds.map(|second| record(rank, second, 10).to_string() + "\n").collect()
}
