//! A record's run, and the job's own number for its card, through each writer and reader.

use serde_json::{Value, json};

use crate::recording::{Recorder, append, objects, sample, wait_for_records};
use crate::support::Home;
use crate::support::sim::Sim;

/// Lines that differ in nothing else, and enough of each for the decoder to learn their shape.
fn write_records(home: &Home) -> Vec<Value> {
    let kinds = [
        json!({"run": "20260101-120000-aaaa", "local_index": 0}),
        json!({"run": "20260101-120000-bbbb", "local_index": 0}),
        json!({"run": "20260101-120000-bbbb", "local_index": 1}),
        json!({"run": "=é, \"quoted\"", "local_index": 65535}),
        json!({"local_index": 3}),
        json!({}),
    ];
    let write = |(index, ours): (u64, &Value)| {
        let mut record: Value = serde_json::from_str(&sample("a", 1)).unwrap();
        record["timestamp_ns"] = (1_790_000_000_000_000_000 + index * 1_000_000).into();
        record["session_id"] = format!("session-{}", index % 6).into();
        record["metadata"]["stormlog_tui"] = ours.clone();
        append(&home.path("first.jsonl"), &format!("{record}\n"));
        record
    };
    (0..600).zip(kinds.iter().cycle()).map(write).collect()
}

fn identities(records: &[Value]) -> Vec<Value> {
    let identity = |record: &Value| {
        let ours = &record["metadata"]["stormlog_tui"];
        json!([record["session_id"], record["device_id"], ours["run"], ours["local_index"]])
    };
    records.iter().filter(|record| record["event_type"] == "sample").map(identity).collect()
}

#[test]
fn they_survive_a_chain_of_exports() {
    let home = Home::new();
    let written = identities(&write_records(&home));
    for pair in ["first.jsonl", "second.csv", "third.json", "last.jsonl"].windows(2) {
        assert_eq!(home.run(&["export", pair[0], "-o", pair[1]]).code, Some(0));
    }
    assert_eq!(identities(&objects(&home.path("last.jsonl"))), written);
}

#[test]
fn they_survive_ssh_and_a_sink() {
    let home = Home::new();
    let written = identities(&write_records(&home));
    std::fs::write(home.path("ssh"), "while [ \"$1\" != -- ]; do shift; done; exec sh -c \"exec $3\"")
        .unwrap();
    let binary = crate::support::binary().display().to_string();
    let host = ["--ssh", "a", "--ssh-command", "sh ssh", "--remote-binary", &binary];
    let _recorder =
        Recorder::start(&home, &[&host[..], &["--follow", "first.jsonl", "--sink", "sink"]].concat());
    assert_eq!(identities(&wait_for_records(&home.path("sink"), written.len())), written);
}

#[test]
fn they_survive_an_oom_bundle() {
    let home = Home::new();
    let sim = Sim::of(&home, "gpu 0 uuid=GPU-b total=80G\ngpu 1 uuid=GPU-a total=80G");
    // By its third reading of the card, the recorder has been told of the first.
    let wait = "wait('calls'); until(lambda: sum('MemoryInfo' in call and 'gpu0' in call for call in open('calls')) > 2)";
    let mut job = sim.attach(crate::promises::probe::replayed_job(&home, wait));
    job.env("NVML_SIM_TRACE", home.path("calls"));
    assert_eq!(job.output().unwrap().status.code(), Some(1));
    let run = home.run(&["runs", "--json"]).json()["runs"][0]["id"].take();
    assert_eq!(home.run(&["export", "oom", "-o", "read.jsonl"]).code, Some(0));
    let records = objects(&home.path("read.jsonl"));
    assert!(records.iter().all(|record| record["metadata"]["stormlog_tui"]["run"] == run), "{records:#?}");
    let oom = records.iter().find(|record| record["event_type"] == "error").unwrap();
    assert_eq!([&oom["device_id"], &oom["metadata"]["stormlog_tui"]["local_index"]], [0, 1]);
}
