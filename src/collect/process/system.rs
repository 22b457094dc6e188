//! What an operating system tells of its processes.

use std::time::Duration;

use crate::collect::high_water::HighWaterMark;
use crate::model::{Bytes, Identity};

/// What is cheap to learn about a process, and never waits for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub parent: u32,
    /// In the system's own unit. It tells a process from a later one with the same pid.
    pub started: u64,
    pub name: String,
    pub rss: Bytes,
    /// The size of its address space.
    pub mapped: Bytes,
    /// How many page faults it has made.
    pub faults: u64,
    /// The CPU time of all its threads.
    pub cpu: Option<Duration>,
    /// It has not run a new program since it was forked, so it shares its parent's pages.
    pub forked: bool,
    /// It has exited, and its parent has not yet asked why.
    pub has_ended: bool,
    /// It is giving up its memory map, or has none left, so its sizes mean nothing.
    pub is_exiting: bool,
    /// As `wait` will give it, once it is exiting.
    pub status: Option<i32>,
}

/// More of a process's sizes, which only Linux gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    /// `None` where the kernel keeps no high-water mark.
    pub mark: Option<HighWaterMark>,
    /// Its anonymous pages in swap, not divided among their users.
    pub swapped: Bytes,
    /// Its private, writable mappings.
    pub data: Option<Bytes>,
}

/// A process's soft limits on what it maps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ulimits {
    pub address_space: Option<Bytes>,
    pub data: Option<Bytes>,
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
    /// Its share of the pages in swap, and [`Sizes::swapped`] at the same moment.
    pub swap_pss: Bytes,
    pub swapped: Bytes,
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

    /// How long it has been running.
    fn age(&self, _stat: &Stat) -> Option<Duration> {
        None
    }

    /// Its resident pages that no file backs.
    fn anonymous(&self, pid: u32) -> Option<Bytes>;

    /// `stat` is what was read of it just before.
    fn sizes(&self, _pid: u32, _stat: &Stat) -> Option<Sizes> {
        None
    }

    fn ulimits(&self, _pid: u32) -> Ulimits {
        Ulimits::default()
    }

    fn details(&self, pid: u32) -> Details;

    /// Walks its page tables, at about 10 ms for each GiB.
    fn shares(&self, _pid: u32) -> Option<Shares> {
        None
    }
}

impl Details {
    pub fn new<'a>(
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
