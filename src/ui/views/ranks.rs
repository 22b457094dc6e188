//! Every rank side by side: small charts, or a heat map, over a table by danger.

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::shared::ViewEntry;
use crate::app::{ClickTarget, List, Tab, View};
use crate::model::{Bytes, SeriesId};
use crate::store::Point;
use crate::ui::canvas::{Canvas, inset, last_row, take_top};
use crate::ui::widgets::{chart, devices, heat_map};
use crate::ui::words;

/// The smallest chart that still shows a shape.
const SMALLEST: (u16, u16) = (19, 5);
/// The smallest that has room for axes.
const WITH_AXES: (u16, u16) = (38, 10);

pub(super) const VIEW: ViewEntry = ViewEntry { tab: Tab::always(View::RANKS, List::SERIES_BY_DANGER), draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (series_list, store) = (&canvas.state.series_list, &canvas.tracked.store);
    if series_list.in_order.is_empty() {
        return super::shared::no_series(canvas, area);
    }
    let devices: Vec<_> = series_list
        .in_order
        .iter()
        .copied()
        .filter(|&id| store.series(id).origin.device.memory.is_tracked())
        .collect();
    let table_height = (series_list.by_danger.len().min(100) as u16 + 3).min(area.height / 2);
    let room = Rect { height: area.height - table_height, ..area };
    let mut scale = String::new();
    if let Some((columns, rows)) = grid(devices.len(), room) {
        // Equal heights put equal sizes at the same place.
        small_charts(canvas, take_top(&mut area, room.height / rows * rows), &devices, (columns, rows));
        if let Some(focus) = canvas.state.focus(canvas.tracked) {
            scale = format!("charts: {}", chart::extent(canvas, canvas.state.window(focus, canvas.world)));
        }
    } else if area.height >= 12 && !devices.is_empty() {
        let layout = heat_map::HeatMapLayout::of(devices.len(), Rect { height: area.height * 3 / 5, ..area });
        heat_map::draw(canvas, take_top(&mut area, layout.height), &devices, &layout);
    }
    let (theme, inner) = (canvas.theme, canvas.panel(area, Line::default(), canvas.theme.border));
    let scale = if scale.is_empty() { Line::default() } else { Line::styled(scale, theme.muted) };
    canvas.label(area, Line::styled("Highest risk first", theme.strong), scale);
    let shown = devices::draw(canvas, inner, &series_list.by_danger, true);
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
    let equal = |parts: u16| vec![Constraint::Fill(1); parts.into()];
    let lines = Layout::vertical(equal(rows)).split(area);
    let frames = lines.iter().flat_map(|line| Layout::horizontal(equal(columns)).split(*line).to_vec());
    let has_axes = area.width / columns >= WITH_AXES.0 && area.height / rows >= WITH_AXES.1;
    let peaks = ids.iter().map(|&id| store.series(id).peaks);
    let highest = peaks
        .filter_map(|peaks| peaks.reserved.max(peaks.allocated).or(peaks.used))
        .fold(Bytes(0), Bytes::max);
    for (frame, series) in frames.zip(ids.iter().map(|&id| store.series(id))) {
        let (status, shown) = (state.series_list.status(series.id), canvas.shown(series));
        let selected = state.series_list.focus() == Some(series.id);
        let border = status
            .severity
            .map_or(if selected { theme.accent } else { theme.border }, |severity| theme.severity(severity));
        let inner = canvas.panel(frame, Line::default(), border);
        let figure = if shown.share().is_some() { shown.percent() } else { shown.size(Point::pressing) };
        let mark = match status.severity {
            _ if status.is_dead => " ✕",
            Some(severity) => &format!(" {}", words::mark(severity)),
            None => "",
        };
        let name = format!("{}{}", if selected { "▸" } else { "" }, series.origin.subject());
        let name = vec![Span::styled(name, theme.strong), Span::styled(mark.to_owned(), border)];
        canvas.label(frame, name.into(), figure.into());
        let plot = Rect { y: inner.y, height: inner.height, ..inset(frame) };
        let scale = chart::small(canvas, plot, series, has_axes, highest);
        let condition = status.severity.map(|_| canvas.condition(series).into());
        canvas.label(last_row(frame), Line::styled(scale, theme.muted), condition.unwrap_or_default());
        canvas.hit(frame, ClickTarget::Series(series.id));
    }
}
