//! One series over time: allocated, reserved and used, under the limit and the thresholds.

use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::plot::{Layer, Plot};
use super::{axes, phases};
use crate::app::{Dialog, Target, Window};
use crate::model::{Bytes, Level, Outlook, Timestamp, text};
use crate::store::{Column, Extent, Series};
use crate::ui::canvas::{Canvas, last_row, take_bottom, take_left, width};
use crate::ui::words;

/// Data that stays under this share of the limit would be a flat line, so it is scaled to itself.
const FAR_BELOW: f64 = 0.15;
/// The part of the plot that a projection takes.
const FUTURE: f64 = 0.2;

/// A horizontal line and its label.
struct Guide {
    layer: Layer,
    level: Level,
    bytes: Bytes,
    label: String,
}

/// A series' data for a plot of a given width.
pub struct Chart<'a> {
    series: &'a Series,
    /// The times at the plot's two edges.
    from: Timestamp,
    to: Timestamp,
    columns: Vec<Option<Column>>,
    /// How many of them lie before the left edge.
    lead: usize,
    guides: Vec<Guide>,
    /// The height of the peaks now, and their growth in a second.
    projection: Option<(f64, f64)>,
}

/// Draws the chart in a panel, with its axes, phases and legend.
pub fn draw(canvas: &mut Canvas, area: Rect, series: &Series, window: Window, cursor: Option<Timestamp>) {
    let theme = canvas.theme;
    let mut plot_area = canvas.panel(area, Line::default(), theme.border);
    canvas.label(
        area,
        canvas.title(series).patch_style(theme.strong),
        Line::styled(extent(canvas, window), theme.muted),
    );
    if series.latest.is_none() {
        return canvas.explain(
            plot_area,
            "No figures from this device",
            &[series.error.as_deref().unwrap_or_default()],
        );
    }
    (plot_area.x, plot_area.width) = (plot_area.x.saturating_sub(1), plot_area.width + 1);
    let mut gutter = take_left(&mut plot_area, axes::GUTTER);
    let time_axis = take_bottom(&mut plot_area, u16::from(area.height >= 6));
    let chart = Chart::new(canvas, series, window, plot_area.width);
    let has_band = phases::has_band(canvas, series, window, plot_area);
    let band = take_bottom(&mut plot_area, has_band.into());
    gutter.height = plot_area.height;
    if plot_area.is_empty() {
        return;
    }
    let range = chart.range(canvas);
    let plot = chart.paint(canvas, plot_area, range, cursor);
    chart.label_guides(canvas, plot_area, &plot);
    chart.draw_axes(canvas, gutter, time_axis, &plot);
    phases::band(canvas, band, series, (chart.from, chart.to), window.to);
    let off_scale = chart
        .guides
        .first()
        .filter(|limit| limit.layer == Layer::Limit && !plot.contains(limit.bytes.as_f64()));
    let note = off_scale.map(|limit| Line::styled(format!("↑ {}", limit.label), theme.muted));
    canvas.label(last_row(area), chart.legend(canvas), note.unwrap_or_default());
    canvas.hits.chart_width = plot_area.width;
    canvas.hit(plot_area, Target::Plot(series.id, chart.from, chart.to));
}

/// How much time a window spans, and when.
pub fn extent(canvas: &Canvas, window: Window) -> String {
    let day = |time: Timestamp| time.format(&canvas.theme.zone, "%b %-d");
    let date =
        Some(day(window.to)).filter(|date| *date != day(canvas.world.now.wall)).map(|date| date + " · ");
    let lead = match window {
        Window { is_whole: true, .. } => "all ",
        Window { at_end: true, .. } => "last ",
        Window { .. } => "",
    };
    let span =
        if window.span() == Duration::from_mins(1) { "1 min".to_owned() } else { text::span(window.span()) };
    format!("{}{lead}{span}", date.unwrap_or_default())
}

impl<'a> Chart<'a> {
    pub fn new(canvas: &Canvas, series: &'a Series, window: Window, cells: u16) -> Self {
        let projection = match canvas.outlook(series) {
            Outlook::Growing { bytes_per_s, peak, .. }
                if window.at_end
                    && !canvas.has_ended(series)
                    && canvas.state.frozen.is_none()
                    && cells > 30 =>
            {
                Some((peak.as_f64(), bytes_per_s))
            }
            _ => None,
        };
        let all_dots = i64::from(cells.max(1)) * 2;
        let dots = if projection.is_some() { (all_dots as f64 * (1.0 - FUTURE)) as i64 } else { all_dots };
        // A scrolling window moves by whole dots, so that old data does not shimmer.
        let dot = window.span().as_nanos() as i64 / dots + 1;
        let end = if window.is_whole {
            window.to.0
        } else {
            (window.to.0.div_euclid(dot) + 1).saturating_mul(dot) - 1
        };
        let from = Timestamp(end.saturating_sub(dot.saturating_mul(dots)) + 1);
        // Zoomed in, a line reaches the edges only if it knows the samples beyond them.
        let lead =
            if window.is_whole { 0 } else { (2 * series.interval().as_nanos() as i64 / dot).min(dots) };
        let trail = if window.at_end { 0 } else { lead };
        let (first, last) = (from.0.saturating_sub(lead * dot), end.saturating_add(trail * dot));
        let columns =
            series.history.columns(Timestamp(first), Timestamp(last), (lead + dots + trail) as usize);
        let latest_limit = columns.iter().rev().flatten().find_map(Column::limit).map(|limit| limit.low);
        let guides = guides(canvas, series, latest_limit.or(series.latest.and_then(|latest| latest.limit)));
        Self {
            series,
            from,
            to: Timestamp(from.0.saturating_add(dot.saturating_mul(all_dots))),
            columns,
            lead: lead as usize,
            guides,
            projection,
        }
    }

