//! The table with a row for each device or rank.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::gauge;
use super::processes::{MainProcess, main_process};
use super::table::{ListTable, TableColumn, longest};
use crate::model::text::{self, UNKNOWN};
use crate::model::{Bytes, Extras, Memory, SeriesId};
use crate::store::{Point, Series};
use crate::ui::canvas::Canvas;
use crate::ui::words;

/// The columns are chosen from this many rows, however many there are.
const SURVEYED: usize = 512;

/// From this width on, the growth and the time left have columns of their own.
const WIDE: u16 = 120;

type Columns<'c> = Vec<TableColumn<'c, SeriesId>>;

/// Draws the table, and says which rows it shows if not all. An `active` one takes the keys.
pub fn draw(canvas: &mut Canvas, area: Rect, rows: &[SeriesId], active: bool) -> Line<'static> {
    let store = &canvas.tracked.store;
    let surveyed: Vec<_> = rows.iter().take(SURVEYED).map(|&id| store.series(id)).collect();
    let is_wide = area.width >= WIDE;
    let mut columns = names(canvas, &surveyed, active);
    columns.extend(memory(&surveyed, is_wide));
    columns.extend(sensors(canvas, &surveyed));
    columns.extend(heading(canvas, &surveyed, is_wide));
    columns.extend(main_processes(canvas, &surveyed, is_wide));
    let selected =
        rows.iter().position(|id| Some(*id) == canvas.state.series_list.focus()).filter(|_| active);
    ListTable { columns, rows, selected, active }.draw(canvas, area)
}

fn series<'a>(canvas: &Canvas<'a, '_>, id: SeriesId) -> &'a Series {
    canvas.tracked.store.series(id)
}

/// The pid of a run's process tree has a column of its own.
fn label(series: &Series) -> String {
    match series.origin.device.memory {
        Memory::Tree if series.origin.run.is_some() => "job RAM".to_owned(),
        _ => series.origin.device.label(),
    }
}

fn names<'c>(canvas: &Canvas, rows: &[&Series], with_hosts: bool) -> Columns<'c> {
    let is_rank =
        |series: &Series| series.origin.identity.world_size > 1 && series.origin.device.memory.is_tracked();
    let ranks = rows.iter().any(|series| is_rank(series));
    let rank = TableColumn::figure("rank", 4, 0, move |canvas, id| {
        let series = series(canvas, *id);
        if is_rank(series) { series.origin.identity.rank.to_string().into() } else { Line::default() }
    });
    let hosts = longest(rows.iter().map(|series| series.origin.host.as_str()), 4, 24);
    let host = TableColumn::text("host", hosts.min(12), if ranks { 7 } else { 0 }, |canvas, id, _| {
        series(canvas, *id).origin.host.clone().into()
    });
    let labels = longest(rows.iter().map(|series| label(series)), 6, 14);
    let device = TableColumn::text("device", labels, if ranks { 3 } else { 0 }, |canvas, id, _| {
        label(series(canvas, *id)).into()
    });
    let products = longest(rows.iter().map(|series| words::product(&series.origin)), 0, 36);
    let name = TableColumn::text("name", products, 12, |canvas, id, _| {
        Line::styled(words::product(&series(canvas, *id).origin), canvas.theme.muted)
    });
    let wanted = [
        (ranks, rank),
        (with_hosts && canvas.state.series_list.has_many_hosts, host.growing_to(hosts)),
        (true, device),
        (products > 0, name),
    ];
    keep(wanted)
}

fn memory<'c>(rows: &[&Series], is_wide: bool) -> Columns<'c> {
    let devices = || {
        rows.iter()
            .filter(|series| series.origin.device.memory.is_tracked())
            .filter_map(|series| series.latest)
    };
    let size = |title: &str, rank: u8, figure: fn(&Point) -> Option<Bytes>| {
        TableColumn::figure(title, 8, rank, move |canvas, id| {
            let shown = canvas.shown(series(canvas, *id));
            let quiet = shown.stale || shown.point.as_ref().and_then(figure).is_none();
            Line::styled(shown.size(figure), if quiet { canvas.theme.muted } else { Style::new() })
        })
    };
    let scale = rows.iter().filter_map(|series| series.totals).map(|totals| totals.peak).max();
    let bar = TableColumn::text("", if is_wide { 10 } else { 5 }, 4, move |canvas, id, width| {
        gauge::bar(canvas, canvas.shown(series(canvas, *id)), scale, width)
    });
    let percent = TableColumn::figure("full", 4, 0, |canvas, id| {
        let shown = canvas.shown(series(canvas, *id));
        Line::styled(
            shown.percent(),
            if shown.stale || shown.share().is_none() { canvas.theme.muted } else { canvas.theme.strong },
        )
    });
    let allocators = devices().any(|point| point.allocated.is_some());
    let drivers = !allocators || devices().any(|point| point.allocated.is_none());
    let outside = devices()
        .any(|point| point.used.is_some() && point.used != point.reserved && point.used != point.allocated);
    let limits = rows.iter().any(|series| series.latest.is_some_and(|point| point.limit.is_some()));
    let history = TableColumn::text("mem history", 11, 10, |canvas, id, width| {
        gauge::sparkline(canvas, series(canvas, *id), width)
    });
    let peak = TableColumn::figure("peak", 8, if limits { 13 } else { 5 }, |canvas, id| {
        text::size(series(canvas, *id).totals.map(|totals| totals.peak)).into()
    });
    keep([
        (true, bar.growing_to(40)),
        (limits, percent),
        (
            allocators,
            size(
                "allocated",
                0,
                if drivers { |point| point.allocated } else { |point| point.allocated.or(point.used) },
            ),
        ),
        (allocators, size("reserved", 5, |point| point.reserved)),
        (drivers || outside, size("used", if drivers { 0 } else { 7 }, |point| point.used)),
        (limits, size("limit", if allocators { 8 } else { 6 }, |point| point.limit)),
        (true, peak),
        (true, history.growing_to(16)),
    ])
}

