//! What a training job's memory is: a stacked bar up to the limit, and its legend.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::model::text::{self, size};
use crate::model::{Breakdown, Bytes};
use crate::store::Series;
use crate::ui::canvas::{Canvas, take_right, width};

/// With few colours or none, each part has a texture of its own.
const TEXTURES: [[char; 2]; 6] = [['█', '#'], ['▓', '%'], ['▒', '='], ['▄', '+'], ['░', '-'], ['╱', '/']];

fn texture(canvas: &Canvas, part: usize) -> char {
    let is_solid = canvas.theme.is_solid && !canvas.theme.ascii && part < 4;
    TEXTURES[if is_solid { 0 } else { part }][usize::from(canvas.theme.ascii)]
}

/// The legend, in rows of at most `room` cells. The allocator's parts are left out where unknown.
pub fn legend(canvas: &Canvas, breakdown: &Breakdown, room: u16) -> Vec<Line<'static>> {
    let mut rows: Vec<Line> = Vec::new();
    let parts = breakdown.parts().into_iter().enumerate();
    for (part, (name, bytes)) in parts.filter(|(part, (_, bytes))| *part < 4 || bytes.is_some()) {
        let entry = Line::from(vec![
            Span::styled(texture(canvas, part).to_string(), canvas.theme.parts[part]),
            Span::styled(format!(" {name} "), canvas.theme.muted),
            Span::raw(size(bytes)),
        ]);
        match rows.last_mut().filter(|row| width(row) + 2 + width(&entry) <= room) {
            Some(row) => row.spans.extend([Span::raw("  ")].into_iter().chain(entry.spans)),
            None => rows.push(entry),
        }
    }
    rows
}

pub fn bar(canvas: &mut Canvas, mut row: Rect, series: &Series, breakdown: &Breakdown) {
    let summary = breakdown.batch_summary();
    let room = (text::width(&summary) as u16 + 2).min(row.width * 3 / 4);
    canvas.put_right(take_right(&mut row, room), &Line::styled(summary, canvas.theme.strong));
    let sizes = breakdown.parts().map(|(_, bytes)| bytes.map_or(0.0, Bytes::as_f64));
    let limit = breakdown.limit.or(series.latest.and_then(|latest| latest.limit)).map_or(0.0, Bytes::as_f64);
    // What lies outside the allocator is already taken from the limit.
    let whole = (limit + sizes[5]).max(sizes.iter().sum()).max(1.0);
    let (mut x, mut so_far) = (row.x, 0.0);
    for (part, bytes) in sizes.into_iter().enumerate() {
        so_far += bytes;
        let end = row.x + (so_far / whole * f64::from(row.width)).round() as u16;
        let end = end.max(x + u16::from(bytes > 0.0)).min(row.right());
        (x..end).for_each(|x| canvas.set(x, row.y, texture(canvas, part), canvas.theme.parts[part]));
        x = end;
    }
    (x..row.right()).for_each(|x| canvas.set(x, row.y, '·', canvas.theme.border));
}
