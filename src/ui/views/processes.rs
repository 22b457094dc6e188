//! Each job as a tree, with what its processes hold.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::app::{Mode, Order, process_rows};
use crate::model::text::{self, UNKNOWN};
use crate::model::{Bytes, Process, ProcessRow};
use crate::ui::canvas::{Canvas, last_row};
use crate::ui::widgets::table::{Column, Table, longest};
use crate::ui::words;

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let (theme, state) = (canvas.theme, canvas.state);
    let (rows, selected) = process_rows(state, canvas.tracked);
    let inner = canvas.panel(area, "Processes", theme.border);
    if rows.is_empty() {
        let why = match state.mode {
            _ if canvas.tracked.job.is_some() => "The job has no process running.",
            Mode::Local => "Nothing holds memory on these devices.",
            _ => "Telemetry holds no process list. Run stormlog-tui on the machine itself to see one.",
        };
        return super::nothing_listed(canvas, inner, "No processes", &[why]);
    }
    let on_devices = rows.iter().any(|row| !row.process.devices.is_empty());
    let order = if state.process_order == Order::DeviceMemory && !on_devices {
        Order::HostMemory
    } else {
        state.process_order
    };
    canvas.label(
        area,
        Line::styled("Processes", theme.strong),
        Line::styled(format!("by {}", order.name()), theme.muted),
    );
    let shown =
        Table { columns: columns(&rows, on_devices), rows: &rows, selected: Some(selected), active: true }
            .draw(canvas, inner);
    canvas.label(last_row(area), Line::styled(totals(&rows), theme.muted), shown);
}

fn columns<'c, 'r>(rows: &[ProcessRow<'r>], on_devices: bool) -> Vec<Column<'c, ProcessRow<'r>>> {
    fn known(canvas: &Canvas, text: Option<String>) -> Line<'static> {
        text.map_or(Line::styled(UNKNOWN, canvas.theme.muted), Line::from)
    }
    let size = |canvas: &Canvas, bytes: Option<Bytes>| known(canvas, bytes.map(|bytes| bytes.to_string()));
    let users = longest(rows.iter().filter_map(|row| row.process.user.as_deref()), 4, 10);
    let mut columns = vec![
        Column::figure("pid", 7, 0, |_, row: &ProcessRow| row.process.pid.to_string().into()),
        Column::text("user", users, 3, |canvas, row: &ProcessRow, _| known(canvas, row.process.user.clone())),
    ];
    if rows.iter().any(|row| row.process.rank.is_some()) {
        columns.push(Column::figure("rank", 4, 1, |_, row: &ProcessRow| {
            row.process.rank.map(|rank| rank.to_string()).unwrap_or_default().into()
        }));
    }
    if on_devices {
        let widest = longest(rows.iter().map(|row| devices(row.process)), 6, 12);
        columns.push(Column::text("device", widest, 1, |_, row: &ProcessRow, _| devices(row.process).into()));
        columns.push(Column::figure("on device", 9, 0, move |canvas, row: &ProcessRow| {
            if row.process.devices.is_empty() {
                Line::default()
            } else {
                size(canvas, row.process.device_memory())
            }
        }));
    }
    columns.extend([
        Column::figure("PSS", 9, 0, move |canvas, row: &ProcessRow| size(canvas, row.process.pss)),
        Column::figure("RSS", 9, if on_devices { 4 } else { 1 }, move |canvas, row: &ProcessRow| {
            size(canvas, row.process.rss)
        }),
        Column::figure("growth", 13, 2, |canvas, row: &ProcessRow| match row.process.growth {
            Some(0.0) => Line::styled("–", canvas.theme.muted),
            growth => known(canvas, growth.map(words::growth)),
        }),
        Column::text("command", 18, 0, command).growing_to(400),
    ]);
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

/// Shared pages count once in PSS. RSS counts them again for each worker, so it is a last resort.
fn totals(rows: &[ProcessRow]) -> String {
    let sum = |figure: fn(&Process) -> Option<Bytes>| {
        rows.iter().filter_map(|row| figure(row.process)).reduce(Bytes::saturating_add)
    };
    let partial = rows.iter().any(|row| row.process.pss.is_none() && row.process.rss.is_some());
    let pss = sum(|process| process.pss)
        .map(|bytes| format!("{}{bytes} PSS", if partial { "at least " } else { "" }));
    let parts = [
        Some(text::count(rows.len() as u64, "process")),
        sum(Process::device_memory).map(|bytes| format!("{bytes} on devices")),
        pss.or_else(|| sum(|process| process.rss).map(|bytes| format!("≈{bytes} RSS"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
