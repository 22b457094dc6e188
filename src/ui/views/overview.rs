//! The first screen: how full each device is, who is on it, where it is heading, and what to do.

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::shared::{ROOMY, ViewEntry};
use crate::app::{Dialog, List, Tab, View};
use crate::model::Memory;
use crate::store::Series;
use crate::ui::canvas::{Canvas, inset, last_row, take_bottom, take_right, take_top};
use crate::ui::dialogs::editor;
use crate::ui::widgets::figures::{self, FigureLines};
use crate::ui::widgets::{alerts, breakdown, chart, devices, headline, phases, processes, utilisation};
use crate::ui::words;

/// The height that the chart keeps whatever the devices need, and that it keeps from other panels.
const LEAST_CHART: u16 = 7;
const GOOD_CHART: u16 = 10;
/// A frame, a row of titles and two rows.
const LEAST_LIST: u16 = 5;
const LEAST_UTILISATION: u16 = 4;

pub(super) const VIEW: ViewEntry = ViewEntry { tab: Tab::always(View::OVERVIEW, List::SERIES), draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (state, roomy) = (canvas.state, area.height >= ROOMY);
    let editor = match &state.dialog {
        Some(Dialog::Thresholds(editor)) => Some(editor),
        _ => None,
    };
    let most = if roomy { 5 } else { usize::from(area.height / 5).max(1) };
    let Some(focus) = state.focus(canvas.tracked) else {
        if let Some(editor) = editor {
            editor::draw(canvas, take_top(&mut area, editor::HEIGHT), editor);
        }
        // A log may hold a failure and no figure.
        if canvas.state.findings(canvas.tracked).0.iter().any(|finding| finding.origin.is_import()) {
            return super::findings::draw(canvas, area);
        }
        return super::shared::no_series(canvas, area);
    };
    let headline = headline::lines(canvas, area.width.saturating_sub(2), most);
    canvas.lines(inset(take_top(&mut area, headline.len() as u16)), &headline);
    let table = table_height(canvas, area, roomy);
    // The editor goes where it moves the least, which keeps its first frame small.
    let keeps_table = table < editor::HEIGHT && area.height >= table + LEAST_CHART + editor::HEIGHT;
    let rows_shown = match editor {
        Some(editor) if !keeps_table => {
            editor::draw(
                canvas,
                take_top(&mut area, table.clamp(editor::HEIGHT, editor::HEIGHT + 3)),
                editor,
            );
            Line::default()
        }
        _ => device_table(canvas, take_top(&mut area, table), roomy),
    };
    if let Some(editor) = editor.filter(|_| keeps_table) {
        editor::draw(canvas, take_bottom(&mut area, editor::HEIGHT), editor);
    }
    if editor.is_none() {
        what_the_memory_is(canvas, &mut area, focus, roomy);
    }
    let mut spare =
        if editor.is_some() { 0 } else { area.height.saturating_sub(GOOD_CHART.max(area.height * 2 / 5)) };
    let has_utilisation = focus.extras.busy_percent.is_some() && editor.is_none();
    // Where the host is charted, its processes say more than its utilisation does.
    if has_utilisation && !focus.origin.device.is_host() && spare >= LEAST_UTILISATION {
        spare -= LEAST_UTILISATION;
    }
    let has_cursor = state.timeline.cursor.is_some() && editor.is_none() && area.height > LEAST_CHART;
    let alerts = alerts::lines(canvas, (spare / 4).clamp(spare.min(1).max(has_cursor.into()), 4).into());
    canvas.lines(inset(take_bottom(&mut area, alerts.len() as u16)), &alerts);
    lists(canvas, &mut area, spare.saturating_sub(alerts.len() as u16), focus);
    charts(canvas, area, focus, has_utilisation, rows_shown);
}

/// The breakdown of the charted series, at the top of `area`. The chart keeps its least height.
fn what_the_memory_is(canvas: &mut Canvas, area: &mut Rect, focus: &Series, is_framed: bool) {
    let Some(parts) = focus.breakdown.as_deref() else { return };
    let legend = breakdown::legend(canvas, parts, area.width.saturating_sub(if is_framed { 4 } else { 2 }));
    let height = 1 + legend.len() as u16 + if is_framed { 2 } else { 0 };
    if area.height < LEAST_CHART + height {
        return;
    }
    let frame = take_top(area, height);
    let title = format!("What the memory of {} is", focus.origin.subject());
    let mut inner = if is_framed { canvas.panel(frame, title, canvas.theme.border) } else { inset(frame) };
    breakdown::bar(canvas, take_top(&mut inner, 1), focus, parts);
    canvas.lines(inner, &legend);
}

