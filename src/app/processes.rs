//! The Processes view's tree.

use super::{State, View};
use crate::model::{Process, ProcessRow};
use crate::session::Tracked;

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