fn heading<'c>(canvas: &Canvas, rows: &[&Series], is_wide: bool) -> Columns<'c> {
    let growth = TableColumn::figure("growth", 11, 6, |canvas, id| {
        canvas.rise(series(canvas, *id)).map(words::growth).unwrap_or_default().into()
    });
    let state = TableColumn::text("trend", 8, 0, move |canvas, id, _| {
        let series = series(canvas, *id);
        let (condition, severity) = (canvas.condition(series), canvas.state.series_list.status(*id).severity);
        match canvas.outlook(series).forecast().zip(severity).filter(|_| !canvas.shown(series).stale) {
            Some((forecast, severity)) => {
                let lead = if is_wide {
                    format!("{},", condition.content)
                } else {
                    words::mark(severity).to_owned()
                };
                // "18 h 13 min" is more than a forecast knows.
                let time = text::span(forecast.likely).split(' ').take(2).collect::<Vec<_>>().join(" ");
                Line::styled(format!("{lead} {time} left"), condition.style)
            }
            None => condition.into(),
        }
    });
    keep([(rows.iter().take(64).any(|series| canvas.rise(series).is_some()), growth), (true, state.uncut())])
}

fn sensors<'c>(canvas: &Canvas, rows: &[&Series]) -> Columns<'c> {
    let column = |title: &str, rank: u8, style: Style, text: fn(&Canvas, &Series) -> Option<String>| {
        TableColumn::figure(title, 4, rank, move |canvas, id| {
            let series = series(canvas, *id);
            match text(canvas, series) {
                Some(text) if canvas.shown(series).stale => Line::styled(text, canvas.theme.muted),
                Some(text) => Line::styled(text, style),
                None if series.origin.device.is_host() => Line::default(),
                None => Line::styled(UNKNOWN, canvas.theme.muted),
            }
        })
    };
    let busy = column("util", 1, canvas.theme.utilisation.area, |canvas, series| {
        Some(format!("{} %", canvas.shown(series).point?.busy_percent?))
    });
    let history = TableColumn::text("util history", 12, 9, |canvas, id, width| {
        gauge::utilisation(canvas, series(canvas, *id), width)
    });
    let celsius = column("temp", 7, Style::new(), |canvas, series| {
        Some(format!("{}°C", present(canvas, series)?.celsius?))
    });
    let watts = column("power", 7, Style::new(), |canvas, series| {
        Some(format!("{} W", present(canvas, series)?.watts?))
    });
    let has = |figure: fn(&Extras) -> Option<u32>| rows.iter().any(|series| figure(&series.extras).is_some());
    keep([
        (has(|extras| extras.busy_percent), busy),
        (has(|extras| extras.busy_percent), history),
        (has(|extras| extras.celsius), celsius),
        (has(|extras| extras.watts), watts),
    ])
}

/// Temperature and power have no history, so the cursor cannot read them.
fn present<'s>(canvas: &Canvas, series: &'s Series) -> Option<&'s Extras> {
    Some(&series.extras).filter(|_| canvas.state.moment(series.id).is_none())
}

fn main_processes<'c>(canvas: &Canvas, rows: &[&Series], is_wide: bool) -> Columns<'c> {
    fn cell(canvas: &Canvas, id: SeriesId, line: impl FnOnce(MainProcess) -> Line<'static>) -> Line<'static> {
        main_process(canvas, series(canvas, id)).map(line).unwrap_or_default()
    }
    let all: Vec<_> = rows.iter().take(64).filter_map(|series| main_process(canvas, series)).collect();
    if all.is_empty() {
        return Vec::new();
    }
    let users =
        longest(all.iter().filter_map(|main| main.process.user.as_deref()), 4, if is_wide { 12 } else { 6 });
    let command = TableColumn::text("command", if is_wide { 16 } else { 11 }, 0, |canvas, id, room| {
        cell(canvas, *id, |main| {
            let others = if main.others > 0 { format!(" +{}", main.others) } else { String::new() };
            let command = canvas.brief_command(main.process, usize::from(room).saturating_sub(others.len()));
            vec![command, Span::styled(others, canvas.theme.muted)].into()
        })
    });
    vec![
        TableColumn::figure("pid", 5, 1, |canvas, id| {
            cell(canvas, *id, |main| main.process.pid.to_string().into())
        }),
        TableColumn::text("user", users, 2, |canvas, id, _| {
            cell(canvas, *id, |main| main.process.user.clone().unwrap_or_else(|| UNKNOWN.to_owned()).into())
        }),
        TableColumn::figure(
            "memory",
            8,
            if rows.iter().any(|series| series.origin.run.is_some()) { 5 } else { 3 },
            |canvas, id| cell(canvas, *id, |main| text::size(main.bytes).into()),
        ),
        command.growing_to(60),
    ]
}

fn keep<const N: usize>(columns: [(bool, TableColumn<'_, SeriesId>); N]) -> Columns<'_> {
    columns.into_iter().filter_map(|(wanted, column)| wanted.then_some(column)).collect()
}
