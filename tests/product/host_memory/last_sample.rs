//! The sample that is shown beside an OOM, with a cgroup whose files the job writes itself.

use std::fs;

use super::{Job, last_sample};
use crate::devices::fixture::MIB;
use crate::support::pty::Pty;

/// A job in a cgroup of 1,000 MiB, of which `hold(mib)` says how much is taken.
fn in_a_cgroup(script: &str) -> Job {
    let job = Job::new(&format!(
        "def hold(mib): write('cgroup/memory.current', mib * MIB); samples(2)
def oom_kill(): write('cgroup/memory.events', 'oom_kill 1')
{script}"
    ));
    for (file, value) in [("max", 1000 * MIB), ("current", 100 * MIB), ("stat", 0)] {
        fs::write(job.0.path(&format!("cgroup/memory.{file}")), value.to_string()).unwrap();
    }
    job
}

#[test]
fn it_is_of_the_cgroup_when_something_else_than_the_job_fills_that() {
    let job = in_a_cgroup("hold(990); oom_kill(); os.kill(os.getpid(), 9)");
    job.run("0.05");
    assert_eq!(
        last_sample(&job.report()),
        "Last sample of host: 990 MiB in use of 1000 MiB (99 %, limit: cgroup)"
    );
    let screen = Pty::spawn(&job.command("sink"), (80, 24)).wait_for("✕ oom");
    assert!(screen.contains("╭ host · cgroup"), "{screen}");
}

#[test]
fn a_job_that_is_killed_among_larger_programs_gets_no_advice_about_its_code() {
    let job = in_a_cgroup("hold(990); samples(40); oom_kill(); os.kill(os.getpid(), 9)");
    job.run("0.05");
    let report = job.report();
    assert_eq!(super::finding(&report, "oom")["reason"], "neighbour", "{report:#}");
    for finding in report["findings"].as_array().unwrap() {
        let [advice] = &finding["advice"].as_array().unwrap()[..] else { panic!("{finding:#}") };
        assert!(advice.as_str().unwrap().starts_with("Other programs hold at least"), "{finding:#}");
    }
}

#[test]
fn it_is_from_before_a_workers_death_however_late_that_is_reported() {
    let job = in_a_cgroup(
        "hold(960); oom_kill(); hold(200); samples(60)
raise RuntimeError('DataLoader worker (pid 7) is killed by signal: Killed.')",
    );
    job.run("0.05");
    assert!(last_sample(&job.report()).starts_with("Last sample of host: 960 MiB"), "{:#}", job.report());
}

#[test]
fn it_is_of_shared_memory_before_the_dead_worker_freed_that() {
    let job = Job::new(
        "def hold(mib): write('dev/shm', f'{mib * MIB} {64 * MIB}'); samples(2)
hold(62); hold(0); samples(40)
raise RuntimeError('DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that '
    \"dataloader's workers are out of shared memory.\")",
    );
    fs::create_dir(job.0.path("dev")).unwrap();
    let mut run = job.command("run --sink sink --interval 0.05 -- python3 job.py");
    run.env("STORMLOG_TUI_DEV", job.0.path("dev")).output().unwrap();
    assert!(last_sample(&job.report()).starts_with("Last sample of shm: 62.0 MiB"), "{:#}", job.report());
}

#[test]
fn host_memory_is_not_shown_for_a_device_that_was_never_sampled() {
    let job = Job::new("samples(2); raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')");
    job.run("0.05");
    let report = job.report();
    let oom = super::finding(&report, "oom");
    assert!(oom["cause"] == "device" && !oom["evidence"].to_string().contains("Last sample"), "{oom:#}");
}
