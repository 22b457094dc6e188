//! What `export` writes.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{FIELDS, expected, home_with, item, jsonl, put, record};
use crate::support::{Home, Running, wait_for};

type Keeps<'a> = &'a dyn Fn(&Value) -> bool;

fn exported(home: &Home, arguments: &[&str]) -> Vec<Value> {
    let run = home.run(&[&["export", "-o", "out.json"], arguments].concat());
    assert_eq!(run.code, Some(0), "{run:?}");
    serde_json::from_slice(&std::fs::read(home.path("out.json")).unwrap()).unwrap()
}

#[test]
fn every_export_reads_back_with_the_same_counts_peaks_and_times() {
    let home = Home::new();
    for (name, expected) in expected() {
        // Each format is made from the one before, so a loss in any of them shows at the end.
        for [from, to] in [&item(&name), "out.csv", "out.json", "out.jsonl"].array_windows() {
            assert_eq!(home.run(&["export", from, "-o", to]).code, Some(0), "{name}");
        }
        let report = home.run(&["report", "--json", "out.jsonl"]).json();
        for field in FIELDS.into_iter().filter(|field| *field != "sessions") {
            assert_eq!(report[field], expected[field], "{field} of {name}");
        }
    }
}

#[test]
fn each_filter_keeps_what_it_names() {
    let home = Home::new();
    let ranks = item("ranks/torchrun-4");
    let all = exported(&home, &[&ranks]);
    let time = |record: &Value| record["timestamp_ns"].as_i64().unwrap();
    let (middle, session) = (time(&all[10]), all[30]["session_id"].as_str().unwrap());
    let as_text = jiff::Timestamp::from_nanosecond(middle.into()).unwrap().to_string();
    let cases: [(&[&str], Keeps<'_>); 6] = [
        (&["--rank", "1,3"], &|record| record["rank"] == 1 || record["rank"] == 3),
        (&["--device", "-1,cuda:1", "--event-type", "sample"], &|record| {
            record["device_id"] == 1 && record["event_type"] == "sample"
        }),
        (&["--session", &session[..8]], &|record| record["session_id"] == session),
        (&["--from", &middle.to_string()], &|record| time(record) >= middle),
        (&["--to", as_text.trim_end_matches('Z')], &|record| time(record) <= middle),
        (&["--from", "+500ms"], &|record| time(record) >= time(&all[0]) + 500_000_000),
    ];
    for (flags, keeps) in cases {
        let wanted: Vec<_> = all.iter().filter(|record| keeps(record)).cloned().collect();
        assert!((1..all.len()).contains(&wanted.len()), "{flags:?} must leave out some and keep some");
        assert_eq!(exported(&home, &[&[ranks.as_str()], flags].concat()), wanted, "{flags:?}");
    }
    for wrong in [
        &["-o", "out.txt"][..],
        &["-o", "a.csv", "--from", "soon"],
        &["-o", "a.csv", "--from", "+2", "--to", "+1"],
    ] {
        assert_eq!(home.run(&[&["export", &ranks], wrong].concat()).code, Some(64), "{wrong:?}");
    }
}

#[test]
fn no_output_replaces_an_input() {
    let content = jsonl([record(0, 1)]);
    let home = home_with("sink/segment-000001.jsonl", &content);
    std::os::unix::fs::symlink("sink/segment-000001.jsonl", home.path("link.jsonl")).unwrap();
    let segment = "sink/../sink/segment-000001.jsonl";
    for input in ["sink", "link.jsonl", "sink/segment-000001.jsonl", "-"] {
        for command in [["export", input, "-o", segment], ["report", input, "--html", segment]] {
            let output = home
                .command(&command)
                .stdin(std::fs::File::open(home.path(segment)).unwrap())
                .output()
                .unwrap();
            assert!(
                output.status.code() == Some(1)
                    && String::from_utf8_lossy(&output.stderr).contains("never replaced"),
                "{output:?}"
            );
        }
    }
    assert_eq!(std::fs::read_to_string(home.path(segment)).unwrap(), content);
}

#[test]
fn a_failed_export_leaves_the_earlier_file_as_it_was() {
    let home = Home::new();
    assert_eq!(home.run(&["export", &item("jsonl/cpu-v4.jsonl"), "-o", "out.csv"]).code, Some(0));
    let earlier = std::fs::read_to_string(home.path("out.csv")).unwrap();
    put(&home, "in.csv", "timestamp,memory_allocated\n1,5\n2,1.02E+10\n");
    assert_eq!(home.run(&["export", "in.csv", "-o", "out.csv"]).code, Some(1));
    let none = home.run(&["export", &item("ranks/torchrun-4"), "--rank", "9", "-o", "out.csv"]);
    assert!(none.code == Some(1) && none.stderr.contains("ranks: 0, 1, 2, 3"), "{none:?}");
    assert_eq!(home.run(&["report", &item("jsonl/cpu-v4.jsonl"), "--html", "out.csv"]).code, Some(1));
    assert_eq!(std::fs::read_to_string(home.path("out.csv")).unwrap(), earlier);
    assert_eq!(home.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn an_export_that_is_killed_leaves_the_earlier_file_as_it_was() {
    let home = Home::new();
    assert_eq!(home.run(&["export", &item("jsonl/cpu-v4.jsonl"), "-o", "out.csv"]).code, Some(0));
    let earlier = std::fs::read(home.path("out.csv")).unwrap();
    let mut export =
        Running(home.command(&["export", "-", "-o", "out.csv"]).stdin(Stdio::piped()).spawn().unwrap());
    let records = jsonl((0..2000).map(|second| record(second, 1)));
    export.0.stdin.as_mut().unwrap().write_all(records.as_bytes()).unwrap();
    wait_for("part of the export to be on disk", || {
        let mut files = home.path("").read_dir().unwrap().map(Result::unwrap);
        files.find(|file| file.file_name() != "out.csv" && file.metadata().unwrap().len() > 0)
    });
    drop(export);
    assert_eq!(std::fs::read(home.path("out.csv")).unwrap(), earlier);
}

#[test]
fn csv_defuses_formulas_and_reads_back_the_same() {
    let texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "'=1", "''-x", "'quoted'", "a,\"b\"\nc"];
    let records = texts.iter().map(|text| {
        let mut record = record(0, 1);
        (record["context"], record["host"], record["metadata"]) =
            (json!(text), json!("=HOST()"), json!({ "note": text }));
        record
    });
    let home = home_with("in.jsonl", jsonl(records));
    assert_eq!(home.run(&["export", "in.jsonl", "-o", "out.csv"]).code, Some(0));
    for row in csv::Reader::from_path(home.path("out.csv")).unwrap().records().map(Result::unwrap) {
        assert!(
            !row.iter().any(|cell| cell != "-1" && cell.trim_start().starts_with(['=', '+', '-', '@'])),
            "{row:?}"
        );
    }
    assert_eq!(exported(&home, &["out.csv"]), exported(&home, &["in.jsonl"]));
}

#[test]
fn the_first_version_of_our_records_still_opens() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/records-v4.jsonl");
    let stored = std::fs::read_to_string(fixture).unwrap();
    let stored: Vec<Value> = stored.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let home = Home::new();
    assert_eq!(exported(&home, &[fixture]), stored);
    assert_eq!(home.run(&["report", "--json", fixture]).json()["limits"][0]["limit_bytes"], 1000);
}

#[test]
fn exports_of_different_devices_of_one_session_add_up() {
    let records = (0..6).map(|index| {
        let mut record = record(index / 2, 100);
        record["device_id"] = json!(index % 2);
        record
    });
    let whole = jsonl(records);
    for first in ["parts/0.csv", "parts/0.jsonl"] {
        let home = home_with("run.jsonl", &whole);
        std::fs::create_dir(home.path("parts")).unwrap();
        for (device, name) in [("0", first), ("1", "parts/1.csv"), ("1", "parts/1-again.json")] {
            assert_eq!(home.run(&["export", "run.jsonl", "--device", device, "-o", name]).code, Some(0));
        }
        let report = home.run(&["report", "--json", "parts"]).json();
        assert_eq!((&report["events"], report["devices"].as_array().unwrap().len()), (&json!(6), 2));
    }
}
