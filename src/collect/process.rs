//! Processes: who holds each device, the tree of a job, and what they take of host memory.

mod census;
mod growth;
pub(super) mod openers;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
#[cfg(any(test, target_os = "linux"))]
pub(super) mod procfs;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

pub use table::{Focus, Held, Table};

use super::Roots;
use crate::model::{Bytes, Identity, JobState, ProcessIdentity};

/// What is cheap to learn about a process, and never waits for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub parent: u32,
    /// In the system's own unit. It tells a process from a later one with the same pid.
    pub started: u64,
    pub name: String,
    pub rss: Bytes,
    /// It has not run a new program since it was forked, so it shares its parent's pages.
    pub forked: bool,
    /// It has exited, and its parent has not yet asked why.
    pub has_ended: bool,
    /// It is giving up its memory map, or has none left, so its sizes mean nothing.
    pub is_exiting: bool,
    /// As `wait` will give it, once it is exiting.
    pub status: Option<i32>,
}

/// What has to be read from the process's own memory, which can block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// With its secrets masked.
    pub command: Option<String>,
    pub uid: Option<u32>,
    pub rank: Option<u32>,
}

/// A process's pages, with each shared one divided among its users.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shares {
    pub pss: Bytes,
    /// The part that is not backed by a file: anonymous and shared memory.
    pub unreclaimable: Bytes,
    /// The part that ends with the process.
    pub private: Bytes,
    /// Its anonymous pages at the same moment, not divided.
    pub anonymous: Bytes,
}

/// How one operating system tells of its processes.
pub trait System: Send + Sync {
    /// Every pid, with a mark that changes when the pid changes hands.
    fn list(&self) -> Vec<(u32, u64)>;

    /// The pid that was given out last.
    fn newest_pid(&self) -> Option<u32> {
        None
    }

    /// `None` for a pid that is unused, or is a thread's.
    fn stat(&self, pid: u32) -> Option<Stat>;

    /// Its resident pages that no file backs.
    fn anonymous(&self, pid: u32) -> Option<Bytes>;

    fn details(&self, pid: u32) -> Details;

    /// Walks its page tables, at about 10 ms for each GiB.
    fn shares(&self, _pid: u32) -> Option<Shares> {
        None
    }
}

#[cfg(target_os = "linux")]
pub fn system(roots: &Roots) -> Arc<dyn System> {
    Arc::new(procfs::Procfs(roots.clone()))
}

#[cfg(not(target_os = "linux"))]
pub fn system(_: &Roots) -> Arc<dyn System> {
    Arc::new(portable::Portable::new())
}

/// The process that has `pid` now.
pub fn identify(roots: &Roots, pid: u32) -> Option<ProcessIdentity> {
    Some(ProcessIdentity { pid, started: system(roots).stat(pid)?.started })
}

/// Whether a process runs, or how it ended. `None` once its parent has collected that.
pub fn fate(pid: u32) -> Option<JobState> {
    if !cfg!(target_os = "linux") {
        let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
        return (rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
            .then_some(JobState::Running);
    }
    let stat = real_system().stat(pid)?;
    if stat.is_exiting || stat.has_ended {
        return Some(ExitStatus::from_raw(stat.status?).into());
    }
    Some(JobState::Running)
}

/// A process's anonymous memory as the probe inside it reads that, which it does on Linux alone.
pub fn anonymous(pid: u32) -> Option<Bytes> {
    cfg!(target_os = "linux").then(real_system)?.anonymous(pid)
}

/// For pids that come from the kernel itself, which no other `/proc` knows.
fn real_system() -> Arc<dyn System> {
    system(&Roots { proc: "/proc".into(), sys: "/sys".into(), dev: "/dev".into(), cgroup: None })
}

impl Details {
    fn new<'a>(
        arguments: &[impl AsRef<str>],
        uid: Option<u32>,
        environment: &(impl Iterator<Item = &'a str> + Clone),
    ) -> Self {
        let number = |name: &str| {
            environment
                .clone()
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.trim().parse::<u32>().ok())
        };
        // Slurm gives even a lone task the number 0, which is no rank.
        let rank = Identity::LAUNCHERS.iter().find_map(|[rank, _, world_size]| {
            number(rank).filter(|_| !rank.starts_with("SLURM") || number(world_size) > Some(1))
        });
        Self {
            command: Some(crate::model::Process::command_line(arguments)).filter(|line| !line.is_empty()),
            uid,
            rank,
        }
    }
}
