//! Recordings of real jobs that start slowly, fill caches, or leak.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::{check, kinds_and_ranks};
use crate::support::Home;
use crate::support::pty::Pty;

const SECOND: u64 = 1_000_000_000;

fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/jobs/{name}.jsonl.gz"))
}

fn records(name: &str) -> Vec<Value> {
    let lines = BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(recording(name)).unwrap()));
    lines.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

fn time(record: &Value) -> u64 {
    record["timestamp_ns"].as_u64().unwrap()
}

/// A file of the records up to `until`, as if that were now.
fn so_far(home: &Home, records: &[Value], until: u64) -> PathBuf {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let lines = records.iter().filter(|record| time(record) <= until).map(|record| {
        let mut record = record.clone();
        record["timestamp_ns"] = (now - (until - time(&record))).into();
        record.to_string() + "\n"
    });
    std::fs::write(home.path("job.jsonl"), lines.collect::<Vec<_>>().concat()).unwrap();
    home.path("job.jsonl")
}

#[test]
fn slow_imports_a_bounded_cache_and_ranks_that_load_are_never_flagged() {
    let home = Home::new();
    for name in ["bounded_replay_buffer", "bucketed_shapes", "ranks_load_copies"] {
        let records = records(name);
        let (first, last) = (time(&records[0]), time(&records[records.len() - 1]));
        for until in (1..8).map(|eighth| first + (last - first) / 8 * eighth) {
            let (findings, _) = check(&home, &so_far(&home, &records, until));
            assert!(findings.is_empty(), "{name} at {} s: {findings:#?}", (until - first) / SECOND);
        }
        assert_eq!(check(&home, &recording(name)), (vec![], Some(0)), "{name}");
    }
}

#[test]
fn a_leak_is_found_after_slow_imports_with_or_without_steps() {
    for name in ["hook_keeps_activations", "kept_jax_arrays"] {
        let (findings, code) = check(&Home::new(), &recording(name));
        assert_eq!((kinds_and_ranks(&findings), code), (vec![("leak", 0)], Some(2)), "{name}");
    }
}

#[test]
fn workers_that_leaked_are_not_forgotten_when_the_main_process_outlives_them() {
    let (findings, code) = check(&Home::new(), &recording("workers_leak"));
    assert_eq!((kinds_and_ranks(&findings), code), (vec![("leak", 0)], Some(2)));
    let mib_per_s = findings[0]["bytes_per_s"].as_f64().unwrap() / f64::from(1 << 20);
    assert!((7.0..8.5).contains(&mib_per_s), "{mib_per_s}");
}

#[test]
fn a_leak_whose_holder_is_unknown_gets_no_guess_but_the_way_to_find_it() {
    let (findings, _) = check(&Home::new(), &recording("unclosed_figures"));
    assert_eq!(kinds_and_ranks(&findings), [("leak", 0)]);
    let advice = findings[0]["advice"].as_array().unwrap();
    assert!(advice.len() == 1 && advice[0].as_str().unwrap().contains("--trace-allocations"), "{advice:?}");
}

#[test]
fn growth_of_the_packages_rss_may_be_a_mapped_file() {
    let (findings, _) = check(&Home::new(), &recording("mapped_file"));
    let [message, evidence, advice] =
        ["message", "evidence", "advice"].map(|key| findings[0][key].to_string());
    assert!(message.contains("may have been leaking"), "{message}");
    assert!(evidence.contains("RSS, which also counts mapped files"), "{evidence}");
    assert!(advice.contains("`stormlog-tui run`") && !advice.contains("list"), "{advice}");
}

#[test]
fn a_followed_leak_is_forecast_before_the_card_is_half_full() {
    let (home, records) = (Home::new(), records("tracked_leak"));
    let is_half_full = |record: &&Value| record["allocator_allocated_bytes"].as_u64() > Some(12 << 30);
    let first_step = records.iter().find(|record| record["event_type"] == "phase_exit").unwrap();
    // The tracker holds records back for 2 s.
    let until =
        (time(records.iter().find(is_half_full).unwrap()) - 2 * SECOND).min(time(first_step) + 28 * SECOND);
    let path = so_far(&home, &records, until);
    let mut screen = Pty::spawn(&home.command(&["--follow", path.to_str().unwrap()]), (160, 48));
    screen.wait_for("is leaking");
    screen.wait_for("full in about");
}

#[test]
fn a_sink_whose_start_was_pruned_still_shows_the_leak_that_filled_the_card() {
    let (home, sink) = (Home::new(), recording("tracked_leak").with_file_name("tracked_leak_pruned"));
    let report = home.run(&["report", "--json", sink.to_str().unwrap()]).json();
    let findings = report["findings"].as_array().unwrap();
    assert!(report["unseen"].to_string().contains("the start of the run is missing"), "{report:#}");
    assert_eq!(kinds_and_ranks(findings), [("oom", 0), ("leak", 0)]);
    assert!(!findings[0]["advice"].to_string().contains("does not fit"), "{findings:#?}");
}
