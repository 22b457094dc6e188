//! What scripts read: JSON on standard output and on disk, hooks' payloads, and metrics.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Map, Value, json};

use super::fields::assert_keeps;
use super::{entries, job, json_file, released, released_text};
use crate::recording::{Recorder, append, objects, records, serve, wait_for_records};
use crate::support::sim::Sim;
use crate::support::{DEADLINE, Finished, Home, Running, corpus, wait_for};

/// A nearly full card with every sensor, held by this process.
fn card(home: &Home) -> Sim {
    let sensors = "util=97 temp=58 power=540 power_limit=700";
    Sim::of(home, &format!("gpu 0 total=16G {sensors}\nproc gpu=0 pid={} used=15.5G", std::process::id()))
}

/// Each record under its event type, so that a field is held for the type that had it.
pub fn by_type(records: &[Value]) -> Vec<Value> {
    records.iter().map(|record| json!({ record["event_type"].as_str().unwrap(): record })).collect()
}

/// The JSON files of a folder, under their names.
pub fn json_files(folder: &std::path::Path) -> Value {
    let files = entries(folder).into_iter().filter(|path| path.extension().is_some_and(|end| end == "json"));
    files.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), json_file(&path))).collect()
}

#[test]
fn report_keeps_its_fields() {
    let home = Home::new();
    let stored = ["runs", "sink"].map(released);
    let of_the_package = ["runs/leak-ddp", "jsonl/cuda-phases.jsonl", "oom/cuda"].map(corpus);
    append(&home.path("torn.jsonl"), &format!("not a record\n{}{{", crate::recording::sample("a", 1)));
    let inputs = stored.into_iter().chain(of_the_package).chain([home.path("torn.jsonl")]);
    let reports: Vec<_> =
        inputs.map(|path| home.run(&["report", "--json", path.to_str().unwrap()]).json()).collect();
    assert!(reports.iter().all(|report| report["schema"] == 1));
    assert_keeps("report", &reports);
}

#[test]
fn status_keeps_its_fields() {
    let home = Home::new();
    let (sim, pid) = (card(&home), std::process::id().to_string());
    let rank = Running(Command::new("sleep").arg("600").env("RANK", "3").spawn().unwrap());
    sim.append(&format!("proc gpu=0 pid={} used=1M\ngpu 1 fault=lost", rank.0.id()));
    let [ranks, jax] = ["ranks/torchrun-4", "sinks/jax-cpu"].map(|item| corpus(item).display().to_string());
    let sources =
        [&[][..], &["--pid", &pid], &["--backend", "cpu"], &["--follow", &ranks], &["--follow", &jax]];
    let statuses = sources.map(|source| {
        let mut command = sim.attach(home.command(&[&["status", "--json"], source].concat()));
        Finished::from(command.output().unwrap()).json()
    });
    assert!(statuses.iter().all(|status| status["schema"] == 1));
    assert_keeps("status", &statuses);
}

#[test]
fn runs_and_run_json_keep_their_fields() {
    let home = Home::new();
    for script in ["raise MemoryError", "os.kill(os.getpid(), 15)"] {
        job(&home, &["--on-alert", "true"], &[], script).output().unwrap();
    }
    let listed = home.run(&["runs", "--json"]).json();
    assert_keeps("runs", [&listed]);
    let folders = listed["runs"].as_array().unwrap().iter().map(|run| run["folder"].as_str().unwrap());
    let stored: Vec<_> = folders.map(|folder| json_file(&home.path(folder).join("run.json"))).collect();
    assert!(stored.iter().all(|run| run["schema"] == 1));
    assert_keeps("run-json", &stored);
}

#[test]
fn a_recording_of_a_card_keeps_its_fields() {
    let home = Home::new();
    let command = home.command(&["record", "--sink", "sink", "--interval", "50ms", "--job-id", "7"]);
    let (sim, sink) = (card(&home), home.path("sink"));
    let mut recorder = Recorder::spawn(&home, sim.attach(command));
    let wait =
        |event_type| wait_for(event_type, || super::of_type(&records(&sink), event_type).next().cloned());
    wait("critical");
    wait("limit_sample");
    wait_for("the sensors", || {
        records(&sink).iter().find_map(|record| record["metadata"]["stormlog_tui"]["watts"].as_u64())
    });
    sim.append("gpu 0 fault=lost");
    wait("collector_degraded");
    assert_eq!(recorder.stop(), Some(0));
    assert!(records(&sink).iter().all(|record| record["schema_version"] == 4));
    assert_keeps("card-records", &by_type(&records(&sink)));
    let manifest = json_file(&sink.join("manifest.json"));
    assert_eq!(manifest["schema_version"], 2);
    assert_keeps("sink-manifest", [&manifest]);
}

#[test]
fn a_csv_export_keeps_its_columns_in_their_places() {
    let home = Home::new();
    home.run(&["export", released("sink").to_str().unwrap(), "-o", "now.csv"]);
    let (before, now) = (released_text("export.csv"), std::fs::read_to_string(home.path("now.csv")).unwrap());
    let header = |text: &str| format!("{},", text.lines().next().unwrap());
    assert!(header(&now).starts_with(&header(&before)), "{}", header(&now));
}

