//! Each job as a tree, with what its processes hold.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{Drawn, ROOMY};
use crate::app::{List, Mode, Order, Tab, View, process_rows};
use crate::model::text::{self, UNKNOWN};
use crate::model::{Bytes, Process, ProcessRow};
use crate::ui::canvas::{Canvas, last_row, take_bottom, take_right};
use crate::ui::widgets::table::{Column, Table, longest};
use crate::ui::widgets::{chart, details};
use crate::ui::words;

const DETAIL_HEIGHT: u16 = 13;

pub(super) const VIEW: Drawn = Drawn { tab: Tab::always(View::PROCESSES, List::PROCESSES), draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (theme, state) = (canvas.theme, canvas.state);
    let (rows, selected) = process_rows(state, canvas.tracked);
    if let Some(row) = rows.get(selected).filter(|_| area.height >= ROOMY) {
        let spare = area.height.saturating_sub(rows.len().min(100) as u16 + 3);
        let height = spare.clamp(DETAIL_HEIGHT, area.height / 2);
        selected_process(canvas, take_bottom(&mut area, height), row.process);
    }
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

/// The process in full, beside the chart of the device that it holds memory on.
fn selected_process(canvas: &mut Canvas, mut area: Rect, process: &Process) {
    let (state, tracked) = (canvas.state, canvas.tracked);
    let mut shown = state.roster.in_order.iter().map(|&id| tracked.store.series(id));
    let charted = match process.devices.first() {
        Some(device) => shown.find(|series| series.origin.device.label() == device.label),
        None => shown.find(|series| series.origin.device.is_host()),
    };
    if let Some(series) = charted.filter(|_| area.width >= 130) {
        let width = area.width * 3 / 5;
        chart::draw(canvas, take_right(&mut area, width), series, state.window(series, canvas.world), None);
    }
    super::preview(canvas, area, "Selected", &details::process(canvas, process, area.width - 4));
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
        columns.push(Column::figure("holds", 9, 0, move |canvas, row: &ProcessRow| {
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
