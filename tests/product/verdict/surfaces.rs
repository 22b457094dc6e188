//! The dashboard, `report`, `diagnose`, `status`, `runs` and the exit codes agree.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::{jsonl, manifest, now, put, record};
use crate::support::Home;
use crate::support::pty::Pty;

const SECONDS: i64 = 120;
/// The recording is a run's, so that `runs` lists it.
const RUN: &str = "state/stormlog-tui/runs/made-up";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Flat,
    /// Over the warning level for a while, and calm again well before the end.
    Peak,
    Leak,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Stop,
    Cut,
    Oom,
    LostCard,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Damage {
    None,
    BadLine,
    FirstSegment,
    MiddleSegment,
}

#[derive(Clone, Debug)]
struct Recording {
    ranks: Vec<(Shape, End)>,
    has_manifest: bool,
    damage: Damage,
    /// Seconds since its last record.
    age: i64,
}

fn any_recording() -> impl Strategy<Value = Recording> {
    let shape = prop_oneof![8 => Just(Shape::Flat), 1 => Just(Shape::Peak), 1 => Just(Shape::Leak)];
    let end =
        prop_oneof![8 => Just(End::Stop), 2 => Just(End::Cut), 1 => Just(End::Oom), 1 => Just(End::LostCard)];
    let damages = vec![Damage::BadLine, Damage::FirstSegment, Damage::MiddleSegment];
    let damage = prop_oneof![Just(Damage::None), prop::sample::select(damages)];
    let age = prop::sample::select(vec![20, 360, 86_400]);
    (prop::collection::vec((shape, end), 1..=2), any::<bool>(), damage, age).prop_map(
        |(ranks, has_manifest, damage, age)| {
            // Only a manifest tells when a run began.
            Recording { ranks, has_manifest: has_manifest || damage == Damage::FirstSegment, damage, age }
        },
    )
}

impl Recording {
    fn write(&self, home: &Home) {
        let (began, sink) = (now() - self.age - SECONDS, home.path(RUN).join("sink"));
        let mut segments = [const { Vec::new() }; 3];
        for (rank, &(shape, end)) in self.ranks.iter().enumerate() {
            let percent = |second: i64| match shape {
                Shape::Peak if (81..86).contains(&second) => 90.0,
                Shape::Leak => 20.0 + 0.4 * second as f64,
                Shape::Flat | Shape::Peak => 40.0,
            };
            let at = |second, kind| record(rank, began + second, kind, percent(second));
            segments[0].push(at(0, "start"));
            for second in 0..SECONDS {
                segments[(3 * second / SECONDS) as usize].push(at(second, "sample"));
            }
            let mut oom = at(SECONDS, "error");
            oom["metadata"]["oom_reason"] = "out of memory".into();
            segments[2].extend(match end {
                End::Stop => vec![at(SECONDS, "stop")],
                End::Cut => vec![],
                End::Oom => vec![oom, at(SECONDS, "stop")],
                End::LostCard => vec![at(SECONDS, "collector_degraded"), at(SECONDS, "stop")],
            });
        }
        for (number, records) in (1..).zip(segments) {
            let junk = if (number, self.damage) == (2, Damage::BadLine) { "{\"half\": \n" } else { "" };
            if !matches!((number, self.damage), (1, Damage::FirstSegment) | (2, Damage::MiddleSegment)) {
                put(&sink.join(format!("segment-{number:06}.jsonl")), &(jsonl(records) + junk));
            }
        }
        if self.has_manifest {
            let status = |&(_, end): &(Shape, End)| if end == End::Cut { "running" } else { "completed" };
            put(
                &sink.join("manifest.json"),
                &manifest(began, &self.ranks.iter().map(status).collect::<Vec<_>>()),
            );
        }
        let run = json!({
            "schema": 1, "id": "made-up", "command": "train", "host": "node-a", "recorder_pid": 6, "job_pid": 7,
            "started_at_ns": began * 1_000_000_000, "state": "lost", "private": "/none",
        });
        put(&home.path(RUN).join("run.json"), &run.to_string());
    }

    /// The verdicts that are right. A leak may or may not show in two thirds of its samples.
    fn right_verdicts(&self) -> &'static [&'static str] {
        let any =
            |is_it: &dyn Fn(Shape, End) -> bool| self.ranks.iter().any(|&(shape, end)| is_it(shape, end));
        let leaks = any(&|shape, _| shape == Shape::Leak);
        let is_whole = matches!(self.damage, Damage::None | Damage::BadLine);
        if any(&|shape, end| shape == Shape::Peak || end == End::Oom || end == End::Cut && self.has_manifest)
            || leaks && is_whole
        {
            &["risk"]
        } else if leaks {
            &["risk", "unknown"]
        } else if self.damage != Damage::None || any(&|_, end| end != End::Stop) {
            &["unknown"]
        } else {
            &["clear"]
        }
    }
}

/// The verdict of the first line that begins like a headline.
fn headline_in(text: &str) -> Option<&'static str> {
    text.lines().map(str::trim_start).find_map(|line| match line.split_once(' ')? {
        ("▲" | "✕" | "◆", _) => Some("risk"),
        ("?", rest) if rest.starts_with("Memory risk unknown") => Some("unknown"),
        ("✓" | "○", rest) if rest.starts_with("No memory risk found") => Some("clear"),
        _ => None,
    })
}

