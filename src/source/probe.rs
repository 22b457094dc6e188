//! The socket to the probes inside a job: hearing them, and asking things of them.

mod cards;
mod inject;
mod journal;
mod member;
mod roster;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;

pub use inject::{MODULE, environment, flag_that_keeps_it_out};
pub use roster::{Roster, Witness};

use crate::collect::process::fate;
use crate::format::probe::{self, Body, Cleaned, Message, Profiles, Request};
use crate::model::text::span;
use crate::model::{Alert, CleanupLevel, CleanupOutcome, Identity, JobState};

const CLEANUP_PATIENCE: Duration = Duration::from_secs(10);
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(45);
/// Each connection has a thread and a descriptor.
const MOST_PEERS: usize = 768;

/// One connection. A process that calls `exec` makes a second.
pub type Link = u64;

#[derive(Debug)]
pub enum Heard {
    Message(Link, Message),
    /// Why a line could not be read.
    Skipped(String),
    /// With how the process ended, if that could still be seen.
    Closed(Link, Option<JobState>),
}

struct Peer {
    stream: Arc<UnixStream>,
    pid: u32,
    /// Such as `rank 3 `, or empty.
    prefix: String,
    has_series: bool,
}

#[derive(Default)]
struct State {
    peers: BTreeMap<Link, Peer>,
    links: Link,
    requests: u64,
    /// Who waits for the answers to each request. `None` is a peer that has gone instead.
    waiting: HashMap<u64, mpsc::Sender<(Link, Option<Body>)>>,
}

pub struct Probes {
    listener: UnixListener,
    state: Mutex<State>,
    hear: Box<dyn Fn(Heard) + Send + Sync>,
}

impl Probes {
    /// Listens at `path`, which must lie in a private folder, until the process ends.
    pub fn listen(path: &Path, hear: impl Fn(Heard) + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        let probes = Arc::new(Self { listener, state: Mutex::default(), hear: Box::new(hear) });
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

    /// Whether all that ended processes have said has been heard.
    pub fn has_heard_the_dead(self: &Arc<Self>) -> bool {
        self.accept_waiting();
        self.state.lock().peers.values().all(|peer| fate(peer.pid) == Some(JobState::Running))
    }

    pub fn is_connected(&self) -> bool {
        !self.state.lock().peers.is_empty()
    }

    pub fn alert(&self, alert: &Alert) {
        let line = Request::Alert(alert).line();
        self.state.lock().peers.values().for_each(|peer| _ = peer.send(&line));
    }

    pub fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        let (answers, errors) = self.ask(|id| Request::Cleanup { id, level }, CLEANUP_PATIENCE);
        let mut outcome = CleanupOutcome { reached: answers.len(), freed: Vec::new(), errors };
        let mut host = None;
        for (prefix, body) in answers {
            let Body::CleanupResult(cleaned) = body else { continue };
            outcome
                .freed
                .extend(freed_on_devices(&cleaned).map(|(name, bytes)| (prefix.clone() + name, bytes)));
            outcome.errors.extend(cleaned.errors.iter().map(|error| format!("{prefix}{error}")));
            host = [host, cleaned.host].into_iter().flatten().reduce(i64::saturating_add);
        }
        // The host's figure drifts by a few pages, which is not what a cleanup did.
        outcome.freed.extend(host.map(|bytes| ("host".to_owned(), if bytes < 1 << 20 { 0 } else { bytes })));
        outcome
    }

    pub fn snapshot(&self) -> Profiles {
        let (answers, errors) = self.ask(|id| Request::Snapshot { id }, SNAPSHOT_PATIENCE);
        let mut all = Profiles { errors, ..Profiles::default() };
        for (_, body) in answers {
            if let Body::SnapshotResult { profiles, .. } = body {
                all.absorb(profiles);
            }
        }
        all
    }

