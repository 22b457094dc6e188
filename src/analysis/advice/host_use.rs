//! How the host's memory is shared between the job and other programs.

use std::time::Duration;

use super::evidence::Evidence;
use crate::model::{Bytes, Memory, NonProcess};
use crate::store::Series;

/// The host and the job are not read at the same instant, so both are taken over this stretch.
const STRETCH: Duration = Duration::from_secs(1);

impl Evidence<'_> {
    /// What each rank's processes held, or the whole job's if it has no ranks.
    pub fn process_trees(&self) -> Vec<Bytes> {
        self.trees(false).collect()
    }

    /// What the job held, and the least that other programs did, if those took half of the limit.
    pub fn job_and_others(&self) -> Option<(Bytes, Bytes)> {
        if self.series.origin.device.memory != Memory::Host || self.series.is_a_jobs_own_limit() {
            return None;
        }
        let ranks = self.trees(false).reduce(Bytes::saturating_add);
        let job = ranks.max(self.trees(true).max())?;
        let used = self.range(self.series)?.0.max(self.held_afterwards().unwrap_or(Bytes(0)));
        let no_process = self.series.extras.non_process.map_or(Bytes(0), |held| held.bytes);
        let others = used.saturating_sub(job).saturating_sub(no_process);
        (others.0 >= self.limit()?.0 / 2).then_some((job, others))
    }

    /// What holds a quarter or more of the memory in use, and is no process.
    pub fn non_process(&self) -> Option<NonProcess> {
        let is_whole = matches!(self.series.origin.device.memory, Memory::Host | Memory::Cpu);
        let used = self.sample?.pressing().filter(|_| is_whole)?;
        self.series.extras.non_process.filter(|held| (used.0 / 4..=used.0).contains(&held.bytes.0))
    }

    /// A launcher's tree overlaps those of its ranks, so the two are never added up.
    fn trees(&self, of_launchers: bool) -> impl Iterator<Item = Bytes> {
        let is_wanted = move |other: &&Series| {
            other.origin.device.memory == Memory::Tree
                && other.origin.host == self.series.origin.host
                && self.store.is_launcher(other) == of_launchers
        };
        self.store.all().iter().filter(is_wanted).filter_map(|tree| Some(self.range(tree)?.1))
    }

    /// The least that the host held in the stretch after the sample, which may be the first of a plateau.
    fn held_afterwards(&self) -> Option<Bytes> {
        let from = self.sample.filter(|_| self.failure.is_none())?.time;
        let to = Some(from.plus(STRETCH)).filter(|to| *to <= self.series.last_event)?;
        Some(self.series.history.columns(from, to, 1).pop()??.pressing()?.low)
    }

    /// The least and the most that a series held around the sample.
    fn range(&self, series: &Series) -> Option<(Bytes, Bytes)> {
        let time = self.sample.map_or(self.time, |sample| sample.time);
        let from = time.minus(STRETCH + series.interval());
        let to = time.max(self.time).plus(series.interval() / 2);
        let to = if series.id == self.series.id { time } else { to };
        let extent = series.history.columns(from, to, 1).pop()??.pressing()?;
        Some((extent.low, extent.high))
    }
}
