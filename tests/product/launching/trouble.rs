//! Whatever goes wrong with the recording, the job runs, with a warning and its own exit status.

use std::net::TcpListener;

use super::{Job, SIZE, assert_has, dashboard, finish, folder_of, under};
use crate::support::Running;
use crate::support::pty::Pty;

const FAILS: &str = "print('ran'); sys.exit(7)";

/// The latest run has samples in a sink of its own folder.
#[track_caller]
fn assert_recorded_in_its_folder(job: &Job) {
    let run = job.wait_for_run("ended");
    assert_eq!(run["sink"], folder_of(&run).join("sink").to_str().unwrap());
    let report = job.run(&["report", "--json", run["id"].as_str().unwrap()]).json();
    assert!(report["event_types"]["sample"].as_u64() > Some(0), "{report}");
}

/// A job that ends once a sample is in the sink of some run's folder.
fn sampled_job() -> Job {
    Job::new(&format!(
        "import glob
while not any('\"sample\"' in open(name).read() for name in glob.glob('state/*/runs/*/sink/*.jsonl')):
    wait('job.py'); time.sleep(0.01)
{FAILS}"
    ))
}

#[test]
fn a_sink_that_a_dashboard_holds_gives_way_to_the_run_s_folder() {
    let job = sampled_job();
    job.write("config/stormlog-tui/config.toml", "sink = 'shared'");
    let mut machine = Pty::spawn(&job.tool(""), SIZE);
    machine.wait_for("REC");
    let finished = finish(job.launch(""));
    assert_eq!((finished.code, &*finished.stdout), (Some(7), "ran\n"), "{finished:?}");
    assert_has(&finished.stderr, &["cannot record to shared", "already writing", "This run is recorded in"]);
    assert_recorded_in_its_folder(&job);
}

#[test]
fn a_second_step_of_a_batch_job_runs_and_its_dashboard_says_where_it_is_recorded() {
    let job = sampled_job();
    let step = |command: &str| {
        let mut step = job.tool(&format!("run --interval 0.05 --sink out/{{job_id}} -- {command}"));
        step.env("SLURM_JOB_ID", "41");
        step
    };
    let _first = Running(step("cat").stdin(std::process::Stdio::piped()).spawn().unwrap());
    job.wait_for_run("running");
    dashboard(&step("python3 job.py")).wait_for("exit status 7");
    assert_recorded_in_its_folder(&job);
    Pty::spawn(&job.tool(&format!("attach {}", job.wait_for_run("ended")["id"].as_str().unwrap())), SIZE)
        .wait_for("cannot record to out/41");
}

#[test]
fn a_refused_sink_bundle_folder_or_port_is_a_warning() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let metrics = format!("--metrics {}", taken.local_addr().unwrap());
    for (flags, warning) in [
        ("--sink job.py/sink", "This run is recorded in"),
        ("--sink out/{rnak}", "did you mean {rank}"),
        ("--oom-dir job.py/oom", "This run's bundles go to"),
        (&metrics, "The job runs without metrics"),
    ] {
        let job = sampled_job();
        let finished = finish(job.launch(flags));
        assert_eq!((finished.code, &*finished.stdout), (Some(7), "ran\n"), "{finished:?}");
        assert_eq!(finished.stderr.matches(warning).count(), 1, "{finished:?}");
        assert_recorded_in_its_folder(&job);
    }
}

#[test]
fn a_file_size_limit_ends_neither_the_recorder_nor_the_job() {
    for limit in ["--fsize=0", "--fsize=9000"] {
        let job = Job::new(FAILS);
        let finished = finish(under(&["prlimit", limit], &job.launch("")));
        assert_eq!((finished.code, &*finished.stdout), (Some(7), "ran\n"), "{finished:?}");
        assert_has(&finished.stderr, &["File too large"]);
    }
}

#[test]
fn a_hard_limit_that_leaves_the_recorder_too_few_files_does_not_stop_the_job() {
    for limit in [12, 16, 20, 24].map(|count| format!("--nofile={count}")) {
        let job = Job::new("");
        let run = job.command(&["run", "--", "sh", "-c", "echo ran; exit 7"]);
        let finished = finish(under(&["prlimit", &limit], &run));
        assert_eq!((finished.code, &*finished.stdout), (Some(7), "ran\n"), "{limit}: {finished:?}");
    }
}

#[test]
fn a_file_system_that_never_answers_delays_the_job_and_does_not_stop_it() {
    let job = Job::new(FAILS);
    finish(job.launch(""));
    let files = std::fs::read_dir(job.path("state/stormlog-tui")).unwrap().flatten();
    let probe = files.map(|entry| entry.path().join("sitecustomize.py")).find(|path| path.exists()).unwrap();
    // Reading a pipe that has no writer blocks, as reading from a dead server does.
    std::fs::remove_file(&probe).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(probe).status().unwrap().success());
    let finished = finish(job.launch(""));
    assert_eq!((finished.code, &*finished.stdout), (Some(7), "ran\n"), "{finished:?}");
    assert_has(&finished.stderr, &["the job runs unrecorded", "did not answer"]);
}

#[test]
fn with_nowhere_to_write_the_job_runs_unrecorded_and_has_the_terminal() {
    let read_only =
        "for at in \"$PWD\" /tmp /var/tmp; do mount --rbind $at $at && mount -o remount,bind,ro $at; done";
    let (job, script) = (Job::new(FAILS), format!("{read_only}; exec \"$@\""));
    let command =
        under(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"], &job.launch(""));
    let mut screen = Pty::spawn(&command, SIZE);
    assert_eq!(screen.wait_exit().code(), Some(7), "{}", screen.text());
    assert_has(&screen.text(), &["there is no dashboard", "the job runs unrecorded", "ran"]);
    let finished = finish(command);
    assert_eq!((finished.code, &*finished.stdout), (Some(7), "ran\n"), "{finished:?}");
}
