//! The fleet: hosts, worst first, over the devices of the selected one.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::shared::ViewEntry;
use crate::app::{HostRow, List, Mode, Tab, View, host_rows};
use crate::model::SourceState;
use crate::model::text::{UNKNOWN, count};
use crate::store::Series;
use crate::ui::canvas::{Canvas, hanging, inset, last_row, take_bottom, take_top};
use crate::ui::widgets::table::{ListTable, TableColumn, longest};
use crate::ui::widgets::{chart, devices, gauge, headline, heat_map};
use crate::ui::words;

const LEAST_CHART: u16 = 10;

pub(super) const VIEW: ViewEntry = ViewEntry {
    tab: Tab {
        view: View::HOSTS,
        list: List::HOSTS,
        is_offered: |state, _| state.mode == Mode::Fleet || state.series_list.has_many_hosts,
    },
    draw,
};

fn draw(canvas: &mut Canvas, mut area: Rect) {
    let theme = canvas.theme;
    let (hosts, selected) = host_rows(canvas.state, canvas.tracked);
    let Some(host) = hosts.get(selected) else { return super::shared::no_series(canvas, area) };
    if !canvas.state.series_list.in_order.is_empty() {
        let headline =
            headline::lines(canvas, area.width.saturating_sub(2), usize::from(area.height / 10).clamp(1, 3));
        canvas.lines(inset(take_top(&mut area, headline.len() as u16)), &headline);
    }
    if area.height >= 14 {
        let needed = hosts.len().min(1000) as u16 + 3;
        let devices = hosts.iter().map(|host| host.series.len()).max().unwrap_or(0).clamp(3, 100) as u16 + 3;
        let height = area.height.saturating_sub(needed).max(devices.min(area.height * 3 / 5 - 1));
        detail(canvas, take_bottom(&mut area, height), host);
    }
    let inner =
        canvas.panel(area, format!("{}, worst first", count(hosts.len() as u64, "host")), theme.border);
    let shown = ListTable { columns: columns(&hosts), rows: &hosts, selected: Some(selected), active: true }
        .draw(canvas, inner);
    canvas.label(last_row(area), Line::default(), shown);
}

fn detail(canvas: &mut Canvas, mut area: Rect, host: &HostRow) {
    let spare = area.height.saturating_sub(host.series.len().min(100) as u16 + 5);
    let worst = series(canvas, host).next();
    if let Some(worst) = worst.filter(|_| spare >= LEAST_CHART) {
        chart::draw(
            canvas,
            take_bottom(&mut area, spare),
            worst,
            canvas.state.window(worst, canvas.world),
            None,
        );
    }
    let mut inner = canvas.panel(area, host.name.to_owned(), canvas.theme.border);
    if let Some(SourceState::Failed(why)) = host.link {
        let lines = hanging(Span::styled("✕ ", canvas.theme.critical), why, Style::new(), inner.width);
        canvas.lines(take_top(&mut inner, lines.len() as u16), &lines);
    } else if host.series.is_empty() {
        canvas.explain(inner, "No figures yet", &[]);
    }
    if !host.series.is_empty() {
        let shown = devices::draw(canvas, inner, &host.series, false);
        canvas.label(last_row(area), Line::default(), shown);
    }
}

fn series<'a>(canvas: &Canvas<'a, '_>, host: &HostRow) -> impl Iterator<Item = &'a Series> {
    let store = &canvas.tracked.store;
    host.series.iter().map(|&id| store.series(id))
}

fn fullest<'a>(canvas: &Canvas<'a, '_>, host: &HostRow) -> Option<&'a Series> {
    let share = |series: &Series| canvas.shown(series).share().unwrap_or(-1.0);
    series(canvas, host).max_by(|a, b| share(a).total_cmp(&share(b)))
}

fn columns<'c, 'r>(hosts: &[HostRow<'r>]) -> Vec<TableColumn<'c, HostRow<'r>>> {
    let unknown = |canvas: &Canvas| Line::styled(UNKNOWN, canvas.theme.muted);
    let names = longest(hosts.iter().map(|host| host.name), 4, 40);
    vec![
        TableColumn::text("host", names.min(14), 0, |_, host: &HostRow, _| host.name.to_owned().into())
            .growing_to(names),
        TableColumn::text("connection", 12, 0, link),
        TableColumn::text("devices", 8, 3, |canvas, host: &HostRow, _| {
            let mut devices: Vec<_> =
                series(canvas, host).filter(|series| series.origin.device.memory.is_tracked()).collect();
            devices.sort_by_key(|series| (series.origin.identity.rank, series.origin.device.id));
            devices.into_iter().map(|series| heat_map::cell(canvas, series.id, None)).collect()
        }),
        TableColumn::text("fullest", 10, 4, |canvas, host: &HostRow, width| {
            fullest(canvas, host)
                .map(|series| gauge::bar(canvas, canvas.shown(series), None, width))
                .unwrap_or_default()
        })
        .growing_to(48),
        TableColumn::figure("", 5, 0, move |canvas, host: &HostRow| {
            fullest(canvas, host).map_or(unknown(canvas), |series| canvas.shown(series).percent().into())
        }),
        TableColumn::figure("fragmentation", 4, 5, move |canvas, host: &HostRow| {
            let worst = series(canvas, host)
                .filter_map(Series::fragmentation)
                .map(|fragmentation| fragmentation.value)
                .reduce(f64::max);
            worst.map_or(unknown(canvas), |worst| format!("{worst:.2}").into())
        }),
        TableColumn::figure("age", 6, 1, move |canvas, host: &HostRow| {
            series(canvas, host)
                .filter_map(|series| series.age(canvas.world.now))
                .min()
                .map_or(unknown(canvas), |age| words::age(age).into())
        }),
        TableColumn::text("trend", 11, 0, |canvas, host: &HostRow, _| {
            series(canvas, host).next().map(|worst| canvas.condition(worst).into()).unwrap_or_default()
        })
        .uncut(),
    ]
}

fn link(canvas: &Canvas, host: &HostRow, _: u16) -> Line<'static> {
    let theme = canvas.theme;
    let (words, style) = match host.link {
        Some(SourceState::Failed(_)) => ("✕ failed", theme.critical),
        Some(SourceState::Connecting) => ("○ connecting", theme.muted),
        Some(SourceState::Loading { .. }) => ("○ loading", theme.muted),
        Some(SourceState::Waiting(_)) => ("○ waiting", theme.muted),
        Some(SourceState::Ended) => ("○ ended", theme.muted),
        _ if host.series.is_empty()
            || series(canvas, host).any(|series| !series.is_stale(canvas.world.now)) =>
        {
            ("● live", theme.good)
        }
        _ if series(canvas, host).all(|series| canvas.has_ended(series)) => ("○ ended", theme.muted),
        _ => ("▲ stale", theme.warning),
    };
    Line::styled(words, style)
}
