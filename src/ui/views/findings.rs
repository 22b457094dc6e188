//! What analysis found, each with its evidence, its advice and its moment on a chart.
//! For an OOM or a death this is the post-mortem.

use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::shared::{ROOMY, ViewEntry};
use crate::app::{List, Tab, TimeRange, View};
use crate::model::{Finding, FindingKind, Outlook, Verdict};
use crate::ui::canvas::{Canvas, hanging, last_row, take_bottom, take_right, take_top};
use crate::ui::widgets::table::{ListTable, TableColumn, longest};
use crate::ui::widgets::{chart, named_holder};
use crate::ui::words;

const LEAST_CHART: u16 = 7;
/// How much of the run a post-mortem charts.
const LAST_MINUTES: Duration = Duration::from_mins(10);

pub(super) const VIEW: ViewEntry = ViewEntry { tab: Tab::always(View::FINDINGS, List::FINDINGS), draw };

pub(super) fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (findings, selected) = canvas.state.findings(canvas.tracked);
    let Some(&finding) = findings.get(selected) else { return nothing_found(canvas, area) };
    // On a low screen a post-mortem needs every row.
    let has_list = findings.len() > 1 && area.height >= if finding.is_fatal() { ROOMY } else { 14 };
    if has_list {
        let height = (findings.len().min(100) as u16 + 2).min(area.height / 4);
        list(canvas, take_top(&mut area, height), &findings, selected);
    }
    let has_curve = canvas.tracked.store.series(finding.series).latest.is_some();
    let side_by_side = area.width >= 140 && has_curve;
    let width = if side_by_side { (area.width * 2 / 5).max(66) } else { area.width };
    let lines = explanation(canvas, finding, width.saturating_sub(4));
    let spare = area.height.saturating_sub(lines.len() as u16 + 2);
    let picture = match spare {
        _ if !has_curve => None,
        _ if side_by_side => Some(area.width - width).map(|width| take_right(&mut area, width)),
        LEAST_CHART.. => Some(take_bottom(&mut area, spare)),
        _ if finding.is_fatal() && area.height >= 17 => Some(take_bottom(&mut area, LEAST_CHART - 1)),
        _ => None,
    };
    if let Some(picture) = picture {
        draw_chart(canvas, picture, finding);
    }
    detail(canvas, area, finding, &lines);
    if !has_list && findings.len() > 1 {
        let place = format!("finding {} of {}; ↑↓ for the others", selected + 1, findings.len());
        let room = Rect { width: area.width.saturating_sub(18), ..last_row(area) };
        canvas.label(room, Line::styled(place, canvas.theme.muted), Line::default());
    }
}

fn nothing_found(canvas: &mut Canvas, area: Rect) {
    let (tracked, inner) = (canvas.tracked, canvas.panel(area, "Findings", canvas.theme.border));
    let judged = !canvas.state.series_list.in_order.is_empty()
        && tracked
            .fullest_first()
            .iter()
            .all(|series| tracked.analysis.outlook(series.id) != Outlook::Unknown);
    let unseen = tracked.assessment().unseen.first().map(|first| format!("Not seen: {first}."));
    let (title, state) = match judged {
        _ if tracked.loading().is_some() => ("Loading…", "Findings come once all of it has been read."),
        _ if unseen.is_some() => (Verdict::Unknown.title(), unseen.as_deref().unwrap_or_default()),
        true => ("Nothing to report", "Memory shows no sustained growth."),
        false => ("Nothing to report so far", "There is too little data yet to tell a leak from a warm-up."),
    };
    super::shared::nothing_listed(
        canvas,
        inner,
        title,
        &[
            state,
            "Leaks, OOMs, dead or silent ranks, pressure, fragmentation, imbalance and spikes are listed here.",
        ],
    );
}

