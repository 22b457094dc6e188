//! What could not be seen, and recordings that have ended.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{check, jsonl, manifest, now, put, record};
use crate::recording::records;
use crate::support::pty::Pty;
use crate::support::sim::Sim;
use crate::support::{Finished, Home, Running, wait_for};

/// So that a busy test machine is no risk.
const HIGH_LEVELS: [&str; 4] = ["--warn", "99.8", "--critical", "99.9"];

#[test]
fn a_host_that_cannot_be_reached_is_named_in_place_of_the_all_clear() {
    let home = Home::new();
    let ssh = "while [ \"$1\" != -- ]; do shift; done\n\
        [ $2 = node2 ] && { echo 'ssh: connect to host node2: No route to host' >&2; exit 255; }\n\
        exec sh -c \"exec $3\"\n";
    put(&home.path("ssh"), ssh);
    let source = ["--ssh", "node[1-3]", "--ssh-command", "sh ssh", "--backend", "cpu"];
    let flags =
        [&source[..], &["--remote-binary", env!("CARGO_BIN_EXE_stormlog-tui")], &HIGH_LEVELS].concat();
    let status = home.run(&[&["status", "--json"], &flags[..]].concat()).json();
    assert_eq!(
        (&status["verdict"], &status["unseen"]),
        (&json!("unknown"), &json!(["node2 cannot be seen"]))
    );
    let mut screen = Pty::spawn(&home.command(&flags), (80, 24));
    let text = screen.wait_for("? Memory risk unknown · node2 cannot be seen");
    assert!(!text.contains("No memory risk"), "{text}");
}

#[test]
fn a_lost_card_or_a_broken_driver_leaves_the_verdict_unknown() {
    for (cards, verdict) in [
        ("gpu 0 used=1G\ngpu 1 used=1G", "clear"),
        ("gpu 0 used=1G\ngpu 1 fault=lost", "unknown"),
        ("system init=LIB_RM_VERSION_MISMATCH", "unknown"),
        ("gpu 0 total=16G used=16G\ngpu 1 fault=lost", "risk"),
    ] {
        let home = Home::new();
        let command = home.command(&[&["status", "--json"], &HIGH_LEVELS[..]].concat());
        let status = Finished::from(Sim::of(&home, cards).attach(command).output().unwrap()).json();
        assert_eq!(status["verdict"], verdict, "{cards}: {status}");
    }
}

#[test]
fn a_leak_that_was_cut_off_is_judged_alike_after_seconds_and_after_minutes() {
    // So slow that only the end of the run shows it to be no warm-up.
    for (collector, silence) in [("stormlog.cuda_tracker", "warning"), ("stormlog_tui.probe", "info")] {
        for age in [20, 360] {
            let (home, began) = (Home::new(), now() - age - 120);
            let samples = (0..=120).map(|second| {
                let mut sample = record(0, began + second, "sample", 30.0 + 0.04 * second as f64);
                sample["collector"] = collector.into();
                sample
            });
            put(&home.path("sink/segment-000001.jsonl"), &jsonl(samples));
            put(&home.path("sink/manifest.json"), &manifest(began, &["running"]));
            let findings = json!([["leak", "warning"], ["silent", silence]]);
            assert_eq!(check(&home, "sink"), json!(["risk", 2, findings]), "after {age} s");
        }
    }
}

#[test]
fn a_killed_recorder_is_told_from_a_slow_one_at_once() {
    let home = Home::new();
    put(&home.path("config/stormlog-tui/config.toml"), "warn = 99.8\ncritical = 99.9\n");
    // No sample is overdue within the test, so only the sink's lock can tell.
    let words = ["run", "--headless", "--interval", "1m", "--sink", "sink", "--", "sleep", "600"];
    let recorder = Running(home.command(&words).spawn().unwrap());
    wait_for("a sample", || {
        records(&home.path("sink")).into_iter().find(|line| line["event_type"] == "sample")
    });
    let listed = || home.run(&["runs", "--json"]).json()["runs"][0].clone();
    let job = wait_for("the run", || Pid::from_raw(listed()["job_pid"].as_i64()? as i32));
    let while_alive = (check(&home, "sink"), listed()["assessment"].clone());
    drop(recorder);
    kill_process(job, Signal::KILL).ok();
    assert_eq!(while_alive, (json!(["clear", 0, []]), json!("clear")));
    assert_eq!(check(&home, "sink"), json!(["unknown", 0, [["silent", "info"]]]));
    assert_eq!(listed()["assessment"], "unknown");
}

#[test]
fn a_pruned_sink_says_that_its_start_is_missing() {
    let (home, began) = (Home::new(), now() - 3600);
    let records = (600..700).map(|second| record(0, began + second, "sample", 40.0));
    put(&home.path("sink/segment-000007.jsonl"), &jsonl(records));
    put(&home.path("sink/manifest.json"), &manifest(began, &["completed"]));
    let text = home.run(&["report", "sink"]).stdout;
    assert!(text.contains("? Memory risk unknown: the start of the run is missing for rank 0"), "{text}");
}

#[test]
fn a_bundle_of_a_running_job_has_ended_and_is_not_silent() {
    let (home, began) = (Home::new(), now() - 600);
    let kinds = ["start", "sample", "sample", "sample"];
    let events: Value =
        (0..).zip(kinds).map(|(second, kind)| record(0, began + second, kind, 40.0)).collect();
    put(&home.path("bundle/events.json"), &events.to_string());
    let manifest = json!({ "session_id": "session-0", "session_status": "running" });
    put(&home.path("bundle/manifest.json"), &manifest.to_string());
    assert_eq!(check(&home, "bundle"), json!(["clear", 0, []]));
    Pty::spawn(&home.command(&["bundle"]), (160, 48)).wait_for("No memory risk found");
}

#[test]
fn the_failure_of_the_first_of_thousands_of_sessions_is_still_reported() {
    let (home, began) = (Home::new(), now() - 86_400);
    let session = |number: i64| {
        ["start", "stop"].map(|kind| {
            let mut record = record(0, began + number, kind, 1.0);
            record["session_id"] = number.to_string().into();
            record["metadata"]["exit_status"] = i64::from(number == 0).into();
            record
        })
    };
    put(&home.path("runs.jsonl"), &jsonl((0..5002).flat_map(session)));
    assert_eq!(home.run(&["report", "--json", "runs.jsonl"]).json()["exit_status"], 1);
}
