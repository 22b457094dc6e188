//! A recording gives the same verdict in each of its forms.

use serde_json::{Value, json};

use super::{copy_folder, expected, item, jsonl, put, record};
use crate::support::Home;

const MLX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mlx-oom");

/// The exit code of the check, the verdict and the findings.
fn verdict(home: &Home, path: &str) -> (Option<i32>, Value, Vec<Value>) {
    let run = home.run(&["report", "--check", "--json", path]);
    let report = run.json();
    let gist = |finding: &Value| json!(["kind", "severity", "rank", "message"].map(|key| &finding[key]));
    (run.code, report["verdict"].clone(), report["findings"].as_array().unwrap().iter().map(gist).collect())
}

fn exports_agree_with(home: &Home, source: &str) -> Vec<Value> {
    let original = verdict(home, source);
    // Each is made from the one before.
    for [from, to] in [source, "out.csv", "out.json", "out.jsonl"].array_windows() {
        assert_eq!(home.run(&["export", from, "-o", to]).code, Some(0), "{source}");
        assert_eq!(verdict(home, to), original, "{to} of {source}");
    }
    original.2
}

#[test]
fn an_export_has_the_verdict_of_its_sink_or_bundle() {
    let folders = expected().into_iter().map(|(name, _)| name);
    for name in folders.filter(|name| name.starts_with("sinks/") || name.starts_with("oom/")) {
        let findings = exports_agree_with(&Home::new(), &item(&name));
        if name == "sinks/cpu-three-sessions" {
            assert_eq!(findings[0][0], "silent");
        }
    }
}

#[test]
fn an_export_keeps_the_statuses_of_its_sessions() {
    let home = Home::new();
    home.run(&["export", &item("sinks/cpu-three-sessions"), "-o", "out.csv", "--event-type", "sample,stop"]);
    let sessions = home.run(&["report", "--json", "out.csv"]).json()["sessions"].take();
    let statuses: Vec<_> = sessions.as_array().unwrap().iter().map(|session| &session["status"]).collect();
    assert_eq!(statuses, ["completed", "interrupted", "running"]);
}

#[test]
fn the_export_of_a_job_that_is_still_writing_does_not_say_that_it_runs() {
    let (home, now) = (Home::new(), jiff::Timestamp::now().as_second() as u64 - 1_790_000_000);
    let session = json!({ "session_id": "run", "status": "running", "started_at_ns": 1, "host": "node-a", "source": "x" });
    let manifest =
        json!({ "format": "stormlog.append_only_telemetry_sink", "sessions": [session], "segments": [] });
    put(&home, "sink/manifest.json", manifest.to_string());
    put(&home, "sink/segment-000001.jsonl", jsonl([record(now - 600, 1), record(now, 1)]));
    home.run(&["export", "sink", "-o", "out.jsonl"]);
    let status = |path| home.run(&["report", "--json", path]).json()["sessions"][0]["status"].take();
    assert_eq!([status("sink"), status("out.jsonl")], ["running", "incomplete"]);
}

#[test]
fn an_oom_that_only_an_mlx_bundle_records_is_found_with_its_limit() {
    let bundle = std::fs::read_dir(format!("{MLX}/oom")).unwrap().next().unwrap().unwrap().path();
    for path in [MLX, bundle.to_str().unwrap()] {
        let home = Home::new();
        let run = home.run(&["report", "--check", "--json", path]);
        let report = run.json();
        let oom = &report["findings"][0];
        assert_eq!((run.code, &report["event_types"]["error"]), (Some(2), &json!(1)), "{report}");
        assert_eq!([&oom["kind"], &oom["cause"]], ["oom", "device"], "{oom}");
        assert_eq!(oom["requested_bytes"], 2_u64 << 30, "{oom}");
        assert!(oom["evidence"].to_string().contains("15.5 GiB in use of 16.0 GiB"), "{oom}");
        exports_agree_with(&home, path);
    }
}

#[test]
fn any_bundle_whose_events_lack_the_oom_still_tells_it() {
    let home = Home::new();
    copy_folder(&home, "oom/cuda/oom_dump_20261225T012224Z_13611_cuda_1", "bundle", &|name, content| {
        if name != "events.json" {
            return (name, content);
        }
        let mut events: Vec<Value> = serde_json::from_slice(&content).unwrap();
        events.retain(|event| event["event_type"] != "error");
        (name, json!(events).to_string().into_bytes())
    });
    let (code, _, findings) = verdict(&home, "bundle");
    assert_eq!((code, &findings[0][0]), (Some(2), &json!("oom")));
}
