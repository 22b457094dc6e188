//! The mouse: drawing notes where things are, and clicks are looked up there.

use crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::keys::Action;
use super::{ClickTarget, Dialog, Effect, State, World};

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
            (
                MouseEventKind::ScrollUp | MouseEventKind::ScrollDown,
                Some((_, ClickTarget::Plot(..))),
                None,
            ) => {
                self.act(if inwards { Action::ZoomIn } else { Action::ZoomOut }, world);
            }
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, ..) => {
                return self.press(if inwards { KeyCode::Up } else { KeyCode::Down }.into(), world);
            }
            (
                MouseEventKind::Down(MouseButton::Left),
                Some((_, ClickTarget::Field(field))),
                Some(Dialog::Thresholds(editor)),
            ) => editor.go_to(field),
            (MouseEventKind::Down(MouseButton::Left), _, Some(Dialog::Page { .. })) => self.dialog = None,
            (
                MouseEventKind::Down(MouseButton::Left) | MouseEventKind::Drag(MouseButton::Left),
                Some((area, target)),
                None,
            ) => match target {
                ClickTarget::Tab(view) => self.view = view,
                ClickTarget::Row(row) => (self.list().select)(self, row, world),
                ClickTarget::Series(series) => self.series_list.choose(Some(series)),
                ClickTarget::Plot(series, from, to) => {
                    let share = (f64::from(mouse.column - area.x) + 0.5) / f64::from(area.width);
                    self.go_to(series, from.plus(to.since(from).mul_f64(share)), world);
                }
                ClickTarget::Field(_) => {}
            },
            _ => {}
        }
        Vec::new()
    }
}
