//! Many series at a glance: a cell for each, as tall as it is full.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::gauge;
use crate::app::ClickTarget;
use crate::model::{Bytes, SeriesId};
use crate::ui::canvas::{Canvas, last_row, take_left};
use crate::ui::words;

const LABEL: u16 = 6;

/// How the cells are laid out in a given room.
pub struct HeatMapLayout {
    /// The series behind one cell; it shows the worst of them.
    group: usize,
    across: usize,
    cell_width: u16,
    pub height: u16,
}

impl HeatMapLayout {
    /// The roomiest layout of `count` series in a panel of at most this size.
    pub fn of(count: usize, area: Rect) -> Self {
        let (room, rows) =
            (area.width.saturating_sub(4 + LABEL).max(8), usize::from(area.height.saturating_sub(2).max(1)));
        let layout = |group: usize, cell_width: u16| {
            // Eight to a host is usual, so rows of a multiple of eight line hosts up.
            let across = (usize::from(room / cell_width) / 8 * 8).max(4);
            let across = if across.is_power_of_two() {
                across
            } else {
                (across.next_power_of_two() / 2).max(across / 32 * 32)
            };
            Self {
                group,
                across,
                cell_width,
                height: count.div_ceil(group).div_ceil(across).min(1000) as u16 + 2,
            }
        };
        let choices = [4, 3, 2]
            .map(|cell_width| layout(1, cell_width))
            .into_iter()
            .chain((0..17).map(|power| layout(1 << power, 1)));
        choices
            .into_iter()
            .find(|layout| usize::from(layout.height) - 2 <= rows)
            .unwrap_or_else(|| layout(count.max(1), 1))
    }
}

/// One series as one glyph. Without a limit its height is against `scale`.
pub fn cell(canvas: &Canvas, id: SeriesId, scale: Option<Bytes>) -> Span<'static> {
    let (theme, status) = (canvas.theme, canvas.state.series_list.status(id));
    let shown = canvas.shown(canvas.tracked.store.series(id));
    let height = shown.share().or_else(|| shown.point?.pressing()?.share_of(scale?));
    match (status.severity, height) {
        (Some(severity), _) => Span::styled(
            if status.is_dead { "✕" } else { words::mark(severity) },
            theme.severity(severity).bold(),
        ),
        (None, Some(height)) => {
            Span::styled(gauge::block(height * 0.87).to_string(), canvas.heat(shown).unwrap_or(theme.muted))
        }
        (None, None) => Span::styled("?", theme.muted),
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, ids: &[SeriesId], layout: &HeatMapLayout) {
    let (theme, series_list, store) = (canvas.theme, &canvas.state.series_list, &canvas.tracked.store);
    let grouped =
        if layout.group > 1 { format!(", the worst of each {}", layout.group) } else { String::new() };
    let inner = canvas.panel(
        area,
        format!("All {}{grouped}", crate::model::text::grouped(ids.len() as u64)),
        theme.border,
    );
    let key = [
        ("▂▄▆", theme.fullness(None).area, " how full  "),
        ("▲", theme.warning, " warning  "),
        ("◆", theme.critical, " critical  "),
        ("✕", theme.critical, " died"),
    ];
    let key = key
        .into_iter()
        .flat_map(|(glyph, style, meaning)| [Span::styled(glyph, style), Span::styled(meaning, theme.muted)]);
    canvas.label(last_row(area), key.collect(), Line::default());
    let scale = ids.iter().filter_map(|&id| store.series(id).totals).map(|totals| totals.peak).max();
    for (mut row, members) in inner.rows().zip(ids.chunks(layout.across * layout.group)) {
        let identity = &store.series(members[0]).origin.identity;
        let label = if identity.world_size > 1 { format!("{} ", identity.rank) } else { String::new() };
        canvas.put_right(take_left(&mut row, LABEL), &Line::styled(label, theme.muted));
        for group in members.chunks(layout.group) {
            let Some(worst) = group.iter().copied().max_by_key(|&id| series_list.status(id).danger()) else {
                continue;
            };
            let (area, mut glyph) = (take_left(&mut row, layout.cell_width), cell(canvas, worst, scale));
            if series_list.focus().is_some_and(|focus| group.contains(&focus)) {
                glyph.style = glyph.style.reversed();
            }
            canvas
                .put(area, &std::iter::repeat_n(glyph, usize::from(layout.cell_width - 1).max(1)).collect());
            canvas.hit(area, ClickTarget::Series(worst));
        }
    }
}
