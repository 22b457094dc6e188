//! One series' memory over time: allocated and reserved, under the limit and the thresholds.

use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::guides::{self, Guide};
use super::plot::{Layer, Plot};
use super::stacks::{Slots, Stack};
use super::{axes, phases, scale};
use crate::app::{ClickTarget, Scaling, TimeRange};
use crate::model::{Bytes, Outlook, Timestamp, text};
use crate::store::{Column, Series};
use crate::ui::canvas::{Canvas, last_row, take_bottom, take_left, width};
use crate::ui::theme::Ink;
use crate::ui::words;

/// The part of the plot that a forecast takes.
const FUTURE: f64 = 0.2;
/// A lower panel says how long it spans, and keeps the time axis' row for the plot.
const WITH_TIMES: u16 = 11;

/// A series' data for a plot of a given width.
struct TimeChart<'a> {
    series: &'a Series,
    slots: Slots,
    stacks: Vec<Option<Stack>>,
    limit: Option<Bytes>,
    guides: Vec<Guide>,
    /// The height of the peaks now, and their growth in each cell.
    forecast: Option<(f64, f64)>,
    /// The sizes at the bottom and the top.
    range: (f64, f64),
}

/// Draws the chart in a panel, with its axes, phases and legend.
pub fn draw(canvas: &mut Canvas, area: Rect, series: &Series, window: TimeRange, cursor: Option<Timestamp>) {
    let theme = canvas.theme;
    let mut inner = canvas.panel(area, Line::default(), theme.border);
    if series.latest.is_none() {
        canvas.label(area, canvas.title(series).patch_style(theme.strong), Line::default());
        return canvas.explain(
            inner,
            "No figures from this device",
            &[series.error.as_deref().unwrap_or_default()],
        );
    }
    (inner.x, inner.width) = (inner.x.saturating_sub(1), inner.width + 1);
    let times = take_bottom(&mut inner, (area.height >= WITH_TIMES).into());
    let has_band = phases::has_band(canvas, series, window, inner);
    let band = take_bottom(&mut inner, has_band.into());
    let mut chart = TimeChart::new(canvas, series, window, inner.width.saturating_sub(axes::GUTTER));
    let ticks = axes::size_ticks(chart.range, inner.height, chart.limit);
    let gutter = take_left(&mut inner, axes::gutter(&ticks));
    if gutter.width != axes::GUTTER {
        chart = TimeChart { range: chart.range, ..TimeChart::new(canvas, series, window, inner.width) };
    }
    chart.title(canvas, area);
    if inner.is_empty() {
        return;
    }
    let plot = chart.paint(canvas, inner, cursor);
    guides::labels(canvas, &plot, &chart.guides);
    axes::values(canvas, gutter, &plot, &ticks);
    let (from, to) = (chart.slots.from, chart.slots.to);
    let under = |row: Rect| Rect { x: inner.x, width: inner.width, ..row };
    if !times.is_empty() {
        axes::times(canvas, under(times), from, to);
    }
    phases::band(canvas, under(band), series, (from, to), window.to);
    let span = Line::styled(extent(canvas, window), theme.muted);
    let legend = chart.legend(canvas, area.width.saturating_sub(width(&span) + 6), inner.height);
    canvas.label(last_row(area), legend, span);
    canvas.hits.chart_width = inner.width;
    canvas.hit(inner, ClickTarget::Plot(series.id, from, to));
}

/// Draws a bare chart, and gives its scale in words. With no limit to compare by, it is drawn
/// up to the `highest` of its neighbours.
pub fn small(canvas: &mut Canvas, mut area: Rect, series: &Series, has_axes: bool, highest: Bytes) -> String {
    let window = canvas.state.window(series, canvas.world);
    let times = take_bottom(&mut area, has_axes.into());
    let range = match TimeChart::new(canvas, series, window, area.width) {
        TimeChart { limit: None, .. } if canvas.state.timeline.scale == Scaling::Automatic => {
            scale::above(highest.as_f64())
        }
        own => own.range,
    };
    let ticks = axes::size_ticks(range, area.height, series.latest.and_then(|latest| latest.limit));
    let gutter = take_left(&mut area, if has_axes { axes::gutter(&ticks) } else { 0 });
    let chart = TimeChart { range, ..TimeChart::new(canvas, series, window, area.width) };
    let plot = chart.paint(canvas, area, canvas.state.timeline.cursor);
    if has_axes {
        axes::values(canvas, gutter, &plot, &ticks);
        axes::times(canvas, Rect { x: area.x, width: area.width, ..times }, chart.slots.from, chart.slots.to);
    }
    if series.latest.is_some() { axes::size_range(range) } else { "no figures".to_owned() }
}

