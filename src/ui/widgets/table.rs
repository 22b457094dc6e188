//! A table that drops its least needed columns to fit, and pages to keep the selection in view.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::app::ClickTarget;
use crate::ui::canvas::{Canvas, take_left, take_top, width};

const GAP: u16 = 2;
const MARKER: u16 = 2;

type TableCell<'c, R> = Box<dyn Fn(&Canvas, &R, u16) -> Line<'static> + 'c>;

/// One column of rows of type `R`.
pub struct TableColumn<'c, R> {
    title: String,
    width: u16,
    widest: u16,
    right: bool,
    /// The blank cells after it.
    gap: u16,
    /// Columns with greater numbers are dropped first; 0 is never dropped.
    rank: u8,
    cell: TableCell<'c, R>,
    /// For a column that is never cut: its cells on this page.
    whole: Option<Vec<Line<'static>>>,
}

impl<'c, R> TableColumn<'c, R> {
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
            whole: None,
        }
    }

    /// Set to the right, and [`Self::uncut`].
    pub fn figure(
        title: &str,
        width: u16,
        rank: u8,
        cell: impl Fn(&Canvas, &R) -> Line<'static> + 'c,
    ) -> Self {
        Self {
            right: true,
            ..Self::text(title, width, rank, move |canvas, row, _| cell(canvas, row)).uncut()
        }
    }

    /// Makes it as wide as its widest cell. If that does not fit it is left out.
    pub fn uncut(self) -> Self {
        Self { whole: Some(Vec::new()), ..self }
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

pub struct ListTable<'c, 'r, R> {
    pub columns: Vec<TableColumn<'c, R>>,
    pub rows: &'r [R],
    pub selected: Option<usize>,
    /// Its rows answer to the keys and the mouse.
    pub active: bool,
}

impl<R> ListTable<'_, '_, R> {
    /// Draws the titles and as many rows as fit. Says which rows those were, if not all.
    pub fn draw(mut self, canvas: &mut Canvas, mut area: Rect) -> Line<'static> {
        let marker = if self.selected.is_some() { MARKER } else { 0 };
        let titles = take_top(&mut area, 1);
        let page = usize::from(area.height).max(1);
        let first = (self.selected.unwrap_or(0) / page * page).min(self.rows.len().saturating_sub(page));
        for column in &mut self.columns {
            if let Some(cells) = &mut column.whole {
                cells
                    .extend(self.rows.iter().skip(first).take(page).map(|row| (column.cell)(canvas, row, 0)));
                column.width =
                    cells.iter().map(width).fold(column.width.max(column.title.len() as u16), u16::max);
            }
        }
        self.fit(area.width.saturating_sub(marker));
        let muted = canvas.theme.muted;
        self.draw_row(canvas, titles, marker, |_, column| Line::styled(column.title.clone(), muted));
        for (row, (index, data)) in area.rows().zip(self.rows.iter().enumerate().skip(first)) {
            let selected = self.selected == Some(index);
            self.draw_row(canvas, row, marker, |canvas, column| {
                let cell = match &mut column.whole {
                    Some(cells) => std::mem::take(&mut cells[index - first]),
                    None => (column.cell)(canvas, data, column.width),
                };
                if selected { cell.patch_style(canvas.theme.strong) } else { cell }
            });
            if selected {
                canvas.set(row.x, row.y, '▸', canvas.theme.accent.bold());
            }
            if self.active {
                canvas.hit(row, ClickTarget::Row(index));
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
        &mut self,
        canvas: &mut Canvas,
        mut row: Rect,
        marker: u16,
        cell: impl Fn(&Canvas, &mut TableColumn<R>) -> Line<'static>,
    ) {
        take_left(&mut row, marker);
        for column in &mut self.columns {
            let (area, line) = (take_left(&mut row, column.width), cell(canvas, column));
            if column.whole.is_some() && area.width < column.width {
                return;
            }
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
            |columns: &[TableColumn<R>]| columns.iter().map(|column| column.width + column.gap).sum::<u16>();
        let gap = if room >= 100 { GAP } else { 1 };
        loop {
            for index in 0..self.columns.len() {
                self.columns[index].gap = self.columns.get(index + 1).map_or(0, |_| gap);
            }
            let droppable = self.columns.iter().enumerate().filter(|(_, column)| column.rank > 0);
            match droppable.max_by_key(|(_, column)| column.rank) {
                Some((index, _)) if needed(&self.columns) > room => drop(self.columns.remove(index)),
                _ => break,
            }
        }
        let mut spare = room.saturating_sub(needed(&self.columns));
        // Spare room first sets the columns apart, above all the figures. The last column keeps some.
        let kept =
            self.columns.last().map_or(0, |last| (last.widest.saturating_sub(last.width)).min(spare).min(2));
        for after_a_figure in [true, false] {
            let narrow =
                self.columns.iter_mut().filter(|column| column.gap == 1 && column.right == after_a_figure);
            for column in narrow.take((spare - kept).into()) {
                (column.gap, spare) = (GAP, spare - 1);
            }
        }
        while spare > 0 && self.columns.iter().any(|column| column.width < column.widest) {
            for column in
                self.columns.iter_mut().rev().filter(|column| column.width < column.widest).take(spare.into())
            {
                column.width += 1;
                spare -= 1;
            }
        }
    }
}
