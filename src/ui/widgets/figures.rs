//! The panel beside the chart: one series in figures, the limits around it, and the watchdog.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use crate::model::text::{self, UNKNOWN, wrap};
use crate::model::{Bytes, Outlook, Pool, Pressure};
use crate::store::Series;
use crate::ui::canvas::Canvas;
use crate::ui::words;

/// A row of the panel. Those with greater ranks go first when it is too low.
struct Entry {
    rank: u8,
    label: String,
    /// `None` makes the row a heading.
    value: Option<Line<'static>>,
}

#[derive(Default)]
struct Entries(Vec<Entry>);

impl Entries {
    fn add(&mut self, rank: u8, label: &str, value: impl Into<Line<'static>>) {
        self.0.push(Entry { rank, label: label.to_owned(), value: Some(value.into()) });
    }

    fn add_known(&mut self, rank: u8, label: &str, value: Option<String>) {
        if let Some(value) = value {
            self.add(rank, label, value);
        }
    }

    fn heading(&mut self, rank: u8, title: &str) {
        self.0.push(Entry { rank, label: title.to_owned(), value: None });
    }

    /// A sentence that is kept whole or not at all.
    fn note(&mut self, rank: u8, note: &str, room: u16) {
        for line in wrap(note, room.into()) {
            self.add(rank, &line, "");
        }
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, series: &Series) {
    let (theme, now) = (canvas.theme, canvas.world.now);
    let title = match (canvas.state.moment(series.id), series.age(now)) {
        (Some(moment), _) => format!("At {}", moment.format(&theme.zone, "%H:%M:%S%.1f")),
        (None, Some(age)) if series.is_stale(now) => format!("Last, {} ago", words::age(age)),
        (None, _) => "Now".to_owned(),
    };
    let inner = canvas.panel(area, title, theme.border);
    let mut entries = Entries::default();
    memory(canvas, series, &mut entries, inner.width);
    whole_run(canvas, series, &mut entries);
    if canvas.state.moment(series.id).is_none() {
        health(series, &mut entries);
    }
    limits(canvas, series, &mut entries);
    watchdog(canvas, &mut entries, inner.width);

    let mut ranks: Vec<_> = entries.0.iter().map(|entry| entry.rank).collect();
    ranks.sort_unstable();
    // Rows of one rank belong together, so a rank that does not fit whole is passed over.
    let mut room = usize::from(inner.height);
    let fits =
        |group: &&[u8]| room.checked_sub(group.len()).inspect(|left| room = *left).is_some() || group[0] == 0;
    let kept: Vec<_> = ranks.chunk_by(|a, b| a == b).filter(fits).map(|group| group[0]).collect();
    // What matters less than its own heading must not end up under another.
    let mut lost_heading = None;
    let shown = entries.0.into_iter().filter(|entry| {
        let is_kept = kept.contains(&entry.rank);
        if entry.value.is_none() {
            lost_heading = Some(entry.rank).filter(|_| !is_kept);
        }
        is_kept && lost_heading.is_none_or(|heading| entry.rank < heading)
    });
    for (row, entry) in inner.rows().zip(shown) {
        if let Some(value) = entry.value {
            let end = canvas.put(row, &Line::styled(entry.label, theme.muted));
            canvas.put_right(Rect { x: end + 1, width: row.right().saturating_sub(end + 1), ..row }, &value);
        } else {
            let row = Rect { y: row.y, height: 1, ..area };
            canvas.rule(row, ['├', '┤'], theme.border);
            canvas.label(row, Line::styled(entry.label, theme.strong), Line::default());
        }
    }
}

fn memory(canvas: &Canvas, series: &Series, entries: &mut Entries, room: u16) {
    let (theme, shown) = (canvas.theme, canvas.shown(series));
    let has_allocator = series.peaks.allocated.is_some();
    let plain = if shown.stale { theme.muted } else { Style::new() };
    let share = shown.share().map(|_| format!(" {:>5}", shown.percent())).unwrap_or_default();
    let lead = if shown.stale { theme.muted } else { theme.pressure(shown.share()) };
    let main = Line::styled(shown.size(crate::store::Point::pressing) + &share, lead.bold());
    if has_allocator {
        entries.add(0, "allocated", main);
        entries.add(0, "reserved", Line::styled(shown.size(|point| point.reserved), plain));
        let tells = shown.point.is_some_and(|point| {
            point.used.is_some() && point.used != point.reserved && point.used != point.allocated
        });
        let rank = if tells || canvas.state.timeline.cursor.is_some() { 4 } else { 20 };
        entries.add(rank, "used", Line::styled(shown.size(|point| point.used), plain));
    } else {
        entries.add(0, "used", main);
        entries.add(3, "allocated, reserved", Line::styled(UNKNOWN, theme.muted));
        entries.note(
            8,
            if room < 30 { "(use run or --follow)" } else { "only the job knows those: use run or --follow" },
            room,
        );
    }
    let source = series.origin.device.limit_name().map(|source| format!(" ({source})"));
    entries.add(
        1,
        &format!("limit{}", source.unwrap_or_default()),
        Line::styled(text::size(shown.point.and_then(|point| point.limit)), plain),
    );

    let session = canvas.tracked.store.session_of(series);
    let phases = &session.phases;
    match canvas.state.moment(series.id) {
        Some(moment) if session.span.is_some_and(|(_, last)| moment > last) => {}
        Some(moment) => entries.add_known(0, "phase", phases.at(moment).map(|(path, _)| path.to_string())),
        None => entries.add_known(
            11,
            "phase",
            (!phases.paths().is_empty())
                .then(|| phases.innermost().map_or("–".to_owned(), ToString::to_string)),
        ),
    }
}

fn whole_run(canvas: &Canvas, series: &Series, entries: &mut Entries) {
    let theme = canvas.theme;
    // Under the cursor's time, these would pass for figures of that moment.
    entries.heading(if canvas.state.moment(series.id).is_some() { 5 } else { 17 }, "Whole run");
    match canvas.outlook(series) {
        Outlook::Unknown => match canvas.tracked.analyst.unjudged_rise(series.id) {
            Some(rise) => entries.add(9, "rising", words::growth(rise)),
            None => entries.add(12, "trend", Line::styled("not clear yet", theme.muted)),
        },
        Outlook::Steady => entries.add(9, "trend", "steady"),
        Outlook::Growing { bytes_per_s, forecast, .. } => {
            entries.add(5, "trend", Line::styled(words::growth(bytes_per_s), theme.warning));
            if let Some(forecast) = forecast {
                entries.add(
                    2,
                    "full in",
                    Line::styled(format!("≈{}", text::span(forecast.likely)), theme.warning.bold()),
                );
                entries.add(
                    16,
                    "range",
                    format!("{} to {}", text::span(forecast.earliest), text::span(forecast.latest)),
                );
            } else if !canvas.has_ended(series) {
                entries.add(16, "full in", Line::styled("no limit known", theme.muted));
            }
        }
    }
    let Some(totals) = series.totals else { return };
    let share = series.peak_share().map(|share| format!(" {:>5}", text::percent(Some(share))));
    entries.add(6, "peak", totals.peak.to_string() + &share.unwrap_or_default());
    entries.add(13, "average", totals.average().to_string());
    entries.add(14, "minimum", totals.minimum.to_string());
}

fn health(series: &Series, entries: &mut Entries) {
    let extras = &series.extras;
    let before = entries.0.len();
    entries.heading(21, "Health");
    entries.add_known(
        21,
        "pressure",
        series.latest.and_then(|latest| latest.share()).map(|share| Pressure::at(share).name().to_owned()),
    );
    entries.add_known(
        18,
        "fragmentation",
        series.fragmentation().map(|fragmentation| format!("{:.2}", fragmentation.value)),
    );
    entries.add_known(22, "allocations", extras.allocations.map(text::grouped));
    entries.add_known(
        23,
        "efficiency",
        series.allocation_efficiency().map(|efficiency| format!("{efficiency:.2}")),
    );
    entries.add_known(24, "allocator retries", extras.retries.map(text::grouped));
    entries.add_known(25, "busy", extras.busy_percent.map(|busy| format!("{busy} %")));
    entries.add_known(26, "temperature", extras.celsius.map(|celsius| format!("{celsius}°C")));
    let most = extras.watts_limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    entries.add_known(27, "power", extras.watts.map(|watts| format!("{watts}{most} W")));
    if entries.0.len() == before + 1 {
        entries.0.pop();
    }
}

/// What else could run out on the same host, and which of all is closest to it.
fn limits(canvas: &Canvas, focus: &Series, entries: &mut Entries) {
    let all = canvas.state.roster.in_order.iter().map(|&id| canvas.tracked.store.series(id));
    let around: Vec<_> = all.filter(|series| series.origin.host == focus.origin.host).collect();
    if around.iter().all(|series| series.origin.device.pool == Pool::Device) {
        return;
    }
    entries.heading(15, "Limits");
    let shares = around.iter().filter_map(|series| Some((canvas.shown(series).share()?, series)));
    if let Some((share, fullest)) = shares.max_by(|a, b| a.0.total_cmp(&b.0)) {
        let value = format!("{} {:>5}", fullest.origin.device.label(), text::percent(Some(share)));
        entries.add(7, "fullest", Line::styled(value, canvas.theme.pressure(Some(share))));
    }
    for series in around.iter().filter(|series| series.origin.device.pool != Pool::Device).take(3) {
        let shown = canvas.shown(series);
        entries.add(
            15,
            &series.origin.device.label(),
            format!("{} {:>5}", shown.size(crate::store::Point::pressing), shown.percent()),
        );
    }
}

fn watchdog(canvas: &Canvas, entries: &mut Entries, room: u16) {
    let (theme, thresholds, watchdog) = (canvas.theme, &canvas.tracked.thresholds, &canvas.tracked.watchdog);
    entries.heading(2, "Watchdog");
    let (mode, style) = match thresholds.auto_cleanup {
        _ if watchdog.busy => ("cleaning…", theme.accent),
        false => ("auto off", Style::new()),
        true if canvas.world.unreachable.is_some() => ("on, no reach", theme.warning),
        true if watchdog.over_maximum => ("over maximum", theme.critical),
        true if watchdog.is_resting() => ("on, resting", theme.warning),
        true => ("auto on", theme.good),
    };
    entries.add(2, &text::count(watchdog.cleanups, "cleanup"), Line::styled(mode, style));
    if let Some((time, freed)) = watchdog.last {
        let freed = text::size(freed.map(|freed| Bytes(freed.max(0) as u64)));
        entries.add(
            2,
            &format!("{} ago", words::age(canvas.world.now.wall.since(time))),
            format!("freed {freed}"),
        );
    }
    entries.add(19, "clean up at", thresholds.cleanup_at.unwrap_or(thresholds.levels.warn).to_string());
    entries.add(19, "maximum", thresholds.max_memory.unwrap_or(thresholds.levels.critical).to_string());
    if canvas.world.unreachable.is_some() {
        entries.note(20, "no job in reach", room);
    }
}
