//! Processes in the order of their family tree.

use std::collections::{HashMap, HashSet};

use super::Process;

/// Greater comes first among siblings.
type Weigh<'w> = &'w dyn Fn(&Process) -> (i64, i64);

pub struct ProcessRow<'a> {
    pub process: &'a Process,
    /// The tree's lines before its name.
    pub branch: String,
}

impl Process {
    /// Each process under its parent, if that is among them. Equal weights are in the order of pids.
    pub fn tree<'a>(processes: &[&'a Self], weigh: Weigh) -> Vec<ProcessRow<'a>> {
        let pids: HashSet<_> = processes.iter().map(|process| process.pid).collect();
        let mut children: HashMap<Option<u32>, Vec<&Self>> = HashMap::new();
        for &process in processes {
            let parent = process.parent.filter(|parent| *parent != process.pid && pids.contains(parent));
            children.entry(parent).or_default().push(process);
        }
        branches(None, &mut children, weigh).1
    }
}

/// The rows under `parent`, and the greatest weight among them: a job is as large as its largest.
fn branches<'a>(
    parent: Option<u32>,
    children: &mut HashMap<Option<u32>, Vec<&'a Process>>,
    weigh: Weigh,
) -> (Option<(i64, i64)>, Vec<ProcessRow<'a>>) {
    let own = children.remove(&parent).unwrap_or_default();
    let subtree = |process: &'a Process| {
        let (weight, below) = branches(Some(process.pid), children, weigh);
        (weight.max(Some(weigh(process))), process, below)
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
