//! Each job as a tree, with what its processes hold.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::shared::{ROOMY, ViewEntry};
use crate::app::{List, Mode, ProcessOrder, Tab, View, process_rows};
use crate::model::{Bytes, Process, ProcessRow, text};
use crate::ui::canvas::{Canvas, last_row, take_bottom, take_right};
use crate::ui::widgets::table::ListTable;
use crate::ui::widgets::{chart, details, processes};

const DETAIL_HEIGHT: u16 = 13;

pub(super) const VIEW: ViewEntry = ViewEntry { tab: Tab::always(View::PROCESSES, List::PROCESSES), draw };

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
            _ if canvas.tracked.own_job().is_some() => "The job has no process running.",
            Mode::Local => "Nothing holds memory on these devices.",
            _ => "Telemetry holds no process list. Run stormlog-tui on the machine itself to see one.",
        };
        return super::shared::nothing_listed(canvas, inner, "No processes", &[why]);
    }
    let on_devices = rows.iter().any(|row| !row.process.devices.is_empty());
    let order = if state.process_order == ProcessOrder::DeviceMemory && !on_devices {
        ProcessOrder::HostMemory
    } else {
        state.process_order
    };
    canvas.label(
        area,
        Line::styled("Processes", theme.strong),
        Line::styled(format!("by {}", order.name()), theme.muted),
    );
    let shown = ListTable {
        columns: processes::columns(&rows, on_devices, true),
        rows: &rows,
        selected: Some(selected),
        active: true,
    }
    .draw(canvas, inner);
    canvas.label(last_row(area), Line::styled(totals(&rows), theme.muted), shown);
}

/// The process in full, beside the chart of the device that it holds memory on.
fn selected_process(canvas: &mut Canvas, mut area: Rect, process: &Process) {
    let (state, tracked) = (canvas.state, canvas.tracked);
    let mut shown = state.series_list.in_order.iter().map(|&id| tracked.store.series(id));
    let charted = match process.devices.first() {
        Some(device) => shown.find(|series| series.origin.device.label() == device.label),
        None => shown.find(|series| series.origin.device.is_host()),
    };
    if let Some(series) = charted.filter(|_| area.width >= 130) {
        let width = area.width * 3 / 5;
        chart::draw(canvas, take_right(&mut area, width), series, state.window(series, canvas.world), None);
    }
    super::shared::preview(canvas, area, "Selected", &details::process(canvas, process, area.width - 4));
}

/// Shared pages count once in PSS. RSS counts them again for each worker, so it is a last resort.
fn totals(rows: &[ProcessRow]) -> String {
    let sum = |figure: fn(&Process) -> Option<Bytes>| {
        rows.iter().filter_map(|row| figure(row.process)).reduce(Bytes::saturating_add)
    };
    let partial = rows.iter().any(|row| row.process.pss.is_none() && row.process.rss.is_some());
    let pss = sum(|process| process.pss)
        .map(|bytes| format!("{}{bytes} of RAM", if partial { "at least " } else { "" }));
    let parts = [
        Some(text::count(rows.len() as u64, "process")),
        sum(Process::device_memory).map(|bytes| format!("{bytes} on devices")),
        pss.or_else(|| sum(|process| process.rss).map(|bytes| format!("≈{bytes} of RAM"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