    /// The sizes at the bottom and the top of the plot.
    pub fn range(&self, canvas: &Canvas) -> (f64, f64) {
        let extents = self
            .columns
            .iter()
            .flatten()
            .flat_map(|column| [column.allocated(), column.reserved(), column.used()])
            .flatten();
        let (low, high) = extents.fold((f64::MAX, 1.0_f64), |(low, high), extent| {
            (low.min(extent.low.as_f64()), high.max(extent.high.as_f64()))
        });
        let edited = match &canvas.state.dialog {
            Some(Dialog::Thresholds(editor)) => editor.level(),
            _ => None,
        };
        if canvas.state.timeline.fitted && edited.is_none() && low <= high {
            let margin = ((high - low) / 10.0).max(high / 200.0);
            return ((low - margin).max(0.0), high + margin);
        }
        let near = self
            .guides
            .iter()
            .filter(|guide| Some(guide.level) == edited || high >= guide.bytes.as_f64() * FAR_BELOW)
            .map(|guide| guide.bytes.as_f64());
        let limit =
            self.guides.first().filter(|limit| limit.layer == Layer::Limit).map(|limit| limit.bytes.as_f64());
        // Steps of a quarter octave keep the scale still while the data creeps.
        let roomy = 2_f64.powf(((high * 1.1).log2() * 4.0).ceil() / 4.0);
        (0.0, near.fold(limit.map_or(roomy, |limit| roomy.min(limit.max(high))), f64::max))
    }

    /// Draws the lines, the events' marks and the cursor.
    pub fn paint(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        range: (f64, f64),
        cursor: Option<Timestamp>,
    ) -> Plot {
        let mut plot = Plot::new(area, range);
        self.guides.iter().for_each(|guide| plot.level(guide.bytes.as_f64(), guide.layer));
        if self.differs(Column::used, &[Column::pressing, Column::reserved]) {
            plot.line(&self.columns, self.lead, Column::used, Layer::Used);
        }
        if self.differs(Column::reserved, &[Column::pressing]) {
            plot.line(&self.columns, self.lead, Column::reserved, Layer::Reserved);
        }
        plot.line(&self.columns, self.lead, Column::pressing, Layer::Main);
        if let Some((peak, bytes_per_s)) = self.projection {
            let per_dot = bytes_per_s * self.to.since(self.from).as_secs_f64() / plot.width() as f64;
            for (step, x) in (self.columns.len() - self.lead..plot.width()).enumerate() {
                let bytes = peak + per_dot * step as f64;
                plot.stroke(x, bytes, bytes, Layer::Projection);
            }
        }
        let theme = canvas.theme;
        let passed = |size: Bytes| {
            self.guides
                .iter()
                .find(|guide| matches!(guide.layer, Layer::Critical | Layer::Warning) && size > guide.bytes)
        };
        plot.draw(canvas, |layer, size| match layer {
            Layer::Main | Layer::Fill => passed(size).map_or(theme.accent, |guide| style(theme, guide.layer)),
            layer => style(theme, layer),
        });
        self.mark_events(canvas, area, &plot);
        if let Some(x) = cursor.and_then(|cursor| self.column_of(cursor, area)) {
            for y in (area.y..area.bottom()).filter(|&y| plot.is_blank(x, y)) {
                canvas.set(x, y, '│', theme.strong);
            }
        }
        plot
    }

    pub fn draw_axes(&self, canvas: &mut Canvas, sizes: Rect, times: Rect, plot: &Plot) {
        axes::sizes(canvas, sizes, plot);
        axes::times(canvas, times, self.from, self.to);
    }

    /// Whether a figure would be a line of its own, rather than lie on one of `others`.
    fn differs(
        &self,
        figure: fn(&Column) -> Option<Extent>,
        others: &[fn(&Column) -> Option<Extent>],
    ) -> bool {
        self.columns.iter().flatten().any(|column| {
            figure(column).is_some() && others.iter().all(|other| other(column) != figure(column))
        })
    }

    fn column_of(&self, time: Timestamp, area: Rect) -> Option<u16> {
        let share = time.since(self.from).div_duration_f64(self.to.since(self.from));
        (self.from..=self.to)
            .contains(&time)
            .then(|| area.x + ((share * f64::from(area.width)) as u16).min(area.width.saturating_sub(1)))
    }

