//! The sockets of a recorder and a logger: one request and one reply for each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

use crate::system::owned;

/// For whatever needs no work of the job's.
pub const QUICK_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST: u64 = 16 << 20;
/// A socket's path must be shorter than 104 bytes, of which the folder and its name take 30.
const LONGEST_TMPDIR: usize = 70;

/// The result of a request as it is sent. The other side only shows an error, so that is text.
#[derive(Serialize, Deserialize)]
pub enum Reply<T> {
    Ok(T),
    Err(String),
}

impl<T, E: std::error::Error> From<Result<T, E>> for Reply<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Err(error.to_string()), Self::Ok)
    }
}

/// A new folder for sockets, which some file systems cannot hold.
pub fn private_folder() -> io::Result<TempDir> {
    let takes_sockets = |folder: &TempDir| UnixListener::bind(folder.path().join("trial")).is_ok();
    temporary_folders().find(takes_sockets).ok_or_else(|| {
        io::Error::other(
            "no temporary folder can hold a socket; set TMPDIR to a short path that you may write to",
        )
    })
}

/// A new private folder in each place that allows one. `XDG_RUNTIME_DIR` will not do, since logging
/// out removes it, nor will `/dev/shm`, which counts as the job's memory.
pub fn temporary_folders() -> impl Iterator<Item = TempDir> {
    let chosen = Some(std::env::temp_dir())
        .filter(|parent| parent.is_absolute() && parent.as_os_str().len() <= LONGEST_TMPDIR)
        // The probe may go there, and `PYTHONPATH` has no way to write a colon.
        .filter(|parent| !parent.as_os_str().as_encoded_bytes().contains(&b':'));
    chosen
        .into_iter()
        .chain(["/tmp".into(), "/var/tmp".into()])
        .filter_map(|parent| owned::create_socket_folder(&parent).ok())
}

/// Answers requests at `socket`, until the process ends. A slow one gets a thread.
pub fn serve<Q: DeserializeOwned + Send + 'static>(
    socket: &Path,
    is_slow: fn(&Q) -> bool,
    answer: impl Fn(Q) -> Value + Send + Sync + 'static,
) -> io::Result<()> {
    let (listener, answer) = (UnixListener::bind(socket)?, Arc::new(answer));
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            let Ok(stream) = connection else {
                std::thread::sleep(Duration::from_millis(200));
                continue;
            };
            let Ok(request) = receive::<Q>(&stream, QUICK_TIMEOUT) else { continue };
            let is_slow = is_slow(&request);
            let answer = Arc::clone(&answer);
            let reply = move || _ = send(&stream, &answer(request));
            if is_slow {
                std::thread::spawn(reply);
            } else {
                reply();
            }
        }
    });
    Ok(())
}

/// Whether a process listens there, be it stopped.
pub fn is_listening(socket: &Path) -> bool {
    connect(socket).map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
}

/// Sends a request, and waits for no reply.
pub fn tell(socket: &Path, request: &impl Serialize) -> io::Result<UnixStream> {
    let stream = connect(socket)?;
    send(&stream, request)?;
    Ok(stream)
}

pub fn exchange<T: DeserializeOwned>(
    socket: &Path,
    request: &impl Serialize,
    timeout: Duration,
) -> io::Result<T> {
    receive(&tell(socket, request)?, timeout)
}

/// A plain connect would wait for ever once a stopped recorder's backlog is full.
fn connect(socket: &Path) -> io::Result<UnixStream> {
    let stream = UnixStream::from(rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    stream.set_nonblocking(true)?;
    rustix::net::connect(&stream, &SocketAddrUnix::new(socket)?)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(QUICK_TIMEOUT)).ok();
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, timeout: Duration) -> io::Result<T> {
    // macOS refuses this once the peer has closed, when reading cannot block anyway.
    stream.set_read_timeout(Some(timeout)).ok();
    let mut line = Vec::new();
    BufReader::new(stream.take(LONGEST)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
