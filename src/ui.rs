//! Drawing only: from the state and the session to cells. A file for each view and each widget.

mod canvas;
mod dialogs;
mod footer;
mod header;
mod theme;
mod views;
mod widgets;
mod words;

use std::hash::{DefaultHasher, Hash, Hasher};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

#[cfg(any(test, feature = "internals"))]
pub use theme::Palette;
pub use theme::Theme;
pub use views::tabs;

use self::canvas::{Canvas, take_top};
use crate::app::{Hits, State, World};
use crate::model::text::{nearest_ascii, wrap};

const SMALLEST: (u16, u16) = (40, 10);

/// Draws one frame into a blank buffer, and says where things went.
pub fn draw(buffer: &mut Buffer, state: &State, world: World, theme: &Theme) -> Hits {
    let mut area = buffer.area;
    let mut canvas = Canvas { buffer, hits: Hits::default(), state, world, tracked: world.tracked, theme };
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        too_small(&mut canvas, area);
    } else {
        header::draw(&mut canvas, take_top(&mut area, 1));
        let footer = canvas::take_bottom(&mut area, 1);
        views::draw(&mut canvas, area);
        dialogs::draw(&mut canvas, area);
        footer::draw(&mut canvas, footer);
    }
    if theme.ascii {
        for cell in canvas.buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
            cell.set_char(cell.symbol().chars().next().map_or(' ', nearest_ascii));
        }
    }
    canvas.hits
}

fn too_small(canvas: &mut Canvas, area: Rect) {
    let needs = format!("needs {}x{}", SMALLEST.0, SMALLEST.1);
    let lines = wrap("terminal too small", area.width.into()).into_iter().chain([needs]);
    canvas.centre(area, &lines.map(Into::into).collect::<Vec<_>>());
}

/// A digest of all on screen that changes with time alone. While it stays the same, a quiet
/// dashboard draws nothing.
pub fn clock_face(state: &State, world: World) -> u64 {
    let mut hasher = DefaultHasher::new();
    let shown = state.series_list.in_order.iter().map(|&id| world.tracked.store.series(id));
    for series in shown.filter(|series| series.is_stale(world.now)) {
        (series.id, series.age(world.now).map(words::coarse)).hash(&mut hasher);
    }
    world.tracked.watchdog.last.map(|(time, _)| words::coarse(world.now.wall.since(time))).hash(&mut hasher);
    state.notice.as_ref().map(|notice| notice.is_over(world.now)).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests;