    /// Asks the processes that have a series and the first of all, or everyone if none has one.
    /// Gives the answers, each with its sender's prefix, and a complaint about those missing.
    fn ask(
        &self,
        request: impl Fn(u64) -> Request<'static>,
        patience: Duration,
    ) -> (Vec<(String, Body)>, Vec<String>) {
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

        let (deadline, mut found) = (Instant::now() + patience, Vec::new());
        while !asked.is_empty()
            && let Ok((link, body)) = answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            found.extend(asked.remove(&link).map(|(prefix, _)| prefix).zip(body));
        }
        self.state.lock().waiting.remove(&id);
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let late = |(prefix, pid)| format!("no answer yet from {prefix}pid {pid} after {}", span(patience));
        (found, asked.into_values().take(4).map(late).collect())
    }

    /// Takes every connection that waits, and says what stopped it.
    fn accept_waiting(self: &Arc<Self>) -> io::ErrorKind {
        let mut state = self.state.lock();
        loop {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => Arc::new(stream),
                Err(error) => return error.kind(),
            };
            let Some(pid) = own_peer(&stream).filter(|_| state.peers.len() < MOST_PEERS) else { continue };
            state.links += 1;
            let (this, link, input) = (Arc::clone(self), state.links, Arc::clone(&stream));
            if std::thread::Builder::new().spawn(move || this.read_to_the_end(link, &input, pid)).is_ok() {
                state.peers.insert(link, Peer { stream, pid, prefix: String::new(), has_series: false });
            }
        }
    }

    fn read_to_the_end(&self, link: Link, stream: &UnixStream, mut kernel_pid: u32) {
        stream.set_nonblocking(false).ok();
        let mut input = BufReader::new(stream);
        while let Ok(Some(read)) = probe::read(&mut input) {
            match read {
                Ok(mut message) => {
                    if let Body::Hello { pid, .. } = &mut message.body {
                        // In a container the process knows itself by another number.
                        kernel_pid = if kernel_pid == 0 { *pid } else { kernel_pid };
                        *pid = kernel_pid;
                    }
                    self.route(link, message);
                }
                Err(why) => (self.hear)(Heard::Skipped(why)),
            }
        }
        (self.hear)(Heard::Closed(link, fate(kernel_pid)));
        let mut state = self.state.lock();
        state.peers.remove(&link);
        state.waiting.values().for_each(|waiting| _ = waiting.send((link, None)));
    }

    fn route(&self, link: Link, message: Message) {
        let mut state = self.state.lock();
        let Some(peer) = state.peers.get_mut(&link) else { return };
        match &message.body {
            Body::Hello { pid, launcher, .. } => {
                let identity = Identity::from_launcher(|name| launcher.get(name).cloned());
                peer.pid = *pid;
                if identity.world_size > 1 {
                    peer.prefix = format!("rank {} ", identity.rank);
                }
            }
            Body::Device(_) | Body::Phase(_) => peer.has_series = true,
            Body::CleanupResult(Cleaned { id, .. }) | Body::SnapshotResult { id: Some(id), .. } => {
                if let Some(waiting) = state.waiting.get(id) {
                    waiting.send((link, Some(message.body))).ok();
                }
                return;
            }
            _ => {}
        }
        drop(state);
        (self.hear)(Heard::Message(link, message));
    }
}

impl Peer {
    /// A stopped job must not hold up the recorder.
    fn send(&self, line: &str) -> bool {
        rustix::net::send(&*self.stream, line.as_bytes(), SendFlags::DONTWAIT) == Ok(line.len())
    }
}

/// What went back to the driver; or, from a pool that never shrinks, what is no longer allocated.
fn freed_on_devices(cleaned: &Cleaned) -> impl Iterator<Item = (&str, i64)> {
    cleaned.before.iter().filter_map(|before| {
        let after = cleaned.after.iter().find(|after| after.key == before.key)?;
        let (framework, name) = before.key.split_once(':')?;
        let held = |counters: &probe::Counters| {
            counters
                .reserved
                .filter(|_| framework == "torch")
                .or(counters.allocated)
                .map(|bytes| bytes.0 as i64)
        };
        Some((name, held(before)? - held(after)?))
    })
}

/// The pid at the other end, if it is this user's.
#[cfg(target_os = "linux")]
fn own_peer(stream: &UnixStream) -> Option<u32> {
    let (peer, me) = (rustix::net::sockopt::socket_peercred(stream).ok()?, rustix::process::geteuid());
    (peer.uid == me).then(|| peer.pid.as_raw_pid() as u32)
}

/// Only the folder's mode guards the socket here, and `hello` gives the pid.
#[cfg(not(target_os = "linux"))]
fn own_peer(_: &UnixStream) -> Option<u32> {
    Some(0)
}
