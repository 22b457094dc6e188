//! The host's limits and peaks, against the kernel's own figures. What needs a cgroup of its own
//! has made-up files here, and the real kernel in `tests/external/test_kernel.py`.

mod address_space;
mod cgroups;
mod figures;
mod last_sample;
mod peaks;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::devices::fixture::MIB;
use crate::support::{Finished, Home, wait_for};

/// What each job begins with. `samples(n)` waits until `n` more samples of it are recorded.
const PRELUDE: &str = "import glob, mmap, os, resource, signal, subprocess, sys, time
MIB = 1 << 20
def until(done):
    deadline = time.monotonic() + 60
    while not done():
        if time.monotonic() > deadline or not os.path.exists('job.py'): os._exit(99)
        time.sleep(0.01)
def wait(name): until(lambda: os.path.exists(name))
def write(name, text):
    with open('draft', 'w') as file: print(text, file=file)
    os.rename('draft', name)
def recorded(text): return sum(line.count(text) for path in glob.glob('sink/*.jsonl') for line in open(path))
def samples(count):
    goal = recorded('\"event_type\":\"sample\"') + count
    until(lambda: recorded('\"event_type\":\"sample\"') >= goal)
def kernel(key):
    return next(int(line.split()[1]) << 10 for line in open('/proc/self/status') if line.startswith(key + ':'))
";

/// A home with a script `job.py`, and a cgroup folder that the script can fill.
struct Job(Home);

impl Job {
    fn new(script: &str) -> Self {
        let home = Home::new();
        fs::write(home.path("job.py"), format!("{PRELUDE}{script}\n")).unwrap();
        fs::create_dir(home.path("cgroup")).unwrap();
        fs::write(home.path("cgroup/memory.events"), "oom_kill 0\n").unwrap();
        Self(home)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.0.command(&words.split_whitespace().collect::<Vec<_>>());
        command.env("STORMLOG_TUI_CGROUP", self.0.path("cgroup")).env("TMPDIR", self.0.path(""));
        command
    }

    /// The script with nothing watching it.
    fn alone(&self) -> Command {
        let mut command = Command::new("python3");
        command.arg("job.py").current_dir(self.0.path(""));
        command
    }

    /// Runs the script under `run`, with a sample every `interval`.
    fn run(&self, interval: &str) -> Finished {
        let words = format!("run --sink sink --interval {interval} -- python3 job.py");
        self.command(&words).output().unwrap().into()
    }

    fn report(&self) -> Value {
        self.0.run(&["report", "--json", "sink"]).json()
    }

    /// The number that the script writes to this file.
    fn number(&self, name: &str) -> u64 {
        wait_for(name, || fs::read_to_string(self.0.path(name)).ok()?.trim().parse().ok())
    }
}

#[track_caller]
fn finding<'a>(report: &'a Value, kind: &str) -> &'a Value {
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {:#}", report["findings"]))
}

/// The line of an OOM's evidence that tells how full the memory was.
#[track_caller]
fn last_sample(report: &Value) -> &str {
    let evidence = finding(report, "oom")["evidence"].as_array().unwrap();
    let line = evidence.iter().filter_map(Value::as_str).find(|line| line.starts_with("Last sample"));
    line.unwrap_or_else(|| panic!("no last sample in {evidence:#?}"))
}

#[track_caller]
fn assert_near(ours: &Value, kernels: u64, within_mib: u64) {
    let is_near = ours.as_u64().is_some_and(|ours| ours.abs_diff(kernels) <= within_mib * MIB);
    assert!(is_near, "we say {ours}, and the kernel {kernels}");
}
