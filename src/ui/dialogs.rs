//! What opens over a view.

pub mod editor;
mod frame;
mod help;
mod sessions;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use self::frame::window;
use super::canvas::{Canvas, hanging, last_row, width};
use super::widgets::{details, phases};
use crate::app::{Dialog, SIGNALS, TextPage};
use crate::model::{Event, Process, WHAT_INSPECTING_DOES};

const QUESTION_WIDTH: u16 = 64;
const PAGE_WIDTH: u16 = 108;

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let room = |widest: u16| widest.min(area.width).saturating_sub(4);
    match &canvas.state.dialog {
        Some(Dialog::Page { page, scroll }) => {
            let room = room(PAGE_WIDTH);
            let (title, lines) = match page {
                TextPage::Phases => return phase_table(canvas, area, *scroll),
                TextPage::Help => ("Help", help::lines(canvas, room)),
                TextPage::Warnings => ("Warnings", details::warnings(canvas, room)),
                TextPage::Event(logged) => ("Event", event(canvas, &logged.event, room)),
                TextPage::Process(process) => ("Process", details::process(canvas, process, room)),
            };
            scrolling(canvas, area, title, &lines, *scroll);
        }
        Some(Dialog::AggressiveCleanup) => {
            let text = "Besides collecting garbage and emptying the allocator's cache, this drops JAX's compiled functions and pinned host \
                        memory. The job pauses, and is slower until it has rebuilt them. No live data is deleted.";
            let lines = hanging(Span::raw(""), text, Style::new(), room(QUESTION_WIDTH));
            scrolling(canvas, area, "Clean up aggressively? (y/n)", &lines, 0);
        }
        Some(Dialog::EndJob) => {
            let text = "This dashboard is the task that srun started. When it quits, Slurm ends the step and kills the job. \
                        To be able to leave, use sbatch with `run --headless`, and look in with `attach job:ID`.";
            let lines = hanging(Span::raw(""), text, Style::new(), room(QUESTION_WIDTH));
            scrolling(canvas, area, "Quit, and end the job? (y/n)", &lines, 0);
        }
        Some(Dialog::Inspect(process)) => {
            let who = process.command.clone().or(process.name.clone()).unwrap_or_default();
            let text = hanging(Span::raw(""), WHAT_INSPECTING_DOES, Style::new(), room(QUESTION_WIDTH));
            let lines = [vec![Line::styled(who, canvas.theme.strong), Line::default()], text].concat();
            scrolling(canvas, area, &format!("Inspect pid {}? (y/n)", process.pid), &lines, 0);
        }
        Some(Dialog::Signal { process, choice }) => {
            let title = format!("Send {} to pid {}? (y/n)", SIGNALS[*choice].0, process.pid);
            scrolling(canvas, area, &title, &signals(canvas, process, *choice), 0);
        }
        Some(Dialog::Sessions { choice }) => sessions::draw(canvas, area, *choice),
        // These are part of the view or of the footer.
        Some(Dialog::Thresholds(_) | Dialog::Filter(_) | Dialog::Export(_) | Dialog::JobInput(..)) | None => {
        }
    }
}

/// Notes how far `rows` can scroll in a frame, and gives the first row to show.
fn scroll(canvas: &mut Canvas, frame: Rect, rows: usize, wanted: usize) -> usize {
    canvas.hits.page = usize::from(frame.height.saturating_sub(2));
    canvas.hits.scrollable = rows.saturating_sub(canvas.hits.page);
    if wanted < canvas.hits.scrollable {
        canvas.label(last_row(frame), Line::default(), Line::styled("↓ more", canvas.theme.accent));
    }
    wanted.min(canvas.hits.scrollable)
}

fn scrolling(canvas: &mut Canvas, area: Rect, title: &str, lines: &[Line], wanted: usize) {
    let widest = lines.iter().map(width).fold(width(&title.into()), u16::max).min(PAGE_WIDTH);
    let (frame, inner) = window(canvas, area, title, (widest, lines.len()));
    let first = scroll(canvas, frame, lines.len(), wanted);
    canvas.lines(inner, &lines[first..]);
}

fn event(canvas: &Canvas, event: &Event, room: u16) -> Vec<Line<'static>> {
    let (mut lines, metadata) = (details::event(canvas, event, room), details::metadata(canvas, event, room));
    if !metadata.is_empty() {
        lines.extend([Line::default(), Line::styled("Metadata", canvas.theme.strong)]);
    }
    [lines, metadata].concat()
}

fn phase_table(canvas: &mut Canvas, area: Rect, wanted: usize) {
    let focus = canvas.state.focus(canvas.tracked);
    let figures = focus.map(|series| canvas.tracked.analysis.phases(series.id)).unwrap_or_default();
    let title =
        focus.map_or_else(|| "Phases".to_owned(), |series| format!("Phases of {}", series.origin.subject()));
    let (width, rows) =
        if figures.is_empty() { (64, 4) } else { (phases::table_width(&figures), figures.len() + 1) };
    let (frame, inner) = window(canvas, area, &title, (width, rows));
    if figures.is_empty() {
        return canvas.explain(
            inner,
            "No phases were recorded",
            &["Under `stormlog-tui run`, a PyTorch job gets them by itself."],
        );
    }
    let first = scroll(canvas, frame, rows, wanted);
    phases::table(canvas, inner, &figures[first.min(figures.len())..]);
}

fn signals(canvas: &Canvas, process: &Process, choice: usize) -> Vec<Line<'static>> {
    let theme = canvas.theme;
    let who = process.command.clone().or(process.name.clone()).unwrap_or_default();
    let rows = SIGNALS.iter().enumerate().map(|(index, (name, _, effect))| {
        let (marker, style) =
            if index == choice { ("▸", theme.accent.bold()) } else { (" ", Style::new()) };
        Line::from(vec![
            Span::styled(format!("{marker} {name:<9}"), style),
            Span::styled(*effect, theme.muted),
        ])
    });
    [Line::from(who), Line::default()].into_iter().chain(rows).collect()
}
