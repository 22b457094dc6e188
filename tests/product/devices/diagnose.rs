//! The diagnostic bundle.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::fixture::{GIB, MIB, Machine, fields, torch_sample};
use crate::support::{Finished, Running, corpus, wait_for};

const FILES: [&str; 4] =
    ["environment.json", "telemetry_timeline.json", "diagnostic_summary.json", "manifest.json"];

struct Bundle {
    code: Option<i32>,
    folder: PathBuf,
}

impl Bundle {
    fn make(machine: &Machine, more: &[&str]) -> Self {
        let finished = machine.run(&[&["diagnose", "--duration", "0"], more].concat());
        assert_eq!(finished.stdout.lines().count(), 1, "{finished:?}");
        Self { code: finished.code, folder: machine.home.path(finished.stdout.trim()) }
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    fn summary(&self) -> Value {
        self.json("diagnostic_summary.json")
    }

    /// OOM, utilisation and fragmentation.
    fn flags(&self) -> Value {
        fields(&self.summary()["risk_flags"], "oom_occurred high_utilization fragmentation_warning")
    }
}

#[test]
fn the_fullest_device_is_judged_unless_one_is_named() {
    let machine = Machine::scenario("h100x8");
    let risky = Bundle::make(&machine, &[]);
    assert_eq!((risky.code, risky.flags()), (Some(2), json!([false, true, false])));
    assert_eq!(
        fields(&risky.summary(), "device_id used_bytes allocated_bytes"),
        json!([5, 74 * GIB + 4 * MIB, null])
    );
    assert_eq!(
        fields(&risky.json("manifest.json"), "schema_version exit_code risk_detected session_status files"),
        json!([2, 2, true, "completed", FILES])
    );
    let calm = Bundle::make(&machine, &["--device", "2"]);
    assert_eq!((calm.code, calm.flags()), (Some(0), json!([false, false, false])));
    assert_eq!(calm.json("environment.json")["gpu"]["device_id"], 2);
    assert_eq!(
        Bundle::make(&Machine::scenario("mig-a100"), &["--device", "0"]).summary()["device"],
        "mig:0.1"
    );
}

#[test]
fn the_packages_flag_begins_at_85_percent_and_the_risk_at_the_warning_level() {
    for (used, warn, is_full, code) in [
        ("8000M", "80", false, 0),
        ("8499M", "80", false, 2),
        ("8500M", "80", true, 2),
        ("8500M", "90", true, 0),
    ] {
        let machine = Machine::cards(&format!("gpu 0 total=10000M used={used}"));
        let bundle = Bundle::make(&machine, &["--warn", warn]);
        assert_eq!((&bundle.flags()[1], bundle.code), (&json!(is_full), Some(code)), "{used}");
    }
}

#[test]
fn a_drivers_figure_stands_in_the_timeline_and_is_marked() {
    let machine = Machine::cards("gpu 0 used=1G");
    let timeline =
        Bundle::make(&machine, &["--duration", "0.4", "--interval", "20ms"]).json("telemetry_timeline.json");
    let points = timeline["timestamps"].as_array().unwrap().len();
    assert!(points > 1);
    assert_eq!(
        fields(&timeline, "allocated reserved allocated_source"),
        json!([vec![GIB; points], vec![GIB; points], "device_used"])
    );
}

#[test]
fn suggestions_are_the_advice_of_the_findings() {
    let suggestions = |machine: &Machine| Bundle::make(machine, &[]).summary()["suggestions"].to_string();
    assert_eq!(suggestions(&Machine::cards("gpu 0 used=1G")), "[]");
    let crowded = Machine::cards("gpu 0 total=10G used=9G");
    let full = Bundle::make(&crowded, &[]).summary();
    assert!(full["suggestions"][0].is_string() && full["suggestions"] == full["findings"][0]["advice"]);
    let roomy = Machine::cards("gpu 0 used=1G");
    roomy.write("dev/shm", "63 64");
    assert!(suggestions(&roomy).contains("--shm-size") && !suggestions(&roomy).contains("batch"));
}

#[test]
fn an_oom_and_fragmentation_in_a_recording_raise_their_flags() {
    let machine = Machine::new();
    let oom = corpus("oom/cuda");
    let bundle = Bundle::make(&machine, &["--follow", oom.to_str().unwrap()]);
    assert_eq!((bundle.code, &bundle.flags()[0]), (Some(2), &json!(true)));
    assert_eq!(bundle.summary()["findings"][0]["kind"], "oom");

    machine.write("split.jsonl", for_three_seconds(torch_sample(4, 10, 3)));
    let bundle = Bundle::make(&machine, &["--follow", "split.jsonl"]);
    assert_eq!((bundle.code, bundle.flags()), (Some(2), json!([false, false, true])));
    assert!(bundle.summary()["suggestions"].to_string().contains("expandable_segments"));
}

fn for_three_seconds(mut sample: Value) -> String {
    let next = |_| {
        sample["timestamp_ns"] = (sample["timestamp_ns"].as_u64().unwrap() + 1_000_000_000).into();
        format!("{sample}\n")
    };
    (0..3).map(next).collect()
}

/// A sample, and then so many events of another type.
fn sample_then(times: usize, kind: &str, metadata: Value) -> String {
    let (sample, mut event) = (torch_sample(4, 5, 0), torch_sample(4, 5, 0));
    (event["event_type"], event["metadata"]) = (kind.into(), metadata);
    format!("{sample}\n") + &format!("{event}\n").repeat(times)
}

#[test]
fn every_oom_is_counted() {
    let machine = Machine::new();
    machine.write("run.jsonl", sample_then(3, "error", json!({ "oom_reason": "x" })));
    assert_eq!(Bundle::make(&machine, &["--follow", "run.jsonl"]).summary()["num_ooms"], 3);
}

#[test]
fn fragmentation_goes_by_the_level_given_and_a_little_is_harmless() {
    let machine = Machine::new();
    machine.write("split.jsonl", for_three_seconds(torch_sample(4, 10, 2)));
    let code = |more: &[&str]| Bundle::make(&machine, &[&["--follow", "split.jsonl"], more].concat()).code;
    assert_eq!([code(&[]), code(&["--fragmentation", "0.2"])], [Some(0), Some(2)]);

    let mut small = torch_sample(0, 0, 0);
    for (counter, mib) in [("allocated", 20), ("reserved", 40), ("inactive", 18)] {
        small[format!("allocator_{counter}_bytes")] = (mib * MIB).into();
    }
    machine.write("split.jsonl", for_three_seconds(small));
    assert_eq!(code(&[]), Some(0));
}

#[test]
fn a_lost_device_is_not_judged_by_its_last_figures() {
    let machine = Machine::new();
    let diagnose = |health: &str| {
        let fault = json!({ "collector_health_status": health, "collector_last_error": "GPU is lost" });
        machine.write("run.jsonl", sample_then(1, "collector_degraded", fault));
        Bundle::make(&machine, &["--follow", "run.jsonl"])
    };
    let lost = diagnose("unhealthy");
    assert_eq!(fields(&lost.summary(), "allocated_bytes utilization_ratio"), json!([null, null]));
    assert_eq!(
        (lost.code, fields(&lost.json("manifest.json"), "exit_code risk_detected session_status error")),
        (Some(1), json!([1, false, "completed", "cuda:0 gives no figures now: GPU is lost"]))
    );
    let partial = diagnose("degraded");
    assert_eq!((partial.code, &partial.summary()["allocated_bytes"]), (Some(0), &json!(4 * GIB)));
    assert!(partial.summary()["findings"].to_string().contains("gives only some of its counters"));
}

#[test]
fn a_process_that_the_kernel_kills_meanwhile_is_an_oom() {
    let job = Running(Command::new("sleep").arg("600").spawn().unwrap());
    let mut machine = Machine::new().with_real_processes();
    machine.write("group/memory.events", "oom_kill 0");
    machine.set("STORMLOG_TUI_CGROUP", machine.home.path("group").display());
    let mut command = machine.command(&[
        "diagnose",
        "--duration",
        "1m",
        "--output",
        "bundle",
        "--pid",
        &job.0.id().to_string(),
    ]);
    let errors = std::fs::File::create(machine.home.path("errors")).unwrap();
    let mut watcher = Running(command.stdout(Stdio::null()).stderr(errors).spawn().unwrap());
    // Nothing is printed meanwhile, but the thread that reads PSS sleeps once for each sample. It can
    // sleep on locks as it starts, too.
    wait_for("the first sample", || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", watcher.0.id())).ok()?.flatten();
        let mut stats =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
        let naps = |status: &str| {
            status.split("\nvoluntary_ctxt_switches:").nth(1)?.split_whitespace().next()?.parse::<u32>().ok()
        };
        stats.find(|status| status.starts_with("Name:\tpss") && naps(status) >= Some(7))
    });
    machine.write("group/memory.events", "oom_kill 1");
    drop(job);
    let code = wait_for("the bundle", || watcher.0.try_wait().unwrap()).code();
    assert_eq!(code, Some(2), "{:?}", std::fs::read_to_string(machine.home.path("errors")));
    assert_eq!(Bundle { code, folder: machine.home.path("bundle") }.flags()[0], true);
}

