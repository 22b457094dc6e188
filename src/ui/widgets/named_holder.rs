//! A finding's holder with its lines, and the source around a line.

use ratatui::text::{Line, Span};

use crate::model::{CodePlace, NamedHolder};
use crate::output::holder::lay_out;
use crate::ui::Theme;

pub fn facts(theme: &Theme, holder: &NamedHolder, room: u16) -> Vec<Line<'static>> {
    let line = |[label, name, detail]: [String; 3]| {
        Line::from(vec![
            Span::styled(label, theme.muted),
            Span::styled(name, theme.accent.bold()),
            Span::raw(detail),
        ])
    };
    lay_out(holder, room.into()).into_iter().map(line).collect()
}

/// The holder and its line, in one line.
pub fn summary(theme: &Theme, holder: &NamedHolder) -> Line<'static> {
    let spans = holder.facts().into_iter().take(2).flat_map(|fact| {
        [
            Span::styled(format!("  {} ", fact.label), theme.muted),
            Span::styled(fact.subject, theme.accent.bold()),
        ]
    });
    spans.collect()
}

/// At most `most` lines, with the line itself in the middle.
pub fn source(theme: &Theme, place: &CodePlace, most: usize) -> Vec<Line<'static>> {
    let above = place.site.line.saturating_sub(place.first_line) as usize;
    let first = above.saturating_sub(most / 2).min(place.text.len().saturating_sub(most));
    let shown = || place.numbered().skip(first).take(most);
    let indent = |text: &str| text.len() - text.trim_start_matches(' ').len();
    let shared =
        shown().filter(|(_, text)| !text.trim().is_empty()).map(|(_, text)| indent(text)).min().unwrap_or(0);
    let line = |(number, text): (u32, &str)| {
        let (mark, style) =
            if number == place.site.line { ('▸', theme.strong) } else { (' ', theme.muted) };
        let code = text.get(shared..).unwrap_or_default().to_owned();
        Line::from(vec![Span::styled(format!("{mark}{number:>5} │ "), style), Span::styled(code, style)])
    };
    shown().map(line).collect()
}
