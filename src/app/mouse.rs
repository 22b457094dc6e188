//! The mouse: drawing notes where things are, and clicks are looked up there.

use crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};

use super::keys::Action;
use super::{Dialog, Effect, State, View, World};
use crate::model::{SeriesId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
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
    pub targets: Vec<(Rect, Target)>,
    /// The rows in view of what the keys move through.
    pub page: usize,
    /// How many lines its text can scroll.
    pub scrollable: usize,
    pub chart_width: u16,
}

impl State {
    pub(super) fn point(&mut self, mouse: MouseEvent, world: World) -> Vec<Effect> {
        let under = self
            .hits
            .targets
            .iter()
            .rfind(|(area, _)| area.contains(Position::new(mouse.column, mouse.row)))
            .copied();
        let inwards = mouse.kind == MouseEventKind::ScrollUp;
        match (mouse.kind, under, &mut self.dialog) {
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, Some((_, Target::Plot(..))), None) => {
                self.act(if inwards { Action::ZoomIn } else { Action::ZoomOut }, world);
            }
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, ..) => {
                return self.press(if inwards { KeyCode::Up } else { KeyCode::Down }.into(), world);
            }
            (
                MouseEventKind::Down(MouseButton::Left),
                Some((_, Target::Field(field))),
                Some(Dialog::Thresholds(editor)),
            ) => editor.go_to(field),
            (MouseEventKind::Down(MouseButton::Left), _, Some(Dialog::Page { .. })) => self.dialog = None,
            (
                MouseEventKind::Down(MouseButton::Left) | MouseEventKind::Drag(MouseButton::Left),
                Some((area, target)),
                None,
            ) => match target {
                Target::Tab(view) => self.view = view,
                Target::Row(row) => (self.list().select)(self, row, world),
                Target::Series(series) => self.roster.choose(Some(series)),
                Target::Plot(series, from, to) => {
                    let share = (f64::from(mouse.column - area.x) + 0.5) / f64::from(area.width);
                    self.go_to(series, from.plus(to.since(from).mul_f64(share)), world);
                }
                Target::Field(_) => {}
            },
            _ => {}
        }
        Vec::new()
    }
}
