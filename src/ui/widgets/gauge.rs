//! One-line pictures: a bar and a sparkline.

use std::time::Duration;

use ratatui::text::{Line, Span};

use crate::model::Bytes;
use crate::store::{Column, Point, Series};
use crate::ui::canvas::Canvas;
use crate::ui::words::ShownPoint;

pub const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A block as tall as a share of 1.
pub fn block(share: f64) -> char {
    BLOCKS[((share * 8.0) as usize).min(7)]
}

/// Allocated, then reserved, out of the limit. Without a limit it is out of `scale`, and has no
/// track, so that it does not look like a share.
pub fn bar(canvas: &Canvas, shown: ShownPoint, scale: Option<Bytes>, width: u16) -> Line<'static> {
    let theme = canvas.theme;
    let Some((point, whole)) = shown.point.and_then(|point| Some((point, point.limit.or(scale)?))) else {
        return Line::default();
    };
    let cells = |bytes: Option<Bytes>| {
        let share = bytes.and_then(|bytes| bytes.share_of(whole)).unwrap_or(0.0).min(1.0);
        // Only what is full fills the bar.
        ((share * f64::from(width)).round() as usize)
            .min(usize::from(width).saturating_sub((share < 0.99).into()))
    };
    let (solid, cached) = (cells(Point::pressing(&point)), cells(point.reserved));
    let track = if point.limit.is_some() { usize::from(width) - solid.max(cached) } else { 0 };
    let [solid_style, cached_style] =
        canvas.heat(shown).map_or([theme.muted; 2], |heat| [heat, theme.reserved]);
    Line::from(vec![
        Span::styled("■".repeat(solid), solid_style),
        Span::styled("▪".repeat(cached.saturating_sub(solid)), cached_style),
        Span::styled("·".repeat(track), theme.border),
    ])
}

/// The peaks of memory, out of the limit. Memory that grows is drawn from its lowest to its highest.
pub fn sparkline(canvas: &Canvas, series: &Series, width: u16) -> Line<'static> {
    let peaks = Column::held(&recent(canvas, series, width), Column::pressing);
    let peaks: Vec<_> = peaks.into_iter().map(|peak| Some(peak?.as_f64())).collect();
    let (low, high) = peaks
        .iter()
        .flatten()
        .fold((f64::MAX, 1.0_f64), |(low, high), &peak| (low.min(peak), high.max(peak)));
    let limit = series.latest.and_then(|latest| latest.limit).map_or(high, Bytes::as_f64);
    let (low, range) =
        if canvas.rise(series).is_some() { (low, (high - low).max(1.0)) } else { (0.0, limit.max(high)) };
    let line: String =
        peaks.iter().map(|peak| peak.map_or(' ', |peak| block((peak - low) / range * 0.74))).collect();
    Line::styled(line, canvas.heat(canvas.shown(series)).unwrap_or(canvas.theme.muted))
}

/// Utilisation, from 0 to 100 %.
pub fn utilisation(canvas: &Canvas, series: &Series, width: u16) -> Line<'static> {
    let columns = Column::filled(recent(canvas, series, width));
    let middle = |(low, high): (u8, u8)| block(f64::from(low + high) / 200.0 * 0.74);
    let line: String =
        columns.iter().map(|column| column.and_then(|it| it.busy_percent).map_or(' ', middle)).collect();
    Line::styled(line, canvas.theme.utilisation.band)
}

/// The chart's window, or ten minutes if that is longer.
fn recent(canvas: &Canvas, series: &Series, width: u16) -> Vec<Option<Column>> {
    let window = canvas.state.window(series, canvas.world);
    let from = window.from.min(window.to.minus(Duration::from_mins(10)));
    let from = series.history.start().map_or(from, |start| start.max(from));
    series.history.columns(from, window.to, width.into())
}