#[test]
fn a_diagnose_bundle_keeps_its_fields() {
    let home = Home::new();
    let command = home.command(&["diagnose", "--duration", "0.2", "--interval", "50ms", "-o", "bundle"]);
    assert_eq!(card(&home).attach(command).output().unwrap().status.code(), Some(2));
    let mut bundle = json_files(&home.path("bundle"));
    assert_eq!(bundle["manifest"]["schema_version"], 2);
    // What is known of these depends on the machine.
    for (name, value) in bundle["environment"].as_object_mut().unwrap() {
        if ["processes", "status", "variables"].contains(&name.as_str()) {
            *value = Value::Null;
        }
    }
    assert_keeps("diagnose-bundle", [&bundle]);
}

/// A file of `NAME=value` lines, as an object.
fn variables(home: &Home, name: &str) -> Value {
    let text = std::fs::read_to_string(home.path(name)).unwrap();
    text.lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

#[test]
fn hooks_keep_their_fields_and_variables() {
    let (home, (address, requests)) = (Home::new(), serve(|_| (200, String::new())));
    let sample = |percent| {
        let mut record: Value = serde_json::from_str(&crate::recording::sample("a", percent)).unwrap();
        (record["job_id"], record["allocator_inactive_bytes"]) = ("7".into(), 1024.into());
        append(&home.path("job.jsonl"), &format!("{record}\n"));
    };
    let hook =
        |name: &str| format!("env | grep ^STORMLOG_{} >{name}-variables; cat >>{name}", name.to_uppercase());
    let (on_alert, on_cleanup, webhook) = (hook("alert"), hook("cleanup"), format!("http://{address}/"));
    sample(10);
    let hooks = ["--on-alert", &on_alert, "--webhook", &webhook];
    let _follower =
        Recorder::start(&home, &[&["--follow", "job.jsonl", "--sink", "sink"][..], &hooks].concat());
    wait_for_records(&home.path("sink"), 1);
    sample(10);
    wait_for_records(&home.path("sink"), 2);
    sample(97);
    let pid = std::process::id().to_string();
    let watchdog = ["--auto-cleanup", "--cleanup-at", "1KiB", "--on-cleanup", &on_cleanup];
    let _watcher = Recorder::start(&home, &[&["--backend", "cpu", "--pid", &pid][..], &watchdog].concat());

    let mut payloads = Map::new();
    for name in ["alert", "cleanup"] {
        payloads.insert(name.to_owned(), wait_for(name, || objects(&home.path(name)).pop()));
        payloads.insert(format!("{name}-variables"), variables(&home, &format!("{name}-variables")));
    }
    payloads.insert("webhook".to_owned(), requests.recv_timeout(DEADLINE).unwrap().1.parse().unwrap());
    assert_eq!([&payloads["alert"]["kind"], &payloads["alert"]["severity"]], ["pressure", "critical"]);
    assert_keeps("hooks", [&payloads.into()]);
}

fn request(address: &str, line: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(format!("{line} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

/// Each series of a page as `{metric: {type: {label: value}}}`.
fn series(page: &str) -> Vec<Value> {
    let label = regex_lite::Regex::new(r#"(\w+)="([^"]*)""#).unwrap();
    let samples = page.lines().filter_map(|line| line.split_once('{').filter(|_| !line.starts_with('#')));
    let one = |(name, rest): (&str, &str)| {
        let kind = page.lines().find_map(|line| line.strip_prefix(&format!("# TYPE {name} "))).unwrap();
        let labels: Value =
            label.captures_iter(rest).map(|pair| (pair[1].to_owned(), pair[2].to_owned())).collect();
        json!({ name: { kind: labels } })
    };
    samples.map(one).collect()
}

#[test]
fn metrics_keep_their_route_names_and_labels() {
    let home = Home::new();
    // Ten minutes of a leak that go on until now, so that each gauge has a value.
    for second in 0..600_u64 {
        let mut record: Value = serde_json::from_str(&crate::recording::sample("a", 90)).unwrap();
        record["timestamp_ns"] =
            (record["timestamp_ns"].as_u64().unwrap() - (599 - second) * 1_000_000_000).into();
        record["allocator_allocated_bytes"] = ((10 << 30) + second * (100 << 20)).into();
        (record["allocator_inactive_bytes"], record["sampling_interval_ms"]) = (1024.into(), 1000.into());
        append(&home.path("job.jsonl"), &format!("{record}\n"));
    }
    let recorder = Recorder::start(&home, &["--follow", "job.jsonl", "--metrics", "0"]);
    let address = recorder.wait_to_tell("serving http://").split('/').nth(2).unwrap().to_owned();
    let page = wait_for("a forecast", || {
        Some(request(&address, "GET /metrics")).filter(|page| page.contains("stormlog_time_to_oom_seconds"))
    });
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("text/plain; version=0.0.4"), "{page}");
    assert_keeps("metrics", &series(&page));
    assert!(request(&address, "HEAD /metrics").starts_with("HTTP/1.1 200"));
    assert!(request(&address, "POST /metrics").starts_with("HTTP/1.1 405"));
}
