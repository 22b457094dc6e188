//! Putting text and frames on the screen. All text passes here, and is cleaned on the way.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use super::Theme;
use crate::app::{ClickTarget, Hits, State, World};
use crate::model::text::{self, cells, clean, start_within, wrap};
use crate::session::Tracked;

/// A frame in the making, and all that it is drawn from.
pub struct Canvas<'a, 'b> {
    pub buffer: &'b mut Buffer,
    pub hits: Hits,
    pub state: &'a State,
    pub world: World<'a>,
    pub tracked: &'a Tracked,
    pub theme: &'a Theme,
}

impl Canvas<'_, '_> {
    pub fn set(&mut self, x: u16, y: u16, character: char, style: Style) {
        if let Some(cell) = self.buffer.cell_mut((x, y)) {
            cell.set_char(character);
            (cell.fg, cell.bg) = (style.fg.unwrap_or_default(), style.bg.unwrap_or_default());
            cell.modifier = style.add_modifier - style.sub_modifier;
        }
    }

    /// Writes a line on the first row of `area`, ending it in `…` if it is too long. Gives the
    /// column after it.
    pub fn put(&mut self, area: Rect, line: &Line) -> u16 {
        if area.is_empty() {
            return area.x;
        }
        let (mut x, mut previous) = (area.x, None);
        let is_too_long = width(line) > area.width;
        for span in &line.spans {
            let (style, whole) = (line.style.patch(span.style), clean(&span.content));
            let shown =
                if is_too_long { start_within(&whole, (area.right() - x - 1).into()) } else { &whole };
            for character in shown.chars() {
                let cells = cells(character);
                if cells == 0 {
                    self.combine(previous, area.y, character);
                } else {
                    (0..cells).for_each(|cell| {
                        self.set(x + cell, area.y, if cell == 0 { character } else { ' ' }, style);
                    });
                    (previous, x) = (Some(x), x + cells);
                }
            }
            if shown.len() < whole.len() {
                self.set(x, area.y, '…', style);
                return x + 1;
            }
        }
        x
    }

    /// Accents join the letter before them. Joiners and selectors are left out, since terminals
    /// disagree about the width of what they make.
    fn combine(&mut self, previous: Option<u16>, y: u16, mark: char) {
        let joins = !matches!(mark, '\u{200b}'..='\u{20ff}' | '\u{fe00}'..='\u{feff}');
        if let Some(cell) = previous
            .filter(|_| joins)
            .and_then(|x| self.buffer.cell_mut((x, y)))
            .filter(|cell| cell.symbol().len() < 12)
        {
            cell.set_symbol(&format!("{}{mark}", cell.symbol()));
        }
    }

    /// The same, against the right edge. Gives the column where it begins.
    pub fn put_right(&mut self, area: Rect, line: &Line) -> u16 {
        let used = width(line).min(area.width);
        self.put(Rect { x: area.right() - used, width: used, ..area }, line);
        area.right() - used
    }

