//! `record`: its sink, its stream, its hooks and the ways in which it ends.

mod endings;
mod hooks;
mod sinks;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Home, Running, wait_for};

/// `record` in the background, with its standard error in a file.
pub struct Recorder {
    pub process: Running,
    stderr: PathBuf,
}

impl Recorder {
    pub fn start(home: &Home, arguments: &[&str]) -> Self {
        Self::spawn(home, home.command(&[&["record"], arguments].concat()))
    }

    pub fn spawn(home: &Home, mut command: Command) -> Self {
        let (file, stderr) = tempfile::NamedTempFile::new_in(home.path("")).unwrap().keep().unwrap();
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(file).spawn().unwrap();
        Self { process: Running(process), stderr }
    }

    pub fn told(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// The first line of standard error that holds `text`.
    #[track_caller]
    pub fn wait_to_tell(&self, text: &str) -> String {
        wait_for(text, || {
            let told = self.told();
            told.split_inclusive('\n')
                .find(|line| line.contains(text) && line.ends_with('\n'))
                .map(str::to_owned)
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("record to end", || self.process.0.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub fn stop(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.exit_code()
    }
}

/// The binary behind a line of shell, such as `ulimit -f 20`.
fn after_shell(home: &Home, line: &str, arguments: &[&str]) -> Command {
    let plain = home.command(arguments);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{line}; exec \"$0\" \"$@\"")]).arg(plain.get_program()).args(arguments);
    shell.current_dir(home.path("")).envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

/// A sample of this moment, of a card that is `percent` full.
pub fn sample(host: &str, percent: u64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let record = json!({
        "schema_version": 4, "session_id": "job", "timestamp_ns": now, "event_type": "sample",
        "collector": "stormlog.cuda_tracker", "sampling_interval_ms": 100, "pid": 1, "host": host, "device_id": 2,
        "allocator_allocated_bytes": percent << 30, "allocator_reserved_bytes": percent << 30,
        "device_used_bytes": percent << 30, "device_total_bytes": 100_u64 << 30, "metadata": {"backend": "cuda"},
    });
    format!("{record}\n")
}

pub fn append(path: &Path, text: &str) {
    File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// The whole lines of a file of JSON, which need not exist yet.
pub fn objects(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn segments(sink: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(sink).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "jsonl")).collect();
    segments.sort();
    segments
}

pub fn records(sink: &Path) -> Vec<Value> {
    segments(sink).iter().flat_map(|segment| objects(segment)).collect()
}

pub fn statuses(sink: &Path) -> Vec<String> {
    let manifest: Value = serde_json::from_slice(&fs::read(sink.join("manifest.json")).unwrap()).unwrap();
    let sessions = manifest["sessions"].as_array().unwrap();
    sessions.iter().map(|session| session["status"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub fn wait_for_records(sink: &Path, count: usize) -> Vec<Value> {
    wait_for("records in the sink", || Some(records(sink)).filter(|records| records.len() >= count))
}

/// A web server on loopback. `answer` gets each request's head, and the test gets head and body.
pub fn serve(
    mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static,
) -> (SocketAddr, mpsc::Receiver<(String, String)>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, mut head, mut body) =
                (BufReader::new(stream.unwrap()), String::new(), String::new());
            while stream.read_line(&mut head).unwrap_or(0) > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).ok();
            let (status, text) = answer(&head);
            let reply = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}",
                text.len()
            );
            stream.get_mut().write_all(reply.as_bytes()).ok();
            sender.send((head, body)).ok();
        }
    });
    (address, requests)
}
