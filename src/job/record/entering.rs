//! Putting the probe into each Python of a running job, and into those that start later.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::source::{LoopInput, RecorderSource};
use crate::collect::kernel;
use crate::collect::process::{Stat, real_system};
use crate::job::running::Descendants;
use crate::model::{Bytes, ProcessIdentity};
use crate::probe::EntryFolder;
use crate::probe::entry::{self, EntryError};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_millis(50);
/// A younger process may be about to start another program, or to connect as a fork of a probe.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// An idle loader worker wakes every 5 s, and may take two turns.
const LATE: Duration = Duration::from_secs(12);
const LATE_WITH_NO_PROBE: Duration = Duration::from_secs(3);
/// A smaller process that stays silent is a helper that waits for its parent's end.
const WORTH_A_WARNING: Bytes = Bytes::mib(64);
/// How long the probes get to leave.
const LEAVING: Duration = Duration::from_secs(3);

pub struct Entering {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

struct Shared {
    folder: EntryFolder,
    source: Arc<RecorderSource>,
    is_over: AtomicBool,
}

impl Entering {
    pub fn start(pid: u32, folder: EntryFolder, source: Arc<RecorderSource>) -> Self {
        let shared = Arc::new(Shared { folder, source, is_over: AtomicBool::new(false) });
        let own = Arc::clone(&shared);
        Self { shared, thread: std::thread::spawn(move || own.enter_all(pid)) }
    }

    /// Returns when the probes have left.
    pub fn leave(self) {
        self.shared.is_over.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
        // A thread that waits for a disk cannot be stopped, and ours then waits for it.
        let began = Instant::now();
        while !self.thread.is_finished() && began.elapsed() < LEAVING {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.shared.source.probes.dismiss(LEAVING);
    }
}

impl Shared {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Ordering::Relaxed)
    }

    fn enter_all(&self, root: u32) {
        let (system, mut tree) = (real_system(), Descendants::of(root));
        // With the program that each ran, since it may start another.
        let mut tried: HashMap<u32, (u64, String, bool)> = HashMap::new();
        let mut probed = HashSet::new();
        std::thread::scope(|scope| {
            while self.goes_on() {
                let members = tree.now();
                tried.retain(|pid, _| members.iter().any(|(member, _)| member == pid));
                probed.retain(|pid| tried.contains_key(pid));
                for (pid, stat) in members {
                    // It has lost its probe, as when it starts Python anew.
                    if self.source.probes.has_process(pid) {
                        probed.insert(pid);
                    } else if probed.remove(&pid) {
                        tried.remove(&pid);
                    }
                    let is_old = pid == root || system.age(&stat).is_none_or(|age| age >= LEAST_AGE);
                    let program = (stat.started, stat.name.clone(), stat.forked);
                    if is_old && tried.insert(pid, program.clone()) != Some(program) {
                        // Whatever happens, the end of this thread lets go of the process.
                        std::thread::Builder::new().spawn_scoped(scope, move || self.enter(pid, &stat)).ok();
                    }
                }
                std::thread::park_timeout(LOOK_EVERY);
            }
        });
    }

    fn enter(&self, pid: u32, stat: &Stat) {
        let why = match self.try_to_enter(ProcessIdentity { pid, started: stat.started }, stat.rss) {
            Ok(refusal) => refusal,
            Err(EntryError::NotPython | EntryError::Ended) => None,
            Err(why) => Some(why.to_string()),
        };
        self.tell(pid, why.map(|why| format!("cannot enter pid {pid}: {why}")));
    }

    /// Waits for the answer. It gives the process's own reason, if that refuses.
    fn try_to_enter(&self, process: ProcessIdentity, size: Bytes) -> Result<Option<String>, EntryError> {
        let (pid, probes) = (process.pid, &self.source.probes);
        if probes.has_process(pid) {
            return Ok(None);
        }
        let python = entry::examine(pid)?;
        if !self.folder.is_seen_by(pid) {
            return Err(EntryError::Apart);
        }
        let (began, mut has_warned) = (Instant::now(), false);
        let mut is_awaited = || {
            let is_late = if probes.is_connected() {
                began.elapsed() > LATE && size >= WORTH_A_WARNING
            } else {
                began.elapsed() > LATE_WITH_NO_PROBE
            };
            if is_late != std::mem::replace(&mut has_warned, is_late) {
                let text = "has not answered: its main thread is in a long call, or stopped. \
                            Until then it has outside figures only";
                self.tell(pid, is_late.then(|| format!("pid {pid} {text}")));
            }
            self.goes_on() && !probes.has_process(pid)
        };
        let _request = entry::enter(&python, &self.folder.script(), &mut is_awaited)?;
        let (system, own_pid) = (real_system(), pid_in_own_namespace(pid));
        while is_awaited()
            && system.stat(pid).is_some_and(|it| it.started == process.started && !it.has_ended)
        {
            if let Some(refusal) = self.folder.refusal_of(own_pid) {
                return Ok(Some(refusal));
            }
            std::thread::sleep(CHECK_EVERY);
        }
        Ok(None)
    }

    fn tell(&self, pid: u32, text: Option<String>) {
        if self.goes_on() {
            self.source.inputs.send(LoopInput::Entry(pid, text)).ok();
        }
    }
}

fn pid_in_own_namespace(pid: u32) -> u32 {
    let status = kernel::text(format!("/proc/{pid}/status")).unwrap_or_default();
    let numbers = kernel::field(&status, "NSpid").unwrap_or_default();
    numbers.split_ascii_whitespace().next_back().and_then(|own| own.parse().ok()).unwrap_or(pid)
}
