//! Lays cells out in columns that fit a terminal, in colour or plain.

use unicode_width::UnicodeWidthChar;

use crate::model::text::{ascii, clean};

const GAP: usize = 2;
/// The priority of a column that stays however narrow the terminal is.
pub const ESSENTIAL: u8 = u8::MAX;

/// An SGR parameter. The terminal's own palette keeps text readable on any background.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ink {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// What the reader's terminal can show.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub ascii: bool,
    pub colour: bool,
    pub width: usize,
}

impl Look {
    /// Text as it may be printed.
    pub(super) fn plain(self, text: &str) -> String {
        let text = clean(text);
        if self.ascii { ascii(&text).into_owned() } else { text.into_owned() }
    }

    pub(super) fn paint(self, text: &str, ink: Ink) -> String {
        let text = self.plain(text);
        let is_painted = self.colour && ink != Ink::Plain && !text.is_empty();
        if is_painted { format!("\x1b[{}m{text}\x1b[0m", ink as u8) } else { text }
    }
}

/// Runs of text, each in one ink.
#[derive(Clone, Debug, Default)]
pub struct Cell(pub Vec<(String, Ink)>);

impl Cell {
    pub fn styled(text: impl Into<String>, ink: Ink) -> Self {
        Self(vec![(text.into(), ink)])
    }

    pub fn of(text: impl Into<String>) -> Self {
        Self::styled(text, Ink::Plain)
    }

    fn width(&self, look: Look) -> usize {
        self.0
            .iter()
            .map(|(text, _)| look.plain(text).chars().filter_map(UnicodeWidthChar::width).sum::<usize>())
            .sum()
    }

    /// Cut or padded to exactly `width`.
    fn draw(&self, look: Look, width: usize, is_number: bool) -> String {
        let is_cut = self.width(look) > width;
        let mut room = width - usize::from(is_cut);
        let mut drawn = String::new();
        for (text, ink) in &self.0 {
            let text = look.plain(text);
            let fits = |character: &char| {
                room.checked_sub(character.width().unwrap_or(0)).inspect(|left| room = *left).is_some()
            };
            drawn += &look.paint(&text.chars().take_while(fits).collect::<String>(), *ink);
        }
        let (end, padding) = (look.plain(if is_cut { "…" } else { "" }), " ".repeat(room));
        if is_number { padding + &drawn + &end } else { drawn + &end + &padding }
    }
}

/// One column of a table. It is left out if it has no cell at all.
pub struct Column {
    pub heading: &'static str,
    pub is_number: bool,
    /// Where room is short, the column with the lowest goes first.
    pub priority: u8,
    /// How narrow it may be cut, if it may.
    pub least: Option<usize>,
}

impl Column {
    pub const fn text(heading: &'static str, priority: u8) -> Self {
        Self { heading, is_number: false, priority, least: None }
    }

    pub const fn number(heading: &'static str, priority: u8) -> Self {
        Self { is_number: true, ..Self::text(heading, priority) }
    }

    pub const fn cut_to(self, least: usize) -> Self {
        Self { least: Some(least), ..self }
    }
}

/// A heading line, and a line for each of the cells that every column has.
pub fn lay_out<'a>(
    columns: impl Iterator<Item = (&'a Column, Vec<Option<Cell>>)>,
    look: Look,
) -> Vec<String> {
    let filled = columns.filter(|(_, cells)| cells.iter().any(Option::is_some)).map(|(column, cells)| {
        let heading = Cell::styled(column.heading, Ink::Faint);
        let cells: Vec<_> =
            [heading].into_iter().chain(cells.into_iter().map(Option::unwrap_or_default)).collect();
        (column, cells.iter().map(|cell| cell.width(look)).max().unwrap_or(0), cells)
    });
    let mut shown: Vec<_> = filled.collect();
    let narrowest = |column: &Column, width: usize| column.least.map_or(width, |least| least.min(width));
    while shown.len() > 1
        && shown.iter().map(|(column, width, _)| narrowest(column, *width) + GAP).sum::<usize>()
            > look.width + GAP
        && let Some(least_wanted) = (0..shown.len()).min_by_key(|&index| shown[index].0.priority)
        && shown[least_wanted].0.priority < ESSENTIAL
    {
        shown.remove(least_wanted);
    }
    let mut excess =
        shown.iter().map(|(_, width, _)| width + GAP).sum::<usize>().saturating_sub(look.width + GAP);
    for (column, width, _) in shown.iter_mut().rev() {
        let cut = excess.min(*width - narrowest(column, *width));
        (*width, excess) = (*width - cut, excess - cut);
    }
    let line = |row: usize| {
        let cells: Vec<_> = shown
            .iter()
            .map(|(column, width, cells)| cells[row].draw(look, *width, column.is_number))
            .collect();
        cells.join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    (0..shown.first().map_or(0, |(.., cells)| cells.len())).map(line).collect()
}
