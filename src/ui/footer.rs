//! The bottom row: key hints, a prompt, or the answer to the last action.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::canvas::{Canvas, hanging, inset, width};
use crate::app::{Dialog, Notice, TextPage, View, hints};
use crate::model::{JobInput, JobView};

const NOTICE_ROWS: usize = 4;

pub fn draw(canvas: &mut Canvas, row: Rect) {
    let (state, row) = (canvas.state, inset(row));
    let keys: &[(&str, &str)] = match (&state.dialog, &state.notice) {
        (Some(Dialog::Filter(input)), _) => {
            return prompt(canvas, row, "filter", input, &[("enter", "keep"), ("esc", "clear")]);
        }
        (Some(Dialog::Export(input)), _) => {
            return prompt(
                canvas,
                row,
                "export all to",
                input,
                &[("enter", "write"), ("tab", "format"), ("esc", "cancel")],
            );
        }
        (_, Some(notice)) => return answer(canvas, row, notice),
        (Some(Dialog::JobInput(_, input)), _) => {
            let is_secret = canvas.tracked.job.as_ref().is_some_and(JobView::asks_for_secret);
            let masked = is_secret.then(|| "*".repeat(input.value().chars().count()));
            let masked = masked.map(|stars| tui_input::Input::new(stars).with_cursor(input.cursor()));
            let keys = [("enter", "send"), ("esc", "close"), ("ctrl-d", "end its input")];
            return prompt(canvas, row, "to the job", masked.as_ref().unwrap_or(input), &keys);
        }
        (Some(Dialog::Thresholds(_)), _) => &[
            ("enter", "apply"),
            ("ctrl-s", "apply and save"),
            ("esc", "cancel"),
            ("tab", "next"),
            ("↑↓", "nudge"),
        ],
        (Some(Dialog::Page { page: TextPage::Event(_), .. }), _) => {
            &[("esc", "close"), ("enter", "show on the chart"), ("↑↓", "scroll")]
        }
        (Some(Dialog::Page { page: TextPage::Process(_), .. }), _) => {
            &[("esc", "close"), ("i", "inspect"), ("F9", "signal"), ("↑↓", "scroll")]
        }
        (Some(Dialog::Page { .. }), _) => &[("esc", "close"), ("↑↓", "scroll"), ("q", "quit")],
        (Some(Dialog::AggressiveCleanup), _) => &[("y", "clean up"), ("n", "cancel")],
        (Some(Dialog::Inspect(_)), _) => &[("y", "inspect"), ("n", "cancel")],
        (Some(Dialog::EndJob), _) => &[("y", "end the job"), ("n", "stay")],
        (Some(Dialog::Signal { .. }), _) => &[("y", "send"), ("n", "cancel"), ("↑↓", "choose")],
        (Some(Dialog::Sessions { .. }), _) => &[("enter", "open"), ("esc", "close"), ("↑↓", "choose")],
        (None, None) => return view_hints(canvas, row),
    };
    let useful = keys.iter().copied().filter(|(_, label)| *label != "scroll" || canvas.hits.scrollable > 0);
    canvas.put(row, &fitting(canvas, useful, row.width));
}

fn view_hints(canvas: &mut Canvas, mut row: Rect) {
    let state = canvas.state;
    let filter = state.filter(state.view);
    if !filter.is_empty() {
        let shown = Line::styled(format!(" /{} ", filter.text()), canvas.theme.accent.reversed());
        let room = Rect { x: row.x + row.width / 2, width: row.width - row.width / 2, ..row };
        row.width = canvas.put_right(room, &shown) - row.x - 1;
    }
    let held = state.timeline.cursor.is_some() || state.frozen.is_some();
    let sessions = state.series_list.has_earlier_sessions.then_some(("S", "sessions"));
    let mut keys: Vec<_> = hints(state.view)
        .filter(|(key, _)| canvas.world.unreachable.is_none() || !matches!(*key, "c" | "a"))
        .map(|(key, label)| (key, if key == "space" && held { "back to now" } else { label }))
        .collect();
    let takes_input = canvas.tracked.job.as_ref().is_some_and(|job| job.input != JobInput::Closed);
    let input = (takes_input && state.view == View::OUTPUT).then_some(("enter", "type to the job"));
    keys.splice(2..2, input.into_iter().chain(sessions));
    canvas.put(row, &fitting(canvas, keys.into_iter(), row.width));
}

/// As many hints as fit, in order.
fn fitting<'a>(canvas: &Canvas, keys: impl Iterator<Item = (&'a str, &'a str)>, room: u16) -> Line<'a> {
    let mut line = Line::default();
    for (key, label) in keys {
        let gap = Span::raw(if line.spans.is_empty() { "" } else { "  " });
        let hint = Line::from(vec![
            gap,
            Span::styled(key, canvas.theme.accent.bold()),
            Span::styled(format!(" {label}"), canvas.theme.muted),
        ]);
        if width(&line) + width(&hint) > room {
            break;
        }
        line.extend(hint.spans);
    }
    line
}

fn prompt(canvas: &mut Canvas, row: Rect, question: &str, input: &tui_input::Input, keys: &[(&str, &str)]) {
    let skipped = input.cursor().saturating_sub(usize::from(row.width).saturating_sub(question.len() + 4));
    let mut characters = input.value().chars().skip(skipped);
    let before: String = characters.by_ref().take(input.cursor() - skipped).collect();
    let caret = Span::styled(characters.next().unwrap_or(' ').to_string(), canvas.theme.accent.reversed());
    let line = vec![
        Span::styled(format!("{question}: "), canvas.theme.accent.bold()),
        before.into(),
        caret,
        characters.collect::<String>().into(),
    ];
    let end = canvas.put(row, &line.into());
    canvas.put_right(row, &fitting(canvas, keys.iter().copied(), (row.right() - end).saturating_sub(2)));
}

/// A long answer grows upwards, over the view.
fn answer(canvas: &mut Canvas, row: Rect, notice: &Notice) {
    let lead = if notice.failed {
        Span::styled("✕ ", canvas.theme.critical)
    } else {
        Span::styled("▸ ", canvas.theme.good)
    };
    let mut lines = hanging(lead, &notice.text, canvas.theme.strong, row.width);
    lines.truncate(NOTICE_ROWS);
    let area = Rect { y: row.bottom() - lines.len() as u16, height: lines.len() as u16, ..row };
    canvas.clear(Rect { x: 0, width: row.width + 2, ..area });
    canvas.lines(area, &lines);
}
