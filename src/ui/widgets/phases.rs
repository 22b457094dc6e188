//! Phases: a band under the chart, and a table.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::table::{ListTable, TableColumn, longest};
use crate::app::TimeRange;
use crate::model::text::{self, UNKNOWN};
use crate::model::{FindingKind, PhaseFigures, Timestamp, phase_label};
use crate::store::{PhaseTrack, Series};
use crate::ui::canvas::Canvas;

/// Whether the phases of `from..to` are wide enough to see. Else a band would show only chance.
fn is_legible(track: &PhaseTrack, (from, to): (Timestamp, Timestamp), cells: u16) -> bool {
    let (changes, stretch) = track.changes_between(from, to);
    // A run that ends early crowds its phases into a part of the row.
    let room = f64::from(cells) * stretch.div_duration_f64(to.since(from));
    changes <= 4 || changes as f64 <= room * 2.0 / 3.0
}

/// Whether the plot should give up a row. A low plot does only if there are phases to be seen.
pub fn has_band(canvas: &Canvas, series: &Series, window: TimeRange, plot: Rect) -> bool {
    let track = &canvas.tracked.store.session_of(series).phases;
    !track.paths().is_empty()
        && plot.height >= if is_legible(track, (window.from, window.to), plot.width) { 6 } else { 16 }
}

fn short(path: &str) -> &str {
    path.rsplit(" / ").next().unwrap_or(path)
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
    if !is_legible(&session.phases, (from, to), row.width) {
        let count = text::count(session.phases.paths().len() as u64, "phase");
        canvas.put(row, &Line::styled(format!("{count}: + zooms in, p lists them"), theme.muted));
        return;
    }
    let until = session.span.map_or(until, |(_, last)| last.min(until));
    let middle =
        |cell: u16| from.plus(to.since(from).mul_f64((f64::from(cell) + 0.5) / f64::from(row.width)));
    let phase =
        |cell: u16| Some(middle(cell)).filter(|time| *time <= until).and_then(|time| session.phases.at(time));
    let mut x = row.x;
    for run in (0..row.width).map(phase).collect::<Vec<_>>().chunk_by(|a, b| a == b) {
        let area = Rect { x, width: run.len() as u16, ..row };
        x = area.right();
        let Some((path, number)) = run[0] else { continue };
        // A stretch holds as much of its name as fits, apart from the next. Where there is no
        // colour to tell neighbours by, every other phase is drawn plain.
        let name: String = short(&phase_label(path, None)).chars().take((run.len() - 1).max(1)).collect();
        let is_plain = theme.nth(number).fg.is_none() && number % 2 == 1;
        let style = if is_plain { theme.nth(number).underlined() } else { theme.nth(number).reversed() };
        (area.x..area.right()).for_each(|x| canvas.set(x, row.y, ' ', style));
        canvas.centre(area, &[Line::styled(name, style)]);
    }
}

/// The width that [`table`] needs.
pub fn table_width(phases: &[PhaseFigures]) -> u16 {
    longest(phases.iter().map(|phase| &*phase.path), 10, 48) + 40
}

/// Each phase's count, time, peak and kept growth. Says which rows it shows, if not all.
pub fn table(canvas: &mut Canvas, area: Rect, phases: &[PhaseFigures]) -> Line<'static> {
    let leaking = |canvas: &Canvas, phase: &PhaseFigures| {
        let blamed = canvas
            .tracked
            .analysis
            .findings()
            .iter()
            .filter(|finding| Some(finding.series) == canvas.state.series_list.focus());
        blamed
            .filter(|finding| finding.kind == FindingKind::Leak)
            .any(|finding| finding.phase.as_deref() == Some(&phase.path))
    };
    let columns = vec![
        TableColumn::text("phase", 10, 0, |_, phase: &PhaseFigures, _| {
            phase_label(&phase.path, None).into_owned().into()
        })
        .growing_to(400),
        TableColumn::figure("count", 7, 2, |_, phase: &PhaseFigures| text::grouped(phase.count).into()),
        TableColumn::figure("time", 10, 1, |_, phase: &PhaseFigures| text::span(phase.time).into()),
        TableColumn::figure("peak", 9, 0, |_, phase: &PhaseFigures| text::size(phase.peak).into()),
        TableColumn::figure("growth", 10, 0, move |canvas, phase: &PhaseFigures| match phase.kept_bytes {
            Some(kept) if leaking(canvas, phase) => {
                Line::styled(text::signed(kept), canvas.theme.warning.bold())
            }
            Some(kept) => text::signed(kept).into(),
            None => Line::styled(UNKNOWN, canvas.theme.muted),
        }),
    ];
    ListTable { columns, rows: phases, selected: None, active: false }.draw(canvas, area)
}
