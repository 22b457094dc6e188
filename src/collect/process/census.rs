//! Every process's parent and size, kept current without reading all of them again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::System;
use crate::collect::pace::Pace;
use crate::model::Bytes;

/// Up to this many new pids are tried one by one, which is cheaper than listing thousands.
const MOST_TRIED: u32 = 128;
/// The full list also drops the processes that have ended.
const FULL_LIST: Duration = Duration::from_secs(30);
/// A job takes about this long to load its framework and open a device.
const NEW_PROCESS_AGE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug)]
pub struct CensusEntry {
    pub parent: u32,
    pub started: u64,
    pub rss: Bytes,
    pub forked: bool,
    /// From [`System::list`], once it has been listed.
    mark: Option<u64>,
    /// `None` if it was there at the first count.
    arrived: Option<Instant>,
}

pub struct Census {
    system: Arc<dyn System>,
    entries: BTreeMap<u32, CensusEntry>,
    newest: Option<u32>,
    full_list: Pace,
    /// Where [`Self::next_turn`] goes on.
    turn: u32,
}

impl Census {
    pub fn new(system: Arc<dyn System>) -> Self {
        Self { system, entries: BTreeMap::new(), newest: None, full_list: Pace::every(FULL_LIST), turn: 0 }
    }

    /// Takes in the processes that have started. Those that have ended may linger a while.
    pub fn update(&mut self, tick: Instant) {
        let before = std::mem::replace(&mut self.newest, self.system.newest_pid());
        let few = before
            .zip(self.newest)
            .filter(|(from, to)| to.checked_sub(*from).is_some_and(|new| new <= MOST_TRIED));
        let is_due = self.full_list.is_due(tick);
        match few.filter(|_| !is_due) {
            // The newest of last time is tried again, in case it was still being set up.
            Some((from, to)) => (from..=to).for_each(|pid| self.read(pid, Some(tick))),
            None => self.list(tick),
        }
    }

    fn list(&mut self, tick: Instant) {
        let arrived = (!self.entries.is_empty()).then_some(tick);
        let listed: BTreeMap<_, _> = self.system.list().into_iter().collect();
        self.entries.retain(|pid, _| listed.contains_key(pid));
        for (pid, mark) in listed {
            if self.entries.get(&pid).is_none_or(|entry| entry.mark != Some(mark)) {
                self.read(pid, arrived);
                self.entries.entry(pid).and_modify(|entry| entry.mark = Some(mark));
            }
        }
    }

    /// Reads one process again.
    pub fn renew(&mut self, pid: u32) {
        self.read(pid, None);
    }

    fn read(&mut self, pid: u32, arrived: Option<Instant>) {
        let known = self.entries.remove(&pid);
        if let Some(stat) = self.system.stat(pid).filter(|stat| !stat.has_ended) {
            let known = known.filter(|known| known.started == stat.started);
            let (mark, arrived) = known.map_or((None, arrived), |known| (known.mark, known.arrived));
            self.entries.insert(
                pid,
                CensusEntry {
                    parent: stat.parent,
                    started: stat.started,
                    rss: stat.rss,
                    forked: stat.forked,
                    mark,
                    arrived,
                },
            );
        }
    }

    pub fn entries(&self) -> &BTreeMap<u32, CensusEntry> {
        &self.entries
    }

    /// The processes that are worth another look: up to `count` of the youngest, and `count` of
    /// the others in turn. Kernel threads, which have no memory, are left out of the turn.
    pub fn next_turn(&mut self, tick: Instant, count: usize) -> Vec<u32> {
        let is_young = |entry: &CensusEntry| {
            entry.arrived.is_some_and(|arrived| tick.duration_since(arrived) < NEW_PROCESS_AGE)
        };
        let young = self.entries.iter().rev().filter(|(_, entry)| is_young(entry)).take(count);
        let in_turn = self.entries.range(self.turn..).chain(self.entries.range(..self.turn));
        let in_turn = in_turn.filter(|(_, entry)| entry.rss.0 > 0).take(count);
        let mut pids: Vec<_> = young.chain(in_turn).map(|(pid, _)| *pid).collect();
        self.turn = pids.last().map_or(0, |pid| pid.wrapping_add(1));
        pids.sort_unstable();
        pids.dedup();
        pids
    }
}
