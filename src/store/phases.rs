//! Which phase a session was in at any moment.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::bounded::push_bounded;
use crate::model::{PhaseMark, Timestamp};

/// Phases whose exits were lost must not pile up.
const MAX_OPEN: usize = 64;
/// Names that hold a step number would grow without end. Later ones show as no phase.
const MAX_PATHS: usize = 4096;
const INSTANT: std::time::Duration = std::time::Duration::from_micros(500);

/// The innermost open phase over time, as far back as the budget allows.
#[derive(Debug, Default)]
pub struct PhaseTrack {
    paths: Vec<Arc<str>>,
    by_path: HashMap<Arc<str>, u32>,
    /// Scope and path of the phases not yet left, in the order of entry.
    open: Vec<(u64, Option<u32>)>,
    changes: VecDeque<(Timestamp, Option<u32>)>,
    room: usize,
}

impl PhaseTrack {
    /// The innermost phase that is still open.
    pub fn innermost(&self) -> Option<&Arc<str>> {
        self.open.last()?.1.map(|path| &self.paths[path as usize])
    }

    /// The phase at `time`, and its number in the order of first appearance.
    pub fn at(&self, time: Timestamp) -> Option<(&Arc<str>, usize)> {
        let path = self.changes[self.changes_until(time).checked_sub(1)?].1? as usize;
        Some((&self.paths[path], path))
    }

    /// How many changes of phase are kept for `from..=to`, and the time from the first to the last.
    pub fn changes_between(&self, from: Timestamp, to: Timestamp) -> (usize, std::time::Duration) {
        let (first, end) = (self.changes_until(from), self.changes_until(to));
        if end <= first {
            return (0, std::time::Duration::ZERO);
        }
        (end - first, self.changes[end - 1].0.since(self.changes[first].0))
    }

    /// Every phase, in the order of first appearance.
    pub fn paths(&self) -> &[Arc<str>] {
        &self.paths
    }

    pub(super) fn set_budget(&mut self, budget: usize) {
        self.room = (budget / size_of::<(Timestamp, Option<u32>)>()).max(16);
        self.changes.drain(..self.changes.len().saturating_sub(self.room));
        self.changes.shrink_to(self.room);
    }

    pub(super) fn record(&mut self, time: Timestamp, entering: bool, mark: &PhaseMark) {
        if entering {
            if self.open.len() == MAX_OPEN {
                self.open.remove(0);
            }
            let path = self.number(&mark.path);
            self.open.push((mark.scope, path));
        } else if let Some(index) = self.open.iter().rposition(|(scope, _)| *scope == mark.scope) {
            self.open.remove(index);
        }
        // The instant between one phase and the next is no stretch of its own. And after the clock
        // was set back, the changes that now lie in the future make way.
        while self.changes.back().is_some_and(|(last, _)| last.plus(INSTANT) > time) {
            self.changes.pop_back();
        }
        push_bounded(&mut self.changes, (time, self.open.last().and_then(|open| open.1)), self.room);
    }

    #[cfg(any(test, feature = "internals"))]
    pub(super) fn footprint(&self) -> usize {
        self.changes.capacity() * size_of::<(Timestamp, Option<u32>)>()
    }

    fn changes_until(&self, time: Timestamp) -> usize {
        self.changes.partition_point(|(changed, _)| *changed <= time)
    }

    fn number(&mut self, path: &Arc<str>) -> Option<u32> {
        // Most jobs have a handful of phases, for which a scan beats hashing.
        if let Some(early) = self.paths.iter().take(16).position(|known| known == path) {
            return Some(early as u32);
        }
        if !self.by_path.contains_key(path) && self.paths.len() < MAX_PATHS {
            self.by_path.insert(Arc::clone(path), self.paths.len() as u32);
            self.paths.push(Arc::clone(path));
        }
        self.by_path.get(path).copied()
    }
}