#[test]
fn bundles_never_share_a_folder() {
    let machine = Machine::new();
    assert_eq!(Bundle::make(&machine, &["--output", "reports/new"]).folder, machine.home.path("reports/new"));
    let make = || Bundle::make(&machine, &["--output", "reports"]).folder;
    let folders: std::collections::BTreeSet<_> =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(make)).map(|run| run.join().unwrap()).into());
    assert_eq!(folders.len(), 4);
    assert!(
        folders.iter().all(|folder| folder.starts_with(machine.home.path("reports"))
            && folder.join("manifest.json").exists())
    );
}

#[test]
fn no_secret_goes_into_a_bundle() {
    let mut machine = Machine::cards("gpu 0\nproc gpu=0 pid=100 used=1G");
    machine.process(
        100,
        1,
        "python train.py --wandb-key hunter2 --db=mysql://me:hunter2@db --lr 3",
        "HF_TOKEN=hunter2",
    );
    machine.set("ANYTHING", "hunter2");
    machine.set("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:128");
    let bundle = Bundle::make(&machine, &["--job-id", "7"]);
    assert!(FILES.iter().all(|name| !bundle.text(name).contains("hunter2")));
    let environment = bundle.json("environment.json");
    assert_eq!(environment["variables"], json!({"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:128"}));
    assert_eq!(
        environment["processes"][0]["command"],
        "python train.py --wandb-key *** --db=mysql://***@db --lr 3"
    );
}

