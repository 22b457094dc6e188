//! The socket to the probes inside a job: receiving their messages, and sending them requests.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use rustix::process::{Resource, getrlimit};

use super::cleanup;
use crate::collect::process::process_state;
use crate::format::probe::{self, Cleaned, MessageBody, MessageError, ProbeMessage, ProbeRequest, Profiles};
use crate::model::text::span;
use crate::model::{Alert, CleanupLevel, CleanupOutcome, Identity, JobState};

const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(45);
/// Each connection has a thread and a descriptor.
const MOST_PEERS: u64 = 4096;
/// The descriptors that are left for the sink and the samplers.
const SPARE_FILES: u64 = 64;

/// One connection. A process that calls `exec` makes a second.
pub type Link = u64;

#[derive(Debug)]
pub enum Received {
    Message(Link, ProbeMessage),
    /// Why a line could not be read.
    Skipped(MessageError),
    /// A cleanup that had to wait has run.
    Cleaned(Link, CleanupLevel, CleanupOutcome),
    /// A process was turned away, since this many are connected.
    Refused(usize),
    /// With how the process ended, if that could still be seen.
    Closed(Link, Option<JobState>),
}

struct Connection {
    stream: Arc<UnixStream>,
    pid: u32,
    /// Such as `rank 3 `, or empty.
    prefix: String,
    labels: BTreeMap<String, String>,
    has_series: bool,
}

#[derive(Default)]
struct Connections {
    peers: BTreeMap<Link, Connection>,
    links: Link,
    has_refused: bool,
    requests: u64,
    /// Who waits for the answers to each request. `None` is a peer that has gone instead.
    waiting: HashMap<u64, mpsc::Sender<(Link, Option<MessageBody>)>>,
}

pub struct Probes {
    listener: UnixListener,
    folder: PathBuf,
    /// The job's user.
    uid: u32,
    state: Mutex<Connections>,
    deliver: Box<dyn Fn(Received) + Send + Sync>,
}

impl Probes {
    /// Listens at `path`, which must lie in a private folder, until the process ends.
    pub fn listen(
        path: &Path,
        uid: u32,
        deliver: impl Fn(Received) + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        let folder = path.parent().unwrap_or(path).to_owned();
        let probes =
            Arc::new(Self { listener, folder, uid, state: Mutex::default(), deliver: Box::new(deliver) });
        let this = Arc::clone(&probes);
        std::thread::spawn(move || {
            loop {
                rustix::event::poll(&mut [PollFd::new(&this.listener, PollFlags::IN)], None).ok();
                if this.accept_waiting() != io::ErrorKind::WouldBlock {
                    std::thread::sleep(Duration::from_millis(200));
                }
            }
        });
        Ok(probes)
    }

    /// Whether every message of the processes that have ended has been delivered.
    pub fn has_drained_ended_processes(self: &Arc<Self>) -> bool {
        self.accept_waiting();
        self.state.lock().peers.values().all(|peer| process_state(peer.pid) == Some(JobState::Running))
    }

    pub fn is_connected(&self) -> bool {
        !self.state.lock().peers.is_empty()
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.state.lock().peers.values().any(|peer| peer.pid == pid)
    }

    /// Ends the connections, and waits until each probe has closed its side, which it does last.
    pub fn dismiss(self: &Arc<Self>, timeout: Duration) {
        let began = Instant::now();
        while began.elapsed() < timeout {
            self.accept_waiting();
            if !self.is_connected() {
                return;
            }
            self.state.lock().peers.values().for_each(|peer| _ = peer.stream.shutdown(Shutdown::Write));
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn alert(&self, alert: &Alert) {
        let line = ProbeRequest::Alert(alert).line();
        self.state.lock().peers.values().for_each(|peer| _ = peer.send(&line));
    }

    pub fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        let (answers, errors) = self.ask(|id| ProbeRequest::Cleanup { id, level }, CLEANUP_TIMEOUT);
        let state = self.state.lock();
        let results = answers.iter().filter_map(|(link, prefix, body)| match body {
            MessageBody::CleanupResult(cleaned) => {
                Some((state.peers.get(link).map(|peer| &peer.labels), &**prefix, cleaned))
            }
            _ => None,
        });
        cleanup::outcome(results, errors)
    }

    /// Sets what a cleanup's result calls a process's devices.
    pub fn set_labels(&self, link: Link, labels: BTreeMap<String, String>) {
        self.state.lock().peers.entry(link).and_modify(|peer| peer.labels = labels);
    }

    pub fn snapshot(&self) -> Profiles {
        let (answers, errors) = self.ask(|id| ProbeRequest::Snapshot { id }, SNAPSHOT_TIMEOUT);
        let mut all = Profiles { errors, ..Profiles::default() };
        for (_, _, body) in answers {
            if let MessageBody::SnapshotResult { profiles, .. } = body {
                all.absorb(profiles);
            }
        }
        all
    }

    /// Asks the processes that have a series and the first of all, or everyone if none has one.
    /// Gives the answers, each with its sender's prefix, and an error for those missing.
    fn ask(
        &self,
        request: impl Fn(u64) -> ProbeRequest<'static>,
        timeout: Duration,
    ) -> (Vec<(Link, String, MessageBody)>, Vec<String>) {
        let (sender, answers) = mpsc::channel();
        let mut state = self.state.lock();
        state.requests += 1;
        let id = state.requests;
        state.waiting.insert(id, sender);
        let (line, nobody) = (request(id).line(), !state.peers.values().any(|peer| peer.has_series));
        let mut asked: BTreeMap<_, _> = (state.peers.iter().enumerate())
            .filter(|(index, (_, peer))| (nobody || peer.has_series || *index == 0) && peer.send(&line))
            .map(|(_, (link, peer))| (*link, (peer.prefix.clone(), peer.pid)))
            .collect();
        drop(state);

        let (deadline, mut found) = (Instant::now() + timeout, Vec::new());
        while !asked.is_empty()
            && let Ok((link, body)) = answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            found.extend(asked.remove(&link).zip(body).map(|((prefix, _), body)| (link, prefix, body)));
        }
        self.state.lock().waiting.remove(&id);
        found.sort_by(|a, b| a.1.cmp(&b.1));
        let late = |(prefix, pid)| format!("no answer yet from {prefix}pid {pid} after {}", span(timeout));
        (found, asked.into_values().take(4).map(late).collect())
    }