/// How much time a window spans, and when.
pub fn extent(canvas: &Canvas, window: TimeRange) -> String {
    let day = |time: Timestamp| time.format(&canvas.theme.zone, "%b %-d");
    let date =
        Some(day(window.to)).filter(|date| *date != day(canvas.world.now.wall)).map(|date| date + " · ");
    let lead = match window {
        TimeRange { is_whole: true, .. } => "all ",
        TimeRange { at_end: true, .. } => "last ",
        TimeRange { .. } => "",
    };
    let span =
        if window.span() == Duration::from_mins(1) { "1 min".to_owned() } else { text::span(window.span()) };
    format!("{}{lead}{span}", date.unwrap_or_default())
}

/// The cells that the window takes. The rest are for a forecast.
pub fn cells_for_data(canvas: &Canvas, series: &Series, window: TimeRange, cells: u16) -> u16 {
    let is_live = window.at_end && !canvas.has_ended(series) && canvas.state.frozen.is_none();
    let grows = matches!(canvas.outlook(series), Outlook::Growing { .. });
    if is_live && grows && cells > 30 { (f64::from(cells) * (1.0 - FUTURE)) as u16 } else { cells }
}

impl<'a> TimeChart<'a> {
    fn new(canvas: &Canvas, series: &'a Series, window: TimeRange, cells: u16) -> Self {
        let used = cells_for_data(canvas, series, window, cells);
        let slots = Slots::new(series, window, used, cells);
        let cell = slots.to.since(slots.from) / cells.max(1).into();
        let forecast = match canvas.outlook(series) {
            Outlook::Growing { bytes_per_s, peak, .. } if used < cells => {
                Some((peak.as_f64(), bytes_per_s * cell.as_secs_f64()))
            }
            _ => None,
        };
        let limit = slots.columns.iter().rev().flatten().find_map(Column::limit).map(|limit| limit.low);
        let limit = limit.or(series.latest.and_then(|latest| latest.limit));
        let stacks = slots.memory();
        let guides = guides::of(
            canvas,
            series,
            limit,
            stacks.iter().flatten().map(|stack| stack.peak).fold(0.0, f64::max),
        );
        let ahead = forecast.map_or(0.0, |(_, per_cell)| per_cell * f64::from(cells - used));
        let mut chart = Self { series, slots, stacks, limit, guides, forecast, range: (0.0, 1.0) };
        chart.range = chart.choose_range(canvas, ahead);
        // A reserve that is off the scale would only paint the background.
        if chart.stacks.iter().flatten().all(|stack| stack.reserved >= chart.range.1) && chart.range.0 > 0.0 {
            chart.stacks.iter_mut().flatten().for_each(|stack| stack.reserved = stack.peak);
        }
        chart
    }

    fn choose_range(&self, canvas: &Canvas, ahead: f64) -> (f64, f64) {
        let limit = self.limit.map(Bytes::as_f64);
        let own = scale::whole(&self.stacks, limit);
        let to_limit = (0.0, own.1.max(limit.unwrap_or(0.0)));
        let whole = if self.series.is_of_the_driver() { to_limit } else { own };
        // One scale for every level up to the limit keeps a key's frame small.
        if let Some(edited) =
            self.guides.iter().find(|guide| guide.is_edited).map(|guide| guide.bytes.as_f64())
        {
            return if edited <= whole.1 && edited * 100.0 < to_limit.1 {
                whole
            } else {
                (0.0, to_limit.1.max(edited))
            };
        }
        // Once zoomed in it stays so until memory is steady, or noise would make it flicker.
        let was_zoomed = canvas.state.hits.zoomed.contains(&self.series.id)
            && canvas.outlook(self.series) != Outlook::Steady;
        let grows = || was_zoomed || canvas.rise(self.series).is_some();
        match canvas.state.timeline.scale {
            Scaling::Automatic if grows() => {
                scale::around_growth(&self.stacks, whole, ahead).unwrap_or(whole)
            }
            Scaling::Automatic => whole,
            Scaling::Data => scale::fitted(&self.stacks).unwrap_or(whole),
            Scaling::Limit => to_limit,
        }
    }

