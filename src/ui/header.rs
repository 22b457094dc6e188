//! The top row: the tabs, and the state of the source.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::canvas::{Canvas, inset, width};
use super::words;
use crate::app::{ClickTarget, Mode, View};
use crate::model::{Bytes, JobInput, JobState, SourceState, text};
use crate::store::Series;

const NAME: &str = "stormlog-tui  ";

pub fn draw(canvas: &mut Canvas, row: Rect) {
    let (theme, views) = (canvas.theme, canvas.state.views(canvas.tracked));
    // Where room is short the tabs first move together, and then keep only their numbers.
    let tab = |place: usize, view: View, squeeze: u8| {
        let number = format!(" {}", place + 1);
        if view == canvas.state.view {
            return Line::styled(format!("{number} {} ", view.0), theme.accent.bold().reversed());
        }
        let name = match squeeze {
            0 => format!(" {} ", view.0),
            1 => format!(" {}", view.0),
            _ => " ".to_owned(),
        };
        Line::from(vec![Span::styled(number, theme.muted), Span::raw(name)])
    };
    let tabs = |squeeze| {
        views.iter().enumerate().map(|(place, &view)| (view, tab(place, view, squeeze))).collect::<Vec<_>>()
    };
    let length = |tabs: &[(View, Line)]| tabs.iter().map(|(_, tab)| width(tab)).sum::<u16>();
    let (full, brief) = (status(canvas, true), status(canvas, false));
    let tabs = (0..2)
        .map(tabs)
        .find(|tabs| length(tabs) + width(&brief) + 2 <= row.width)
        .unwrap_or_else(|| tabs(2));
    let spare = row.width.saturating_sub(length(&tabs) + 2);
    let status = if width(&full) < spare { full } else { brief };

    let mut x = row.x;
    if spare >= width(&status).max(36) + NAME.len() as u16 + 2 {
        x = canvas.put(inset(row), &Line::styled(NAME, theme.strong));
    }
    for (view, tab) in tabs {
        let area = Rect { x, width: width(&tab).min(row.right() - x), ..row };
        x = canvas.put(area, &tab);
        canvas.hit(area, ClickTarget::Tab(view));
    }
    canvas.put_right(inset(Rect { x, width: row.right() - x, ..row }), &status);
}

fn status(canvas: &Canvas, in_full: bool) -> Line<'static> {
    let (theme, state, tracked) = (canvas.theme, canvas.state, canvas.tracked);
    let mut spans = Vec::new();
    if state.mode == Mode::Demo {
        spans.extend([Span::styled(" DEMO ", theme.strong.reversed()), Span::raw(" ")]);
    }
    if tracked.sink.active {
        spans.push(Span::styled("REC ", theme.strong));
    }
    let source = match (tracked.own_job(), &state.mode) {
        (Some(job), _) => Some(format!("run {}", job.id)),
        _ if let Some(job) = &state.series_list.job => Some(format!("job {}", tail(job, 32))),
        (None, Mode::Following(path)) => Some(format!("following {}", tail(path, 32))),
        (None, Mode::Local) => tracked.summary.as_ref().map(|summary| tail(&summary.host, 24)),
        _ => None,
    };
    spans.extend(source.filter(|_| in_full).map(|source| Span::styled(source + "  ", theme.muted)));
    spans.push(activity(canvas));
    spans.into()
}

fn activity(canvas: &Canvas) -> Span<'static> {
    let (theme, state, tracked, now) = (canvas.theme, canvas.state, canvas.tracked, canvas.world.now);
    let idle = |words: &str| Span::styled(format!("○ {words}"), theme.muted);
    let failed = |words: String| Span::styled(format!("✕ {words}"), theme.critical);
    if !tracked.running {
        return Span::styled("■ stopped", theme.warning);
    }
    if let Some((done, total)) = tracked.loading() {
        let share = total.and_then(|total| Bytes(done).share_of(Bytes(total)));
        let progress =
            share.map_or_else(|| Bytes(done).to_string(), |share| text::percent(Some(share.min(0.99))));
        return Span::styled(format!("○ loading {progress}"), theme.accent);
    }
    if state.frozen.is_some() {
        return Span::styled("‖ paused", theme.accent.bold());
    }
    match tracked.own_job().map(|job| &job.state) {
        Some(JobState::Exited(0)) => return idle("finished"),
        Some(JobState::Exited(status)) => return failed(format!("exit status {status}")),
        Some(JobState::Signalled(signal)) => return failed(format!("signal {signal}")),
        Some(JobState::Lost) => return failed("recorder lost".to_owned()),
        Some(JobState::Inspected) => return idle("inspected"),
        Some(JobState::Ended) => return idle("ended"),
        Some(JobState::Running) | None => {}
    }
    match &tracked.job {
        Some(job) if job.input == JobInput::Awaited => {
            return Span::styled("? needs input", theme.warning.bold());
        }
        Some(job) if job.is_alone && job.is_recording_off => return failed("not recording".to_owned()),
        _ => {}
    }
    let shown = || tracked.store.current();
    let fresh = shown()
        .any(|series| series.latest.is_some() && !series.is_stale(now) && !tracked.store.has_stopped(series));
    match shown().filter_map(|series| series.age(now)).min() {
        _ if tracked.has_ended() => idle("ended"),
        Some(_) if fresh => Span::styled("● live", theme.good),
        Some(age) => idle(&format!("{} ago", words::age(age))),
        None if tracked.sources.values().any(|source| source.state == SourceState::Connecting) => {
            idle("connecting")
        }
        None if tracked.store.all().iter().any(Series::is_only_a_failure) => idle("no samples"),
        None => idle("waiting"),
    }
}

/// The end of a path says more than its start.
fn tail(path: &str, room: usize) -> String {
    match path.char_indices().nth_back(room - 1) {
        Some((start, _)) if start > 0 => format!("…{}", &path[start..]),
        _ => path.to_owned(),
    }
}