#[test]
fn a_failed_write_leaves_a_manifest_that_says_why() {
    let machine = Machine::scenario("h100x8");
    let inner = machine.command(&["diagnose", "--duration", "0", "--output", "bundle"]);
    // No file may pass 2 KiB, which the manifest does not.
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 4; exec \"$@\"", "sh"])
        .arg(inner.get_program())
        .args(inner.get_args());
    limited
        .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(machine.home.path(""));
    let finished = Finished::from(limited.output().unwrap());
    assert!(finished.code == Some(1) && finished.stderr.contains("incomplete"), "{finished:?}");
    let manifest = Bundle { code: None, folder: machine.home.path("bundle") }.json("manifest.json");
    assert_eq!(
        fields(&manifest, "session_status exit_code files"),
        json!(["incomplete", 1, ["manifest.json"]])
    );
    assert!(manifest["error"].as_str().unwrap().contains("environment.json"));
}

#[test]
fn an_output_that_cannot_be_used_is_refused_before_any_watching() {
    let machine = Machine::new();
    machine.write("file", "");
    let finished = machine.run(&["diagnose", "--duration", "1h", "--output", "file/bundle"]);
    assert!(finished.code == Some(1) && finished.stderr.contains("choose another --output"), "{finished:?}");
}

#[test]
fn a_stored_bundle_opens_with_its_stand_in_figures_taken_for_what_they_are() {
    let bundle = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/diagnose-v2");
    let report = Machine::new().run(&["report", "--json", bundle]).json();
    assert_eq!(
        fields(&report["devices"][0], "host peak_allocated peak_device_used"),
        json!(["node-a", null, 20_038_369_727_u64])
    );
    assert_eq!(report["sessions"][0]["status"], "completed");
}
