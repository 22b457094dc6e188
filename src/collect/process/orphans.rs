//! Finds the workers that keep a dead process's device memory.
//!
//! A fork inherits its parent's device files. The driver frees the parent's memory only when the
//! last of them is closed, and lists it under the dead pid until then.

use super::census::Census;
use super::openers::device_files;
use super::system::{Stat, System};
use crate::collect::Roots;

/// The driver's own daemons have the cards open, and no parent either.
const DAEMONS: [&str; 3] = ["nvidia-", "nv-", "dcgm"];

pub struct Orphan {
    pub pid: u32,
    /// What it has open below `/dev`.
    files: Vec<String>,
}

impl Orphan {
    pub fn has_open(&self, minor: u32) -> bool {
        self.files.contains(&format!("nvidia{minor}"))
    }
}

/// The processes that have an NVIDIA card open, and have lost the parent from which they got it.
/// In a container any process may be a child of pid 1, so that alone says nothing there.
pub fn find(roots: &Roots, system: &dyn System, census: &Census, in_container: bool) -> Vec<Orphan> {
    let cards_of = |pid| {
        let paths = device_files(roots, pid)?.into_iter().map(|(_, path)| path);
        Some(paths.filter(|path| path.starts_with("nvidia")).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
    };
    let is_adopted = |stat: &Stat| {
        let is_of_another_program = || system.stat(stat.parent).is_none_or(|parent| parent.name != stat.name);
        stat.parent == 1 && !in_container || stat.forked && is_of_another_program()
    };
    let orphan = |pid: u32| {
        let stat = system.stat(pid).filter(|stat| !stat.has_ended && is_adopted(stat))?;
        let files = cards_of(pid).filter(|_| !DAEMONS.iter().any(|name| stat.name.starts_with(name)))?;
        cards_of(stat.parent).is_none().then_some(Orphan { pid, files })
    };
    let entries = census.entries().iter();
    let candidates = entries.filter(|(_, entry)| entry.rss.0 > 0 && (entry.forked || entry.parent == 1));
    candidates.map(|(pid, _)| *pid).filter(|pid| *pid != std::process::id()).filter_map(orphan).collect()
}
