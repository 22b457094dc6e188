//! What holds the job's memory: a tree by size, and for the selected holder its lines and the fix.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::shared::{ViewEntry, nothing_listed};
use crate::analysis::advice::holder::{for_growth, for_largest};
use crate::app::{HolderLine, HolderLineKind, List, Tab, View, holder_lines};
use crate::model::text::{rate, size};
use crate::model::{Bytes, HolderGrowth, NamedHolder};
use crate::output::holder::{census_note, census_title};
use crate::ui::canvas::{Canvas, hanging, last_row, take_bottom};
use crate::ui::widgets::table::{ListTable, TableColumn, longest};
use crate::ui::widgets::{chart, named_holder};

/// The tree keeps this many rows, and the source gives way.
const LEAST_TREE: u16 = 8;
const LEAST_CHART: u16 = 9;

pub(super) const VIEW: ViewEntry = ViewEntry {
    tab: Tab {
        view: View::HOLDERS,
        list: List::HOLDERS,
        is_offered: |_, tracked| tracked.job.is_some() || tracked.analysis.has_censuses(),
    },
    draw,
};

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (lines, selected) = holder_lines(canvas.state, canvas.tracked);
    let Some(line) = lines.get(selected) else {
        let inner = canvas.panel(area, "Holders", canvas.theme.border);
        let how = "A census is taken when a job's memory grows, at an OOM, and when you press m.";
        return nothing_listed(canvas, inner, "No large holder was found yet", &[how]);
    };
    let tree = (lines.len().min(200) as u16 + 3).min(LEAST_TREE.max(area.height / 2));
    let spare = area.height.saturating_sub(tree + 2);
    let details = details(canvas, line, area.width.saturating_sub(4), spare.into());
    if spare >= 2 {
        let height = (details.len() as u16).min(spare) + 2;
        let frame = take_bottom(&mut area, height);
        let inner = canvas.panel(frame, Line::default(), canvas.theme.border);
        let taken =
            line.of.census.taken_at.map(|taken| taken.format(&canvas.theme.zone, "census at %H:%M:%S"));
        let step = line.of.census.step.map(|step| format!(", step {step}")).unwrap_or_default();
        let when = Line::styled(taken.map(|taken| taken + &step).unwrap_or_default(), canvas.theme.muted);
        canvas.label(frame, Line::styled(title(canvas, line), canvas.theme.strong), when);
        canvas.lines(inner, &details);
    }
    let series = canvas.tracked.store.series(line.of.series);
    let unused = area.height.saturating_sub(lines.len().min(200) as u16 + 3);
    if unused >= LEAST_CHART && series.has_figures() {
        chart::draw(
            canvas,
            take_bottom(&mut area, unused),
            series,
            canvas.state.window(series, canvas.world),
            None,
        );
    }
    let inner = canvas.panel(area, "Holders", canvas.theme.border);
    let table =
        ListTable { columns: columns(canvas, &lines), rows: &lines, selected: Some(selected), active: true };
    let shown = table.draw(canvas, inner);
    canvas.label(last_row(area), Line::default(), shown);
}

fn title(canvas: &Canvas, line: &HolderLine) -> String {
    census_title(&canvas.tracked.store.series(line.of.series).origin, line.of.census)
}

fn name(canvas: &Canvas, line: &HolderLine) -> Line<'static> {
    match line.kind {
        HolderLineKind::Heading => Line::styled(title(canvas, line), canvas.theme.strong),
        HolderLineKind::Growing(_) => Line::styled(format!("▲ {}", line.name()), canvas.theme.warning),
        HolderLineKind::Row(row) => format!("  {}{}", "  ".repeat(row.depth.into()), row.name).into(),
    }
}

