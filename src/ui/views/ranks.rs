//! Every rank side by side: small charts on one scale, or a heat map, over a table by danger.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::Drawn;
use crate::app::{List, Tab, Target, View};
use crate::model::{Pool, SeriesId};
use crate::store::Point;
use crate::ui::canvas::{Canvas, inset, last_row, take_bottom, take_left, take_top};
use crate::ui::widgets::chart::{self, Chart};
use crate::ui::widgets::{axes, devices, heat_map};

/// The smallest chart that still shows a shape.
const SMALLEST: (u16, u16) = (19, 5);
/// The smallest that has room for axes.
const WITH_AXES: (u16, u16) = (38, 10);

pub(super) const VIEW: Drawn = Drawn { tab: Tab::always(View::RANKS, List::SERIES_BY_DANGER), draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (roster, store) = (&canvas.state.roster, &canvas.tracked.store);
    if roster.in_order.is_empty() {
        return super::no_series(canvas, area);
    }
    let devices: Vec<_> = roster
        .in_order
        .iter()
        .copied()
        .filter(|&id| store.series(id).origin.device.pool == Pool::Device)
        .collect();
    let table_height = (roster.by_danger.len().min(100) as u16 + 3).min(area.height / 2);
    let room = Rect { height: area.height - table_height, ..area };
    let mut scale = String::new();
    if let Some((columns, rows)) = grid(devices.len(), room) {
        // Equal heights put equal sizes at the same place.
        small_charts(canvas, take_top(&mut area, room.height / rows * rows), &devices, (columns, rows));
        if let Some(focus) = canvas.state.focus(canvas.tracked) {
            scale = format!("charts: {}", chart::extent(canvas, canvas.state.window(focus, canvas.world)));
        }
    } else if area.height >= 12 && !devices.is_empty() {
        let layout = heat_map::Layout::of(devices.len(), Rect { height: area.height * 3 / 5, ..area });
        heat_map::draw(canvas, take_top(&mut area, layout.height), &devices, &layout);
    }
    let (theme, inner) = (canvas.theme, canvas.panel(area, Line::default(), canvas.theme.border));
    let scale = if scale.is_empty() { Line::default() } else { Line::styled(scale, theme.muted) };
    canvas.label(area, Line::styled("Most endangered first", theme.strong), scale);
    let shown = devices::draw(canvas, inner, &roster.by_danger, true);
    canvas.label(last_row(area), Line::default(), shown);
}

/// The columns and rows that give `count` charts the best shape, if they fit at all.
fn grid(count: usize, room: Rect) -> Option<(u16, u16)> {
    let count = u16::try_from(count).ok().filter(|count| (1..=64).contains(count))?;
    let grids = (1..=count).map(|columns| (columns, count.div_ceil(columns)));
    let fitting = grids
        .filter(|(columns, rows)| room.width / columns >= SMALLEST.0 && room.height / rows >= SMALLEST.1);
    fitting.max_by_key(|(columns, rows)| {
        (columns * rows == count, (room.width / columns).min(room.height / rows * 4))
    })
}

fn small_charts(canvas: &mut Canvas, area: Rect, ids: &[SeriesId], (columns, rows): (u16, u16)) {
    let (theme, state, store) = (canvas.theme, canvas.state, &canvas.tracked.store);
    let frame = |index: u16| {
        let edge = |length: u16, part: u16, parts: u16| {
            (u32::from(length) * u32::from(part) / u32::from(parts)) as u16
        };
        let [left, right] = [0, 1].map(|side| edge(area.width, index % columns + side, columns));
        let [top, bottom] = [0, 1].map(|side| edge(area.height, index / columns + side, rows));
        Rect::new(area.x + left, area.y + top, right - left, bottom - top)
    };
    let has_axes = area.width / columns >= WITH_AXES.0 && area.height / rows >= WITH_AXES.1;
    let gutter = if has_axes { axes::GUTTER } else { 0 };
    let chart = |(index, &id): (u16, &SeriesId)| {
        let series = store.series(id);
        (
            series,
            frame(index),
            Chart::new(canvas, series, state.window(series, canvas.world), frame(index).width - 2 - gutter),
        )
    };
    let charts: Vec<_> = (0..).zip(ids).map(chart).collect();
    let measured = charts.iter().filter(|(series, ..)| series.latest.is_some());
    let common = measured
        .map(|(.., chart)| chart.range(canvas))
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        .unwrap_or((0.0, 1.0));
    for (series, frame, chart) in charts {
        let (standing, shown) = (state.roster.standing(series.id), canvas.shown(series));
        let selected = state.roster.focus() == Some(series.id);
        let border = standing
            .severity
            .map_or(if selected { theme.accent } else { theme.border }, |severity| theme.severity(severity));
        let inner = canvas.panel(frame, Line::default(), border);
        let figure = if shown.share().is_some() { shown.percent() } else { shown.size(Point::pressing) };
        let name = format!("{}{}", if selected { "▸ " } else { "" }, series.origin.subject());
        canvas.label(frame, Line::styled(name, theme.strong), figure.into());
        if standing.severity.is_some() {
            canvas.label(last_row(frame), canvas.condition(series).into(), Line::default());
        }
        // Cards of different sizes are each drawn against their own limit.
        let has_limit = series.latest.is_some_and(|latest| latest.limit.is_some());
        let range = if has_limit && !state.timeline.fitted { chart.range(canvas) } else { common };
        let mut plot_area = Rect { y: inner.y, height: inner.height, ..inset(frame) };
        let sizes = take_left(&mut plot_area, gutter);
        let times = take_bottom(&mut plot_area, has_axes.into());
        let plot = chart.paint(canvas, plot_area, range, state.timeline.cursor);
        if has_axes {
            chart.draw_axes(canvas, Rect { height: plot_area.height, ..sizes }, times, &plot);
        }
        canvas.hit(frame, Target::Series(series.id));
    }
}