/// Asks every surface about `path`, and gives the verdict that they share.
#[track_caller]
fn shared_verdict(home: &Home, path: &str) -> String {
    let mut screen = Pty::spawn(&home.command(&["--follow", path]), (160, 48));
    let report = home.run(&["report", path, "--json", "--check", "--html", "page.html"]);
    let verdict = report.json()["verdict"].as_str().unwrap().to_owned();
    let is_risk = verdict == "risk";
    let has_risk =
        report.json()["findings"].as_array().unwrap().iter().any(|found| found["severity"] != "info");
    assert_eq!((has_risk, report.code), (is_risk, Some(2 * i32::from(is_risk))), "{report:?}");
    assert!(is_risk || (verdict == "clear") == (report.json()["unseen"] == json!([])), "{report:?}");

    let read = |name: &str| fs::read_to_string(home.path(name)).unwrap();
    assert!(read("page.html").contains(&format!("data-verdict=\"{verdict}\"")));
    for command in [&["report", path][..], &["status", "--follow", path]] {
        let text = home.run(command).stdout;
        assert_eq!(headline_in(&text), Some(&*verdict), "{text}");
    }
    assert_eq!(home.run(&["status", "--follow", path, "--json"]).json()["verdict"], verdict);

    let diagnose = home.run(&["diagnose", "--follow", path, "--duration", "0", "-o", "bundle"]);
    let [summary, manifest] = ["diagnostic_summary", "manifest"]
        .map(|name| read(&format!("bundle/{name}.json")).parse::<Value>().unwrap());
    assert_eq!((&summary["assessment"], &manifest["risk_detected"]), (&json!(verdict), &json!(is_risk)));
    assert_eq!(diagnose.code == Some(2), is_risk, "{diagnose:?}");
    assert_eq!(diagnose.stderr.contains("no memory risk"), verdict == "clear", "{diagnose:?}");
    for line in summary["suggestions"].as_array().unwrap() {
        let findings = report.json()["findings"].as_array().unwrap().clone();
        assert!(findings.iter().any(|found| found["advice"].as_array().unwrap().contains(line)), "{line}");
    }

    screen.wait_until(&verdict, |text| headline_in(text.lines().nth(1).unwrap_or("")) == Some(&verdict));
    verdict
}

#[test]
fn for_any_recording_every_surface_gives_the_same_verdict() {
    let seeded = RngSeed::Fixed(2026);
    let config = Config {
        cases: 24,
        max_shrink_iters: 0,
        rng_seed: seeded,
        failure_persistence: None,
        ..Config::default()
    };
    let seen = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&any_recording(), |recording| {
        let home = Home::new();
        recording.write(&home);
        let verdict = shared_verdict(&home, &format!("{RUN}/sink"));
        prop_assert!(recording.right_verdicts().contains(&&*verdict), "{verdict}");
        prop_assert_eq!(&home.run(&["runs", "--json"]).json()["runs"][0]["assessment"], &verdict);
        seen.borrow_mut().insert(verdict);
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(seen.borrow().len(), 3);
}

#[test]
fn a_leak_that_is_far_from_full_is_a_risk_to_diagnose_too() {
    let home = Home::new();
    let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/make_capture.py");
    let flags = ["--ranks", "1", "--seconds", "240", "--leak", "0:log:900"];
    let made = Command::new("python3").arg(tool).arg(home.path("leak.jsonl")).args(flags).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    assert_eq!(shared_verdict(&home, "leak.jsonl"), "risk");
}

#[test]
fn a_past_peak_counts_everywhere_while_the_recording_still_grows() {
    let (home, began) = (Home::new(), now() + 3600);
    let percent = |second| if second < 5 { 90.0 } else { 40.0 };
    let records = (0..100).map(|second| record(0, began + second, "sample", percent(second)));
    put(&home.path("run.jsonl"), &jsonl(records));
    assert_eq!(shared_verdict(&home, "run.jsonl"), "risk");
}

#[test]
fn a_recorder_stores_the_verdict_that_a_report_gives() {
    for (levels, verdict) in [(["99.8", "99.9"], "clear"), (["1KiB", "2KiB"], "risk")] {
        let (home, levels) = (Home::new(), ["--warn", levels[0], "--critical", levels[1]]);
        let job = "until grep -qs '\"sample\"' state/stormlog-tui/runs/*/sink/*.jsonl; do sleep 0.05; done";
        home.run(&[&["run", "--headless"], &levels[..], &["--", "sh", "-c", job]].concat());
        let listed = home.run(&["runs", "--json"]).json()["runs"][0].clone();
        let stored = fs::read_to_string(format!("{}/run.json", listed["folder"].as_str().unwrap())).unwrap();
        let report = home.run(&[&["report", "--json", listed["id"].as_str().unwrap()], &levels[..]].concat());
        let all = [
            &listed["assessment"],
            &stored.parse::<Value>().unwrap()["assessment"],
            &report.json()["verdict"],
        ];
        assert_eq!(all, [verdict; 3], "{report:?}");
        assert!(home.run(&["runs"]).stdout.contains(&format!("finished  {verdict} ")));
    }
}
