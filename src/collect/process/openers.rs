//! Finds the processes that have a device file open, without looking through all of them each time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::census::Census;
use crate::collect::kernel::{self, Roots};
use crate::collect::pace::{self, Pace};

/// How many older processes are looked through on each pass.
const TURN: usize = 24;

/// The files in `/dev` that a process has open: the descriptor, and the path below `/dev`.
/// `None` if they may not be seen.
pub fn device_files(roots: &Roots, pid: u32) -> Option<Vec<(String, String)>> {
    let entries = std::fs::read_dir(roots.process_file(pid, "fd")).ok()?.flatten();
    let file = |link: PathBuf| {
        let target = std::fs::read_link(&link).ok()?;
        let name = |path: &Path| path.to_str().map(str::to_owned);
        Some((name(link.file_name()?.as_ref())?, name(target.strip_prefix("/dev").ok()?)?))
    };
    Some(entries.filter_map(|entry| file(entry.path())).collect())
}

/// Shared by a vendor's cards. It follows links only, so a sick card cannot block it.
#[derive(Clone)]
pub struct Openers(Arc<Mutex<OpenerSearch>>);

struct OpenerSearch {
    roots: Roots,
    /// What the paths below `/dev` begin with.
    prefixes: &'static [&'static str],
    census: Census,
    pace: Pace,
    /// `None` before the first pass.
    found: Option<BTreeMap<u32, Vec<(String, String)>>>,
}

impl Openers {
    pub fn new(roots: &Roots, prefixes: &'static [&'static str]) -> Self {
        let census = Census::new(super::system(roots));
        let pace = Pace::every(pace::PROCESSES);
        Self(Arc::new(Mutex::new(OpenerSearch { roots: roots.clone(), prefixes, census, pace, found: None })))
    }

    /// Each pid and descriptor that leads to one of `files`, given as paths below `/dev`.
    pub fn of(&self, tick: Instant, files: &[String]) -> Vec<(u32, String)> {
        let mut search = self.0.lock();
        if search.pace.is_due(tick) {
            search.pass(tick);
        }
        let all =
            search.found.iter().flatten().flat_map(|(pid, open)| open.iter().map(move |file| (*pid, file)));
        all.filter(|(_, (_, path))| files.contains(path))
            .map(|(pid, (descriptor, _))| (pid, descriptor.clone()))
            .collect()
    }
}

impl OpenerSearch {
    fn pass(&mut self, tick: Instant) {
        self.census.update(tick);
        let count = if self.found.is_some() { TURN } else { usize::MAX };
        let mut pids = self.census.next_turn(tick, count);
        pids.extend(self.found.take().into_iter().flat_map(BTreeMap::into_keys));
        pids.sort_unstable();
        pids.dedup();
        let look = |pid: u32| {
            let mut files = device_files(&self.roots, pid)?;
            files.retain(|(_, path)| self.prefixes.iter().any(|prefix| path.starts_with(prefix)));
            (!files.is_empty()).then_some((pid, files))
        };
        self.found =
            Some(pids.into_iter().filter(|&pid| pid != std::process::id()).filter_map(look).collect());
    }
}

/// Whether a pid that a driver gave in the host's numbering means the process that has it here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Same,
    Unknown,
    Different,
}

/// Whether pids here are the host's. The kernel fixes the number of its first namespace.
pub fn is_host_namespace(roots: &Roots) -> bool {
    match std::fs::read_link(roots.proc.join("self/ns/pid")) {
        Ok(namespace) => namespace == Path::new("pid:[4026531836]"),
        Err(_) => !cfg!(target_os = "linux"),
    }
}

/// Inside a container: the real holder has one of the driver's files open.
pub fn confirm(roots: &Roots, pid: u32, opens: &[&str]) -> Match {
    let is_drivers = |path: &str| opens.iter().any(|prefix| path.starts_with(prefix));
    match device_files(roots, pid) {
        Some(files) if files.iter().any(|(_, path)| is_drivers(path)) => Match::Same,
        Some(_) if kernel::names(&roots.dev).any(|name| is_drivers(&name)) => Match::Different,
        _ => Match::Unknown,
    }
}
