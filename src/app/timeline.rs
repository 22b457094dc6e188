//! Zoom, panning and the time cursor.

use std::time::Duration;

use super::{SeriesList, World};
use crate::model::{SeriesId, Timestamp};
use crate::store::Series;

/// The widths that zooming steps through, in seconds.
const SPANS: [u64; 20] = [
    2, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 172_800,
    345_600, 604_800, 1_209_600,
];
/// A live chart grows through these, so that little of it is empty.
const LIVE_SPANS: [u64; 12] = [10, 20, 30, 45, 60, 90, 120, 180, 240, 300, 420, LONGEST_LIVE];
const LONGEST_LIVE: u64 = 600;

/// A stretch of time on a chart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRange {
    pub from: Timestamp,
    pub to: Timestamp,
    /// It ends at the latest data.
    pub at_end: bool,
    pub is_whole: bool,
}

impl TimeRange {
    pub fn span(&self) -> Duration {
        self.to.since(self.from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Zoom {
    /// The latest minutes.
    Recent,
    Whole,
    Span(Duration),
}

/// What a chart's sizes span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// The growth where memory grows slowly, else the limit.
    Automatic,
    Data,
    Limit,
}

#[derive(Debug)]
pub struct Viewport {
    pub cursor: Option<Timestamp>,
    pub scale: Scaling,
    zoom: Zoom,
    /// Where the window ends, while the cursor holds it.
    end: Option<Timestamp>,
}

impl Viewport {
    pub(super) fn new(whole_run: bool) -> Self {
        Self {
            cursor: None,
            scale: Scaling::Automatic,
            zoom: if whole_run { Zoom::Whole } else { Zoom::Recent },
            end: None,
        }
    }

    /// The window over data that runs from `first` to `last`.
    pub(super) fn window(&self, first: Timestamp, last: Timestamp) -> TimeRange {
        let length = last.since(first);
        let span = match self.zoom {
            Zoom::Whole => length.max(Duration::from_secs(1)),
            Zoom::Span(span) => span,
            Zoom::Recent => {
                let span = LIVE_SPANS.into_iter().find(|&span| span as f64 >= length.as_secs_f64());
                Duration::from_secs(span.unwrap_or(LONGEST_LIVE))
            }
        };
        let is_whole = self.zoom == Zoom::Whole;
        let to = self.end.filter(|_| !is_whole).map_or(last, |end| end.min(last));
        TimeRange { from: to.minus(span), to, at_end: to == last, is_whole }
    }

    /// Moves the cursor by `cells` of the `width` that the chart has, panning at its edges.
    pub(super) fn step(
        &mut self,
        cells: i64,
        width: u16,
        window: TimeRange,
        (first, last): (Timestamp, Timestamp),
    ) {
        let cell = window.span().as_nanos() as i64 / i64::from(width.max(1));
        let from = self.cursor.unwrap_or(window.to);
        let cursor = Timestamp(from.0.saturating_add(cells.saturating_mul(cell))).min(last).max(first);
        self.cursor = Some(cursor);
        self.end = Some(window.to.max(cursor).min(cursor.plus(window.span())));
    }

    /// Puts the cursor on `moment`, and brings that into view.
    pub(super) fn jump(&mut self, moment: Timestamp, window: TimeRange) {
        let visible = (window.from..=window.to).contains(&moment);
        self.cursor = Some(moment);
        self.end = Some(if visible { window.to } else { moment.plus(window.span() / 2) });
    }

    /// Goes to the next narrower or wider span, keeping the cursor where it is on the screen.
    pub(super) fn zoom(&mut self, inwards: bool, window: TimeRange, length: Duration) {
        let (now, mut spans) = (window.span(), SPANS.into_iter().map(Duration::from_secs));
        let next = if inwards {
            spans.rfind(|span| span.mul_f64(1.1) < now).or(Some(now))
        } else {
            spans.find(|span| *span > now).filter(|span| {
                *span < length
                    || self.zoom != Zoom::Whole && now < length.max(Duration::from_secs(LONGEST_LIVE))
            })
        };
        self.zoom = next.map_or(Zoom::Whole, Zoom::Span);
        if let Some((cursor, span)) = self.cursor.zip(next) {
            self.end =
                Some(cursor.plus(span.mul_f64(window.to.since(cursor).div_duration_f64(now).min(1.0))));
        }
    }

    pub(super) fn show_whole_run(&mut self) {
        self.zoom = Zoom::Whole;
    }

    /// Lets go of the cursor, and says whether there was one.
    pub(super) fn release(&mut self) -> bool {
        self.end = None;
        self.cursor.take().is_some()
    }
}

/// From a series' first point to the end of its run. A rank that has stopped sending while its
/// neighbours go on ends where they do, so that its silence shows as a gap.
pub(super) fn extent(series: &Series, series_list: &SeriesList, world: World) -> (Timestamp, Timestamp) {
    let end = |series: &Series| series.latest.map_or(series.last_event, |latest| latest.time);
    let first = series.history.start().unwrap_or(series.first_event);
    // A death or an OOM comes just after the last sample, and belongs on the chart.
    let last = end(series).max(series.last_event.min(end(series).plus(Duration::from_secs(10))));
    if !series.is_stale(world.now) {
        return (first, last);
    }
    let neighbours = series_list.in_order.iter().map(|&id| world.tracked.store.series(id));
    let alongside =
        neighbours.filter(|other| other.first_event <= last && other.origin.host == series.origin.host);
    // However long they go on, the series itself stays in the picture.
    let furthest = last.plus(last.since(first).min(Duration::from_mins(5)).max(Duration::from_secs(20)));
    (first, alongside.map(end).fold(last, Timestamp::max).min(furthest))
}

/// The nearest alert, OOM, finding or peak of `focus` before or after `moment`.
pub(super) fn nearest_mark(
    focus: &Series,
    series_list: &SeriesList,
    world: World,
    moment: Timestamp,
    later: bool,
) -> Option<(Timestamp, SeriesId)> {
    let alerts = world.tracked.log.notable().iter().filter(|logged| logged.event.severity.is_some());
    let findings = world.tracked.analysis.findings().iter().map(|finding| (finding.time, finding.series));
    let peak = focus.totals.map(|totals| (totals.peak_time, focus.id));
    let shown: std::collections::HashSet<_> = series_list.in_order.iter().collect();
    let marks = alerts.map(|logged| (logged.event.time, logged.series)).chain(findings).chain(peak);
    marks
        .filter(|(time, series)| {
            shown.contains(series) && if later { *time > moment } else { *time < moment }
        })
        .min_by_key(|(time, _)| time.0.abs_diff(moment.0))
}
