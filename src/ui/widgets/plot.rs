//! A grid of braille dots, two across and four down in each cell, drawn in layers.

use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::model::Bytes;
use crate::store::{Column, Extent};
use crate::ui::canvas::Canvas;

/// The bit of each dot, by row from the top and by column.
const DOTS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// What a cell shows. A later layer covers an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Empty,
    Fill,
    Limit,
    Cleanup,
    Critical,
    Warning,
    Projection,
    Used,
    Reserved,
    Main,
}

impl Layer {
    fn is_data(self) -> bool {
        self >= Self::Projection
    }

    /// Each layer has a texture of its own, so that none depends on colour.
    fn has_dot(self, x: usize, y: usize) -> bool {
        match self {
            Self::Fill => x % 2 == y / 2 % 2 && y.is_multiple_of(2),
            Self::Cleanup | Self::Warning | Self::Used | Self::Projection => x.is_multiple_of(2),
            Self::Critical => x % 4 < 2,
            _ => true,
        }
    }

    /// The layer in a legend.
    pub fn swatch(self, ascii: bool) -> char {
        match self {
            _ if ascii => b" .=:--o~+*"[self as usize].into(),
            Self::Main => '⣿',
            Self::Reserved => '⠒',
            _ => '⠂',
        }
    }
}

pub struct Plot {
    area: Rect,
    /// The sizes at the bottom and top edges.
    pub range: (f64, f64),
    cells: Vec<(Layer, u8)>,
}

impl Plot {
    pub fn new(area: Rect, range: (f64, f64)) -> Self {
        Self {
            area,
            range,
            cells: vec![(Layer::Empty, 0); usize::from(area.width) * usize::from(area.height)],
        }
    }

    /// The dots across.
    pub fn width(&self) -> usize {
        usize::from(self.area.width) * 2
    }

    pub fn contains(&self, bytes: f64) -> bool {
        (self.range.0..=self.range.1).contains(&bytes)
    }

    /// The screen row of a size.
    pub fn row(&self, bytes: f64) -> u16 {
        self.area.y + (self.depth(bytes) / 4) as u16
    }

    /// Sets the dots of column `x` between two sizes.
    pub fn stroke(&mut self, x: usize, low: f64, high: f64, layer: Layer) {
        if x >= self.width() || self.cells.is_empty() || low > self.range.1 || high < self.range.0 {
            return;
        }
        for y in (self.depth(high)..=self.depth(low)).filter(|&y| layer.has_dot(x, y)) {
            let (top, dots) = &mut self.cells[y / 4 * usize::from(self.area.width) + x / 2];
            // Lines that cross share a cell's dots; anything else is simply covered.
            if layer == *top || layer.is_data() && top.is_data() {
                *dots |= DOTS[y % 4][x % 2];
            } else if layer > *top {
                *dots = DOTS[y % 4][x % 2];
            }
            *top = layer.max(*top);
        }
    }

    pub fn level(&mut self, bytes: f64, layer: Layer) {
        (0..self.width()).for_each(|x| self.stroke(x, bytes, bytes, layer));
    }

    /// Draws one figure of `columns`, a column to a dot. Neighbours are joined, except over a gap.
    /// The first `lead` columns lie before the left edge.
    pub fn line(
        &mut self,
        columns: &[Option<Column>],
        lead: usize,
        figure: impl Fn(&Column) -> Option<Extent>,
        layer: Layer,
    ) {
        let mut previous: Option<(usize, f64, f64)> = None;
        for (x, column) in columns.iter().enumerate().filter_map(|(x, column)| Some((x, column.as_ref()?))) {
            let next = figure(column).map(|extent| (x, extent.low.as_f64(), extent.high.as_f64()));
            if let Some((_, low, high)) = next {
                let (start, from_low, from_high) =
                    previous.filter(|_| !column.after_gap).unwrap_or((x, low, high));
                let mut reached = (from_low, from_high);
                for step in (start + 1).min(x)..=x {
                    let share = if x == start { 1.0 } else { (step - start) as f64 / (x - start) as f64 };
                    let here = (from_low + (low - from_low) * share, from_high + (high - from_high) * share);
                    if let Some(dot) = step.checked_sub(lead) {
                        self.stroke(dot, here.0.min(reached.1), here.1.max(reached.0), layer);
                        if layer == Layer::Main {
                            self.stroke(dot, self.range.0, here.0, Layer::Fill);
                        }
                    }
                    reached = here;
                }
            }
            previous = next;
        }
    }

    /// The leftmost place on `row` where `length` cells would hide no data.
    pub fn free_run(&self, row: u16, from: u16, length: u16) -> Option<u16> {
        let width = usize::from(self.area.width);
        let cells = self.cells.chunks(width.max(1)).nth(row.checked_sub(self.area.y)?.into())?;
        let skipped = usize::from(from.saturating_sub(self.area.x));
        let start = cells
            .windows(length.max(1).into())
            .skip(skipped)
            .position(|run| run.iter().all(|(layer, _)| !layer.is_data()))?;
        Some(self.area.x + (skipped + start) as u16)
    }

    pub fn is_blank(&self, x: u16, y: u16) -> bool {
        self.free_run(y, x, 1) == Some(x)
    }

    /// Copies the dots to the screen. `style` gets a cell's layer and the least size that its highest dot stands for.
    pub fn draw(&self, canvas: &mut Canvas, style: impl Fn(Layer, Bytes) -> Style) {
        let rows = self.cells.chunks(usize::from(self.area.width).max(1));
        for (row, cells) in (0..).zip(rows) {
            for (column, &(layer, dots)) in (0..).zip(cells).filter(|(_, (_, dots))| *dots != 0) {
                let highest = DOTS.iter().position(|[left, right]| dots & (left | right) != 0).unwrap_or(0);
                let size = self.size_under(usize::from(row) * 4 + highest);
                let braille = char::from_u32(0x2800 + u32::from(dots)).filter(|_| !canvas.theme.ascii);
                canvas.set(
                    self.area.x + column,
                    self.area.y + row,
                    braille.unwrap_or(layer.swatch(true)),
                    style(layer, size),
                );
            }
        }
    }

    /// The size at the lower edge of the dot at this depth.
    fn size_under(&self, depth: usize) -> Bytes {
        let share = (depth as f64 + 0.5) / (f64::from(self.area.height) * 4.0 - 1.0);
        Bytes((self.range.1 - (self.range.1 - self.range.0) * share) as u64)
    }

    /// The dots from the top edge down to a size.
    fn depth(&self, bytes: f64) -> usize {
        let last = (usize::from(self.area.height) * 4).saturating_sub(1);
        (((self.range.1 - bytes) / (self.range.1 - self.range.0) * last as f64).round() as usize).min(last)
    }
}
