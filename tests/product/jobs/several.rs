//! Several runs in one report, and one run out of several.

use serde_json::Value;

use super::{Job, assert_has, finish};

fn peaks_in_gib(rows: &Value, key: &str) -> Vec<u64> {
    let on_a_card = |row: &&Value| row["device_id"] == 0 || row["index"] == 0;
    let mut peaks: Vec<_> = rows
        .as_array()
        .unwrap()
        .iter()
        .filter(on_a_card)
        .map(|row| row[key].as_u64().unwrap() >> 30)
        .collect();
    peaks.sort_unstable();
    peaks
}

/// Runs a job for each of the ids, holding 10 GiB and then 20.
fn two_runs(ids: [&str; 2]) -> Job {
    let job =
        Job::new("import torch\ngib = int(os.environ['GIB']); torch.hold(0, gib); recorded(str(gib << 30))");
    for (id, gib) in ids.into_iter().zip(["10", "20"]) {
        let mut command = job.launch(id);
        command.env("GIB", gib);
        assert_eq!(finish(command).code, Some(0));
    }
    job
}

#[test]
fn two_runs_stay_two_in_report_and_status() {
    for ids in [["--job-id a", "--job-id b"], ["", ""]] {
        let job = two_runs(ids);
        assert_eq!(
            peaks_in_gib(&job.run(&["report", "--json", "sink"]).json()["devices"], "peak_allocated"),
            [10, 20]
        );
        let status = job.run(&["status", "--json", "--follow", "sink"]).json();
        assert_eq!(peaks_in_gib(&status["devices"], "peak_bytes"), [10, 20]);
        assert_has(&job.run(&["report", "sink"]).stdout, &["2 runs"]);
        assert_has(&job.run(&["status", "--follow", "sink"]).stdout, &["run device"]);
    }
}

#[test]
fn a_job_that_was_started_again_shows_its_latest_attempt() {
    let job = two_runs(["--job-id a", "--job-id a"]);
    let status = job.run(&["status", "--json", "--follow", "sink"]).json();
    assert_eq!(peaks_in_gib(&status["devices"], "peak_bytes"), [20]);
}

#[test]
fn a_run_s_id_gives_that_run_alone_from_a_shared_sink() {
    let job = Job::new("raise MemoryError");
    job.finish("");
    finish(job.tool("run --sink sink -- sleep 0.3"));
    let endings = |run: &Value| job.endings(run["id"].as_str().unwrap().as_ref()).len();
    assert_eq!(job.runs().iter().map(endings).collect::<Vec<_>>(), [1, 0]);
    let id = job.runs()[1]["id"].as_str().unwrap().to_owned();
    let report = job.run(&["report", "--json", &id]).json();
    assert_eq!((report["sessions"].as_array().unwrap().len(), report["exit_status"].as_i64()), (1, Some(0)));
    assert_has(&job.run(&["report", &id]).stdout, &["sleep 0.3"]);
    job.run(&["export", &id, "-o", "own.jsonl"]);
    assert!(job.endings("own.jsonl".as_ref()).is_empty());
}

#[test]
fn the_host_s_figures_from_before_a_trial_ended_stay_in_the_report() {
    let job = Job::new("import torch\ntorch.hold(0, 1); recorded('cuda'); recorded('limit_sample')");
    let mut command = job.tool("run --sink sink --interval 0.05 -- sh -c");
    command.arg(
        "python3 job.py; until [ $(grep -c '\"start\"' sink/*.jsonl) = 2 ]; do sleep 0.1; done; sleep 0.5",
    );
    assert_eq!(finish(command).code, Some(0));
    let report = job.run(&["report", "sink"]).stdout;
    assert_eq!(report.lines().filter(|line| line.trim_start().starts_with("host ")).count(), 2, "{report}");
}
