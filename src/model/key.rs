//! What tells one series from another.

use super::{Memory, Origin, RunId};

/// One memory of one rank of one run. The sessions that measured it share the key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub job_id: Option<String>,
    pub run: Option<RunId>,
    pub host: String,
    pub memory: Memory,
    pub rank: u32,
    /// For a card, the driver's index on its host, whatever the job calls it.
    pub device: i32,
}

impl SeriesKey {
    pub fn of(origin: &Origin) -> Self {
        Self {
            job_id: origin.identity.job_id.clone(),
            run: origin.run.clone(),
            host: origin.host.clone(),
            memory: origin.device.memory,
            rank: origin.identity.rank,
            device: origin.device.id,
        }
    }
}
