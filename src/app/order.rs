//! The orders of the Processes view.

use crate::model::{Bytes, Process};

/// What the tree is sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProcessOrder {
    #[default]
    DeviceMemory,
    HostMemory,
    Growth,
    Rank,
    Pid,
}

impl ProcessOrder {
    pub fn name(self) -> &'static str {
        match self {
            Self::DeviceMemory => "device memory",
            Self::HostMemory => "host memory",
            Self::Growth => "growth",
            Self::Rank => "rank",
            Self::Pid => "pid",
        }
    }

    pub(super) fn next(self) -> Self {
        [Self::HostMemory, Self::Growth, Self::Rank, Self::Pid, Self::DeviceMemory][self as usize]
    }

    /// Greater comes first.
    pub(super) fn weight(self, process: &Process) -> (i64, i64) {
        let size = |bytes: Option<Bytes>| bytes.map_or(-1, |bytes| bytes.0 as i64);
        let host = size(process.pss.or(process.rss));
        match self {
            Self::DeviceMemory => (size(process.device_memory()), host),
            Self::HostMemory => (host, 0),
            Self::Growth => (process.growth.map_or(i64::MIN, |growth| growth as i64), host),
            Self::Rank => (process.rank.map_or(i64::MIN, |rank| -i64::from(rank)), host),
            Self::Pid => (-i64::from(process.pid), 0),
        }
    }
}
