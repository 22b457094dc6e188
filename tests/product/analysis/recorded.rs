//! Real training runs, and simulated ones whose truth is known.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{check, kinds_and_ranks};
use crate::support::pty::Pty;
use crate::support::{Home, corpus};

fn capture(home: &Home, name: &str, options: &str) -> PathBuf {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tools/make_capture.py");
    let made =
        Command::new("python3").arg(tool).arg(home.path(name)).args(options.split(' ')).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    home.path(name)
}

#[test]
fn a_killed_leaking_rank_is_named_with_its_rate_and_phase() {
    let (findings, code) = check(&Home::new(), &corpus("runs/leak-ddp"));
    assert_eq!((kinds_and_ranks(&findings), code), (vec![("died", 1), ("leak", 1)], Some(2)));
    let truth: serde_json::Value =
        serde_json::from_slice(&std::fs::read(corpus("runs/truth.json")).unwrap()).unwrap();
    let rate = findings[1]["bytes_per_s"].as_f64().unwrap()
        / truth["leak-ddp"]["leak"]["bytes_per_s"].as_f64().unwrap();
    assert!((0.9..1.1).contains(&rate), "{rate}");
    assert_eq!([&findings[0]["phase"], &findings[1]["phase"]], ["backward", "log_metrics"]);
    assert!(findings[0]["cause"].is_null(), "nothing shows that it was a host OOM");
    assert!(findings[1]["seconds_to_limit"].is_null(), "it has no limit");
}

#[test]
fn healthy_runs_pass_the_check() {
    let home = Home::new();
    for path in [corpus("runs/healthy"), capture(&home, "run", "--ranks 2 --seconds 300")] {
        assert_eq!(check(&home, &path), (vec![], Some(0)));
    }
}

#[test]
fn each_rank_gets_its_own_phase_though_the_marks_carry_no_counters() {
    let home = Home::new();
    let leaks = "--leak 0:data:500 --leak 1:forward:400 --leak 2:backward:300 --leak 3:optimizer:200 --leak 4:log:100";
    let (findings, _) = check(&home, &capture(&home, "run", &format!("--ranks 5 --seconds 180 {leaks}")));
    assert_eq!(kinds_and_ranks(&findings), [0, 1, 2, 3, 4].map(|rank| ("leak", rank)));
    let phases: Vec<_> = findings.iter().map(|finding| &finding["phase"]).collect();
    assert_eq!(phases, ["data", "forward", "backward", "optimizer", "log"]);
}

#[test]
fn an_oom_a_kill_and_a_spike_are_told_apart() {
    let home = Home::new();
    let options = "--ranks 4 --seconds 200 --leak 0:log:2500 --kill 1:100 --spike 2:90";
    let (findings, _) = check(&home, &capture(&home, "one.jsonl", options));
    assert_eq!(
        kinds_and_ranks(&findings),
        [("oom", 0), ("died", 1), ("pressure", 2), ("leak", 0), ("spike", 2)]
    );
}

#[test]
fn the_demo_opens_on_its_leak() {
    let home = Home::new();
    let mut screen = Pty::spawn(&home.command(&["--demo"]), (160, 48));
    screen.send("5");
    screen.wait_for("a step in train / log_metrics");
    screen.send("6");
    screen.wait_for("▲ trainer.callbacks[*].history");
}