/// The memory chart and the utilisation. Where there is room, the figures too, with `label` on their frame.
fn charts(canvas: &mut Canvas, mut area: Rect, focus: &Series, mut has_utilisation: bool, label: Line) {
    let (state, window) = (canvas.state, canvas.state.window(focus, canvas.world));
    let fits_under = area.height >= GOOD_CHART + LEAST_UTILISATION;
    if area.width >= 72 {
        let width = (area.width / 4).clamp(29, 40);
        let mut side = take_right(&mut area, width);
        let figures = FigureLines::of(canvas, focus, width);
        // The room that the figures leave goes to a small chart.
        let spare = side.height.saturating_sub(figures.height());
        if let Some(host) = host_beside(canvas, focus).filter(|_| spare >= LEAST_CHART - 1) {
            chart::draw(canvas, take_bottom(&mut side, spare), host, state.window(host, canvas.world), None);
        } else if spare >= LEAST_UTILISATION && std::mem::take(&mut has_utilisation) {
            utilisation::draw(canvas, take_bottom(&mut side, spare), focus, window);
        }
        figures::draw(canvas, side, focus, figures);
        canvas.label(last_row(side), Line::default(), label);
    }
    if has_utilisation && fits_under {
        let height = (area.height / 4 + 1).clamp(LEAST_UTILISATION, 8);
        utilisation::draw(canvas, take_bottom(&mut area, height), focus, window);
    }
    chart::draw(canvas, area, focus, window, state.timeline.cursor);
}

fn table_height(canvas: &Canvas, area: Rect, is_framed: bool) -> u16 {
    let (series_list, store) = (&canvas.state.series_list, &canvas.tracked.store);
    let rows = &series_list.in_order;
    let memories = || rows.iter().map(|&id| store.series(id).origin.device.memory);
    let devices = memories().filter(|memory| memory.is_tracked()).count();
    let around = if is_framed { 3 } else { 1 };
    let room = if devices > 16 { area.height * 2 / 5 } else { area.height.saturating_sub(LEAST_CHART) };
    let mut wanted = rows.len().min(100) as u16 + around;
    // Shared memory that needs no attention gives its row to a low chart.
    let is_quiet = rows.last().is_some_and(|&id| series_list.status(id).severity.is_none());
    if memories().next_back() == Some(Memory::Shm) && is_quiet && area.height < wanted + GOOD_CHART {
        wanted -= 1;
    }
    wanted.min(room).max(around + 1)
}

/// A low screen has no room for a frame, so there it says which rows it shows, if any device is left out.
fn device_table(canvas: &mut Canvas, frame: Rect, is_framed: bool) -> Line<'static> {
    let (rows, store) = (&canvas.state.series_list.in_order, &canvas.tracked.store);
    if !is_framed {
        let devices = rows.iter().filter(|&&id| store.series(id).origin.device.memory.is_tracked()).count();
        let shown = devices::draw(canvas, Rect { width: frame.width - 1, ..frame }, rows, true);
        return if devices >= usize::from(frame.height) { shown } else { Line::default() };
    }
    let inner = canvas.panel(frame, Line::default(), canvas.theme.border);
    let cards = || rows.iter().map(|&id| &store.series(id).origin).filter(|origin| !origin.device.is_host());
    let same = cards().next().filter(|first| cards().all(|other| other.device.name == first.device.name));
    let product = same.and_then(|first| first.device.name.as_deref()).map(words::without_maker);
    let product =
        product.map(|product| Line::styled(format!("{} × {product}", cards().count()), canvas.theme.muted));
    let title = if cards().any(|origin| origin.identity.world_size > 1) { "Ranks" } else { "Devices" };
    canvas.label(frame, Line::styled(title, canvas.theme.strong), product.unwrap_or_default());
    let shown = devices::draw(canvas, inner, rows, true);
    canvas.label(last_row(frame), Line::default(), shown);
    Line::default()
}

/// The processes and the charted series' phases, in at most `spare` rows at the bottom of `area`.
fn lists(canvas: &mut Canvas, area: &mut Rect, spare: u16, focus: &Series) {
    let phases = canvas.tracked.analysis.phases(focus.id);
    let processes = processes::panel_rows(canvas);
    let has_phases = !phases.is_empty() && (processes == 0 || area.width >= 150);
    let rows = processes.max(if has_phases { phases.len() } else { 0 }).min(100) as u16;
    if rows == 0 || spare < LEAST_LIST.min(rows + 3) {
        return;
    }
    let strip = take_bottom(area, (rows + 3).min(spare));
    let width =
        |is_shown: bool, part: u16| if is_shown { Constraint::Fill(part) } else { Constraint::Length(0) };
    let [left, right] = Layout::horizontal([width(processes > 0, 3), width(has_phases, 2)]).areas(strip);
    if processes > 0 {
        processes::panel(canvas, left);
    }
    if has_phases {
        let inner = canvas.panel(right, format!("Phases of {}", focus.origin.subject()), canvas.theme.border);
        let shown = phases::table(canvas, inner, &phases);
        canvas.label(last_row(right), Line::default(), shown);
    }
}

fn host_beside<'a>(canvas: &Canvas<'a, '_>, focus: &Series) -> Option<&'a Series> {
    let mut all = canvas.state.series_list.in_order.iter().map(|&id| canvas.tracked.store.series(id));
    all.find(|series| {
        series.origin.device.memory == Memory::Host
            && series.origin.host == focus.origin.host
            && series.id != focus.id
    })
}
