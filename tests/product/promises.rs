//! What the first release promised: its interfaces still work, and its files still open.
//!
//! `tests/fixtures/b46bd50` holds what that release wrote and answered. An addition passes these
//! tests. A removal or a change of type fails them, and the fixtures are never edited to allow it.

mod commands;
mod control;
mod fields;
mod library;
mod outputs;
pub mod probe;
mod relay;
mod stored;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::Home;

/// A path in the release's fixtures.
fn released(item: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/b46bd50").join(item)
}

fn released_text(item: &str) -> String {
    fs::read_to_string(released(item)).unwrap()
}

#[track_caller]
fn json_file(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The entries of a folder, by name.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// What each job begins with. `until` gives up once its test has gone.
const PRELUDE: &str = "import json, os, sys, time
def until(done):
    deadline = time.monotonic() + 60
    while not done():
        if time.monotonic() > deadline or not os.path.exists('job.py'): os._exit(99)
        time.sleep(0.01)
def touch(name): open(name, 'w').close()
def wait(name): until(lambda: os.path.exists(name))
";

/// `run` with these flags on `python3 job.py`, which gets `options`. It records to `sink`.
fn job(home: &Home, flags: &[&str], options: &[&str], script: &str) -> Command {
    fs::write(home.path("job.py"), format!("{PRELUDE}{script}\n")).unwrap();
    let run = ["run", "--headless", "--sink", "sink", "--interval", "0.05"];
    let mut command = home.command(&[&run, flags, &["--", "python3"], options, &["job.py"]].concat());
    // A killed recorder leaves its sockets behind.
    command.env("TMPDIR", home.path(""));
    command
}

fn of_type<'a>(records: &'a [Value], event_type: &'a str) -> impl Iterator<Item = &'a Value> {
    records.iter().filter(move |record| record["event_type"] == event_type)
}
