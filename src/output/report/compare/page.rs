//! `compare --html`: the two runs' charts, laid over each other.

use askama::Template;

use super::{Comparison, Pair};
use crate::model::Bytes;
use crate::output::headline::Headline;
use crate::output::report::chart::SvgChart;
use crate::output::report::page::{Panel, class, tidy};
use crate::output::report::summary::title;
use crate::output::report::tables::ReportTable;
use crate::store::{Column, Series};

const CHARTS: usize = 8;
const ROWS: usize = 200;
const COLUMNS: usize = 400;

#[derive(Template)]
#[template(path = "report/compare.html")]
struct ComparisonPage<'a> {
    names: [&'a str; 2],
    headline: Headline,
    panels: Vec<Panel>,
    tables: Vec<ReportTable>,
    warnings: Vec<String>,
}

impl Comparison<'_> {
    pub fn html(&self) -> askama::Result<String> {
        ComparisonPage {
            names: self.runs.map(|run| run.name.as_str()),
            headline: self.headline(),
            panels: self
                .pairs
                .iter()
                .take(CHARTS)
                .enumerate()
                .map(|(place, pair)| self.panel(place, pair))
                .collect(),
            tables: self.tables(ROWS),
            warnings: self.warnings(),
        }
        .render()
    }

    fn panel(&self, anchor: usize, pair: &Pair) -> Panel {
        let steps = [0, 1].map(|side| self.runs[side].analysis.by_step(pair.series[side].id));
        let (lines, unit, note) = if steps.iter().all(|points| !points.is_empty()) {
            let line =
                |points: &[(u64, Bytes)]| points.iter().map(|(step, value)| (*step as f64, *value)).collect();
            (
                steps.map(line),
                "step",
                "after each forward pass that was read, or else as sampled; fast steps are read only now and then",
            )
        } else {
            (pair.series.map(by_second), "second", "by the time since each began, as no steps were seen")
        };
        let chart = SvgChart::overlay(&lines, pair.peaks, unit);
        Panel { anchor, title: title(pair.series[1]), note: note.to_owned(), chart, phases: None }
    }
}

fn by_second(series: &Series) -> Vec<(f64, Bytes)> {
    let from = series.history.start().unwrap_or(series.first_event);
    let each = series.last_event.since(from).as_secs_f64() / COLUMNS as f64;
    let columns = series.history.columns(from, series.last_event, COLUMNS);
    let point = |(place, column): (usize, &Option<Column>)| {
        Some((place as f64 * each, column.as_ref()?.pressing()?.high))
    };
    columns.iter().enumerate().filter_map(point).collect()
}
