//! What `report` says.

use serde_json::{Value, json};

use super::{assert_same, copy_folder, expected, home_with, item, jsonl, put, record, text_of};
use crate::support::{Finished, Home, corpus};

#[test]
fn the_report_of_every_corpus_item_has_the_right_figures() {
    let (home, expected) = (Home::new(), expected());
    assert_eq!(expected.len(), 29);
    for (name, expected) in &expected {
        let report = home.run(&["report", "--json", &item(name)]).json();
        assert_same(&report, expected, name);
        assert_eq!((&report["schema"], &report["skipped_lines"]), (&json!(1), &json!(0)), "{name}");
        assert_eq!(report["warnings"] != json!([]), name.contains("torn"), "{name}: {}", report["warnings"]);
    }
}

#[test]
fn a_leak_and_a_death_are_in_the_text_the_json_and_the_page() {
    let (home, run) = (Home::new(), item("runs/leak-ddp"));
    let report = home.run(&["report", &run, "--json", "--html", "page.html"]).json();
    let (text, page) =
        (home.run(&["report", &run]).stdout, std::fs::read_to_string(home.path("page.html")).unwrap());
    for kind in ["leak", "died"] {
        let finding =
            report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind).unwrap();
        let message = finding["message"].as_str().unwrap();
        let markup_free = message.split(['\'', '"', '<', '>', '&']).next().unwrap();
        assert!(
            finding["rank"] == 1 && text.contains(message) && page.contains(markup_free),
            "{kind}: {text}"
        );
    }
    assert!(text.contains("Phases of rank 1") && text.contains("Post-mortem"), "{text}");
    assert!(
        report["phases"]
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row["phase"].as_str().unwrap().ends_with("log_metrics"))
    );
}

#[test]
fn check_exits_with_2_on_a_risk_at_the_levels_given() {
    let home = home_with("run.jsonl", jsonl((0..5).map(|second| record(second, 600))));
    let code = |flags: &[&str]| home.run(&[&["report", "run.jsonl"], flags].concat()).code;
    assert_eq!(
        [code(&["--check"]), code(&["--check", "--warn", "50"]), code(&["--warn", "50"])],
        [0, 2, 0].map(Some)
    );
}

#[test]
fn a_report_runs_no_hook_and_writes_no_sink_from_the_config() {
    let home = home_with("run.jsonl", jsonl([record(0, 990)]));
    put(&home, "config/stormlog-tui/config.toml", "sink = 'sink'\non-alert = 'touch fired'\n");
    assert_eq!(home.run(&["report", "run.jsonl", "--check"]).code, Some(2));
    assert!(!home.path("sink").exists() && !home.path("fired").exists());
}

#[test]
fn an_oom_bundle_tells_what_was_asked_for() {
    let report = Home::new().run(&["report", "--json", &item("oom/cuda")]).json();
    let oom = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == "oom").unwrap();
    assert_eq!((&oom["cause"], &oom["requested_bytes"]), (&json!("device"), &json!(2_u64 << 30)));
}

#[test]
fn a_folder_counts_nothing_twice_and_passes_over_other_files() {
    let home = home_with("run/data/train.jsonl", "{\"text\": \"hello\"}\n");
    put(&home, "run/config.json", "{\"lr\": 0.1}");
    copy_folder(&home, "sinks/jax-cpu", "run/sink", &|name, content| (name, content));
    copy_folder(&home, "oom/jax-cpu", "run/oom_dumps", &|name, content| (name, content));
    std::os::unix::fs::symlink("sink", home.path("run/latest")).unwrap();
    std::os::unix::fs::symlink("..", home.path("run/data/up")).unwrap();
    assert_eq!(home.run(&["export", "run/sink", "-o", "run/copy.csv"]).code, Some(0));

    let report = home.run(&["report", "--json", "run", "run/sink/manifest.json", "./run"]).json();
    assert_same(&report, &expected()["sinks/jax-cpu"], "the folder");
    assert_eq!(report["warnings"], json!([]));
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings.iter().any(|finding| finding["requested_bytes"].as_u64() > Some(1 << 50)),
        "the bundle explains the sink's OOM: {findings:?}"
    );
}

#[test]
fn limits_are_listed_apart_from_devices() {
    let mut shm = record(0, 0);
    shm.as_object_mut().unwrap().remove("allocator_allocated_bytes");
    (shm["event_type"], shm["device_id"], shm["device_used_bytes"]) =
        (json!("limit_sample"), json!(-1), json!(7));
    shm["metadata"] = json!({ "stormlog_tui": { "pool": "shm" } });
    let report =
        home_with("run.jsonl", jsonl([record(0, 1), shm])).run(&["report", "--json", "run.jsonl"]).json();
    assert_eq!(report["devices"].as_array().unwrap().len(), 1);
    assert_eq!(
        report["limits"],
        json!([{ "host": "node-a", "rank": 0, "pool": "shm", "peak_used": 7, "limit_bytes": 1000 << 20 }])
    );
}

