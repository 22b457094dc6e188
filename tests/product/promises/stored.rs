//! Every format that the release stored opens whole.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::fields::changed_values;
use super::{entries, json_file, released, released_text};
use crate::recording::{Recorder, objects, records, statuses};
use crate::support::Home;
use crate::support::pty::Pty;

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    assert!(std::process::Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

/// Puts the stored runs in the state folder, and the sink that two of them share in `shared`.
pub fn install_runs(home: &Home) {
    let runs = home.path("state/stormlog-tui/runs");
    copy_folder(&released("runs"), &runs);
    copy_folder(&released("shared"), &home.path("shared"));
    for file in entries(&runs).into_iter().map(|run| run.join("run.json")) {
        let text = fs::read_to_string(&file).unwrap();
        fs::write(file, text.replace("/srv/train/", home.path("").to_str().unwrap())).unwrap();
    }
}

/// What a report says of its input, as against what it concludes, which may improve.
fn facts(report: &Value) -> Value {
    let keys = "events event_types skipped_lines first_timestamp_ns last_timestamp_ns sessions exit_status devices limits";
    let mut facts: Value = keys.split(' ').map(|key| (key, report[key].clone())).collect();
    let ooms = report["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] == "oom");
    let keys = ["severity", "rank", "device_id", "timestamp_ns", "phase", "cause", "requested_bytes"];
    facts["ooms"] =
        ooms.map(|oom| keys.map(|key| (key, oom[key].clone())).into_iter().collect::<Value>()).collect();
    let phases = report["phases"].as_array().unwrap().iter();
    facts["phases"] =
        phases.map(|phase| json!([phase["phase"], phase["count"], phase["peak_bytes"]])).collect();
    facts
}

/// `reports.json` has the release's `report --json` of each path.
#[test]
fn each_stored_sample_gives_the_facts_that_it_gave() {
    let (home, reports) = (Home::new(), json_file(&released("reports.json")));
    assert_eq!(reports.as_object().unwrap().len(), 8);
    for (item, before) in reports.as_object().unwrap() {
        let now = home.run(&["report", "--json", released(item).to_str().unwrap()]).json();
        assert!(before["events"].as_u64() > Some(0));
        assert_eq!(changed_values("", &facts(before), &facts(&now)), [""; 0], "{item}");
    }
}

#[test]
fn every_value_of_every_stored_record_is_read() {
    let run = &entries(&released("runs"))[0];
    let bundle = entries(&run.join("oom")).pop().unwrap();
    let array = |path: &Path| json_file(path).as_array().unwrap().clone();
    for (input, stored) in [
        (released("sink"), records(&released("sink"))),
        (released("shared"), records(&released("shared"))),
        (run.join("sink"), records(&run.join("sink"))),
        (released("export.jsonl"), objects(&released("export.jsonl"))),
        (released("export.json"), objects(&released("export.jsonl"))),
        (released("export.csv"), objects(&released("export.jsonl"))),
        (bundle.clone(), array(&bundle.join("events.json"))),
    ] {
        let home = Home::new();
        assert_eq!(home.run(&["export", input.to_str().unwrap(), "-o", "read.jsonl"]).code, Some(0));
        let changes = changed_values("", &stored.into(), &objects(&home.path("read.jsonl")).into());
        assert_eq!(changes, [""; 0], "{}", input.display());
    }
}

#[test]
fn a_stored_sink_is_carried_on() {
    let (home, before) = (Home::new(), records(&released("sink")));
    copy_folder(&released("sink"), &home.path("sink"));
    let mut recorder = Recorder::start(&home, &["--backend", "cpu", "--sink", "sink"]);
    crate::recording::wait_for_records(&home.path("sink"), before.len() + 1);
    assert_eq!(recorder.stop(), Some(0), "{}", recorder.told());
    assert!(records(&home.path("sink")).starts_with(&before));
    assert_eq!(statuses(&home.path("sink")), ["interrupted", "completed", "completed"]);
}

#[test]
fn stored_runs_are_listed_and_open_by_their_ids() {
    let home = Home::new();
    install_runs(&home);
    let before = released_text("runs.json").replace("/srv/train/", home.path("").to_str().unwrap());
    let listed = home.run(&["runs", "--json"]).json();
    assert_eq!(changed_values("", &before.parse().unwrap(), &listed), [""; 0]);

    // Their records name no run, and the last two share a sink.
    let runs = listed["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 3);
    for run in runs {
        let stored = records(Path::new(run["sink"].as_str().unwrap()));
        let session = &stored.iter().find(|record| record["pid"] == run["job_pid"]).unwrap()["session_id"];
        let count = stored.iter().filter(|record| record["session_id"] == *session).count();
        let report = home.run(&["report", "--json", run["id"].as_str().unwrap()]).json();
        let found = report["sessions"].as_array().unwrap().iter().find(|found| found["id"] == *session);
        assert_eq!(found.map(|found| &found["events"]), Some(&json!(count)), "{run}");
    }

    let mut screen = Pty::spawn(&home.command(&["attach", runs[0]["id"].as_str().unwrap()]), (160, 48));
    screen.wait_for("ran out of memory on cuda:0");
    screen.send("6");
    screen.wait_for("epoch 1: loss 0.5");
}

#[test]
fn export_works_beside_a_config_file_with_a_fault() {
    let home = Home::new();
    std::fs::create_dir_all(home.path("config/stormlog-tui")).unwrap();
    std::fs::write(home.path("config/stormlog-tui/config.toml"), "warn = [").unwrap();
    let finished = home.run(&["export", released("sink").to_str().unwrap(), "-o", "all.csv"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert!(finished.stderr.contains("config.toml") && home.path("all.csv").exists(), "{finished:?}");
}

#[test]
fn a_config_file_with_every_key_loads() {
    let (home, config) = (Home::new(), released("config.toml").display().to_string());
    let (text, flags) = (released_text("config.toml"), released_text("flags.txt"));
    let run = flags.lines().find(|line| line.starts_with("stormlog-tui run ")).unwrap();
    for flag in run.split([' ', '=']).filter_map(|word| word.strip_prefix("--")) {
        let is_key = text.contains(&format!("\n{} = ", flag.replace('-', "_")));
        assert_eq!(is_key, !["config", "headless"].contains(&flag), "{flag}");
    }
    let finished = home.run(&["report", "--json", "--config", &config, released("sink").to_str().unwrap()]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    // Only their own tables put cuda:0 (38 GiB) over a level, and cuda:1 (77 GiB) under critical.
    let report = finished.json();
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|found| found["kind"] == "pressure" && found["severity"] != "info");
    let seen: Value = findings.map(|found| json!([found["device"], found["severity"]])).collect();
    assert_eq!(seen, json!([["cuda:0", "critical"], ["cuda:1", "warning"]]));
}
