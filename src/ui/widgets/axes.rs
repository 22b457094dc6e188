//! A chart's two axes, with ticks on round values.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::plot::Plot;
use crate::model::Timestamp;
use crate::ui::canvas::Canvas;

/// The widest label of the size axis, with its tick.
pub const GUTTER: u16 = 8;
const SECOND: i64 = 1_000_000_000;
const TIME_STEPS: [i64; 23] = [
    1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200,
    86_400, 172_800, 604_800,
];

/// Labels `gutter`, the strip to the left of `plot`.
pub fn sizes(canvas: &mut Canvas, gutter: Rect, plot: &Plot) {
    let (bottom, top) = plot.range;
    let (theme, x) = (canvas.theme, gutter.right().saturating_sub(1));
    gutter.rows().for_each(|row| canvas.set(x, row.y, '│', theme.border));
    let power = ((top * 1.024).max(1.0).log2() / 10.0) as usize;
    let (unit, name) =
        (1024_f64.powi(power.min(5) as i32), ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power.min(5)]);
    let ticks = ((f64::from(gutter.height) - 0.25) / if gutter.height < 12 { 2.0 } else { 2.6 }).max(2.0);
    let least = (top - bottom) / unit / ticks;
    let decade = 10_f64.powf(least.log10().floor());
    let step = [1.0, 2.0, 3.0, 5.0, 10.0]
        .into_iter()
        .map(|multiple| multiple * decade)
        .find(|step| *step >= least)
        .unwrap_or(least);
    let decimals = (-step.log10().floor()).clamp(0.0, 2.0) as usize;
    let values = (0..100).map(|tick| ((bottom / unit / step).ceil() + f64::from(tick)) * step);
    for value in values.take_while(|value| value * unit <= top) {
        let row =
            Rect { y: plot.row(value * unit), height: 1, width: gutter.width.saturating_sub(1), ..gutter };
        let label = if value == 0.0 { "0".to_owned() } else { format!("{value:.decimals$} {name}") };
        let label =
            if label.len() > row.width.into() { format!("{value:.decimals$}{}", &name[..1]) } else { label };
        canvas.put_right(row, &Line::styled(label, theme.muted));
        canvas.set(x, row.y, '┤', theme.border);
    }
}

/// Labels `row`, which spans `from..to`, with times of day; with dates where days pass.
pub fn times(canvas: &mut Canvas, row: Rect, from: Timestamp, to: Timestamp) {
    let (zone, span) = (&canvas.theme.zone, to.since(from).as_secs_f64());
    let room = |step: i64| if step < 60 { 11.0 } else { 9.0 };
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
