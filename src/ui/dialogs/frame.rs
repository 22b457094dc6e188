//! The frame around a dialog.

use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use crate::ui::canvas::Canvas;

const NARROW_MARGIN: u16 = 20;

/// Clears a frame for content of this size in the middle of `area`. Gives the frame and its inside.
pub fn window(canvas: &mut Canvas, area: Rect, title: &str, (width, rows): (u16, usize)) -> (Rect, Rect) {
    let (width, height) = ((width + 4).min(area.width), (rows.min(1000) as u16 + 2).min(area.height));
    let frame =
        Rect::new(area.x + (area.width - width) / 2, area.y + (area.height - height) / 2, width, height);
    // What lies behind recedes, and no wide character there is cut in half.
    canvas
        .buffer
        .set_style(area, canvas.theme.border.patch(Style::new().bg(Color::Reset).not_bold().not_reversed()));
    // A narrow margin would hold only stumps of words and figures.
    let margin = if frame.x - area.x < NARROW_MARGIN { NARROW_MARGIN } else { 1 };
    canvas.clear(Rect { x: frame.x.saturating_sub(margin), width: frame.width + 2 * margin, ..frame });
    (frame, canvas.panel(frame, title.to_owned(), canvas.theme.accent))
}
