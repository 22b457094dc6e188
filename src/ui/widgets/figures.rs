//! The panel beside the chart: one series in figures, and the watchdog.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use crate::model::text::{self, UNKNOWN, wrap};
use crate::model::{Bytes, Memory, Outlook, phase_label};
use crate::store::Series;
use crate::ui::canvas::Canvas;
use crate::ui::words;

/// A row of the panel. Those with greater ranks go first when it is too low.
struct FigureLine {
    rank: u8,
    label: String,
    /// `None` makes the row a heading.
    value: Option<Line<'static>>,
}

#[derive(Default)]
pub struct FigureLines(Vec<FigureLine>);

impl FigureLines {
    /// The figures of a series, for a panel of this width.
    pub fn of(canvas: &Canvas, series: &Series, width: u16) -> Self {
        let (mut entries, room) = (Self::default(), width.saturating_sub(4));
        memory(canvas, series, &mut entries, room);
        sensors(canvas, series, &mut entries);
        whole_run(canvas, series, &mut entries);
        if canvas.state.moment(series.id).is_none() {
            allocator(series, &mut entries);
        }
        watchdog(canvas, &mut entries, room);
        entries
    }

    /// The height of a panel that shows them all.
    pub fn height(&self) -> u16 {
        self.0.len() as u16 + 2
    }

    fn add(&mut self, rank: u8, label: &str, value: impl Into<Line<'static>>) {
        self.0.push(FigureLine { rank, label: label.to_owned(), value: Some(value.into()) });
    }

    fn add_known(&mut self, rank: u8, label: &str, value: Option<String>) {
        if let Some(value) = value {
            self.add(rank, label, value);
        }
    }

    fn heading(&mut self, rank: u8, title: &str) {
        self.0.push(FigureLine { rank, label: title.to_owned(), value: None });
    }

    /// A sentence that is kept whole or not at all.
    fn note(&mut self, rank: u8, note: &str, room: u16) {
        for line in wrap(note, room.into()) {
            self.add(rank, &line, "");
        }
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, series: &Series, entries: FigureLines) {
    let (theme, now) = (canvas.theme, canvas.world.now);
    let title = match (canvas.state.moment(series.id), series.age(now)) {
        (Some(moment), _) => format!("At {}", moment.format(&theme.zone, "%H:%M:%S%.1f")),
        (None, Some(age)) if series.is_stale(now) => format!("Last, {} ago", words::age(age)),
        (None, _) => "Now".to_owned(),
    };
    let inner = canvas.panel(area, title, theme.border);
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
            let room = canvas.put_right(row, &value) - row.x;
            let gap = u16::from(room < row.width);
            canvas.put(
                Rect { width: room.saturating_sub(gap), ..row },
                &Line::styled(entry.label, theme.muted),
            );
        } else {
            let row = Rect { y: row.y, height: 1, ..area };
            canvas.rule(row, ['├', '┤'], theme.border);
            canvas.label(row, Line::styled(entry.label, theme.strong), Line::default());
        }
    }
}

fn memory(canvas: &Canvas, series: &Series, entries: &mut FigureLines, room: u16) {
    let (theme, shown) = (canvas.theme, canvas.shown(series));
    let has_allocator = shown.point.map_or(series.peaks.allocated, |point| point.allocated).is_some();
    let plain = if shown.stale { theme.muted } else { Style::new() };
    let share = shown.share().map(|_| format!(" {:>5}", shown.percent())).unwrap_or_default();
    let lead = if shown.stale { theme.muted } else { theme.fullness(shown.share()).area };
    let main = Line::styled(shown.size(crate::store::Point::pressing) + &share, lead.bold());
    if has_allocator {
        if shown.point.is_some_and(|point| point.set_aside.is_some()) {
            let holder = format!("  {}", series.origin.device.set_aside_for());
            entries.add(0, "unavailable", main);
            entries.add(0, "  allocated", Line::styled(shown.size(|point| point.allocated), plain));
            entries.add(0, &holder, Line::styled(shown.size(|point| point.set_aside), plain));
        } else {
            entries.add(0, words::figure_names(series)[0], main);
        }
        entries.add(
            0,
            words::figure_names(series)[1],
            Line::styled(shown.size(|point| point.reserved), plain),
        );
        let tells = shown.point.is_some_and(|point| {
            point.used.is_some() && point.used != point.reserved && point.used != point.allocated
        });
        if tells || canvas.state.timeline.cursor.is_some() {
            entries.add(8, "used in all", Line::styled(shown.size(|point| point.used), plain));
        }
    } else if series.origin.device.memory == Memory::AddressSpace {
        entries.add(0, "mapped", main);
    } else {
        entries.add(0, "used", main);
        if !series.origin.device.is_host() {
            entries.add(8, "allocated", Line::styled(UNKNOWN, theme.muted));
            if series.origin.run.is_none() {
                entries.note(8, "  needs run or inspect", room);
            }
        }
    }
    limit(canvas, series, entries, room);

    let session = canvas.tracked.store.session_of(series);
    let phases = &session.phases;
    match canvas.state.moment(series.id) {
        Some(moment) if session.span.is_some_and(|(_, last)| moment > last) => {}
        Some(moment) => entries.add_known(0, "phase", phases.at(moment).map(|(path, _)| path.to_string())),
        None => entries.add_known(
            11,
            "phase",
            (!phases.paths().is_empty()).then(|| {
                phases.innermost().map_or("–".to_owned(), |path| phase_label(path, None).into_owned())
            }),
        ),
    }
}

