//! Lays cells out in columns that fit a terminal, in colour or plain.

use std::fmt::Write;

use crossterm::style::{Attribute, Color, ContentStyle, Stylize};
use unicode_width::UnicodeWidthChar;

use crate::model::text::{ascii, clean};

const GAP: usize = 2;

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

    pub(super) fn paint(self, text: &str, style: ContentStyle) -> String {
        let text = self.plain(text);
        if self.colour && !text.is_empty() { style.apply(text).to_string() } else { text }
    }
}

pub fn dim() -> ContentStyle {
    ContentStyle::new().attribute(Attribute::Dim)
}

pub fn bold() -> ContentStyle {
    ContentStyle::new().bold()
}

pub fn coloured(colour: Color) -> ContentStyle {
    ContentStyle::new().with(colour)
}

/// JSON with everything past ASCII escaped, so that it is safe on any terminal.
pub fn escape_for_terminal(json: &str) -> String {
    json.encode_utf16().fold(String::with_capacity(json.len()), |mut escaped, unit| {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => escaped.push(byte.into()),
            _ => drop(write!(escaped, "\\u{unit:04x}")),
        }
        escaped
    })
}

/// Runs of text, each in one style.
#[derive(Clone, Debug, Default)]
pub struct Cell(pub Vec<(String, ContentStyle)>);

impl Cell {
    pub fn styled(text: impl Into<String>, style: ContentStyle) -> Self {
        Self(vec![(text.into(), style)])
    }

    pub fn of(text: impl Into<String>) -> Self {
        Self::styled(text, ContentStyle::new())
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
        for (text, style) in &self.0 {
            let text = look.plain(text);
            let fits = |character: &char| {
                room.checked_sub(character.width().unwrap_or(0)).inspect(|left| room = *left).is_some()
            };
            drawn += &look.paint(&text.chars().take_while(fits).collect::<String>(), *style);
        }
        let (end, padding) = (look.plain(if is_cut { "…" } else { "" }), " ".repeat(room));
        if is_number { padding + &drawn + &end } else { drawn + &end + &padding }
    }
}

/// One column of a table of `T`s. It is left out if no row has a cell for it.
pub struct Column<T> {
    pub heading: &'static str,
    pub is_number: bool,
    /// Where room is short, the column with the lowest goes first.
    pub priority: u8,
    /// How narrow it may be cut, if it may.
    pub least: Option<usize>,
    pub cell: fn(&T) -> Option<Cell>,
}

/// A heading line and a line for each row.
pub fn lay_out<T>(columns: &[Column<T>], rows: &[T], look: Look) -> Vec<String> {
    let fill = |column: &Column<T>| {
        let cells: Vec<_> = rows.iter().map(column.cell).collect();
        cells.iter().any(Option::is_some).then(|| {
            let heading = Cell::styled(column.heading, dim());
            let cells: Vec<_> =
                [heading].into_iter().chain(cells.into_iter().map(Option::unwrap_or_default)).collect();
            (cells.iter().map(|cell| cell.width(look)).max().unwrap_or(0), cells)
        })
    };
    let mut shown: Vec<_> = columns
        .iter()
        .filter_map(|column| fill(column).map(|(width, cells)| (column, width, cells)))
        .collect();
    let narrowest = |column: &Column<T>, width: usize| column.least.map_or(width, |least| least.min(width));
    while shown.len() > 1
        && shown.iter().map(|(column, width, _)| narrowest(column, *width) + GAP).sum::<usize>()
            > look.width + GAP
    {
        let least_wanted = shown.iter().enumerate().min_by_key(|(_, (column, ..))| column.priority);
        shown.remove(least_wanted.map_or(0, |(index, _)| index));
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
    (0..=rows.len()).map(line).collect()
}