fn list(canvas: &mut Canvas, area: Rect, findings: &[&Finding], selected: usize) {
    let inner = canvas.panel(area, "Findings", canvas.theme.border);
    let kinds = longest(findings.iter().map(|finding| finding.kind.name()), 4, 13) + 2;
    let columns = vec![
        TableColumn::text("", kinds, 0, |canvas, finding: &&Finding, _| {
            Line::styled(
                format!("{} {}", words::mark(finding.severity), finding.kind.name()),
                canvas.theme.severity(finding.severity),
            )
        }),
        TableColumn::text("", 20, 0, |_, finding: &&Finding, _| finding.message.clone().into())
            .growing_to(400),
    ];
    // The table's row of titles is empty, and lies on the frame.
    let rows = Rect { y: area.y, height: inner.height + 1, ..inner };
    let shown =
        ListTable { columns, rows: findings, selected: Some(selected), active: true }.draw(canvas, rows);
    canvas.label(last_row(area), Line::default(), shown);
}

/// The message, then what to do, then why: on a low screen the end is what scrolls away.
fn explanation(canvas: &Canvas, finding: &Finding, room: u16) -> Vec<Line<'static>> {
    let theme = canvas.theme;
    let gap = (canvas.buffer.area.height > 30).then(Line::default);
    let mut lines = hanging(Span::raw(""), &finding.message, theme.strong, room);
    if let Some(holder) = &finding.holder {
        lines.extend(gap.iter().cloned().chain(named_holder::facts(theme, holder, room)));
    }
    if !finding.advice.is_empty() {
        lines.extend(
            gap.iter().flat_map(|gap| [gap.clone(), Line::styled("What to try", theme.accent.bold())]),
        );
    }
    for (number, advice) in (1..).zip(&finding.advice) {
        lines.extend(hanging(
            Span::styled(format!("{number}. "), theme.accent.bold()),
            advice,
            Style::new(),
            room,
        ));
    }
    if !finding.evidence.is_empty() {
        lines.extend(gap.into_iter().chain([Line::styled("Evidence", theme.accent.bold())]));
    }
    lines.extend(
        finding
            .evidence
            .iter()
            .flat_map(|evidence| hanging(Span::styled(" • ", theme.muted), evidence, Style::new(), room)),
    );
    lines
}

fn detail(canvas: &mut Canvas, area: Rect, finding: &Finding, lines: &[Line]) {
    let (theme, style) = (canvas.theme, canvas.theme.severity(finding.severity));
    let inner = canvas.panel(area, Line::default(), style);
    let title = format!(
        "{} {}",
        words::mark(finding.severity),
        if finding.is_fatal() { "Post-mortem" } else { finding.kind.name() }
    );
    let when =
        format!("{} · {}", finding.severity.name(), finding.time.format(&theme.zone, "%b %-d %H:%M:%S"));
    canvas.label(area, Line::styled(title, style.bold()), Line::styled(when, theme.muted));
    canvas.hits.scrollable = lines.len().saturating_sub(inner.height.into());
    let first = canvas.state.detail_scroll.min(canvas.hits.scrollable);
    canvas.lines(inner, &lines[first..]);
    if canvas.hits.scrollable > 0 {
        canvas.hits.page = usize::from(inner.height).saturating_sub(1);
        let hint = if first < canvas.hits.scrollable { "PgDn for more" } else { "PgUp to go back" };
        canvas.label(last_row(area), Line::default(), Line::styled(hint, theme.muted));
    }
}

fn draw_chart(canvas: &mut Canvas, area: Rect, finding: &Finding) {
    let series = canvas.tracked.store.series(finding.series);
    let (first, last) = (
        series.history.start().unwrap_or(finding.time),
        series.latest.map_or(finding.time, |latest| latest.time),
    );
    let to = last.max(finding.time.min(last.plus(Duration::from_secs(10))));
    let from = if finding.is_fatal() { first.max(to.minus(LAST_MINUTES)) } else { first }
        .min(to.minus(Duration::from_secs(1)));
    let window = TimeRange { from, to, at_end: true, is_whole: from <= first };
    chart::draw(canvas, area, series, window, (finding.kind == FindingKind::Spike).then_some(finding.time));
}