    /// Alerts and deaths stand at the foot of the plot, where they hide no peak.
    fn mark_events(&self, canvas: &mut Canvas, area: Rect, plot: &Plot) {
        let y = area.bottom().saturating_sub(1);
        for logged in canvas.tracked.log.notable().iter().filter(|logged| logged.series == self.series.id) {
            let place = self.column_of(logged.event.time, area).filter(|&x| plot.is_blank(x, y));
            if let Some((x, severity)) = place.zip(logged.event.severity) {
                let glyph = if logged.event.kind.is_measurement() { words::mark(severity) } else { "✕" };
                canvas.put(Rect::new(x, y, 1, 1), &Line::styled(glyph, canvas.theme.severity(severity)));
            }
        }
    }

    /// Each label sits on its line where it hides no data; else next to it, pointing at it. The
    /// limit comes last, since the figures give it too.
    fn label_guides(&self, canvas: &mut Canvas, area: Rect, plot: &Plot) {
        let mut guides: Vec<_> =
            self.guides.iter().filter(|guide| plot.contains(guide.bytes.as_f64())).collect();
        guides.sort_by_key(|guide| guide.layer == Layer::Limit);
        let rows: Vec<_> = guides.iter().map(|guide| plot.row(guide.bytes.as_f64())).collect();
        let mut taken = std::collections::HashMap::new();
        for (guide, &row) in guides.iter().zip(&rows) {
            let beside = [(row.saturating_sub(1), "↓ "), (row + 1, "↑ ")]
                .into_iter()
                .filter(|(y, _)| !rows.contains(y));
            let place = [(row, "")].into_iter().chain(beside).find_map(|(y, arrow)| {
                let label =
                    Line::styled(format!(" {arrow}{} ", guide.label), style(canvas.theme, guide.layer));
                Some((plot.free_run(y, taken.get(&y).copied().unwrap_or(area.x), width(&label))?, y, label))
            });
            if let Some((x, y, label)) = place {
                taken.insert(y, canvas.put(Rect::new(x, y, width(&label), 1), &label) + 1);
            }
        }
    }

    fn legend(&self, canvas: &Canvas) -> Line<'static> {
        let own_line = self.differs(Column::reserved, &[Column::pressing]);
        let main = match self.series.peaks {
            peaks if peaks.allocated.is_none() => "used",
            peaks if peaks.reserved == peaks.allocated && !own_line => "allocated = reserved",
            _ => "allocated",
        };
        let entries = [
            (true, Layer::Main, main),
            (own_line, Layer::Reserved, "reserved"),
            (self.differs(Column::used, &[Column::pressing, Column::reserved]), Layer::Used, "used"),
            (self.projection.is_some(), Layer::Projection, "forecast"),
        ];
        let mut spans = Vec::new();
        for (_, layer, name) in entries.into_iter().filter(|(shown, ..)| *shown) {
            let swatch =
                layer.swatch(canvas.theme.ascii).to_string().repeat(if layer == Layer::Main { 1 } else { 2 });
            let gap = if spans.is_empty() { "" } else { "  " };
            spans.extend([
                Span::styled(format!("{gap}{swatch} "), style(canvas.theme, layer)),
                Span::styled(name, canvas.theme.muted),
            ]);
        }
        spans.into()
    }
}

fn style(theme: &crate::ui::Theme, layer: Layer) -> Style {
    match layer {
        Layer::Empty | Layer::Limit => theme.muted,
        Layer::Cleanup => theme.good,
        Layer::Critical => theme.critical,
        Layer::Warning => theme.warning,
        Layer::Projection => theme.strong,
        Layer::Used => theme.used,
        Layer::Reserved => theme.reserved,
        Layer::Main | Layer::Fill => theme.accent,
    }
}

/// The limit first, if it is known; then the levels from the highest down.
fn guides(canvas: &Canvas, series: &Series, limit: Option<Bytes>) -> Vec<Guide> {
    let thresholds = canvas.state.thresholds(canvas.tracked);
    let levels = thresholds.of(&series.origin);
    let of_watchdog = thresholds.auto_cleanup || matches!(canvas.state.dialog, Some(Dialog::Thresholds(_)));
    let lines = [
        (Layer::Limit, "limit", limit.map(Level::Size)),
        (Layer::Critical, "crit", Some(levels.critical)),
        (Layer::Warning, "warn", Some(levels.warn)),
        (Layer::Cleanup, "max", thresholds.max_memory.filter(|_| of_watchdog)),
        (Layer::Cleanup, "clean", thresholds.cleanup_at.filter(|_| of_watchdog)),
    ];
    let guide = |(layer, name, level): (Layer, &str, Option<Level>)| {
        Some(Guide {
            layer,
            level: level?,
            bytes: level?.resolve(limit)?,
            label: format!("{name} {}", level?),
        })
    };
    lines.into_iter().filter_map(guide).collect()
}
