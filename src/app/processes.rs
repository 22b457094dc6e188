//! The Processes view's tree.

use std::collections::{HashMap, HashSet};

use super::{State, View};
use crate::model::{Bytes, Process};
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

pub struct ProcessRow<'a> {
    pub process: &'a Process,
    /// The tree's lines before its name.
    pub branch: String,
}

/// The processes that pass the filter, each under its parent, and which row is selected.
pub fn process_rows<'a>(state: &'a State, tracked: &'a Tracked) -> (Vec<ProcessRow<'a>>, usize) {
    let filter = state.filter(View::Processes);
    let shown: Vec<_> =
        state.processes(tracked).iter().filter(|process| filter.admits(|| describe(process))).collect();
    let pids: HashSet<_> = shown.iter().map(|process| process.pid).collect();
    let mut children: HashMap<Option<u32>, Vec<&Process>> = HashMap::new();
    for process in shown {
        children
            .entry(process.parent.filter(|parent| *parent != process.pid && pids.contains(parent)))
            .or_default()
            .push(process);
    }
    let (_, rows) = branches(None, &mut children, state.process_order);
    let selected = rows.iter().position(|row| Some(row.process.pid) == state.process).unwrap_or(0);
    (rows, selected)
}

/// The rows under `parent`, and the greatest weight among them: a job is as large as its largest.
fn branches<'a>(
    parent: Option<u32>,
    children: &mut HashMap<Option<u32>, Vec<&'a Process>>,
    order: Order,
) -> (Option<(i64, i64)>, Vec<ProcessRow<'a>>) {
    let own = children.remove(&parent).unwrap_or_default();
    let subtree = |process: &'a Process| {
        let (weight, below) = branches(Some(process.pid), children, order);
        (weight.max(Some(order.weight(process))), process, below)
    };
    let mut subtrees: Vec<_> = own.into_iter().map(subtree).collect();
    subtrees.sort_by_key(|(weight, process, _)| (std::cmp::Reverse(*weight), process.pid));
    let (heaviest, count) = (subtrees.first().and_then(|first| first.0), subtrees.len());
    let mut rows = Vec::new();
    for (index, (_, process, below)) in subtrees.into_iter().enumerate() {
        let (fork, stem) = match parent {
            None => ("", ""),
            Some(_) if index + 1 == count => ("└ ", "  "),
            Some(_) => ("├ ", "│ "),
        };
        rows.push(ProcessRow { process, branch: fork.to_owned() });
        rows.extend(
            below.into_iter().map(|row| ProcessRow { branch: format!("{stem}{}", row.branch), ..row }),
        );
    }
    (heaviest, rows)
}

fn describe(process: &Process) -> String {
    let texts = [&process.user, &process.name, &process.command].into_iter().flatten().cloned();
    let devices = process.devices.iter().map(|device| device.label.clone());
    let words = texts.chain(devices).chain(process.rank.map(|rank| format!("rank {rank}")));
    words.fold(process.pid.to_string(), |all, word| all + " " + &word)
}
