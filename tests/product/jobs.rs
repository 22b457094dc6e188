//! `run`, `runs`, `attach` and the probe, with the standard library's Python and a stand-in torch.

mod advice;
mod cards;
mod causes;
mod census;
mod endings;
mod harmless;
mod inside;
mod probe;
mod screen;
mod several;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Finished, Home, wait_for};

/// What each job's script begins with. A job that waits ends by itself if its test has gone.
const PRELUDE: &str = "import os, signal, sys, time
def until(done):
    deadline = time.monotonic() + 60
    while not done():
        if time.monotonic() > deadline or not os.path.exists('job.py'): os._exit(99)
        time.sleep(0.01)
def wait(name): until(lambda: os.path.exists(name))
def touch(name): open(name, 'w').close()
def recorded(text):
    def there():
        return any(text in open('sink/' + name).read() for name in os.listdir('sink') if name.endswith('.jsonl'))
    until(there)
def oom_kill():
    with open('cgroup/next', 'w') as events: events.write('oom_kill 1\\n')
    os.rename('cgroup/next', 'cgroup/memory.events')
";

/// A home with a script `job.py`, and a cgroup and a `/dev/shm` that the script can tamper with.
struct Job(Home);

impl std::ops::Deref for Job {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.0
    }
}

impl Job {
    fn new(script: &str) -> Self {
        let job = Self(Home::new());
        job.write("job.py", &format!("{PRELUDE}{script}\n"));
        job.write("cgroup/memory.events", "oom_kill 0\n");
        job.write("dev/shm", "0 67108864");
        job
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn wait_for_file(&self, name: &str) {
        wait_for(name, || self.path(name).exists().then_some(()));
    }

    /// The binary with these words, in sight of the fixtures.
    fn tool(&self, words: &str) -> Command {
        let mut command = self.command(&words.split_whitespace().collect::<Vec<_>>());
        command.env("PYTHONPATH", Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tools/fake-torch"));

        command.env("STORMLOG_TUI_CGROUP", self.path("cgroup")).env("STORMLOG_TUI_DEV", self.path("dev"));
        // A killed recorder leaves its sockets behind.
        command.env("TMPDIR", self.path(""));
        command
    }

    /// `run` on the script, recording to `sink`. Without a terminal it is headless.
    fn launch(&self, flags: &str) -> Command {
        self.tool(&format!("run --sink sink --interval 0.05 {flags} -- python3 job.py"))
    }

    fn finish(&self, flags: &str) -> Finished {
        finish(self.launch(flags))
    }

    /// The sink's whole records of one type.
    fn records(&self, kind: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path("sink/segment-000001.jsonl")).unwrap_or_default();
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records.filter(|record| record["event_type"] == kind).collect()
    }

    /// The `oom` and `died` findings of `report`.
    fn endings(&self, path: &Path) -> Vec<Value> {
        let report = self.run(&["report", "--json", path.to_str().unwrap()]).json();
        let findings = report["findings"].as_array().unwrap().iter();
        findings.filter(|finding| finding["kind"] == "oom" || finding["kind"] == "died").cloned().collect()
    }

    #[track_caller]
    fn ending(&self) -> Value {
        let endings = self.endings(Path::new("sink"));
        assert_eq!(endings.len(), 1, "{endings:#?}");
        endings[0].clone()
    }

    fn bundles(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("oom")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    fn runs(&self) -> Vec<Value> {
        self.run(&["runs", "--json"]).json()["runs"].as_array().unwrap().clone()
    }

    /// The latest run, once it is in this state.
    fn wait_for_run(&self, state: &str) -> Value {
        wait_for(state, || self.runs().pop().filter(|run| run["state"] == state))
    }
}

fn finish(mut command: Command) -> Finished {
    command.output().unwrap().into()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let flowing = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(flowing.contains(part), "no `{part}` in:\n{text}");
    }
}