#[test]
fn without_a_terminal_follow_prints_the_report_also_of_standard_input() {
    let (home, file) = (Home::new(), corpus("jsonl/cuda-phases.jsonl"));
    let piped = Finished::from(
        home.command(&["--follow", "-"]).stdin(std::fs::File::open(&file).unwrap()).output().unwrap(),
    );
    let named = home.run(&["report", file.to_str().unwrap()]);
    assert!(piped.stdout.starts_with("standard input\n") && piped.stdout.contains("61 events"), "{piped:?}");
    assert!(piped.stdout.lines().skip(1).eq(named.stdout.lines().skip(1)));
}

#[test]
fn outside_text_stays_text_and_ascii_is_kept_to() {
    const NASTY: &str = "é\x1b[2J\x1b]0;x\x07\u{9b}\r\n\t\u{202e}<script>alert(1)</script>";
    let records = (0..3).map(|second| {
        let mut record = record(second, 990);
        for key in ["host", "session_id", "context", "job_id"] {
            record[key] = json!(NASTY);
        }
        record["metadata"] = json!({ "backend": NASTY });
        record["event_type"] = json!(if second == 1 { NASTY } else { "sample" });
        record
    });
    let name = "a\x1b[2J<b>.jsonl";
    let home = home_with(name, jsonl(records) + "\x1b[2J\n");
    for flags in [&[][..], &["--json"], &["--ascii"], &["--ascii", "--json"]] {
        let run = home.run(&[&["report", name, "--html", "page.html"], flags].concat());
        assert!(
            run.code == Some(0)
                && !run.stdout.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
            "{run:?}"
        );
        assert_eq!(run.stdout.is_ascii(), flags.contains(&"--ascii"));
    }
    assert_eq!(home.run(&["report", name, "--json"]).json()["devices"][0]["host"], NASTY);
    let page = std::fs::read_to_string(home.path("page.html")).unwrap();
    assert!(!page.contains("<script>alert") && !page.contains("<b>.jsonl") && !page.contains('\x1b'));
}

#[test]
fn an_input_of_no_use_is_an_error_that_says_what_was_expected() {
    let home = home_with("empty.jsonl", "");
    put(&home, "notes.jsonl", "some notes\n");
    put(&home, "config.json", "{\n \"lr\": 0.1\n}");
    put(&home, "folder/readme.txt", "nothing");
    put(&home, "book.csv", b"PK\x03\x04....");
    put(&home, "units.json", json!({ "timestamps": [1], "memory_usage": [2] }).to_string());
    for (path, cause) in [
        ("empty.jsonl", "expected stormlog telemetry"),
        ("notes.jsonl", "line 1: not a record"),
        ("config.json", "no memory counter"),
        ("folder", "expected stormlog telemetry"),
        ("book.csv", "save the sheet as CSV"),
        ("units.json", "bytes or MiB"),
        ("missing", "No such file"),
    ] {
        for command in [&["report", path][..], &["export", path, "-o", "out.json"]] {
            let run = home.run(command);
            assert!(
                run.code == Some(1)
                    && run.stdout.is_empty()
                    && run.stderr.contains(path)
                    && run.stderr.contains(cause),
                "{run:?}"
            );
        }
        assert!(!home.path("out.json").exists());
    }
}

#[test]
fn a_sink_that_is_still_empty_opens() {
    let report = home_with("sink/segment-000001.jsonl", "").run(&["report", "--json", "sink"]).json();
    assert_eq!((&report["events"], &report["first_timestamp_ns"]), (&json!(0), &Value::Null));
}

#[test]
fn a_line_past_the_limit_is_the_only_one_refused() {
    let long = format!("{{\"context\": \"{}\"}}\n", "x".repeat(9 << 20));
    let lines = text_of("jsonl/cpu-v4.jsonl");
    let report = home_with("run.jsonl", [long.as_str(), &lines, &long].concat())
        .run(&["report", "--json", "run.jsonl"])
        .json();
    assert_same(&report, &expected()["jsonl/cpu-v4.jsonl"], "the rest");
    assert_eq!((&report["skipped_lines"], &report["skipped"][1]["line"]), (&json!(2), &json!(49)));
    assert!(report["warnings"][0].as_str().unwrap().contains("limit of 8.0 MiB"));
}

#[test]
fn the_parts_of_a_session_are_read_in_order_of_time_whatever_their_names() {
    let text = text_of("runs/leak-ddp/rank1/segment-000001.jsonl");
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let home = home_with("whole.jsonl", &text);
    put(&home, "parts/b.jsonl", lines[..180].concat());
    put(&home, "parts/a.jsonl", lines[180..].concat());
    let whole = home.run(&["report", "--json", "whole.jsonl"]).json();
    assert_eq!(whole["findings"][0]["kind"], "leak");
    for paths in [&["parts"][..], &["parts/a.jsonl", "parts/b.jsonl"]] {
        assert_eq!(home.run(&[&["report", "--json"], paths].concat()).json(), whole, "{paths:?}");
    }
}

