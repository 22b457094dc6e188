//! The threshold editor. The chart stays in view, and its lines follow each key.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::analysis::would_fire;
use crate::app::{ClickTarget, Editor, FIELDS};
use crate::model::text::{self, count};
use crate::ui::canvas::{Canvas, hanging, take_bottom, take_left, take_top};

pub const HEIGHT: u16 = 8;
const ROWS: u16 = 4;
const LABEL: usize = 16;
const COLUMN: u16 = 38;

pub fn draw(canvas: &mut Canvas, area: Rect, editor: &Editor) {
    let theme = canvas.theme;
    let mut inner = canvas.panel(area, Line::default(), theme.accent);
    scope(canvas, area, editor);
    let message = take_bottom(&mut inner, HEIGHT - 2 - ROWS);
    take_top(&mut inner, u16::from(area.height > HEIGHT + 1));
    // Too narrow for two columns, it shows the one with the caret.
    let columns = if inner.width >= 60 {
        0..2
    } else {
        usize::from(editor.field >= ROWS.into())..usize::from(editor.field >= ROWS.into()) + 1
    };
    let width = (inner.width / columns.len() as u16).min(COLUMN);
    for column in columns {
        let mut area = take_left(&mut inner, width);
        for index in (column * usize::from(ROWS)..).take(ROWS.into()) {
            let row = take_top(&mut area, 1);
            canvas.put(row, &field(canvas, editor, index));
            canvas.hit(row, ClickTarget::Field(index));
        }
    }
    let lines = if let Some((index, why)) = &editor.error {
        hanging(
            Span::styled("✕ ", theme.critical.bold()),
            &format!("{}: {why}", FIELDS[*index].label),
            theme.strong,
            message.width,
        )
    } else {
        let meaning = FIELDS
            .get(editor.field)
            .map_or("arrows choose between all devices and the one on the chart", |field| field.meaning);
        vec![effect(canvas, editor).unwrap_or_default().into(), Line::styled(meaning, theme.muted)]
    };
    canvas.lines(message, &lines);
}

/// The last stop of `Tab`, set into the frame.
fn scope(canvas: &mut Canvas, area: Rect, editor: &Editor) {
    let (theme, focus) = (canvas.theme, canvas.state.focus(canvas.tracked));
    let devices = focus
        .filter(|_| editor.for_one)
        .map_or_else(|| "all devices".to_owned(), |series| format!("{} alone", series.origin.subject()));
    let style = if editor.field == FIELDS.len() { theme.accent.bold().reversed() } else { theme.strong };
    let title =
        vec![Span::styled("Thresholds for ", theme.strong), Span::styled(format!("◂ {devices} ▸"), style)];
    canvas.label(area, title.into(), Line::default());
    canvas.hit(Rect { height: 1, ..area }, ClickTarget::Field(FIELDS.len()));
}

fn field(canvas: &Canvas, editor: &Editor, index: usize) -> Line<'static> {
    let (theme, entry, active) = (canvas.theme, &editor.entries[index], editor.field == index);
    let wrong = editor.error.as_ref().is_some_and(|(field, _)| *field == index);
    let ink = if wrong { theme.critical } else { theme.accent };
    let marker = Span::styled(
        if wrong {
            "✕ "
        } else if active {
            "▸ "
        } else {
            "  "
        },
        ink.bold(),
    );
    let label = Span::styled(
        format!("{:<LABEL$}", FIELDS[index].label),
        if active { theme.strong } else { theme.muted },
    );
    let mut spans = vec![marker, label];
    match active {
        // Reversed like a selection, since typing replaces it.
        true if editor.untouched && !entry.is_empty() => {
            spans.push(Span::styled(entry.clone(), ink.bold().reversed()));
        }
        true => spans.extend([Span::styled(entry.clone(), theme.strong), Span::styled(" ", ink.reversed())]),
        false => spans.push(Span::styled(entry.clone(), Style::new())),
    }
    if entry.is_empty() {
        spans.push(Span::styled(FIELDS[index].if_empty, theme.muted));
    }
    spans.into()
}

/// What the level under the caret comes to on the charted device, and how often it would have fired.
fn effect(canvas: &Canvas, editor: &Editor) -> Option<String> {
    let (series, level) = (canvas.state.focus(canvas.tracked)?, editor.level()?);
    let (subject, window) = (series.origin.subject(), canvas.state.window(series, canvas.world));
    let limit = series.latest?.limit;
    let Some(times) = would_fire(series, level, window.from, window.to) else {
        return Some(format!("{subject} has no known limit, so a share never fires: give a size"));
    };
    let place = match level {
        crate::model::Level::Percent(_) => text::size(level.resolve(limit)),
        crate::model::Level::Size(size) => {
            limit.map_or_else(|| size.to_string(), |limit| text::percent(size.share_of(limit)))
        }
    };
    Some(format!(
        "{place} on {subject}: would have fired {} in the visible history",
        count(times as u64, "time")
    ))
}
