//! Processes: the columns of their tables, and the one that a device's row names.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::table::{ListTable, TableColumn, longest};
use crate::model::text::UNKNOWN;
use crate::model::{Bytes, DeviceUse, Memory, Process, ProcessRow};
use crate::store::Series;
use crate::ui::canvas::{Canvas, last_row};
use crate::ui::words;

/// The process that a series' row names.
#[derive(Clone, Copy)]
pub struct MainProcess<'a> {
    pub process: &'a Process,
    /// What it holds of that memory.
    pub bytes: Option<Bytes>,
    /// How many more are on the same card.
    pub others: usize,
}

/// A run's own process, else the one that holds the most.
pub fn main_process<'a>(canvas: &Canvas<'a, '_>, series: &Series) -> Option<MainProcess<'a>> {
    let (origin, all) = (&series.origin, canvas.state.processes(canvas.tracked));
    // The table of processes is of the present, and of one host.
    if canvas.state.timeline.cursor.is_some()
        || canvas.state.series_list.has_many_hosts
        || canvas.tracked.store.has_stopped(series)
    {
        return None;
    }
    let is_own = |process: &Process| origin.run.is_some() && i64::from(process.pid) == origin.pid;
    let is_whole_table =
        origin.run.is_none() || canvas.tracked.own_job().is_some() && origin.identity.world_size <= 1;
    let holding = |process: &'a Process| match origin.device.memory {
        Memory::Device => match process.devices.iter().find(|held| held.device_id == origin.device.id) {
            None => is_own(process).then_some((process, None)),
            Some(held) => Some((process, held.used)),
        },
        Memory::Cpu | Memory::Tree if is_whole_table || is_own(process) => {
            Some((process, process.pss.or(process.rss)))
        }
        _ => None,
    };
    let holders = || all.iter().filter_map(holding);
    let is_card = !origin.device.is_host();
    let (process, bytes) =
        holders().max_by_key(|(process, bytes)| (is_own(process) && bytes.is_some() && is_card, *bytes))?;
    let others =
        holders().filter(|(other, _)| is_card && other.pid != process.pid && !other.devices.is_empty());
    Some(MainProcess { process, bytes, others: others.count() })
}

/// A panel with a row for each process on each card, by card and then by size. Others follow.
pub fn panel(canvas: &mut Canvas, area: Rect) {
    let on_each_card = |process: &Process| {
        let on_one = |held: &DeviceUse| Process { devices: vec![held.clone()], ..process.clone() };
        process.devices.iter().map(on_one).collect::<Vec<_>>()
    };
    let all = canvas.state.processes(canvas.tracked);
    let split: Vec<_> =
        all.iter().filter(|process| process.devices.len() > 1).flat_map(on_each_card).collect();
    let listed = all.iter().filter(|process| process.devices.len() <= 1).chain(&split);
    let mut rows: Vec<_> = listed.map(|process| ProcessRow { process, branch: String::new() }).collect();
    rows.sort_by_key(|row| {
        let card = row.process.devices.first().map(|held| held.device_id);
        let size = row.process.device_memory().or(row.process.pss).or(row.process.rss);
        (card.is_none(), card, std::cmp::Reverse(size))
    });
    let on_devices = rows.iter().any(|row| !row.process.devices.is_empty());
    let inner = canvas.panel(area, "Processes", canvas.theme.border);
    let table = ListTable {
        columns: columns(&rows, on_devices, !on_devices),
        rows: &rows,
        selected: None,
        active: false,
    };
    let mut shown = table.draw(canvas, inner);
    if !shown.spans.is_empty() {
        shown.push_span("; press 3 for all");
    }
    canvas.label(last_row(area), Line::default(), shown);
}

/// How many rows [`panel`] has.
pub fn panel_rows(canvas: &Canvas) -> usize {
    canvas.state.processes(canvas.tracked).iter().map(|process| process.devices.len().max(1)).sum()
}

/// Its share of RAM, in which shared pages count once. Until that has been read, all that is resident.
fn in_ram(process: &Process) -> Option<String> {
    process.pss.map(|pss| pss.to_string()).or_else(|| Some(format!("≈{}", process.rss?)))
}

pub fn columns<'c, 'r>(
    rows: &[ProcessRow<'r>],
    on_devices: bool,
    with_growth: bool,
) -> Vec<TableColumn<'c, ProcessRow<'r>>> {
    fn known(canvas: &Canvas, text: Option<String>) -> Line<'static> {
        text.map_or(Line::styled(UNKNOWN, canvas.theme.muted), Line::from)
    }
    let size = |canvas: &Canvas, bytes: Option<Bytes>| known(canvas, bytes.map(|bytes| bytes.to_string()));
    let users = longest(rows.iter().filter_map(|row| row.process.user.as_deref()), 4, 10);
    let mut columns = vec![
        TableColumn::figure("pid", 7, 0, |_, row: &ProcessRow| row.process.pid.to_string().into()),
        TableColumn::text("user", users, 3, |canvas, row: &ProcessRow, _| {
            known(canvas, row.process.user.clone())
        }),
    ];
    if rows.iter().any(|row| row.process.rank.is_some()) {
        columns.push(TableColumn::figure("rank", 4, 1, |_, row: &ProcessRow| {
            row.process.rank.map(|rank| rank.to_string()).unwrap_or_default().into()
        }));
    }
    if on_devices {
        let widest = longest(rows.iter().map(|row| devices(row.process)), 6, 12);
        columns.push(TableColumn::text("device", widest, 1, |_, row: &ProcessRow, _| {
            devices(row.process).into()
        }));
        columns.push(TableColumn::figure("GPU memory", 9, 0, move |canvas, row: &ProcessRow| {
            if row.process.devices.is_empty() {
                Line::default()
            } else {
                size(canvas, row.process.device_memory())
            }
        }));
    }
    columns.push(TableColumn::figure("RAM", 9, 0, |canvas, row: &ProcessRow| {
        known(canvas, in_ram(row.process))
    }));
    if with_growth {
        columns.push(TableColumn::figure("growth", 11, 3, |canvas, row: &ProcessRow| {
            match row.process.growth {
                Some(0.0) => Line::styled("–", canvas.theme.muted),
                growth => known(canvas, growth.map(words::growth)),
            }
        }));
    }
    if rows.iter().any(|row| row.process.started_at.is_some()) {
        columns.push(TableColumn::figure("CPU", 5, 2, |canvas, row: &ProcessRow| {
            known(canvas, row.process.cpu_percent.map(|percent| format!("{percent} %")))
        }));
        columns.push(TableColumn::figure("running", 7, 4, |canvas, row: &ProcessRow| {
            known(canvas, row.process.started_at.map(|at| words::age(canvas.world.now.wall.since(at))))
        }));
    }
    columns.push(TableColumn::text("command", 18, 0, command).growing_to(400));
    columns
}

/// `cuda:0,1` for a process on two cards.
fn devices(process: &Process) -> String {
    let short = |(index, label): (usize, &str)| {
        if index == 0 { label } else { label.rsplit(':').next().unwrap_or(label) }.to_owned()
    };
    process
        .devices
        .iter()
        .map(|device| device.label.as_str())
        .enumerate()
        .map(short)
        .collect::<Vec<_>>()
        .join(",")
}

fn command(canvas: &Canvas, row: &ProcessRow, _: u16) -> Line<'static> {
    vec![Span::styled(row.branch.clone(), canvas.theme.border), canvas.command(row.process)].into()
}
