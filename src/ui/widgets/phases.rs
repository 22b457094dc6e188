//! Phases: a band under the chart, and a table.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::table::{Column, Table, longest};
use crate::app::Window;
use crate::model::text::{self, UNKNOWN};
use crate::model::{PhaseFigures, Timestamp};
use crate::store::Series;
use crate::ui::canvas::{Canvas, width};
use crate::ui::words;

/// With more changes than this for each cell, the band would show chance rather than phases.
const DENSEST: usize = 2;

/// Whether the plot should give up a row. A low plot does only if there are phases to be seen.
pub fn has_band(canvas: &Canvas, series: &Series, window: Window, plot: Rect) -> bool {
    let track = &canvas.tracked.store.session_of(series).phases;
    let legible = track.changes_between(window.from, window.to) <= DENSEST * usize::from(plot.width);
    !track.is_empty() && plot.height >= if legible { 6 } else { 12 }
}

/// Draws the phases of `from..to` on `row`, as far as `until`.
pub fn band(
    canvas: &mut Canvas,
    row: Rect,
    series: &Series,
    (from, to): (Timestamp, Timestamp),
    until: Timestamp,
) {
    let (theme, session) = (canvas.theme, canvas.tracked.store.session_of(series));
    if row.is_empty() {
        return;
    }
    if session.phases.changes_between(from, to) > DENSEST * usize::from(row.width) {
        canvas.rule(row, ['─', '─'], theme.border);
        return canvas.centre(row, &[Line::styled(" + zooms in on the phases ", theme.muted)]);
    }
    let until = session.span.map_or(until, |(_, last)| last.min(until));
    let middle =
        |cell: u16| from.plus(to.since(from).mul_f64((f64::from(cell) + 0.5) / f64::from(row.width)));
    let cells: Vec<_> = (0..row.width)
        .map(|cell| Some(middle(cell)).filter(|time| *time <= until).and_then(|time| session.phases.at(time)))
        .collect();
    let mut x = row.x;
    for run in cells.chunk_by(|a, b| a == b) {
        let area = Rect { x, width: run.len() as u16, ..row };
        x = area.right();
        let Some((path, number)) = run[0] else { continue };
        let (style, name) = (theme.nth(number), path.rsplit(" / ").next().unwrap_or_default());
        // Each stretch begins with its name, or as much of it as fits, so colour is not needed.
        let fits = width(&name.into()) < area.width;
        let label: String =
            name.chars().take(if fits { usize::MAX } else { run.len().div_ceil(2) }).collect();
        (area.x..area.right()).for_each(|x| canvas.set(x, row.y, '━', style));
        canvas.put(area, &Line::styled(label, style));
    }
}

/// Each phase's count, time, peak and kept growth.
pub fn table(canvas: &mut Canvas, area: Rect, phases: &[PhaseFigures]) {
    let leaking = |canvas: &Canvas, phase: &PhaseFigures| {
        let blamed = canvas
            .tracked
            .analyst
            .findings()
            .iter()
            .filter(|finding| Some(finding.series) == canvas.state.roster.focus());
        blamed
            .filter(|finding| finding.bytes_per_s.is_some())
            .any(|finding| finding.phase.as_deref() == Some(&phase.path))
    };
    let columns = vec![
        Column::text("phase", 10, 0, |_, phase: &PhaseFigures, _| phase.path.to_string().into())
            .growing_to(longest(phases.iter().map(|phase| &*phase.path), 10, 48)),
        Column::figure("count", 7, 2, |_, phase: &PhaseFigures| text::grouped(phase.count).into()),
        Column::figure("time", 10, 1, |_, phase: &PhaseFigures| text::span(phase.time).into()),
        Column::figure("peak", 9, 0, |_, phase: &PhaseFigures| text::size(phase.peak).into()),
        Column::figure("kept", 10, 0, move |canvas, phase: &PhaseFigures| match phase.kept_bytes {
            Some(kept) if leaking(canvas, phase) => {
                Line::styled(words::signed(kept), canvas.theme.warning.bold())
            }
            Some(kept) => words::signed(kept).into(),
            None => Line::styled(UNKNOWN, canvas.theme.muted),
        }),
    ];
    Table { columns, rows: phases, selected: None, active: false }.draw(canvas, area);
}
