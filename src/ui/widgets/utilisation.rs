//! How much a device has computed, over time.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::axes;
use super::plot::Plot;
use super::stacks::Slots;
use crate::app::TimeRange;
use crate::store::Series;
use crate::ui::canvas::{Canvas, take_left};

/// Under a memory chart of the same width, the two show the same times.
pub fn draw(canvas: &mut Canvas, area: Rect, series: &Series, window: TimeRange) {
    let theme = canvas.theme;
    let mut inner = canvas.panel(area, Line::default(), theme.border);
    let what = if series.origin.device.is_host() { "CPU utilisation" } else { "GPU utilisation" };
    let what = if series.origin.device.backend == "tpu" { "Utilisation" } else { what };
    canvas.label(area, Line::styled(what, theme.strong), canvas.shown(series).utilisation().into());
    (inner.x, inner.width) = (inner.x.saturating_sub(1), inner.width + 1);
    let gutter = take_left(&mut inner, axes::GUTTER);
    let used = super::chart::cells_for_data(canvas, series, window, inner.width);
    let stacks = Slots::new(series, window, used, inner.width).utilisation();
    let plot = Plot::draw(canvas, inner, (0.0, 100.0), &stacks, theme.utilisation);
    let ticks = [50.0, 0.0, 100.0].into_iter().skip((inner.height < 5).into());
    axes::values(canvas, gutter, &plot, &ticks.map(|tick| (tick, format!("{tick} %"))).collect::<Vec<_>>());
}