fn columns<'c, 'r>(canvas: &Canvas, lines: &[HolderLine<'r>]) -> Vec<TableColumn<'c, HolderLine<'r>>> {
    let names = longest(lines.iter().map(|line| name(canvas, line)), 12, 72);
    let place = |line: &HolderLine| match line.kind {
        HolderLineKind::Growing(growth) => {
            growth.holder.kept.as_ref().map(ToString::to_string).unwrap_or_default()
        }
        _ => String::new(),
    };
    let places = longest(lines.iter().map(place), 4, 40);
    vec![
        TableColumn::text("holder", names.min(28), 0, |canvas, line: &HolderLine, _| name(canvas, line))
            .growing_to(names),
        TableColumn::figure("size", 10, 0, |_, line: &HolderLine| match line.kind {
            HolderLineKind::Heading => size(line.of.census.in_use.or(line.of.census.found)).into(),
            HolderLineKind::Growing(growth) => growth.bytes.to_string().into(),
            HolderLineKind::Row(row) => row.size().into(),
        }),
        TableColumn::text("share", 16, 4, share),
        TableColumn::figure("growth", 13, 1, |canvas, line: &HolderLine| {
            let growth = match line.kind {
                HolderLineKind::Heading => None,
                HolderLineKind::Growing(growth) => Some(growth.bytes_per_s),
                HolderLineKind::Row(row) => row.bytes_per_s,
            };
            Line::styled(
                growth.map(|growth| format!("+{}", rate(growth))).unwrap_or_default(),
                canvas.theme.warning,
            )
        }),
        TableColumn::text("line", places, 3, move |_, line: &HolderLine, _| place(line).into()),
        TableColumn::text("what it is", 14, 2, |canvas, line: &HolderLine, _| {
            let what = match line.kind {
                HolderLineKind::Heading => census_note(line.of.census),
                HolderLineKind::Growing(growth) => growth.holder.what.clone(),
                HolderLineKind::Row(row) => row.what.clone(),
            };
            Line::styled(what, canvas.theme.muted)
        })
        .growing_to(80),
    ]
}

/// A bar for the part of the process's memory that a holder has.
fn share(canvas: &Canvas, line: &HolderLine, width: u16) -> Line<'static> {
    let (bytes, style) = match line.kind {
        HolderLineKind::Heading => return Line::default(),
        HolderLineKind::Growing(growth) => (growth.bytes, canvas.theme.warning),
        HolderLineKind::Row(row) => (row.bytes, canvas.theme.accent),
    };
    let Some(share) = line.of.census.in_use.or(line.of.census.found).and_then(|all| bytes.share_of(all))
    else {
        return Line::default();
    };
    let filled = (share.min(1.0) * f64::from(width)).round() as usize;
    let rest = "·".repeat(usize::from(width) - filled);
    Line::from(vec![Span::styled("■".repeat(filled), style), Span::styled(rest, canvas.theme.muted)])
}

fn details(canvas: &Canvas, line: &HolderLine, room: u16, rows: usize) -> Vec<Line<'static>> {
    let (theme, census) = (canvas.theme, line.of.census);
    let try_this = |advice: &str| hanging(Span::styled("try      ", theme.muted), advice, Style::new(), room);
    match line.kind {
        HolderLineKind::Growing(growth) => {
            let mut lines = named_holder::facts(theme, &growth.holder, room);
            lines.extend(hanging(Span::styled("grows    ", theme.muted), &pace(growth), Style::new(), room));
            let fits = growth.cap.is_some() && canvas.tracked.analysis.leak_holder(line.of.series).is_none();
            lines.extend(if fits { Vec::new() } else { try_this(&for_growth(growth)) });
            let left = rows.saturating_sub(lines.len() + 1);
            if let Some(kept) = growth.holder.kept.as_ref().filter(|kept| left >= 3 && !kept.text.is_empty())
            {
                lines.extend([Line::default()].into_iter().chain(named_holder::source(theme, kept, left)));
            }
            lines
        }
        HolderLineKind::Row(row) => {
            let holder = NamedHolder {
                name: Some(row.name.clone()),
                what: row.what.clone(),
                ..NamedHolder::default()
            };
            let advice = for_largest(row).map(|advice| try_this(&advice)).unwrap_or_default();
            [named_holder::facts(theme, &holder, room), advice].concat()
        }
        HolderLineKind::Heading => {
            let partial =
                if census.is_partial { " The job has too many objects to look at them all." } else { "" };
            let text = format!(
                "The census found {} of {} in use.{partial}",
                size(census.found),
                size(census.in_use)
            );
            hanging(Span::raw(""), &text, Style::new(), room)
        }
    }
}

fn pace(growth: &HolderGrowth) -> String {
    let each =
        growth.bytes_per_step.map(|each| format!(", or {} a step", Bytes(each as u64))).unwrap_or_default();
    let cap = growth.size_at_cap().map(|size| format!(", until about {size}")).unwrap_or_default();
    format!("{}{each}{cap}", rate(growth.bytes_per_s))
}
