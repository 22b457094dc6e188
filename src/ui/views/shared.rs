//! What the views have in common.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::app::Tab;
use crate::model::SourceState;
use crate::ui::canvas::{Canvas, last_row};

/// From this height on, a view has room for more panels.
pub const ROOMY: u16 = 32;

/// A tab, and how to draw it.
pub struct ViewEntry {
    pub tab: Tab,
    pub draw: fn(&mut Canvas, Rect),
}

/// Explains an empty list: by the filter if there is one, else in the view's own words.
pub fn nothing_listed(canvas: &mut Canvas, area: Rect, title: &str, details: &[&str]) {
    match canvas.state.filter(canvas.state.view) {
        filter if filter.is_empty() => canvas.explain(area, title, details),
        filter => {
            canvas.explain(area, &format!("Nothing matches {}", filter.text()), &["Esc clears the filter."]);
        }
    }
}

/// Explains why there is no series to chart.
pub fn no_series(canvas: &mut Canvas, area: Rect) {
    let tracked = canvas.tracked;
    let awaited = tracked.sources.values().find_map(|source| match &source.state {
        SourceState::Waiting(what) => Some(what.as_str()),
        _ => None,
    });
    let mut details = tracked.warnings();
    details.truncate(4);
    details.extend(tracked.job.as_ref().and_then(|job| job.note.clone()));
    let title = match awaited {
        _ if tracked.loading().is_some() => "Loading…".to_owned(),
        _ if !tracked.is_settled() => "Taking the first sample…".to_owned(),
        _ if tracked.store.events() > 0 => {
            details.push("The events hold no measured memory. View 4 lists them.".to_owned());
            "No memory figures".to_owned()
        }
        Some(what) => {
            details.push(
                "The chart appears with the first record. To look around meanwhile: stormlog-tui --demo"
                    .to_owned(),
            );
            what.get(..1).map_or_else(|| what.to_owned(), |first| first.to_uppercase() + &what[1..])
        }
        None if tracked.has_ended() => "Nothing was recorded".to_owned(),
        None => "Waiting for the first record".to_owned(),
    };
    let inner = canvas.panel(area, canvas.state.view.0, canvas.theme.border);
    nothing_listed(canvas, inner, &title, &details.iter().map(String::as_str).collect::<Vec<_>>());
}

/// A panel with as much of the selected row's detail as fits.
pub fn preview(canvas: &mut Canvas, area: Rect, title: &str, lines: &[Line]) {
    let inner = canvas.panel(area, title, canvas.theme.border);
    canvas.lines(inner, lines);
    if lines.len() > inner.height.into() {
        canvas.label(last_row(area), Line::default(), Line::styled("Enter for more", canvas.theme.muted));
    }
}
