//! The top of the Overview: the worst finding, what to do about it, and what is wrong with the data.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::model::text::{self, count};
use crate::model::{Health, Outlook, Pool, Severity};
use crate::ui::canvas::{Canvas, hanging};
use crate::ui::words;

/// At most `most` lines, each within `room`.
pub fn lines(canvas: &Canvas, room: u16, most: usize) -> Vec<Line<'static>> {
    let (theme, tracked) = (canvas.theme, canvas.tracked);
    let roster = &canvas.state.roster;
    let mut risks = tracked
        .analyst
        .findings()
        .iter()
        .filter(|finding| finding.severity > Severity::Info && roster.in_order.contains(&finding.series));
    let worst = risks.next();
    let mut lines = match worst {
        Some(finding) => {
            let style = theme.severity(finding.severity).bold();
            hanging(
                Span::styled(format!("{} ", words::mark(finding.severity)), style),
                &finding.message,
                theme.strong,
                room,
            )
        }
        None => vec![all_clear(canvas)],
    };
    lines.truncate(2);
    let warning = warning(canvas, room, most.saturating_sub(lines.len()).clamp(1, 2));
    if let Some(advice) =
        worst.and_then(|finding| finding.advice.first()).filter(|_| lines.len() + warning.len() < most)
    {
        let arrow = Span::styled("→ ", theme.muted);
        let whole = hanging(arrow.clone(), advice, Style::new(), room);
        // A last line is kept for the next risk.
        if lines.len() + whole.len() + warning.len() < most {
            lines.extend(whole);
        } else {
            lines.push(vec![arrow, Span::raw(advice.clone())].into());
        }
    }
    if let Some(next) = risks.next().filter(|_| most > 3 && lines.len() + warning.len() < most) {
        let mark = Span::styled(format!("{} ", words::mark(next.severity)), theme.severity(next.severity));
        let more =
            Some(risks.count()).filter(|more| *more > 0).map(|more| format!("  and {more} more in view 5"));
        lines.push(
            vec![mark, next.message.clone().into(), Span::styled(more.unwrap_or_default(), theme.muted)]
                .into(),
        );
    }
    lines.extend(warning);
    lines.truncate(most);
    lines
}

/// No finding is not the same as no risk: the line says only what is known.
fn all_clear(canvas: &Canvas) -> Line<'static> {
    let (theme, tracked, roster) = (canvas.theme, canvas.tracked, &canvas.state.roster);
    let shown = || roster.in_order.iter().map(|&id| tracked.store.series(id));
    let alerted = roster
        .by_danger
        .first()
        .and_then(|&worst| Some((tracked.store.series(worst), roster.standing(worst).severity?)));
    let mut spans = match alerted {
        _ if tracked.loading().is_some() => vec![
            Span::styled("○ ", theme.accent),
            Span::styled("Findings come once it has loaded", theme.strong),
        ],
        Some((worst, severity)) => {
            // Its finding follows within a second.
            let state = if worst.health == Health::Unhealthy { "gives no figures" } else { "needs a look" };
            let words = format!("{} {state}", worst.origin.subject());
            vec![
                Span::styled(format!("{} ", words::mark(severity)), theme.severity(severity)),
                Span::styled(words, theme.strong),
            ]
        }
        None if roster.is_partial => vec![
            Span::styled("• ", theme.muted),
            Span::styled("No memory risk among those shown", theme.strong),
        ],
        None => vec![Span::styled("✓ ", theme.good), Span::styled("No memory risk found", theme.strong)],
    };
    let shares = shown().filter_map(|series| Some((canvas.shown(series).share()?, series)));
    let fullest = shares.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(share, series)| {
        let source = series
            .origin
            .device
            .limit_name()
            .filter(|_| series.origin.device.pool == Pool::Device)
            .map(|source| format!(" of {source}"))
            .unwrap_or_default();
        format!("closest to full: {}, {}{source}", series.origin.subject(), text::percent(Some(share)))
    });
    let mut devices = shown().filter(|series| series.origin.device.pool == Pool::Device).peekable();
    let steady = (devices.peek().is_some()
        && devices.all(|series| tracked.analyst.outlook(series.id) == Outlook::Steady))
    .then(|| "steady".to_owned());
    let unlimited = shown().all(|series| series.latest.is_none_or(|latest| latest.limit.is_none()));
    let rising =
        shown().filter(|series| series.origin.device.pool == Pool::Device && !canvas.has_ended(series));
    let rising =
        tracked.analyst.fastest_rise(rising).map(|(_, series)| format!("{} rising", series.origin.subject()));
    let facts = [fullest, unlimited.then(|| "no limit is known".to_owned()), steady, rising];
    spans.extend(facts.into_iter().flatten().map(|fact| Span::styled(format!(" · {fact}"), Style::new())));
    spans.into()
}

/// The first warning, in at most `most` lines. Without one, a quiet note about the source.
pub fn warning(canvas: &Canvas, room: u16, most: usize) -> Vec<Line<'static>> {
    let (theme, tracked) = (canvas.theme, canvas.tracked);
    let mut warnings = tracked.warnings();
    warnings.retain(|warning| Some(warning.as_str()) != tracked.fallback());
    let Some(first) = warnings.first() else {
        let note = tracked.job.as_ref().and_then(|job| job.note.as_deref()).or(tracked.fallback());
        let lines = note.map(|note| hanging(Span::styled("• ", theme.muted), note, theme.muted, room));
        return lines.into_iter().flatten().take(most).collect();
    };
    let lead = Span::styled("! ", theme.warning.bold());
    let lines = hanging(lead.clone(), first, Style::new(), room);
    if lines.len() <= most && warnings.len() == 1 {
        return lines;
    }
    let pointer = format!(
        " (w: {})",
        if warnings.len() == 1 { "more".to_owned() } else { count(warnings.len() as u64, "warning") }
    );
    let mut lines = hanging(lead, first, Style::new(), room.saturating_sub(pointer.len() as u16 + 1));
    let cut = if lines.len() > most { "…" } else { "" };
    lines.truncate(most);
    lines
        .last_mut()
        .into_iter()
        .for_each(|line| line.push_span(Span::styled(format!("{cut}{pointer}"), theme.muted)));
    lines
}
