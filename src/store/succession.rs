//! Which series has taken the place of which.
//!
//! A later series of the same memory replaces an earlier one of the same run or job id. Series of
//! different jobs stand side by side. One that names neither gives way to any later one.

use foldhash::HashMap;

use crate::model::{SeriesKey, Timestamp};

/// A series' entries in [`Succession`]: under its memory alone, with its job id, and with its run.
#[derive(Clone, Copy, Debug)]
pub struct Lineage([usize; 3]);

#[derive(Debug, Default)]
pub struct Succession {
    entries: HashMap<SeriesKey, usize>,
    /// For each entry, when the latest of its series that have figures began.
    latest_starts: Vec<Timestamp>,
}

impl Succession {
    pub fn lineage(&mut self, key: &SeriesKey) -> Lineage {
        let any = SeriesKey { job_id: None, run: None, ..key.clone() };
        let by_job = SeriesKey { job_id: key.job_id.clone(), ..any.clone() };
        let by_run = SeriesKey { run: key.run.clone(), ..any.clone() };
        Lineage([any, by_job, by_run].map(|key| {
            *self.entries.entry(key).or_insert_with(|| {
                self.latest_starts.push(Timestamp(i64::MIN));
                self.latest_starts.len() - 1
            })
        }))
    }

    pub fn note_start(&mut self, Lineage(entries): Lineage, time: Timestamp) {
        for entry in entries {
            self.latest_starts[entry] = self.latest_starts[entry].max(time);
        }
    }

    /// When the latest series began that could replace one of this lineage.
    pub fn latest_start(&self, Lineage([any, by_job, by_run]): Lineage) -> Timestamp {
        let named = [by_job, by_run].into_iter().filter(|entry| *entry != any);
        named.map(|entry| self.latest_starts[entry]).max().unwrap_or(self.latest_starts[any])
    }
}
