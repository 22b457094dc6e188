//! `ulimit -v` and `ulimit -d`, on real processes.

use serde_json::json;

use super::{Job, finding, last_sample};
use crate::devices::fixture::{MIB, fields};
use crate::support::pty::Pty;
use crate::support::{Finished, Running, wait_for};

/// Limits itself to 1 GiB, and maps all but 16 MiB of that without touching it.
fn nearly_full(resource: &str, figure: &str) -> String {
    format!(
        "def fill():
    resource.setrlimit(resource.{resource}, (1024 * MIB, resource.RLIM_INFINITY))
    return mmap.mmap(-1, 1008 * MIB - kernel('{figure}'), flags=mmap.MAP_PRIVATE)
"
    )
}

#[test]
fn status_gives_the_kernels_figure_for_the_process_that_is_nearest_its_limit() {
    for (resource, figure, name) in
        [("RLIMIT_AS", "VmSize", "address_space"), ("RLIMIT_DATA", "VmData", "data")]
    {
        let job = Job::new(&format!(
            "{}resource.setrlimit(resource.RLIMIT_AS, (8192 * MIB, resource.RLIM_INFINITY))
if os.fork() == 0:
    held = fill()
    write('child', os.getpid())
wait('never')",
            nearly_full(resource, figure)
        ));
        let parent = Running(job.alone().spawn().unwrap());
        let child = job.number("child");
        let status = std::fs::read_to_string(format!("/proc/{child}/status")).unwrap();
        let kernels = status.lines().find_map(|line| line.strip_prefix(figure)?.split_whitespace().nth(1));
        let command = format!("status --pid {}", parent.0.id());
        let status = Finished::from(job.command(&format!("{command} --json")).output().unwrap()).json();
        let space = &status["address_space"];
        super::assert_near(&space["used_bytes"], kernels.unwrap().parse::<u64>().unwrap() << 10, 1);
        assert_eq!(fields(space, "limit_bytes limit_kind"), json!([1024 * MIB, name]));
        assert!(status["host"]["limit_bytes"] != 1024 * MIB, "{status}");
        let table = Finished::from(job.command(&command).output().unwrap()).stdout;
        let row = table.lines().find(|line| line.starts_with("address space")).unwrap();
        assert!(row.contains("98 %") && row.contains("critical"), "{table}");
    }
}

#[test]
fn a_process_without_a_limit_has_no_such_row() {
    let job = Job::new("samples(2)");
    job.run("0.05");
    let limits = job.report()["limits"].take();
    assert!(limits.as_array().unwrap().iter().all(|limit| limit["memory"] != "address_space"), "{limits}");
}

#[test]
fn it_raises_an_alert_while_the_job_runs_and_is_what_ran_out() {
    let job = Job::new(&format!(
        "{}held = fill()
until(lambda: recorded('address space passed 95 %'))
more = bytearray(64 * MIB)",
        nearly_full("RLIMIT_AS", "VmSize")
    ));
    assert_eq!(job.run("0.05").code, Some(1));
    let report = job.report();
    let line = last_sample(&report);
    assert!(line.starts_with("Last sample of address space"), "{line}");
    assert!(line.contains("limit: ulimit -v"), "{line}");
    let limits = report["limits"].as_array().unwrap();
    let space = limits.iter().find(|limit| limit["memory"] == "address_space").unwrap();
    assert_eq!(space["limit_bytes"], 1024 * MIB);
    super::assert_near(&space["peak_used"], 1012 * MIB, 8);
}

#[test]
fn a_leak_is_forecast_against_it() {
    let job = Job::new(
        "resource.setrlimit(resource.RLIMIT_AS, (kernel('VmSize') + 1024 * MIB, resource.RLIM_INFINITY))
held, began = [], time.monotonic()
while not recorded('address space is leaking'):
    held += [mmap.mmap(-1, 4 * MIB) for _ in range(int((time.monotonic() - began) * 6) - len(held))]
    samples(2)
    with mmap.mmap(-1, 32 * MIB): samples(2)",
    );
    assert_eq!(job.run("0.1").code, Some(0));
    let report = job.report();
    let leak = finding(&report, "leak");
    assert_eq!(leak["device"], "address space", "{leak:#}");
    super::assert_near(&leak["bytes_per_s"], 24 * MIB, 6);
    assert!((5.0..45.0).contains(&leak["seconds_to_limit"].as_f64().unwrap()), "{leak:#}");
}

#[test]
fn the_dashboard_leads_with_it() {
    let job = Job::new(&format!("{}held = fill(); wait('go')", nearly_full("RLIMIT_AS", "VmSize")));
    let mut screen = Pty::spawn(&job.command("run -- python3 job.py"), (80, 24));
    screen.wait_for("address space is over 95 %");
    screen.wait_for("limit (ulimit -v)");
    std::fs::write(job.0.path("go"), "").unwrap();
    wait_for("the job's end", || {
        (job.0.run(&["runs", "--json"]).json()["runs"][0]["state"] == "ended").then_some(())
    });
}
