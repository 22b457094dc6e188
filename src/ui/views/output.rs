//! What the job has printed.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::shared::ViewEntry;
use crate::app::{List, Tab, View};
use crate::model::text::wrap;
use crate::ui::canvas::{Canvas, inset, last_row, take_top};
use crate::ui::widgets::headline;

/// One endless line must not push out all the others.
const ROWS_OF_A_LINE: usize = 20;

pub(super) const VIEW: ViewEntry = ViewEntry {
    tab: Tab { view: View::OUTPUT, list: List::OUTPUT, is_offered: |_, tracked| tracked.job.is_some() },
    draw,
};

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (theme, state, tracked) = (canvas.theme, canvas.state, canvas.tracked);
    let command = tracked.job.as_ref().map_or("Output", |job| &job.command);
    // A loss of output is among the warnings.
    if headline::has_warnings(canvas) {
        let warning = headline::warning(canvas, inset(area).width, 2);
        canvas.lines(inset(take_top(&mut area, warning.len() as u16)), &warning);
    }
    let inner = canvas.panel(area, command.to_owned(), theme.border);
    let open_line = tracked.job.as_ref().map(|job| &job.open_line).filter(|line| !line.is_empty());
    let all: Vec<&String> = state.frozen.as_ref().map_or_else(
        || tracked.output.iter().chain(open_line).collect(),
        |frozen| frozen.output.iter().collect(),
    );
    let lines: Vec<_> =
        all.into_iter().filter(|line| state.filter(View::OUTPUT).admits(|| (*line).clone())).collect();
    if lines.is_empty() {
        return super::shared::nothing_listed(
            canvas,
            inner,
            "No output",
            &["What the job prints appears here. Under --headless or inspect it keeps its own streams."],
        );
    }
    (canvas.hits.page, canvas.hits.scrollable) = (inner.height.into(), lines.len() - 1);
    let below = state.output_scroll.min(lines.len() - 1);
    let rows = lines
        .iter()
        .rev()
        .skip(below)
        .flat_map(|line| wrap(line, inner.width.into()).into_iter().take(ROWS_OF_A_LINE).rev());
    let mut rows: Vec<_> = rows.take(inner.height.into()).map(Line::from).collect();
    rows.reverse();
    canvas.lines(inner, &rows);
    if below > 0 {
        canvas.label(
            last_row(area),
            Line::default(),
            Line::styled(format!("{below} more below; End follows"), theme.muted),
        );
    }
}
