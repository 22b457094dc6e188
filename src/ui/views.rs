//! The tabs. Each is a file here, and a name in [`VIEWS`].

mod events;
mod findings;
mod holders;
mod hosts;
mod jobs;
mod output;
mod overview;
mod processes;
mod ranks;
mod shared;

use ratatui::layout::Rect;

use self::shared::ViewEntry;
use super::canvas::Canvas;
use crate::app::Tab;

/// In the order of their numbers.
const VIEWS: &[ViewEntry] = &[
    overview::VIEW,
    ranks::VIEW,
    processes::VIEW,
    events::VIEW,
    findings::VIEW,
    output::VIEW,
    hosts::VIEW,
    holders::VIEW,
    jobs::VIEW,
];

pub fn tabs() -> Vec<Tab> {
    VIEWS.iter().map(|view| view.tab).collect()
}

pub fn draw(canvas: &mut Canvas, area: Rect) {
    if let Some(view) = VIEWS.iter().find(|view| view.tab.view == canvas.state.view) {
        (view.draw)(canvas, area);
    }
}
