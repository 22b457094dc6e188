//! Events as single lines: the latest alerts, or those nearest to the time cursor.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::model::{Event, EventKind, text};
use crate::store::Logged;
use crate::ui::canvas::Canvas;
use crate::ui::words;

/// The first `most` lines.
pub fn lines(canvas: &Canvas, most: usize) -> Vec<Line<'static>> {
    let log = &canvas.tracked.log;
    let Some(cursor) = canvas.state.timeline.cursor else {
        let is_news = |logged: &&Logged| !matches!(logged.event.kind, EventKind::Start | EventKind::Stop);
        let held = |logged: &&Logged| {
            canvas.state.frozen.as_ref().is_none_or(|frozen| logged.sequence < frozen.events.0)
        };
        let mut latest: Vec<_> = log.notable().iter().rev().filter(is_news).filter(held).take(1000).collect();
        latest.sort_by_key(|logged| std::cmp::Reverse(logged.event.time));
        let latest: Vec<_> = latest.into_iter().take(most).map(|logged| &logged.event).collect();
        return aligned(canvas, &latest);
    };
    let mut nearest: Vec<_> =
        canvas.state.series_list.focus().into_iter().flat_map(|id| log.of_series(id)).collect();
    nearest.sort_by_key(|event| (event.time.0.abs_diff(cursor.0), event.kind.is_routine()));
    nearest.truncate(most);
    nearest.sort_by_key(|event| event.time);
    aligned(canvas, &nearest)
}

fn aligned(canvas: &Canvas, events: &[&Event]) -> Vec<Line<'static>> {
    // The text says what happened, so a long type gives way to it.
    let glyphs_only =
        canvas.buffer.area.width < 100 && events.iter().any(|event| event.kind.name().len() > 8);
    let brief_kind = |event: &&Event| {
        let mut kind = kind(canvas, event);
        if glyphs_only {
            kind.content = kind.content.chars().take(1).collect::<String>().into();
        }
        kind
    };
    let kinds: Vec<_> = events.iter().map(brief_kind).collect();
    let widest = kinds.iter().map(|kind| text::width(&kind.content)).max().unwrap_or(0);
    let line = |(event, kind): (&&Event, Span<'static>)| {
        let (subject, context) = (event.origin.subject(), event.context().unwrap_or_default());
        let words =
            if context.contains(&subject) { context.to_owned() } else { format!("{subject}: {context}") };
        let host = &event.origin.host;
        let is_ambiguous = canvas.state.series_list.has_many_hosts
            && event.origin.identity.world_size <= 1
            && !words.contains(host);
        let words = if is_ambiguous { format!("{host}: {words}") } else { words };
        let gap = " ".repeat(widest - text::width(&kind.content) + 2);
        vec![Span::styled(canvas.clock(event.time) + "  ", canvas.theme.muted), kind, Span::raw(gap + &words)]
            .into()
    };
    events.iter().zip(kinds).map(line).collect()
}

/// An event's type, with the glyph and colour of its severity.
pub fn kind(canvas: &Canvas, event: &Event) -> Span<'static> {
    let theme = canvas.theme;
    let (glyph, style) = match (event.severity, &event.kind) {
        (Some(severity), _) => (words::mark(severity), theme.severity(severity)),
        (None, EventKind::CollectorDegraded) => ("▲", theme.warning),
        (None, EventKind::AlertCleared | EventKind::CollectorRecovered | EventKind::Cleanup) => {
            ("✓", theme.muted)
        }
        (None, kind) if kind.is_routine() => ("·", Style::new()),
        (None, _) => ("•", theme.accent),
    };
    Span::styled(format!("{glyph} {}", event.kind.name()), style)
}
