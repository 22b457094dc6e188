//! A chart's horizontal lines: the limit and the thresholds.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::plot::Plot;
use crate::app::Dialog;
use crate::model::{Bytes, Level};
use crate::store::Series;
use crate::ui::canvas::{Canvas, width};

pub struct Guide {
    pub bytes: Bytes,
    label: String,
    style: Style,
    pub is_edited: bool,
}

/// The levels, each in its colour only in the editor or once the `peak` has passed it. The edited one is last.
pub fn of(canvas: &Canvas, series: &Series, limit: Option<Bytes>, peak: f64) -> Vec<Guide> {
    let (theme, thresholds) = (canvas.theme, canvas.state.thresholds(canvas.tracked));
    let levels = thresholds.of(&series.origin);
    let editor = match &canvas.state.dialog {
        Some(Dialog::Thresholds(editor)) => Some(editor),
        _ => None,
    };
    let of_watchdog = |level: Option<Level>| level.filter(|_| thresholds.auto_cleanup || editor.is_some());
    let lines = [
        ("critical", Some(levels.critical), theme.critical),
        ("warning", Some(levels.warn), theme.warning),
        ("always clean up", of_watchdog(thresholds.max_memory), theme.muted),
        ("clean up", of_watchdog(thresholds.cleanup_at), theme.muted),
    ];
    let guide = |(name, level, style): (&str, Option<Level>, Style)| {
        let is_edited = editor.is_some_and(|editor| editor.level() == level);
        let bytes = level?.resolve(limit)?;
        let style = if editor.is_some() || peak > bytes.as_f64() { style } else { theme.muted };
        Some(Guide { bytes, label: format!(" {name} {} ", level?), style, is_edited })
    };
    let mut guides: Vec<_> = lines.into_iter().filter_map(guide).collect();
    guides.sort_by_key(|guide| guide.is_edited);
    guides
}

pub fn lines(canvas: &mut Canvas, plot: &Plot, guides: &[Guide]) {
    // Dashes take more bytes than a whole line, and the editor must be quick on a slow link.
    let step = if guides.iter().any(|guide| guide.is_edited) { 1 } else { 2 };
    for guide in guides {
        for x in (plot.area.left()..plot.area.right()).step_by(step) {
            plot.mark(canvas, x, guide.bytes.as_f64(), guide.style, guide.is_edited);
        }
    }
}

/// Each label sits on its line, where it hides no edge of the data.
pub fn labels(canvas: &mut Canvas, plot: &Plot, guides: &[Guide]) {
    let mut taken: Vec<(u16, u16)> = Vec::new();
    for guide in guides.iter().rev().filter(|guide| plot.contains(guide.bytes.as_f64())) {
        let (y, label) = (plot.row(guide.bytes.as_f64()), Line::styled(guide.label.as_str(), guide.style));
        let from = taken.iter().rfind(|(row, _)| *row == y).map_or(plot.area.x, |(_, end)| *end);
        let matters = guide.is_edited && from + width(&label) <= plot.area.right();
        if let Some(x) = plot.free_run(y, from, width(&label)).or(matters.then_some(from)) {
            taken.push((y, canvas.put(Rect::new(x, y, width(&label), 1), &label)));
        }
    }
}
