//! Stacked areas in eighths of a cell, and thin lines over them.

use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::gauge::BLOCKS;
use super::stacks::Stack;
use crate::app::Dialog;
use crate::ui::Theme;
use crate::ui::canvas::Canvas;
use crate::ui::theme::Ink;

/// A thin line at four heights in a cell, from the bottom.
const LINES: [char; 4] = ['⣀', '⠤', '⠒', '⠉'];

/// The areas, from the bottom up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Low,
    Band,
    Reserved,
}

impl Layer {
    /// A cell that it fills, as the legend shows it.
    pub fn swatch(self, theme: &Theme, ink: Ink) -> (char, Style) {
        let (texture, style) = match self {
            Self::Low => ('█', ink.area),
            Self::Band => ('▒', ink.band),
            Self::Reserved => ('░', theme.reserved),
        };
        (if theme.is_solid { '█' } else { texture }, style)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Cover {
    Empty,
    /// The edge of an area runs through it. It has the colour that fills half of it, if any does.
    Edge(Option<Color>),
    Whole(Layer, Option<Color>),
}

pub struct Plot {
    pub area: Rect,
    /// The values at the bottom and top edges.
    pub range: (f64, f64),
    cells: Vec<Cover>,
}

impl Plot {
    /// Draws a stack in each column.
    pub fn draw(
        canvas: &mut Canvas,
        area: Rect,
        range: (f64, f64),
        stacks: &[Option<Stack>],
        ink: Ink,
    ) -> Self {
        let mut plot = Self { area, range, cells: vec![Cover::Empty; area.area() as usize] };
        // A coloured space is a third of a block's bytes, and the editor must be quick on a slow link.
        let is_brief = canvas.theme.is_solid && matches!(canvas.state.dialog, Some(Dialog::Thresholds(_)));
        let eighths = f64::from(area.height) * 8.0;
        // A sliver tells a value at or under the bottom from a gap in the data.
        let height = |value: f64| ((plot.share(value) * eighths).round().min(eighths) as i32).max(1);
        let tops: Vec<_> = stacks
            .iter()
            .map(|stack| stack.map(|stack| [stack.low, stack.peak, stack.reserved].map(height)))
            .collect();
        for (level, y) in (0..).zip((area.top()..area.bottom()).rev()) {
            for (x, tops) in (area.left()..area.right()).zip(&tops) {
                let Some(tops) = tops.filter(|tops| tops[2] > level * 8) else { continue };
                let (glyph, style, cover) =
                    cell(canvas.theme, ink, tops.map(|top| (top - level * 8).clamp(0, 8)));
                match cover {
                    Cover::Whole(_, colour) if is_brief => {
                        canvas.set(x, y, ' ', Style { bg: colour, ..Style::new() });
                    }
                    _ => canvas.set(x, y, glyph, style),
                }
                let index = plot.index(x, y);
                plot.cells[index] = cover;
            }
        }
        plot
    }

    pub fn contains(&self, value: f64) -> bool {
        (self.range.0..=self.range.1).contains(&value) && !self.area.is_empty()
    }

    /// The screen row of a value.
    pub fn row(&self, value: f64) -> u16 {
        self.area.bottom().saturating_sub(1 + self.quarters(value) / 4)
    }

    /// Draws a piece of a thin line. Where areas differ by texture it hides only the reserved one,
    /// unless it `must_show`.
    pub fn mark(&self, canvas: &mut Canvas, x: u16, value: f64, style: Style, must_show: bool) {
        if !self.contains(value) {
            return;
        }
        let y = self.row(value);
        let style = match self.cells[self.index(x, y)] {
            Cover::Whole(_, Some(colour)) if canvas.theme.is_solid => Style::new().bg(colour),
            Cover::Empty | Cover::Whole(Layer::Reserved, _) => style,
            Cover::Edge(Some(colour)) if must_show && canvas.theme.is_solid => Style::new().bg(colour),
            _ if must_show => style,
            _ => return,
        };
        canvas.set(x, y, LINES[usize::from(self.quarters(value) % 4)], style);
    }

    /// The leftmost place on a row, from `from` on, where `length` cells would hide no edge of the data.
    pub fn free_run(&self, y: u16, from: u16, length: u16) -> Option<u16> {
        let last = self.area.right().checked_sub(length)?;
        (from..=last).find(|&x| {
            let run = &self.cells[self.index(x, y)..][..length.into()];
            run.iter().all(|cover| !matches!(cover, Cover::Edge(_)) && *cover == run[0])
        })
    }

    pub fn is_edge(&self, x: u16, y: u16) -> bool {
        matches!(self.cells[self.index(x, y)], Cover::Edge(_))
    }

    /// Puts a glyph on the area's colour.
    pub fn overlay(&self, canvas: &mut Canvas, (x, y): (u16, u16), glyph: char, style: Style) {
        match self.cells[self.index(x, y)] {
            Cover::Whole(_, Some(colour)) if canvas.theme.is_solid => {
                canvas.set(x, y, glyph, style.bg(colour));
            }
            _ => canvas.set(x, y, glyph, style),
        }
    }

    fn share(&self, value: f64) -> f64 {
        (value - self.range.0) / (self.range.1 - self.range.0)
    }

    fn quarters(&self, value: f64) -> u16 {
        ((self.share(value) * f64::from(self.area.height) * 4.0) as u16)
            .min((self.area.height * 4).saturating_sub(1))
    }

    fn index(&self, x: u16, y: u16) -> usize {
        usize::from(y - self.area.y) * usize::from(self.area.width) + usize::from(x - self.area.x)
    }
}

/// A cell that the three areas fill to so many eighths. It has only two colours, so one edge shows.
fn cell(theme: &Theme, ink: Ink, [low, peak, reserved]: [i32; 3]) -> (char, Style, Cover) {
    let own = if low * 2 >= peak { Layer::Low } else { Layer::Band };
    let (layer, filled, above) = match (low, peak) {
        (_, 0) => (Layer::Reserved, reserved, None),
        (1.., 8) => (Layer::Low, low, Some(Layer::Band)),
        _ => (own, peak, Some(Layer::Reserved).filter(|_| (reserved - peak) * 2 > 8 - peak)),
    };
    let (texture, style) = layer.swatch(theme, ink);
    let block = BLOCKS[filled as usize - 1];
    let edge = Cover::Edge(style.fg.filter(|_| filled >= 4));
    match above.map(|above| above.swatch(theme, ink)) {
        // The background fills the seams that some fonts leave between rows.
        _ if filled == 8 && theme.is_solid => {
            (texture, Style { bg: style.fg, ..style }, Cover::Whole(layer, style.fg))
        }
        _ if filled == 8 => (texture, style, Cover::Whole(layer, style.fg)),
        Some((_, behind)) if theme.is_solid => (
            block,
            Style { bg: behind.fg, ..style },
            Cover::Edge(if filled >= 4 { style.fg } else { behind.fg }),
        ),
        Some((texture, style)) if filled < 4 && layer == Layer::Low && peak == 8 => (texture, style, edge),
        _ if theme.is_solid || layer == Layer::Low => (block, style, edge),
        // A texture has no fractions.
        _ if layer == Layer::Reserved && filled < 3 => (' ', style, Cover::Empty),
        _ => (texture, style, edge),
    }
}