    /// Draws the areas, the lines, the events' marks and the cursor.
    fn paint(&self, canvas: &mut Canvas, area: Rect, cursor: Option<Timestamp>) -> Plot {
        let theme = canvas.theme;
        let plot = Plot::draw(canvas, area, self.range, &self.stacks, self.ink(canvas));
        if area.is_empty() {
            return plot;
        }
        if self.range.0 > 0.0 {
            canvas.hits.zoomed.push(self.series.id);
        }
        guides::lines(canvas, &plot, &self.guides);
        if let Some((peak, per_cell)) = self.forecast {
            for (step, x) in (1..).zip((area.left()..area.right()).skip(self.stacks.len())) {
                plot.mark(canvas, x, peak + per_cell * f64::from(step), theme.strong, true);
            }
        }
        if let Some(x) = cursor.and_then(|cursor| self.slots.cell_of(cursor, area.width)).map(|x| area.x + x)
        {
            // The topmost filled cell stays, or the cursor would hide the very spike that it is on.
            let peak =
                self.stacks.get(usize::from(x - area.x)).copied().flatten().map(|stack| plot.row(stack.peak));
            for y in (area.top()..area.bottom()).filter(|&y| !plot.is_edge(x, y) && Some(y) != peak) {
                plot.overlay(canvas, (x, y), '│', theme.strong);
            }
        }
        self.mark_events(canvas, &plot);
        plot
    }

    /// The colour of its fullest moment, which does not change with each step.
    fn ink(&self, canvas: &Canvas) -> Ink {
        let peak = self.stacks.iter().flatten().map(|stack| stack.peak).fold(0.0, f64::max);
        canvas.theme.fullness(self.limit.and_then(|limit| Bytes(peak as u64).share_of(limit)))
    }

    /// Alerts and deaths stand at the foot of the plot, where they hide no peak.
    fn mark_events(&self, canvas: &mut Canvas, plot: &Plot) {
        let area = plot.area;
        for logged in canvas.tracked.log.notable().iter().filter(|logged| logged.series == self.series.id) {
            if let Some((x, severity)) =
                self.slots.cell_of(logged.event.time, area.width).zip(logged.event.severity)
            {
                let glyph = if logged.event.kind.is_measurement() { words::mark(severity) } else { "✕" };
                let (glyph, style) =
                    (glyph.chars().next().unwrap_or(' '), canvas.theme.severity(severity).bold());
                plot.overlay(canvas, (area.x + x, area.bottom() - 1), glyph, style);
            }
        }
    }

    /// The series and its limit. The product's name gives way to that.
    fn title(&self, canvas: &mut Canvas, area: Rect) {
        let (theme, mut title) = (canvas.theme, canvas.title(self.series));
        let limit = self.limit.map_or_else(Line::default, |limit| {
            let note = match self.range {
                (bottom, _) if bottom > 0.0 => "zoomed in · ",
                (_, top) if top < limit.as_f64() => "↑ ",
                _ => "",
            };
            Line::styled(format!("{note}limit {limit}"), theme.muted)
        });
        while title.spans.len() > 1 && width(&title) + width(&limit) + 6 > area.width {
            title.spans.pop();
        }
        canvas.label(area, title.patch_style(theme.strong), limit);
    }

    /// What is on a plot of this height, as far as there is room.
    fn legend(&self, canvas: &Canvas, room: u16, height: u16) -> Line<'static> {
        let (theme, series) = (canvas.theme, self.series);
        let least = (self.range.1 - self.range.0) / f64::from(height) / 4.0;
        let shows = |from: fn(&Stack) -> f64, to: fn(&Stack) -> f64| {
            self.stacks
                .iter()
                .flatten()
                .any(|stack| to(stack).min(self.range.1) - from(stack).max(self.range.0) > least)
        };
        let [main, above] = words::figure_names(series);
        let ink = self.ink(canvas);
        let entries = [
            (true, Layer::Low.swatch(theme, ink), main),
            (shows(|stack| stack.peak, |stack| stack.reserved), Layer::Reserved.swatch(theme, ink), above),
            (shows(|stack| stack.low, |stack| stack.peak), Layer::Band.swatch(theme, ink), "peaks"),
            (self.forecast.is_some(), ('⠒', theme.strong), "forecast"),
        ];
        let mut line = Line::default();
        for (_, (swatch, style), name) in entries.into_iter().filter(|(shown, ..)| *shown) {
            let gap = if line.spans.is_empty() { "" } else { " " };
            if line.spans.is_empty() || width(&line) + name.len() as u16 + 3 <= room {
                let swatch = if swatch == '█' { '■' } else { swatch };
                line.extend([
                    Span::styled(format!("{gap}{swatch} "), style),
                    Span::styled(name, theme.muted),
                ]);
            }
        }
        line
    }
}
