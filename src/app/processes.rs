//! The Processes view's tree.

use super::{State, View};
use crate::model::{Bytes, Process, ProcessRow};
use crate::session::Tracked;

/// What the tree is sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    DeviceMemory,
    HostMemory,
    Growth,
    Rank,
    Pid,
}

impl Order {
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
    fn weight(self, process: &Process) -> (i64, i64) {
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

/// The processes that pass the filter, each under its parent, and which row is selected.
pub fn process_rows<'a>(state: &'a State, tracked: &'a Tracked) -> (Vec<ProcessRow<'a>>, usize) {
    let filter = state.filter(View::PROCESSES);
    let shown: Vec<_> =
        state.processes(tracked).iter().filter(|process| filter.admits(|| describe(process))).collect();
    let rows = Process::tree(&shown, &|process| state.process_order.weight(process));
    let selected = rows.iter().position(|row| Some(row.process.pid) == state.process).unwrap_or(0);
    (rows, selected)
}

fn describe(process: &Process) -> String {
    let texts = [&process.user, &process.name, &process.command].into_iter().flatten().cloned();
    let devices = process.devices.iter().map(|device| device.label.clone());
    let words = texts.chain(devices).chain(process.rank.map(|rank| format!("rank {rank}")));
    words.fold(process.pid.to_string(), |all, word| all + " " + &word)
}
