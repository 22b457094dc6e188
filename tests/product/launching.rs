//! `run` starts a job as a shell would, and trouble with recording never stops it.

mod as_a_shell;
mod editors;
mod full_disk;
mod input;
mod trouble;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::pty::Pty;
use crate::support::{Finished, Home, wait_for};

const SIZE: (u16, u16) = (160, 48);
/// What each job's script begins with. A job that waits ends by itself if its test has gone.
const PRELUDE: &str = "import os, sys, time
def wait(name):
    while not os.path.exists(name):
        if not os.path.exists('job.py'): os._exit(99)
        time.sleep(0.01)
def touch(name): open(name, 'w').close()
";

/// A home with a script `job.py`.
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
        job
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn wait_for_file(&self, name: &str) {
        wait_for(name, || self.path(name).exists().then_some(()));
    }

    /// The binary with these words. What a killed recorder leaves behind goes with the home.
    fn tool(&self, words: &str) -> Command {
        let mut command = self.command(&words.split_whitespace().collect::<Vec<_>>());
        command.env("TMPDIR", self.path(""));
        command
    }

    fn launch(&self, flags: &str) -> Command {
        self.tool(&format!("run --interval 0.05 {flags} -- python3 job.py"))
    }

    /// The latest run, once it is in this state.
    fn wait_for_run(&self, state: &str) -> Value {
        wait_for_run(|| self.tool("runs --json"), state)
    }
}

fn wait_for_run(runs: impl Fn() -> Command, state: &str) -> Value {
    wait_for(state, || {
        finish(runs()).json()["runs"].as_array()?.last().filter(|run| run["state"] == state).cloned()
    })
}

fn folder_of(run: &Value) -> PathBuf {
    run["folder"].as_str().unwrap().into()
}

/// `command`, started by a `parent` that takes it as its last arguments.
fn under(parent: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(parent[0]);
    outer.args(&parent[1..]).arg(command.get_program()).args(command.get_args());
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}

fn finish(mut command: Command) -> Finished {
    command.output().unwrap().into()
}

/// The dashboard of a new run, once it shows the job.
fn dashboard(command: &Command) -> Pty {
    let mut screen = Pty::spawn(command, SIZE);
    screen.wait_for("6 Output");
    screen
}

fn kill(pid: &Value) {
    kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let flowing = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(flowing.contains(part), "no `{part}` in:\n{text}");
    }
}
