//! `report --html`: one page that needs nothing but itself.

use askama::Template;
use serde_json::{Value, json};

use super::chart::SvgChart;
use super::summary::{Report, title};
use super::tables::ReportTable;
use crate::model::text::{clean, count, percent, size, span};
use crate::model::{Finding, Severity};
use crate::output::headline::{Headline, mark};

const CENSUSES: usize = 4;
const CHARTS: usize = 16;
const COMPARED: usize = 64;
const FINDINGS: usize = 50;
const ROWS: usize = 1024;
const PHASES: usize = 40;

#[derive(Template)]
#[template(path = "report/page.html")]
struct HtmlPage<'a> {
    report: &'a Report<'a>,
    scope: String,
    headline: Headline,
    jobs: Option<ReportTable>,
    tiles: Vec<Tile>,
    findings: &'a [Finding],
    comparison: Option<Panel>,
    panels: Vec<Panel>,
    /// How many series have no chart of their own.
    uncharted: usize,
    tables: Vec<ReportTable>,
}

struct Tile {
    label: &'static str,
    value: String,
    note: String,
}

pub(super) struct Panel {
    pub anchor: usize,
    pub title: String,
    pub note: String,
    pub chart: SvgChart,
    pub phases: Option<ReportTable>,
}

impl Panel {
    /// Names with their classes. Series that are all drawn alike share one entry.
    pub fn legend(&self) -> Vec<(String, &str)> {
        let (peers, named): (Vec<_>, Vec<_>) =
            self.chart.traces.iter().rev().partition(|trace| trace.class == "peer");
        let peers = match peers[..] {
            [] => None,
            [only] => Some(tidy(&only.name)),
            _ => Some(format!("{} with no risk", peers.len())),
        };
        named
            .iter()
            .map(|trace| (tidy(&trace.name), trace.class))
            .chain(peers.map(|name| (name, "peer")))
            .collect()
    }

    /// What the script needs to read out values under the pointer.
    pub fn readout(&self) -> Value {
        let traces = self
            .chart
            .traces
            .iter()
            .rev()
            .take(8)
            .map(|trace| json!([clean(&trace.name), trace.class, trace.values]));
        json!({ "ends": self.chart.ends, "unit": self.chart.unit, "traces": traces.collect::<Value>() })
    }
}

impl HtmlPage<'_> {
    fn has_chart(&self, finding: &Finding) -> bool {
        self.panels.iter().any(|panel| panel.anchor == finding.series.0)
    }
}

/// Askama escapes markup. This takes out what could reorder or hide the text around it.
pub(super) fn tidy(text: &str) -> String {
    clean(text).into_owned()
}

/// The stretches of a sentence, each with whether it stood between backticks.
fn stretches(text: &str) -> Vec<(String, bool)> {
    if !text.matches('`').count().is_multiple_of(2) {
        return vec![(tidy(text), false)];
    }
    text.split('`').enumerate().map(|(index, part)| (tidy(part), index % 2 == 1)).collect()
}

pub(super) fn class(severity: Option<Severity>) -> &'static str {
    severity.map_or("fine", Severity::name)
}

impl Report<'_> {
    pub fn html(&self) -> askama::Result<String> {
        let measured: Vec<_> = self.by_risk().into_iter().filter(|series| series.totals.is_some()).collect();
        let devices: Vec<_> =
            measured.iter().copied().filter(|series| series.origin.device.memory.is_tracked()).collect();
        let compared = &devices[..devices.len().min(COMPARED)];
        let comparison = self.comparison_chart(compared).filter(|_| compared.len() > 1).map(|chart| Panel {
            anchor: usize::MAX,
            title: "Side by side".to_owned(),
            note: if compared.len() == devices.len() {
                format!("{} series", devices.len())
            } else {
                format!("the {COMPARED} of {} series most at risk", devices.len())
            },
            chart,
            phases: None,
        });
        let panels = measured.iter().take(CHARTS).filter_map(|series| {
            let totals = series.totals?;
            Some(Panel {
                anchor: series.id.0,
                title: title(series),
                note: format!(
                    "peak {} · average {} · minimum {}",
                    totals.peak,
                    totals.average(),
                    totals.minimum
                ),
                chart: self.series_chart(series)?,
                phases: self.phase_table(series, PHASES).filter(|_| measured.len() > 1),
            })
        });
        let page = HtmlPage {
            report: self,
            scope: self.scope().join(" · "),
            headline: self.headline(),
            jobs: self.job_table(),
            tiles: self.tiles(if devices.is_empty() { &measured } else { &devices }),
            findings: &self.findings[..self.findings.len().min(FINDINGS)],
            comparison,
            panels: panels.collect(),
            uncharted: measured.len().saturating_sub(CHARTS),
            tables: (self.breakdown_table(ROWS).into_iter())
                .chain(self.holder_tables(CENSUSES, ROWS))
                .chain(
                    [
                        self.telling_phases(PHASES),
                        Some(self.device_table(ROWS, false)),
                        Some(self.session_table(ROWS)),
                    ]
                    .into_iter()
                    .flatten(),
                )
                .collect(),
        };
        page.render()
    }

    fn tiles(&self, measured: &[&crate::store::Series]) -> Vec<Tile> {
        let highest = measured
            .iter()
            .filter_map(|series| Some((series, series.totals?)))
            .max_by_key(|(_, totals)| totals.peak);
        let fullest = measured
            .iter()
            .filter_map(|series| Some((series, series.peak_share()?)))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let risks = self.assessment.risks().count();
        let tile = |label, value, note: Option<String>| Tile { label, value, note: note.unwrap_or_default() };
        vec![
            tile(
                "Peak",
                size(highest.map(|(_, totals)| totals.peak)),
                highest.map(|(series, totals)| {
                    format!("{} at {}", series.origin.subject(), self.clock(totals.peak_time))
                }),
            ),
            tile(
                "Fullest",
                percent(fullest.map(|(_, share)| share)),
                Some(fullest.map_or("no limit is known".to_owned(), |(series, _)| {
                    format!("of the limit of {}", series.origin.subject())
                })),
            ),
            tile(
                "Duration",
                span(self.store.duration()),
                self.store
                    .span()
                    .map(|(first, last)| format!("{} to {}", self.clock(first), self.clock(last))),
            ),
            tile("Findings", self.findings.len().to_string(), Some(count(risks as u64, "risk"))),
        ]
    }
}