#[test]
fn two_files_that_hold_the_same_records_get_a_warning() {
    let home = Home::new();
    copy_folder(&home, "ranks/torchrun-4", "run", &|name, content| (name, content));
    assert_eq!(home.run(&["export", "run", "-o", "run/all.jsonl"]).code, Some(0));
    let report = home.run(&["report", "--json", "run"]).json();
    assert!(report["warnings"][0].as_str().unwrap().contains("counts twice"), "{report}");
}

#[test]
fn the_all_clear_is_only_for_a_job_that_ended_well() {
    let text = |status: Option<i64>| {
        let (mut squeezed, mut stop) = (record(60, 100), record(61, 100));
        squeezed["device_total_bytes"] = json!(900 << 20);
        (stop["event_type"], stop["metadata"]) = (json!("stop"), json!({ "exit_status": status }));
        let records = [record(0, 500), squeezed].into_iter().chain(status.map(|_| stop));
        home_with("run.jsonl", jsonl(records)).run(&["report", "run.jsonl"]).stdout
    };
    let well = text(Some(0));
    assert!(well.contains("✓ No memory risk found: ") && well.contains("1000 MiB  50 %"), "{well}");
    assert!(text(Some(1)).contains("○ No memory risk found, but the job failed with status 1"));
    assert!(text(None).contains("○ No memory risk found, but there is no stop record for 1 session"));
}

#[test]
fn check_says_what_it_could_not_check() {
    let home = home_with("sink/segment-000001.jsonl", "");
    assert_eq!(home.run(&["report", "--check", "sink"]).code, Some(1));
    let run = home.run(&["report", "--check", &item("runs/healthy")]);
    assert!(run.code == Some(0) && run.stderr.contains("no limit is known for 1 of 1"), "{run:?}");
}

#[test]
fn check_gives_the_same_answer_however_soon_after_the_job_it_runs() {
    let now = jiff::Timestamp::now().as_second() as u64;
    for ended in [now, now - 3600] {
        let records = (0..100).map(|second| {
            let mut record = record(second, if second < 40 { 980 } else { 100 });
            record["timestamp_ns"] = json!((ended - 99 + second) * 1_000_000_000);
            record
        });
        let home = home_with("run.jsonl", jsonl(records));
        assert_eq!(home.run(&["report", "--check", "run.jsonl"]).code, Some(2));
    }
}

#[test]
fn every_finding_is_in_the_json_and_counted_in_the_text() {
    let ooms = (0..64).map(|rank| {
        let mut oom = record(0, 1);
        (oom["event_type"], oom["metadata"]) = (json!("error"), json!({ "oom_reason": "x" }));
        (oom["rank"], oom["world_size"]) = (json!(rank), json!(64));
        oom
    });
    let home = home_with("run.jsonl", jsonl(ooms));
    assert_eq!(home.run(&["report", "--json", "run.jsonl"]).json()["findings"].as_array().unwrap().len(), 64);
    let text = home.run(&["report", "run.jsonl"]).stdout;
    for count in ["(and 63 more)", "and 44 more findings", "And 62 more findings"] {
        assert!(text.contains(count), "{count}: {text}");
    }
}

#[test]
fn phases_past_the_limit_get_a_warning() {
    let report = |phases: u64| {
        let entries = (0..phases).map(|index| {
            let mut entry = record(index, 1);
            let scope = json!({ "action": "enter", "path": [format!("layer{index}")], "scope_id": index.to_string() });
            (entry["event_type"], entry["metadata"]) = (json!("phase_enter"), json!({ "phase_scope": scope }));
            entry
        });
        home_with("run.jsonl", jsonl(entries)).run(&["report", "--json", "run.jsonl"]).json()
    };
    assert_eq!(report(64)["warnings"], json!([]));
    assert!(report(65)["warnings"][0].as_str().unwrap().contains("first 64 phases"));
}

#[test]
fn a_secret_in_an_error_reaches_no_report_or_bundle() {
    let (mut oom, mut fault) = (record(1, 1), record(2, 1));
    let text = "out of memory in fetch(HF_TOKEN=hunter2 )";
    (oom["event_type"], fault["event_type"]) = (json!("error"), json!("collector_degraded"));
    oom["metadata"] = json!({ "oom_reason": "x", "exception_message": text, "context": text });
    fault["metadata"] = json!({ "collector_last_error": text });
    let home = home_with("run.jsonl", jsonl([record(0, 1), oom, fault]));
    home.run(&["diagnose", "--duration", "0", "--follow", "run.jsonl", "--output", "bundle"]);
    let file = |name| std::fs::read_to_string(home.path(name)).unwrap();
    let printed = |flag| home.run(&["report", "run.jsonl", flag]).stdout;
    for shown in [
        printed("--json"),
        printed("--html=page.html"),
        file("page.html"),
        file("bundle/diagnostic_summary.json"),
    ] {
        assert!(shown.contains("HF_TOKEN=***") && !shown.contains("hunter2"), "{shown}");
    }
}
