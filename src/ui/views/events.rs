//! The retained events, newest first.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::shared::{ROOMY, ViewEntry};
use crate::app::{EventRow, List, Tab, View};
use crate::model::Event;
use crate::model::text::{self, count, grouped};
use crate::ui::canvas::{Canvas, inset, last_row, take_bottom, take_right, take_top};
use crate::ui::widgets::table::{ListTable, TableColumn, longest};
use crate::ui::widgets::{alerts, details, headline};

const DETAIL_HEIGHT: u16 = 15;

pub(super) const VIEW: ViewEntry = ViewEntry { tab: Tab::always(View::EVENTS, List::EVENTS), draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (theme, list, log) = (canvas.theme, &canvas.state.events, &canvas.tracked.log);
    if canvas.tracked.skipped_lines > 0 {
        let warning = headline::warning(canvas, area.width.saturating_sub(2), 1);
        canvas.lines(inset(take_top(&mut area, warning.len() as u16)), &warning);
    }
    if let Some(row) = list.rows.get(list.selected()).filter(|_| area.height >= ROOMY) {
        selected_event(canvas, take_bottom(&mut area, DETAIL_HEIGHT), &list.latest(row).event);
    }
    let inner = canvas.panel(area, "Events", theme.border);
    if list.rows.is_empty() {
        return super::shared::nothing_listed(
            canvas,
            inner,
            "No events",
            &["Samples, phases and alerts are listed here as they come."],
        );
    }
    let folding = if list.unfolded { "newest first" } else { "newest first, repeats grouped" };
    canvas.label(area, Line::styled("Events", theme.strong), Line::styled(folding, theme.muted));
    let event = |row: &EventRow| -> &Event { &list.latest(row).event };
    let nearby = || list.rows.iter().skip(list.selected().saturating_sub(100)).take(200).map(event);
    let columns = vec![
        TableColumn::text("time", 8, 0, |canvas, row, width| {
            let pattern = if width >= 12 { "%H:%M:%S%.3f" } else { "%H:%M:%S" };
            Line::styled(event(row).time.format(&canvas.theme.zone, pattern), canvas.theme.muted)
        })
        .growing_to(if area.width >= 120 { 12 } else { 8 }),
        TableColumn::text(
            "type",
            longest(nearby().map(|event| event.kind.name()), 6, 20) + 2,
            0,
            |canvas, row, _| alerts::kind(canvas, event(row)).into(),
        ),
        TableColumn::figure(
            "",
            longest(list.rows.iter().take(200).map(|row| grouped(row.count as u64)), 2, 9) + 1,
            0,
            |canvas, row: &EventRow| {
                Line::styled(
                    if row.count > 1 { format!("×{}", grouped(row.count as u64)) } else { String::new() },
                    canvas.theme.accent,
                )
            },
        ),
        TableColumn::text(
            "source",
            longest(nearby().map(|event| event.origin.subject()), 7, 20),
            1,
            |canvas, row: &EventRow, _| {
                if row.mixed {
                    Line::styled("several", canvas.theme.muted)
                } else {
                    event(row).origin.subject().into()
                }
            },
        ),
        TableColumn::figure("memory", 9, 2, |canvas, row| match event(row).reading.pressing() {
            Some(bytes) => bytes.to_string().into(),
            None => Line::styled(text::UNKNOWN, canvas.theme.muted),
        }),
        TableColumn::text("message", 34, 0, |canvas, row, _| message(canvas, event(row))).growing_to(400),
    ];
    let shown = ListTable { columns, rows: &list.rows, selected: Some(list.selected()), active: true }
        .draw(canvas, inner);
    let dropped = Some(log.dropped())
        .filter(|dropped| *dropped > 0)
        .map(|dropped| format!(" · {} older ones dropped", grouped(dropped)));
    canvas.label(
        last_row(area),
        Line::styled(count(list.matches() as u64, "event") + &dropped.unwrap_or_default(), theme.muted),
        shown,
    );
}

/// A driver's samples have no text of their own.
fn message(canvas: &Canvas, event: &Event) -> Line<'static> {
    match (event.context().filter(|context| !context.is_empty()), event.reading.pressing()) {
        (None, Some(bytes)) => {
            let limit = event.limit().map(|limit| format!(" of {limit}")).unwrap_or_default();
            Line::styled(format!("{} at {bytes}{limit}", event.origin.subject()), canvas.theme.muted)
        }
        (Some(context), _) if let Some(phase) = event.phase() => {
            context.replacen(&*phase.path, &crate::model::phase_label(&phase.path, None), 1).into()
        }
        (context, _) => context.unwrap_or_default().to_owned().into(),
    }
}

fn selected_event(canvas: &mut Canvas, mut area: Rect, event: &Event) {
    let half = area.width / 2;
    let metadata = details::metadata(canvas, event, half - 4);
    if half >= 60 && !metadata.is_empty() {
        super::shared::preview(canvas, take_right(&mut area, half), "Metadata", &metadata);
    }
    super::shared::preview(canvas, area, "Selected", &details::event(canvas, event, area.width - 4));
}
