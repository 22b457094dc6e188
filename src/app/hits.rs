//! Where the last frame put things, for the mouse and for paging.

use ratatui::layout::Rect;

use super::View;
use crate::model::{SeriesId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClickTarget {
    Tab(View),
    /// A row of the view's list.
    Row(usize),
    Series(SeriesId),
    /// A chart's plot, and the times at its two edges.
    Plot(SeriesId, Timestamp, Timestamp),
    /// A field of the threshold editor.
    Field(usize),
}

/// What the last frame laid out.
#[derive(Debug, Default)]
pub struct Hits {
    /// Later ones lie on top.
    pub targets: Vec<(Rect, ClickTarget)>,
    /// The rows in view of what the keys move through.
    pub page: usize,
    /// How many lines its text can scroll.
    pub scrollable: usize,
    pub chart_width: u16,
    /// The series whose charts did not start at 0.
    pub zoomed: Vec<SeriesId>,
}