    /// Takes every connection that waits, and says what stopped it.
    fn accept_waiting(self: &Arc<Self>) -> io::ErrorKind {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = files.saturating_sub(SPARE_FILES).clamp(1, MOST_PEERS) as usize;
        let mut state = self.state.lock();
        loop {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => Arc::new(stream),
                Err(error) => return error.kind(),
            };
            let Some(pid) = peer_of_user(&stream, self.uid) else { continue };
            if state.peers.len() >= most {
                // Delivery can wait for the very thread that has called this.
                if !std::mem::replace(&mut state.has_refused, true) {
                    let this = Arc::clone(self);
                    std::thread::Builder::new().spawn(move || (this.deliver)(Received::Refused(most))).ok();
                }
                continue;
            }
            state.links += 1;
            let (this, link, input) = (Arc::clone(self), state.links, Arc::clone(&stream));
            if std::thread::Builder::new().spawn(move || this.read_to_the_end(link, &input, pid)).is_ok() {
                state.peers.insert(
                    link,
                    Connection {
                        stream,
                        pid,
                        prefix: String::new(),
                        labels: BTreeMap::new(),
                        has_series: false,
                    },
                );
            }
        }
    }

    fn read_to_the_end(&self, link: Link, stream: &UnixStream, mut kernel_pid: u32) {
        stream.set_nonblocking(false).ok();
        let mut input = BufReader::new(PeerInput { stream: Some(stream), unsent: None, rest: None });
        while let Ok(Some(read)) = probe::read(&mut input) {
            match read {
                Ok(mut message) => {
                    if let MessageBody::Hello { pid, unsent, .. } = &mut message.body {
                        let name = unsent.as_deref().and_then(|name| Path::new(name).file_name());
                        input.get_mut().unsent = name.map(|name| self.folder.join(name));
                        // In a container the process knows itself by another number.
                        kernel_pid = if kernel_pid == 0 { *pid } else { kernel_pid };
                        *pid = kernel_pid;
                    }
                    self.route(link, message);
                }
                Err(why) => (self.deliver)(Received::Skipped(why)),
            }
        }
        (self.deliver)(Received::Closed(link, process_state(kernel_pid)));
        let mut state = self.state.lock();
        state.peers.remove(&link);
        state.waiting.values().for_each(|waiting| _ = waiting.send((link, None)));
    }

    fn route(&self, link: Link, message: ProbeMessage) {
        let mut state = self.state.lock();
        let Some(peer) = state.peers.get_mut(&link) else { return };
        match &message.body {
            MessageBody::Hello { pid, launcher, .. } => {
                let identity = Identity::from_launcher(|name| launcher.get(name).cloned());
                peer.pid = *pid;
                if identity.world_size > 1 {
                    peer.prefix = format!("rank {} ", identity.rank);
                }
            }
            MessageBody::Device(_) | MessageBody::Phase(_) => peer.has_series = true,
            MessageBody::CleanupResult(cleaned @ Cleaned { id: 0, .. }) => {
                let outcome = cleanup::outcome([(Some(&peer.labels), &*peer.prefix, cleaned)], Vec::new());
                let level = cleaned.level.unwrap_or(CleanupLevel::Standard);
                drop(state);
                return (self.deliver)(Received::Cleaned(link, level, outcome));
            }
            MessageBody::CleanupResult(Cleaned { id, .. })
            | MessageBody::SnapshotResult { id: Some(id), .. } => {
                if let Some(waiting) = state.waiting.get(id) {
                    waiting.send((link, Some(message.body))).ok();
                }
                return;
            }
            _ => {}
        }
        drop(state);
        (self.deliver)(Received::Message(link, message));
    }
}

impl Connection {
    /// A stopped job must not hold up the recorder.
    fn send(&self, line: &str) -> bool {
        rustix::net::send(&*self.stream, line.as_bytes(), SendFlags::DONTWAIT) == Ok(line.len())
    }
}

/// What a process sent, and then what it left in a file because the recorder had fallen behind.
struct PeerInput<'a> {
    stream: Option<&'a UnixStream>,
    unsent: Option<PathBuf>,
    rest: Option<File>,
}

impl Read for PeerInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(mut stream) = self.stream {
            match stream.read(buffer) {
                // A process that ends with requests unread resets the connection.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
                Ok(0) => {}
                read => return read,
            }
            (self.stream, self.rest) = (None, self.unsent.take().and_then(|path| File::open(path).ok()));
        }
        self.rest.as_mut().map_or(Ok(0), |rest| rest.read(buffer))
    }
}

/// The pid at the other end, if it is that user's.
#[cfg(target_os = "linux")]
fn peer_of_user(stream: &UnixStream, uid: u32) -> Option<u32> {
    let peer = rustix::net::sockopt::socket_peercred(stream).ok()?;
    (peer.uid.as_raw() == uid).then(|| peer.pid.as_raw_pid() as u32)
}

/// Only the folder's mode guards the socket here, and `hello` gives the pid.
#[cfg(not(target_os = "linux"))]
fn peer_of_user(_: &UnixStream, _: u32) -> Option<u32> {
    Some(0)
}
