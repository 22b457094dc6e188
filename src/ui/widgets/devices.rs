//! The table with a row for each device or rank.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::gauge;
use super::table::{Column, Table, longest};
use crate::model::text::{self, UNKNOWN};
use crate::model::{Bytes, Extras, Outlook, Pool, SeriesId};
use crate::store::{Point, Series};
use crate::ui::canvas::Canvas;
use crate::ui::words;

/// The columns are chosen from this many rows, however many there are.
const SURVEYED: usize = 512;

type Columns<'c> = Vec<Column<'c, SeriesId>>;

/// Draws the table, and says which rows it shows if not all. An `active` one takes the keys.
pub fn draw(canvas: &mut Canvas, area: Rect, rows: &[SeriesId], active: bool) -> Line<'static> {
    let store = &canvas.tracked.store;
    let surveyed: Vec<_> = rows.iter().take(SURVEYED).map(|&id| store.series(id)).collect();
    let mut columns = names(canvas, &surveyed, active);
    columns.extend(memory(&surveyed));
    columns.extend(heading(canvas, &surveyed));
    columns.extend(sensors(&surveyed));
    let widest = longest(surveyed.iter().take(64).map(|series| canvas.condition(series)), 9, 13);
    columns
        .push(Column::text("state", widest, 0, |canvas, id, _| canvas.condition(series(canvas, *id)).into()));
    let selected = rows.iter().position(|id| Some(*id) == canvas.state.roster.focus()).filter(|_| active);
    Table { columns, rows, selected, active }.draw(canvas, area)
}

fn series<'a>(canvas: &Canvas<'a, '_>, id: SeriesId) -> &'a Series {
    canvas.tracked.store.series(id)
}

fn names<'c>(canvas: &Canvas, rows: &[&Series], with_hosts: bool) -> Columns<'c> {
    let is_rank =
        |series: &Series| series.origin.identity.world_size > 1 && series.origin.device.pool == Pool::Device;
    let ranks = rows.iter().any(|series| is_rank(series));
    let rank = Column::figure("rank", 4, 0, move |canvas, id| {
        let series = series(canvas, *id);
        if is_rank(series) { series.origin.identity.rank.to_string().into() } else { Line::default() }
    });
    let hosts = longest(rows.iter().map(|series| series.origin.host.as_str()), 4, 24);
    let host = Column::text("host", hosts.min(12), if ranks { 5 } else { 0 }, |canvas, id, _| {
        series(canvas, *id).origin.host.clone().into()
    });
    let labels = longest(rows.iter().map(|series| series.origin.device.label()), 6, 14);
    let device = Column::text("device", labels, u8::from(ranks), |canvas, id, _| {
        series(canvas, *id).origin.device.label().into()
    });
    let products = longest(rows.iter().map(|series| words::product(&series.origin)), 0, 28);
    let name = Column::text("name", products, 8, |canvas, id, _| {
        Line::styled(words::product(&series(canvas, *id).origin).to_owned(), canvas.theme.muted)
    });
    let wanted = [
        (ranks, rank),
        (with_hosts && canvas.state.roster.has_many_hosts, host.growing_to(hosts)),
        (true, device),
        (products > 0, name),
    ];
    keep(wanted)
}

fn memory<'c>(rows: &[&Series]) -> Columns<'c> {
    let devices = || {
        rows.iter()
            .filter(|series| series.origin.device.pool == Pool::Device)
            .filter_map(|series| series.latest)
    };
    let size = |title: &str, rank: u8, figure: fn(&Point) -> Option<Bytes>| {
        Column::figure(title, 9, rank, move |canvas, id| {
            let shown = canvas.shown(series(canvas, *id));
            let quiet = shown.stale || shown.point.as_ref().and_then(figure).is_none();
            Line::styled(
                shown.size(figure),
                if quiet { canvas.theme.muted } else { ratatui::style::Style::new() },
            )
        })
    };
    let scale = rows.iter().filter_map(|series| series.totals).map(|totals| totals.peak).max();
    let bar = Column::text("memory", 8, 2, move |canvas, id, width| {
        gauge::bar(canvas, canvas.shown(series(canvas, *id)), scale, width)
    });
    let percent = Column::figure("", 5, 0, |canvas, id| {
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
    let peak = Column::figure("peak", 9, if limits { 7 } else { 5 }, |canvas, id| {
        text::size(series(canvas, *id).totals.map(|totals| totals.peak)).into()
    });
    keep([
        (true, bar.growing_to(48)),
        (limits, percent),
        (allocators, size("allocated", 0, if drivers { |point| point.allocated } else { Point::pressing })),
        (allocators, size("reserved", 3, |point| point.reserved)),
        (drivers || outside, size("used", if drivers { 0 } else { 6 }, |point| point.used)),
        (limits, size("limit", if allocators { 6 } else { 3 }, |point| point.limit)),
        (true, peak),
    ])
}

fn heading<'c>(canvas: &Canvas, rows: &[&Series]) -> Columns<'c> {
    let outlooks = || rows.iter().map(|series| canvas.outlook(series));
    let trend =
        Column::text("trend", 8, 4, |canvas, id, width| gauge::sparkline(canvas, series(canvas, *id), width));
    let none = |canvas: &Canvas| Line::styled("–", canvas.theme.muted);
    let forecasts = outlooks().any(|outlook| outlook.forecast().is_some());
    let growth = Column::figure("growth", 12, if forecasts { 5 } else { 1 }, move |canvas, id| match canvas
        .outlook(series(canvas, *id))
    {
        Outlook::Growing { bytes_per_s, .. } => {
            Line::styled(words::growth(bytes_per_s), canvas.theme.warning)
        }
        Outlook::Unknown | Outlook::Steady => none(canvas),
    });
    let widest =
        longest(outlooks().filter_map(Outlook::forecast).map(|forecast| text::span(forecast.likely)), 7, 12);
    let full_in = Column::figure("full in", widest, 1, move |canvas, id| {
        match canvas.outlook(series(canvas, *id)).forecast() {
            Some(forecast) => Line::styled(text::span(forecast.likely), canvas.theme.warning.bold()),
            None => none(canvas),
        }
    });
    keep([
        (true, trend.growing_to(24)),
        (outlooks().any(|outlook| matches!(outlook, Outlook::Growing { .. })), growth),
        (forecasts, full_in),
    ])
}

fn sensors<'c>(rows: &[&Series]) -> Columns<'c> {
    let sensor = |title: &str, unit: &'static str, figure: fn(&Extras) -> Option<u32>| {
        let column = Column::figure(title, 5, 3, move |canvas, id| {
            let series = series(canvas, *id);
            // Sensors have no history, so the cursor cannot read them.
            match figure(&series.extras).filter(|_| canvas.state.moment(series.id).is_none()) {
                Some(value) if canvas.shown(series).stale => {
                    Line::styled(format!("{value}{unit}"), canvas.theme.muted)
                }
                Some(value) => format!("{value}{unit}").into(),
                None if series.origin.device.is_host() => Line::default(),
                None => Line::styled(UNKNOWN, canvas.theme.muted),
            }
        });
        (rows.iter().any(|series| figure(&series.extras).is_some()), column)
    };
    keep([
        sensor("busy", " %", |extras| extras.busy_percent),
        sensor("temp", "°C", |extras| extras.celsius),
        sensor("power", " W", |extras| extras.watts),
    ])
}

fn keep<const N: usize>(columns: [(bool, Column<'_, SeriesId>); N]) -> Columns<'_> {
    columns.into_iter().filter_map(|(wanted, column)| wanted.then_some(column)).collect()
}