fn limit(canvas: &Canvas, series: &Series, entries: &mut FigureLines, room: u16) {
    let (shown, extras) = (canvas.shown(series), &series.extras);
    let plain = if shown.stale { canvas.theme.muted } else { Style::new() };
    let size = text::size(shown.point.and_then(|point| point.limit));
    let label = match series.origin.device.limit_name(extras) {
        Some(name) if text::width(&format!("limit ({name}) {size}")) > room.into() => name,
        Some(name) => format!("limit ({name})"),
        None => "limit".to_owned(),
    };
    entries.add(if label == "limit" { 7 } else { 1 }, &label, Line::styled(size, plain));
    // History does not keep it.
    let swapped = extras.swapped.filter(|swapped| swapped.0 > 0 && canvas.state.moment(series.id).is_none());
    if let Some(swapped) = swapped {
        let share = extras.swap_limit.map(|limit| format!(" {:>5}", text::percent(swapped.share_of(limit))));
        entries.add(1, "in swap", Line::styled(swapped.to_string() + &share.unwrap_or_default(), plain));
    }
}

fn whole_run(canvas: &Canvas, series: &Series, entries: &mut FigureLines) {
    let theme = canvas.theme;
    // Under the cursor's time, these would pass for figures of that moment.
    entries.heading(if canvas.state.moment(series.id).is_some() { 5 } else { 17 }, "Whole run");
    match canvas.outlook(series) {
        Outlook::Unknown | Outlook::Steady if let Some(rise) = canvas.rise(series) => {
            entries.add(3, "rising", words::growth(rise));
        }
        Outlook::Unknown => entries.add(12, "trend", Line::styled("too early to say", theme.muted)),
        Outlook::Steady => entries.add(3, "trend", "steady"),
        Outlook::Growing { bytes_per_s, forecast, .. } => {
            let severity = canvas.state.series_list.status(series.id).severity;
            let style = severity.map_or(Style::new(), |severity| theme.severity(severity));
            entries.add(2, "trend", Line::styled(words::growth(bytes_per_s), style));
            if let Some(forecast) = forecast {
                entries.add(
                    2,
                    "full in",
                    Line::styled(format!("≈{}", text::span(forecast.likely)), style.bold()),
                );
                if forecast.earliest < forecast.latest {
                    let range =
                        format!("{} to {}", text::span(forecast.earliest), text::span(forecast.latest));
                    entries.add(16, "range", range);
                }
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

fn sensors(canvas: &Canvas, series: &Series, entries: &mut FigureLines) {
    // History does not keep them.
    if canvas.state.moment(series.id).is_some() || canvas.shown(series).stale {
        return;
    }
    let extras = &series.extras;
    entries.add_known(4, "temperature", extras.celsius.map(|celsius| format!("{celsius}°C")));
    let most = extras.watts_limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    entries.add_known(4, "power", extras.watts.map(|watts| format!("{watts}{most} W")));
}

fn allocator(series: &Series, entries: &mut FigureLines) {
    let (extras, before) = (&series.extras, entries.0.len());
    entries.heading(21, "Allocator");
    let fragmentation = series.fragmentation().map(|fragmentation| format!("{:.2}", fragmentation.value));
    entries.add_known(18, "fragmentation", fragmentation);
    entries.add_known(18, "pinned (host)", extras.pinned.map(|all| all.to_string()));
    entries.add_known(18, "  cached", extras.pinned_cached.map(|cached| cached.to_string()));
    entries.add_known(22, "allocations", extras.allocations.map(text::grouped));
    entries.add_known(24, "allocator retries", extras.retries.map(text::grouped));
    if entries.0.len() == before + 1 {
        entries.0.pop();
    }
}

fn watchdog(canvas: &Canvas, entries: &mut FigureLines, room: u16) {
    let (theme, thresholds, watchdog) = (canvas.theme, &canvas.tracked.thresholds, &canvas.tracked.watchdog);
    let is_set_up = thresholds.auto_cleanup || thresholds.cleanup_at.or(thresholds.max_memory).is_some();
    if canvas.world.unreachable.is_some() && !is_set_up && watchdog.cleanups == 0 {
        entries.heading(19, "Watchdog");
        return entries.note(19, "no job is attached", room);
    }
    let rank = if thresholds.auto_cleanup || watchdog.cleanups > 0 { 1 } else { 10 };
    entries.heading(rank, "Watchdog");
    let (mode, style) = match thresholds.auto_cleanup {
        _ if watchdog.busy => ("cleaning…", theme.accent),
        false => ("auto off", Style::new()),
        true if canvas.world.unreachable.is_some() => ("on, no job", theme.warning),
        true if watchdog.over_maximum => ("over the level", theme.critical),
        true if watchdog.is_paused() => ("on, paused", theme.warning),
        true => ("auto on", theme.good),
    };
    entries.add(rank, &text::count(watchdog.cleanups, "cleanup"), Line::styled(mode, style));
    if let Some((time, freed)) = watchdog.last {
        let freed = text::size(freed.map(|freed| Bytes(freed.max(0) as u64)));
        entries.add(
            rank,
            &format!("{} ago", words::age(canvas.world.now.wall.since(time))),
            format!("freed {freed}"),
        );
    }
    entries.add(20, "clean up above", thresholds.cleanup_at.unwrap_or(thresholds.levels.warn).to_string());
    entries.add(20, "always above", thresholds.max_memory.unwrap_or(thresholds.levels.critical).to_string());
    if canvas.world.unreachable.is_some() {
        entries.note(19, "no job is attached", room);
    }
}
