//! The first screen: how full it is, where it is heading, and what to do.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::{Drawn, ROOMY};
use crate::app::{Dialog, List, Tab, View};
use crate::model::Pool;
use crate::store::Series;
use crate::ui::canvas::{Canvas, inset, last_row, take_bottom, take_right, take_top};
use crate::ui::dialogs::editor;
use crate::ui::widgets::{alerts, chart, devices, figures, headline, holders, phases};

/// The least height at which the chart is still worth its axes.
const LEAST_CHART: u16 = 10;

pub(super) const VIEW: Drawn = Drawn { tab: Tab::always(View::OVERVIEW, List::SERIES), draw };

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (state, roomy) = (canvas.state, area.height >= ROOMY);
    let editor = match &state.dialog {
        Some(Dialog::Thresholds(editor)) => Some(editor),
        _ => None,
    };
    if let Some(editor) = editor {
        editor::draw(canvas, take_bottom(&mut area, editor::HEIGHT), editor);
    }
    let Some(focus) = state.focus(canvas.tracked) else { return super::no_series(canvas, area) };
    let most = if roomy { 4 } else { usize::from(area.height / 7) };
    let headline = headline::lines(canvas, area.width.saturating_sub(2), most.max(1));
    canvas.lines(inset(take_top(&mut area, headline.len() as u16)), &headline);
    let mut rows_shown = Line::default();
    match editor {
        Some(_) => {}
        None if roomy => framed_lists(canvas, &mut area, focus),
        None => rows_shown = bare_lists(canvas, &mut area),
    }
    if area.width >= 72 {
        let width = (area.width / 5).clamp(29, 38);
        let panel = take_right(&mut area, width);
        figures::draw(canvas, panel, focus);
        canvas.label(last_row(panel), Line::default(), rows_shown);
    }
    chart::draw(canvas, area, focus, state.window(focus, canvas.world), state.timeline.cursor);
}

/// On a low screen every row counts: no frames, and the devices come before the host's limits.
/// Says which rows it shows, if devices are left out.
fn bare_lists(canvas: &mut Canvas, area: &mut Rect) -> Line<'static> {
    let rows = &canvas.state.roster.in_order;
    let devices =
        rows.iter().filter(|&&id| canvas.tracked.store.series(id).origin.device.pool == Pool::Device).count();
    let wanted = |rows: usize| rows.min(100) as u16 + 1;
    let spare = area.height.saturating_sub(LEAST_CHART).max(2);
    // The last alert gives way where that lets every device in.
    let fewest = u16::from(spare > 3 && spare != wanted(devices));
    let (_, alerts) =
        alerts::lines(canvas, spare.saturating_sub(wanted(rows.len()) + 3).clamp(fewest, 3).into());
    canvas.lines(inset(take_bottom(area, alerts.len() as u16)), &alerts);
    let spare = spare - alerts.len() as u16;
    let height = if devices > 12 { spare.min(8) } else { wanted(rows.len()).min(spare) };
    let table = inset(take_bottom(area, height));
    let shown = devices::draw(canvas, table, rows, true);
    if devices >= usize::from(height) { shown } else { Line::default() }
}

fn framed_lists(canvas: &mut Canvas, area: &mut Rect, focus: &Series) {
    let (theme, rows) = (canvas.theme, &canvas.state.roster.in_order);
    let table_height = (rows.len().min(100) as u16 + 3).min(area.height * 2 / 5);
    // The chart keeps half of the room, if the alerts can spare it.
    let height = (area.height / 2).saturating_sub(table_height).min(area.height / 5 + 1).max(5);
    let mut bottom = take_bottom(area, height);
    if bottom.width >= 130 {
        beside_alerts(canvas, &mut bottom, focus);
    }
    let (title, alerts) = alerts::lines(canvas, usize::from(height - 2));
    let inner = canvas.panel(bottom, title, theme.border);
    if alerts.is_empty() {
        let levels = canvas.tracked.thresholds.of(&focus.origin);
        let note = match levels.warn.resolve(focus.latest.and_then(|latest| latest.limit)) {
            Some(_) => format!(
                "None so far. Warning at {}, critical at {}; t changes them.",
                levels.warn, levels.critical
            ),
            None => "No limit is known, so a share cannot fire. t sets a level as a size.".to_owned(),
        };
        canvas.centre(inner, &[Line::styled(note, theme.muted)]);
    }
    canvas.lines(inner, &alerts);

    let frame = take_bottom(area, table_height);
    let inner = canvas.panel(
        frame,
        if focus.origin.identity.world_size > 1 { "Ranks" } else { "Devices" },
        theme.border,
    );
    let shown = devices::draw(canvas, inner, rows, true);
    canvas.label(last_row(frame), Line::default(), shown);
}

/// The charted series' phases; without any, the processes that hold its memory.
fn beside_alerts(canvas: &mut Canvas, area: &mut Rect, focus: &Series) {
    let (width, subject) = ((area.width * 2 / 5).min(76), focus.origin.subject());
    let phases = canvas.tracked.analyst.phases(focus.id);
    let holders = holders::of(canvas, focus);
    if !phases.is_empty() {
        let frame = take_right(area, width);
        let inner = canvas.panel(frame, format!("Phases of {subject}"), canvas.theme.border);
        let shown = phases::table(canvas, inner, &phases);
        canvas.label(last_row(frame), Line::default(), shown);
    } else if !holders.is_empty() {
        let inner =
            canvas.panel(take_right(area, width), format!("Who holds {subject}"), canvas.theme.border);
        holders::draw(canvas, inner, &holders);
    }
}
