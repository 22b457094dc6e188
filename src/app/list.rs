//! What moving, selecting and opening mean in each view.

use super::{
    Dialog, HolderLine, List, State, TextPage, View, holder_lines, host_rows, job_rows, process_rows,
};
use crate::model::SeriesId;

impl List {
    pub const SERIES: Self = Self {
        position: |state, _| focus_among(state, &state.series_list.in_order),
        select: |state, row, _| state.series_list.choose(state.series_list.in_order.get(row).copied()),
        open: |state, _, _| state.view = View::FINDINGS,
    };

    pub const SERIES_BY_DANGER: Self = Self {
        position: |state, _| focus_among(state, &state.series_list.by_danger),
        select: |state, row, _| state.series_list.choose(state.series_list.by_danger.get(row).copied()),
        open: |state, _, _| state.view = View::OVERVIEW,
    };

    pub const PROCESSES: Self = Self {
        position: |state, world| counted(process_rows(state, world.tracked)),
        select: |state, row, world| {
            state.process = process_rows(state, world.tracked).0.get(row).map(|row| row.process.pid);
        },
        open: |state, row, world| {
            let process = process_rows(state, world.tracked).0.get(row).map(|row| row.process.clone());
            state.dialog = process.map(|process| Dialog::page(TextPage::Process(Box::new(process))));
        },
    };

    pub const EVENTS: Self = Self {
        position: |state, _| (state.events.selected(), state.events.rows.len()),
        select: |state, row, _| state.events.select(row),
        open: |state, row, world| {
            if let Some(logged) = state.events.rows.get(row).map(|row| state.events.latest(row).clone()) {
                state.go_to(logged.series, logged.event.time, world);
                state.dialog = Some(Dialog::page(TextPage::Event(Box::new(logged))));
            }
        },
    };

    pub const FINDINGS: Self = Self {
        position: |state, world| counted(state.findings(world.tracked)),
        select: |state, row, world| {
            state.finding = state.findings(world.tracked).0.get(row).map(|found| (found.kind, found.series));
            state.detail_scroll = 0;
        },
        open: |state, row, world| {
            if let Some(finding) = state.findings(world.tracked).0.get(row) {
                state.go_to(finding.series, finding.time, world);
                state.view = View::OVERVIEW;
            }
        },
    };

    pub const OUTPUT: Self = Self {
        position: |state, _| {
            (state.hits.scrollable.saturating_sub(state.output_scroll), state.hits.scrollable + 1)
        },
        select: |state, row, _| state.output_scroll = state.hits.scrollable.saturating_sub(row),
        open: |state, _, world| state.open_job_input(world),
    };

    pub const HOLDERS: Self = Self {
        position: |state, world| counted(holder_lines(state, world.tracked)),
        select: |state, row, world| {
            state.holder = holder_lines(state, world.tracked).0.get(row).map(HolderLine::key);
        },
        open: |state, _, _| state.view = View::FINDINGS,
    };

    pub const JOBS: Self = Self {
        position: |state, world| counted(job_rows(state, world.tracked)),
        select: |state, row, world| {
            state.job = job_rows(state, world.tracked).0.get(row).map(|row| row.job.clone());
        },
        open: |state, row, world| {
            if let Some(row) = job_rows(state, world.tracked).0.get(row) {
                state.open_job(&row.job);
            }
        },
    };

    pub const HOSTS: Self = Self {
        position: |state, world| counted(host_rows(state, world.tracked)),
        select: |state, row, world| {
            state.host = host_rows(state, world.tracked).0.get(row).map(|row| row.name.to_owned());
        },
        open: |state, row, world| {
            if let Some(&worst) =
                host_rows(state, world.tracked).0.get(row).and_then(|row| row.series.first())
            {
                state.series_list.choose(Some(worst));
                state.view = View::OVERVIEW;
            }
        },
    };
}

fn counted<T>((rows, selected): (Vec<T>, usize)) -> (usize, usize) {
    (selected, rows.len())
}

fn focus_among(state: &State, series: &[SeriesId]) -> (usize, usize) {
    (series.iter().position(|id| Some(*id) == state.series_list.focus()).unwrap_or(0), series.len())
}
