//! A Slurm job's run as it was stored. Jobs on a real Slurm are in the second suite.

use crate::support::Home;

#[test]
fn a_stored_run_is_found_by_its_job_and_keeps_slurm_s_answer() {
    let home = Home::new();
    let folder = home.path("state/stormlog-tui/runs/20261231-014759-job4243_2-b1d8");
    std::fs::create_dir_all(folder.join("sink")).unwrap();
    for file in ["run.json", "sink/manifest.json", "sink/segment-000001.jsonl"] {
        let stored = format!("{}/tests/fixtures/slurm-run/{file}", env!("CARGO_MANIFEST_DIR"));
        std::fs::copy(stored, folder.join(file)).unwrap();
    }
    for word in ["job:4243", "job:4243_2", "4243_2", "b1d8"] {
        let finished = home.run(&["report", "--json", "--check", word]);
        let report = finished.json();
        assert_eq!((finished.code, &report["jobs"][0]["outcome"]), (Some(2), &"oom".into()), "{word}");
        assert_eq!(report["jobs"][0]["host_limit_bytes"], 600 << 20);
        assert_eq!(
            report["findings"][0]["message"],
            "the job ran out of host memory: it was killed by Slurm"
        );
    }
    for word in ["job:424", "job:4243_20", "job:", "job:--help"] {
        let finished = home.run(&["report", word]);
        assert!(
            finished.code == Some(1) && finished.stderr.contains("there is no run of job"),
            "{finished:?}"
        );
    }
}
