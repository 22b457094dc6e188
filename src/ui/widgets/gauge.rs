//! One-line pictures: a bar and a sparkline.

use std::time::Duration;

use ratatui::text::{Line, Span};

use crate::model::Bytes;
use crate::store::{Point, Series};
use crate::ui::canvas::Canvas;
use crate::ui::words::Shown;

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A block as tall as a share of 1.
pub fn block(share: f64) -> char {
    BLOCKS[((share * 8.0) as usize).min(7)]
}

/// Allocated, then reserved, out of the limit. Without a limit it is out of `scale`, and has no
/// track, so that it does not look like a share.
pub fn bar(canvas: &Canvas, shown: Shown, scale: Option<Bytes>, width: u16) -> Line<'static> {
    let theme = canvas.theme;
    let Some((point, whole)) = shown.point.and_then(|point| Some((point, point.limit.or(scale)?))) else {
        return Line::default();
    };
    let cells = |bytes: Option<Bytes>| {
        let share = bytes.and_then(|bytes| bytes.share_of(whole)).unwrap_or(0.0).min(1.0);
        (share * f64::from(width)).round() as usize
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

/// The peaks over the chart's window, or ten minutes if that is longer.
/// A change of less than a fifth does not fill the height, so
/// that noise looks flat and a leak does not.
pub fn sparkline(canvas: &Canvas, series: &Series, width: u16) -> Line<'static> {
    let window = canvas.state.window(series, canvas.world);
    let from = window.from.min(window.to.minus(Duration::from_mins(10)));
    let from = series.history.start().map_or(from, |start| start.max(from));
    let columns = series.history.columns(from, window.to, width.into());
    let mut previous = None;
    let last = columns.iter().rposition(Option::is_some).unwrap_or(0);
    let peaks = columns.iter().enumerate().map(|(index, column)| {
        // Between two samples the value holds, unless they have a gap between them.
        let holds =
            index < last && columns[index..].iter().flatten().next().is_some_and(|next| !next.after_gap);
        previous =
            column.and_then(|column| Some(column.pressing()?.high.as_f64())).or(previous.filter(|_| holds));
        previous
    });
    let peaks: Vec<_> = peaks.collect();
    let (low, high) = peaks
        .iter()
        .flatten()
        .fold((f64::MAX, 1.0_f64), |(low, high), &peak| (low.min(peak), high.max(peak)));
    let range = (high - low).max(high / 5.0);
    let line: String =
        peaks.iter().map(|peak| peak.map_or(' ', |peak| block((peak - low) / range * 0.87))).collect();
    Line::styled(
        line,
        canvas
            .state
            .roster
            .standing(series.id)
            .severity
            .map_or(canvas.theme.accent, |severity| canvas.theme.severity(severity)),
    )
}
