//! A chart's two axes, with ticks on round values.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::plot::Plot;
use super::scale::{round_step, unit_for};
use crate::model::{Bytes, Timestamp};
use crate::ui::canvas::Canvas;

/// The usual width of the vertical axis: `79.2 GiB` and its tick.
pub const GUTTER: u16 = 9;
const SECOND: i64 = 1_000_000_000;
const TIME_STEPS: [i64; 23] = [
    1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200,
    86_400, 172_800, 604_800,
];

/// A value on the vertical axis, and its label.
pub type Tick = (f64, String);

/// Round sizes within `range`, for a plot of this height. A top that is the limit comes last.
pub fn size_ticks((bottom, top): (f64, f64), height: u16, limit: Option<Bytes>) -> Vec<Tick> {
    let (unit, name) = unit_for(top);
    let step = round_step((top - bottom) / unit / (f64::from(height) / 2.0).clamp(2.0, 9.0));
    let label = |value: f64| format!("{value:.*} {name}", (-step.log10().floor()).clamp(0.0, 6.0) as usize);
    let values = (0..20).map(|tick| ((bottom / unit / step - 1e-6).ceil().abs() + f64::from(tick)) * step);
    let ticks = values.take_while(|value| value * unit <= top * (1.0 + 1e-9));
    let ticks = ticks.map(|value| (value * unit, if value == 0.0 { "0".to_owned() } else { label(value) }));
    ticks.chain(limit.filter(|limit| limit.0 == top as u64).map(|limit| (top, limit.to_string()))).collect()
}

/// A range in words, for a chart with no room for an axis.
pub fn size_range((bottom, top): (f64, f64)) -> String {
    let (unit, name) = unit_for(top);
    let decimals = (1.0 - ((top - bottom) / unit).log10().floor()).clamp(0.0, 6.0) as usize;
    match bottom {
        0.0 => format!("0–{}", Bytes(top as u64)),
        _ => format!("{:.decimals$}–{:.decimals$} {name}", bottom / unit, top / unit),
    }
}

/// The width that these labels need, with their ticks.
pub fn gutter(ticks: &[Tick]) -> u16 {
    ticks.iter().map(|(_, label)| label.len() as u16 + 1).fold(GUTTER, u16::max)
}

/// Labels `gutter`, the strip to the left of `plot`. Of two ticks on a row the later stands.
pub fn values(canvas: &mut Canvas, gutter: Rect, plot: &Plot, ticks: &[Tick]) {
    let (theme, x) = (canvas.theme, gutter.right().saturating_sub(1));
    (plot.area.top()..plot.area.bottom()).for_each(|y| canvas.set(x, y, '│', theme.border));
    for (value, label) in ticks {
        let row = Rect { y: plot.row(*value), height: 1, width: gutter.width.saturating_sub(1), ..gutter };
        canvas.clear(row);
        canvas.put_right(row, &Line::styled(label.as_str(), theme.muted));
        canvas.set(x, row.y, '┤', theme.border);
    }
}

/// Labels `row`, which spans `from..to`, with times of day; with dates where days pass.
pub fn times(canvas: &mut Canvas, row: Rect, from: Timestamp, to: Timestamp) {
    let (zone, span) = (&canvas.theme.zone, to.since(from).as_secs_f64());
    let room = |step: i64| (f64::from(row.width) / 5.0).max(if step < 60 { 11.0 } else { 9.0 });
    let spacious = |&step: &i64| step as f64 / span * f64::from(row.width) >= room(step);
    let step = TIME_STEPS
        .into_iter()
        .find(spacious)
        .unwrap_or((span / 3.0 / 86_400.0).ceil().max(1.0) as i64 * 86_400);
    let offset = i64::from(zone.to_offset(from.to_jiff()).seconds());
    let first = (from.0 / SECOND + offset).div_euclid(step) * step;
    let ticks = (0..=i64::from(row.width)).map(|tick| first + tick * step);
    for (local, time) in ticks
        .map(|local| (local, Timestamp((local - offset).saturating_mul(SECOND))))
        .filter(|(_, time)| (from..=to).contains(time))
    {
        let pattern = match step {
            ..60 => "%H:%M:%S",
            _ if local % 86_400 == 0 => "%b %-d",
            _ => "%H:%M",
        };
        let label = time.format(zone, pattern);
        let length = label.len() as u16;
        let centre = (time.since(from).as_secs_f64() / span * f64::from(row.width)) as u16;
        if let Some(x) = centre.checked_sub(length / 2).filter(|x| x + length <= row.width) {
            canvas.put(Rect { x: row.x + x, width: length, ..row }, &Line::styled(label, canvas.theme.muted));
        }
    }
}
