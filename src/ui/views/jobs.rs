//! A sweep: a row for each job, over what was found in the selected one.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::shared::{ViewEntry, nothing_listed};
use crate::app::{List, State, Tab, TimeRange, View, job_rows};
use crate::model::text::{UNKNOWN, percent, size};
use crate::model::{JobEnding, JobRow, PeakUse, about_job, as_mem_flag};
use crate::store::Series;
use crate::ui::canvas::{Canvas, hanging, inset, last_row, take_bottom};
use crate::ui::widgets::chart;
use crate::ui::widgets::table::{ListTable, TableColumn, longest};
use crate::ui::words;

const LEAST_CHART: u16 = 8;

pub(super) const VIEW: ViewEntry =
    ViewEntry { tab: Tab { view: View::JOBS, list: List::JOBS, is_offered: State::is_sweep }, draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (rows, selected) = job_rows(canvas.state, canvas.tracked);
    if let Some(job) = rows.get(selected).filter(|_| area.height >= 14) {
        let lines = detail(canvas, job, area.width.saturating_sub(2));
        let text = lines.len().min(3) as u16;
        let spare = area.height.saturating_sub(rows.len().min(1000) as u16 + 3 + text);
        if let Some(series) = worst_series(canvas, job).filter(|_| spare >= LEAST_CHART) {
            let window =
                TimeRange { from: series.first_event, to: series.last_event, at_end: true, is_whole: true };
            chart::draw(canvas, take_bottom(&mut area, spare), series, window, None);
        }
        // Its height stays the same from row to row where the table has the rest.
        canvas.lines(inset(take_bottom(&mut area, if spare >= LEAST_CHART { text } else { 3 })), &lines);
    }
    let inner = canvas.panel(area, JobRow::tally(&canvas.tracked.jobs), canvas.theme.border);
    if rows.is_empty() {
        return nothing_listed(canvas, inner, "No jobs", &[]);
    }
    let table = ListTable { columns: columns(&rows), rows: &rows, selected: Some(selected), active: true };
    let shown = table.draw(canvas, inner);
    canvas.label(last_row(area), Line::default(), shown);
}

fn worst_series<'a>(canvas: &Canvas<'a, '_>, job: &JobRow) -> Option<&'a Series> {
    let store = &canvas.tracked.store;
    let mut all = canvas.state.series_list.by_danger.iter().map(|&id| store.series(id));
    all.find(|series| {
        series.first_event < series.last_event && store.jobs.name_of(&series.origin) == Some(&job.job)
    })
}

fn detail(canvas: &Canvas, job: &JobRow, room: u16) -> Vec<Line<'static>> {
    let theme = canvas.theme;
    let mut lines = match &job.worst {
        Some(worst) => {
            let mark =
                Span::styled(format!("{} ", words::mark(worst.severity)), theme.severity(worst.severity));
            hanging(mark, &about_job(&job.job, &job.worst_message().unwrap_or_default()), theme.strong, room)
        }
        None if job.is_partial => {
            vec![Line::styled(format!("? Part of job {} was not recorded", job.job), theme.strong)]
        }
        None => vec![
            vec![
                Span::styled("✓ ", theme.good),
                Span::styled(format!("No memory risk found in job {}", job.job), theme.strong),
            ]
            .into(),
        ],
    };
    let advice = match (job.suggested, job.host) {
        (Some(size), Some(used)) => {
            format!("--mem={} holds its peak of {} with a fifth to spare.", as_mem_flag(size), used.peak)
        }
        _ if job.is_in_queue => "There is a figure for --mem once it has ended.".to_owned(),
        _ => "This run does not show how much the job needs.".to_owned(),
    };
    lines.extend(hanging(Span::styled("→ ", theme.muted), &advice, Style::new(), room));
    lines
}

fn columns<'c, 'r>(rows: &[&'r JobRow]) -> Vec<TableColumn<'c, &'r JobRow>> {
    let known = |canvas: &Canvas, text: String| {
        let style = if text == UNKNOWN { canvas.theme.muted } else { Style::new() };
        Line::styled(text, style)
    };
    let figures = |title: &str, ranks: [u8; 3], of: fn(&JobRow) -> Option<PeakUse>| {
        [
            TableColumn::figure(title, 7, ranks[0], move |canvas, job: &&JobRow| {
                known(canvas, size(of(job).map(|it| it.peak)))
            }),
            TableColumn::figure("limit", 7, ranks[1], move |canvas, job: &&JobRow| {
                known(canvas, size(of(job).and_then(|it| it.limit)))
            }),
            TableColumn::figure("full", 4, ranks[2], move |canvas, job: &&JobRow| {
                known(canvas, percent(of(job).and_then(PeakUse::share)))
            }),
        ]
    };
    let names = longest(rows.iter().map(|row| row.job.as_str()), 3, 24);
    let mut columns = vec![
        TableColumn::text("job", names, 0, |_, job: &&JobRow, _| job.job.clone().into()),
        TableColumn::text("outcome", 9, 0, |canvas, job: &&JobRow, _| {
            let style = if job.ending == JobEnding::Oom { canvas.theme.critical } else { Style::new() };
            Line::styled(job.ending_label(), style)
        })
        .uncut(),
    ];
    columns.extend(figures("host peak", [1, 4, 0], |job| job.host));
    if rows.iter().any(|job| job.device.is_some()) {
        columns.extend(figures("device peak", [2, 5, 2], |job| job.device));
    }
    columns.push(TableColumn::figure("next --mem", 5, 0, move |canvas, job: &&JobRow| {
        known(canvas, job.suggested.map_or_else(|| UNKNOWN.to_owned(), as_mem_flag))
    }));
    columns.push(
        TableColumn::text("worst finding", 13, 3, |canvas, job: &&JobRow, width| finding(canvas, job, width))
            .growing_to(120),
    );
    columns
}

/// Its sentence, or where there is no room for that its kind.
fn finding(canvas: &Canvas, job: &JobRow, width: u16) -> Line<'static> {
    let Some((worst, message)) = job.worst.as_ref().zip(job.worst_label()) else { return Line::default() };
    let mark =
        Span::styled(format!("{} ", words::mark(worst.severity)), canvas.theme.severity(worst.severity));
    match job.ending.stop() {
        _ if width >= 40 => vec![mark, message.into()].into(),
        Some(_) if job.risk().is_none() => Line::default(),
        _ => vec![mark, worst.kind.clone().into()].into(),
    }
}
