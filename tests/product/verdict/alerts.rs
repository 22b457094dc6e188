//! An alert counts once, however many readers meet it and however often its cause comes back.

use serde_json::Value;

use super::{jsonl, now, put, record};
use crate::recording::{Recorder, append, objects, records, sample, wait_for_records};
use crate::support::sim::Sim;
use crate::support::{Home, wait_for};

const HOOK: [&str; 2] = ["--on-alert", "(cat; echo) | grep . >>alerts.jsonl"];

fn alerts_among(records: &[Value]) -> Vec<&Value> {
    records.iter().filter(|record| !record["metadata"]["stormlog_tui_alert"].is_null()).collect()
}

#[test]
fn a_copy_of_a_recording_holds_each_leak_alert_once() {
    // Records from the future are never late, so the job still runs for every reader.
    let (home, began) = (Home::new(), now() + 3600);
    let leak = (0..120).map(|second| record(0, began + second, "sample", 20.0 + 0.4 * second as f64));
    put(&home.path("job.jsonl"), &jsonl(leak));
    for (from, to) in [("job.jsonl", "first"), ("first", "second"), ("second", "third")] {
        let mut recorder = Recorder::start(&home, &["--follow", from, "--sink", to]);
        let copied = wait_for_records(&home.path(to), 121);
        assert_eq!(recorder.stop(), Some(0));
        let all = records(&home.path(to));
        assert_eq!((copied.len(), all.len(), alerts_among(&all).len()), (121, 121, 1), "{to}");
    }
}

#[test]
fn a_reader_adopts_the_recorders_alerts_and_calls_its_hook_once_for_each() {
    let (home, job) = (Home::new(), "job.jsonl");
    append(&home.path(job), &sample("node-a", 10));
    let _recorder = Recorder::start(&home, &["--follow", job, "--sink", "first", "--warn", "50"]);
    wait_for_records(&home.path("first"), 1);
    let mut reader =
        Recorder::start(&home, &[&["--follow", "first", "--sink", "second"], &HOOK[..]].concat());
    wait_for_records(&home.path("second"), 1);
    for (percent, total) in [(60, 3), (85, 4), (97, 6)] {
        append(&home.path(job), &sample("node-a", percent));
        wait_for_records(&home.path("second"), total);
    }
    reader.wait_to_tell("passed 95 %");
    assert_eq!(reader.stop(), Some(0));
    let called = objects(&home.path("alerts.jsonl"));
    let messages: Vec<_> = called.iter().map(|alert| alert["message"].as_str().unwrap()).collect();
    assert!(
        matches!(messages[..], [first, second] if first.contains("50 %") && second.contains("95 %")),
        "{messages:?}"
    );
    assert_eq!(alerts_among(&records(&home.path("second"))).len(), 2);
}

#[test]
fn a_card_that_fails_again_and_again_calls_the_hook_once() {
    let home = Home::new();
    let sim = Sim::of(&home, "gpu 0 used=1G");
    let words = [&["record", "--interval", "50ms", "--sink", "sink"], &HOOK[..]].concat();
    let mut recorder = Recorder::spawn(&home, sim.attach(home.command(&words)));
    let wait_for_count = |kind: &str, count: usize| {
        let seen =
            || records(&home.path("sink")).iter().filter(|record| record["event_type"] == kind).count();
        wait_for(kind, || (seen() >= count).then_some(()));
    };
    wait_for_count("sample", 1);
    for round in 1..=3 {
        sim.append("gpu 0 fault=UNKNOWN");
        wait_for_count("collector_degraded", round);
        sim.append("gpu 0 fault=none");
        wait_for_count("collector_recovered", round);
    }
    assert_eq!(recorder.stop(), Some(0));
    let called = objects(&home.path("alerts.jsonl"));
    let of_the_card = called.iter().filter(|alert| alert["kind"] == "collector");
    assert_eq!(of_the_card.map(|alert| &alert["severity"]).collect::<Vec<_>>(), ["warning"]);
}