    /// Writes lines from the top of `area`, as many as fit.
    pub fn lines<'l>(&mut self, area: Rect, lines: impl IntoIterator<Item = &'l Line<'l>>) {
        for (row, line) in area.rows().zip(lines) {
            self.put(row, line);
        }
    }

    pub fn centre(&mut self, area: Rect, lines: &[Line]) {
        let above = area.height.saturating_sub(lines.len() as u16) / 2;
        for (row, line) in area.rows().skip(above.into()).zip(lines) {
            let margin = row.width.saturating_sub(width(line)) / 2;
            self.put(Rect { x: row.x + margin, width: row.width - margin, ..row }, line);
        }
    }

    /// An empty state: what is missing, and what to do about it.
    pub fn explain(&mut self, area: Rect, title: &str, details: &[&str]) {
        let room = usize::from(area.width.saturating_sub(2).min(72));
        let title = wrap(title, room).into_iter().map(|line| Line::styled(line, self.theme.strong));
        let details = details
            .iter()
            .flat_map(|detail| wrap(detail, room))
            .map(|line| Line::styled(line, self.theme.muted));
        self.centre(area, &title.chain(details).collect::<Vec<_>>());
    }

    /// Draws a rounded frame with a title, and gives the room inside, less a margin at each side.
    pub fn panel<'l>(&mut self, area: Rect, title: impl Into<Line<'l>>, border: Style) -> Rect {
        if area.width < 5 || area.height < 2 {
            return Rect { width: 0, height: 0, ..area };
        }
        let block = Block::bordered().border_type(BorderType::Rounded).border_style(border);
        let block = block.padding(Padding::horizontal(1));
        let inner = block.inner(area);
        block.render(area, self.buffer);
        self.label(Rect { height: 1, ..area }, title.into().patch_style(self.theme.strong), Line::default());
        inner
    }

    pub fn rule(&mut self, row: Rect, [first, last]: [char; 2], style: Style) {
        for x in row.x..row.right() {
            let character = if x == row.x {
                first
            } else if x + 1 == row.right() {
                last
            } else {
                '─'
            };
            self.set(x, row.y, character, style);
        }
    }

    /// Sets texts into a border's row, at its two ends. The right one gives way first.
    pub fn label(&mut self, row: Rect, left: Line, right: Line) {
        let room = Rect { x: row.x + 1, width: row.width.saturating_sub(2), height: 1, ..row };
        let padded = |mut line: Line<'_>| -> Line<'static> {
            let spans = line
                .spans
                .drain(..)
                .map(|span| Span::styled(span.content.into_owned(), line.style.patch(span.style)));
            if spans.len() == 0 {
                Line::default()
            } else {
                [Span::raw(" ")].into_iter().chain(spans).chain([Span::raw(" ")]).collect()
            }
        };
        let (left, right) = (padded(left), padded(right));
        if self.put(room, &left) + width(&right) <= room.right() {
            self.put_right(room, &right);
        }
    }

    pub fn clear(&mut self, area: Rect) {
        Clear.render(area.intersection(self.buffer.area), self.buffer);
    }

    pub fn hit(&mut self, area: Rect, target: ClickTarget) {
        self.hits.targets.push((area, target));
    }
}

/// The cells that a line takes.
pub fn width(line: &Line) -> u16 {
    line.spans.iter().map(|span| text::width(&span.content)).sum::<usize>().min(10_000) as u16
}

/// Wrapped text after a lead, such as a bullet, with later lines indented to match.
pub fn hanging(lead: Span<'static>, text: &str, style: Style, room: u16) -> Vec<Line<'static>> {
    let indent = text::width(&lead.content);
    let leads = [lead].into_iter().chain(std::iter::repeat(Span::raw(" ".repeat(indent))));
    let lines = wrap(text, usize::from(room).saturating_sub(indent).max(8));
    leads.zip(lines).map(|(lead, line)| Line::from(vec![lead, Span::styled(line, style)])).collect()
}

/// Cuts up to `rows` rows off the top of `area`.
pub fn take_top(area: &mut Rect, rows: u16) -> Rect {
    let taken = Rect { height: rows.min(area.height), ..*area };
    (area.y, area.height) = (taken.bottom(), area.height - taken.height);
    taken
}

pub fn take_bottom(area: &mut Rect, rows: u16) -> Rect {
    let height = rows.min(area.height);
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

pub fn take_left(area: &mut Rect, columns: u16) -> Rect {
    let taken = Rect { width: columns.min(area.width), ..*area };
    (area.x, area.width) = (taken.right(), area.width - taken.width);
    taken
}

pub fn take_right(area: &mut Rect, columns: u16) -> Rect {
    let width = columns.min(area.width);
    area.width -= width;
    Rect { x: area.right(), width, ..*area }
}

/// The row of a panel's bottom border.
pub fn last_row(mut area: Rect) -> Rect {
    take_bottom(&mut area, 1)
}

/// `area` less a column at each side.
pub fn inset(area: Rect) -> Rect {
    Rect { x: area.x + 1, width: area.width.saturating_sub(2), ..area }
}
