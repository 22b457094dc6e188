//! A table that drops its least needed columns to fit, and pages to keep the selection in view.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::app::Target;
use crate::ui::canvas::{Canvas, take_left, take_top, width};

const GAP: u16 = 2;
const MARKER: u16 = 2;

type Cell<'c, R> = Box<dyn Fn(&Canvas, &R, u16) -> Line<'static> + 'c>;

/// One column of rows of type `R`.
pub struct Column<'c, R> {
    title: String,
    width: u16,
    widest: u16,
    right: bool,
    /// The blank cells after it.
    gap: u16,
    /// Columns with greater numbers are dropped first; 0 is never dropped.
    rank: u8,
    cell: Cell<'c, R>,
}

impl<'c, R> Column<'c, R> {
    /// `cell` gets the width that the column ended up with.
    pub fn text(
        title: &str,
        width: u16,
        rank: u8,
        cell: impl Fn(&Canvas, &R, u16) -> Line<'static> + 'c,
    ) -> Self {
        Self {
            title: title.to_owned(),
            width,
            widest: width,
            right: false,
            gap: 0,
            rank,
            cell: Box::new(cell),
        }
    }

    pub fn figure(
        title: &str,
        width: u16,
        rank: u8,
        cell: impl Fn(&Canvas, &R) -> Line<'static> + 'c,
    ) -> Self {
        Self { right: true, ..Self::text(title, width, rank, move |canvas, row, _| cell(canvas, row)) }
    }

    /// Lets it take spare room, up to `widest`.
    pub fn growing_to(self, widest: u16) -> Self {
        Self { widest: widest.max(self.width), ..self }
    }
}

/// The width of the longest text, within bounds.
pub fn longest<'t>(texts: impl Iterator<Item = impl Into<Line<'t>>>, least: u16, most: u16) -> u16 {
    texts.map(|text| width(&text.into())).max().unwrap_or(0).clamp(least, most)
}

pub struct Table<'c, 'r, R> {
    pub columns: Vec<Column<'c, R>>,
    pub rows: &'r [R],
    pub selected: Option<usize>,
    /// Its rows answer to the keys and the mouse.
    pub active: bool,
}

impl<R> Table<'_, '_, R> {
    /// Draws the titles and as many rows as fit. Says which rows those were, if not all.
    pub fn draw(mut self, canvas: &mut Canvas, mut area: Rect) -> Line<'static> {
        let marker = if self.selected.is_some() { MARKER } else { 0 };
        self.fit(area.width.saturating_sub(marker));
        let titles = take_top(&mut area, 1);
        let page = usize::from(area.height).max(1);
        let first = (self.selected.unwrap_or(0) / page * page).min(self.rows.len().saturating_sub(page));
        let muted = canvas.theme.muted;
        self.draw_row(canvas, titles, marker, |_, column| Line::styled(column.title.clone(), muted));
        for (row, (index, data)) in area.rows().zip(self.rows.iter().enumerate().skip(first)) {
            let selected = self.selected == Some(index);
            self.draw_row(canvas, row, marker, |canvas, column| {
                let cell = (column.cell)(canvas, data, column.width);
                if selected { cell.patch_style(canvas.theme.strong) } else { cell }
            });
            if selected {
                canvas.set(row.x, row.y, '▸', canvas.theme.accent.bold());
            }
            if self.active {
                canvas.hit(row, Target::Row(index));
            }
        }
        if self.active {
            canvas.hits.page = page;
        }
        match self.rows.len() {
            rows if rows > page => Line::styled(format!("{}–{} of {rows}", first + 1, first + page), muted),
            _ => Line::default(),
        }
    }

    fn draw_row(
        &self,
        canvas: &mut Canvas,
        mut row: Rect,
        marker: u16,
        cell: impl Fn(&Canvas, &Column<R>) -> Line<'static>,
    ) {
        take_left(&mut row, marker);
        for column in &self.columns {
            let (area, line) = (take_left(&mut row, column.width), cell(canvas, column));
            if column.right {
                canvas.put_right(area, &line);
            } else {
                canvas.put(area, &line);
            }
            take_left(&mut row, column.gap);
        }
    }

    /// Settles the columns, their widths and the gaps between them.
    fn fit(&mut self, room: u16) {
        let needed =
            |columns: &[Column<R>]| columns.iter().map(|column| column.width + column.gap).sum::<u16>();
        loop {
            for index in 0..self.columns.len() {
                // Where room is short, only a figure and the text right after it need the full gap.
                let touches = |next: &Column<R>| room >= 100 || self.columns[index].right && !next.right;
                self.columns[index].gap =
                    self.columns.get(index + 1).map_or(0, |next| if touches(next) { GAP } else { 1 });
            }
            let droppable = self.columns.iter().enumerate().filter(|(_, column)| column.rank > 0);
            match droppable.max_by_key(|(_, column)| column.rank) {
                Some((index, _)) if needed(&self.columns) > room => drop(self.columns.remove(index)),
                _ => break,
            }
        }
        let mut spare = room.saturating_sub(needed(&self.columns));
        while spare > 0 && self.columns.iter().any(|column| column.width < column.widest) {
            for column in
                self.columns.iter_mut().filter(|column| column.width < column.widest).take(spare.into())
            {
                column.width += 1;
                spare -= 1;
            }
        }
    }
}
