//! The socket between dashboards and a recorder: one question and one answer for each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Run;
use crate::model::{CallSite, CleanupLevel, Process, Thresholds};

const SOCKET: &str = "control";
const LONGEST: u64 = 16 << 20;
/// For whatever needs no work of the job's.
pub const PROMPT: Duration = Duration::from_secs(3);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Answered with a [`Status`].
    Status,
    /// Answered with whether they were taken, which nobody waits for.
    Thresholds(Thresholds),
    /// Answered with a `CleanupOutcome`, or why there is none.
    CleanUp(CleanupLevel),
    /// Answered with a [`Taken`], or why there is none.
    Snapshot,
}

/// What a recorder knows that its sink does not hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub note: Option<String>,
    /// Why a cleanup would reach nothing.
    pub unreachable: Option<String>,
    pub thresholds: Thresholds,
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
}

/// A snapshot's bundle, sites and note.
pub type Taken = (PathBuf, Vec<CallSite>, Option<String>);

/// Answers questions at the socket in `private`, until the process ends.
pub fn serve(private: &Path, answer: impl Fn(Question) -> Value + Send + Sync + 'static) -> io::Result<()> {
    let (listener, answer) = (UnixListener::bind(private.join(SOCKET))?, Arc::new(answer));
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            let Ok(stream) = connection else {
                std::thread::sleep(Duration::from_millis(200));
                continue;
            };
            let Ok(question) = receive::<Question>(&stream, PROMPT) else { continue };
            let is_slow = matches!(question, Question::CleanUp(_) | Question::Snapshot);
            let answer = Arc::clone(&answer);
            let reply = move || _ = send(&stream, &answer(question));
            // The quick ones stay in order, so that the last thresholds win.
            if is_slow {
                std::thread::spawn(reply);
            } else {
                reply();
            }
        }
    });
    Ok(())
}

/// Whether the recorder lives, be it stopped.
pub fn is_listening(run: &Run) -> bool {
    connect(run).map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
}

pub fn tell(run: &Run, question: &Question) -> io::Result<UnixStream> {
    let stream = connect(run)?;
    send(&stream, question)?;
    Ok(stream)
}

pub fn ask<T: DeserializeOwned>(run: &Run, question: &Question, patience: Duration) -> Result<T, String> {
    tell(run, question).and_then(|stream| receive(&stream, patience)).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            format!("the recorder (pid {}) does not answer; is it stopped?", run.recorder_pid)
        }
        _ => format!("the recorder cannot be reached: {error}"),
    })
}

/// A plain connect would wait for ever once a stopped recorder's backlog is full.
fn connect(run: &Run) -> io::Result<UnixStream> {
    let stream = UnixStream::from(rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    stream.set_nonblocking(true)?;
    rustix::net::connect(&stream, &SocketAddrUnix::new(run.private.join(SOCKET))?)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(PROMPT)).ok();
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, patience: Duration) -> io::Result<T> {
    // macOS refuses this once the peer has closed, when reading cannot block anyway.
    stream.set_read_timeout(Some(patience)).ok();
    let mut line = Vec::new();
    BufReader::new(stream.take(LONGEST)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
