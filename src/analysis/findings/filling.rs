//! A host that fills up while the job's own processes do not grow.

use super::leak::{severity, weight};
use super::leak_words::when_with_range;
use super::rule::{Rule, RuleInput, lines};
use crate::analysis::clock::duration;
use crate::analysis::leak::Leak;
use crate::analysis::state::SeriesState;
use crate::model::text::{rate, span};
use crate::model::{Finding, FindingKind};
use crate::store::Series;

pub(super) const RULE: Rule =
    Rule { weigh: |input| input.state.filling.as_deref().map(|growth| weight(input, growth)), write };

fn write(input: &RuleInput) -> Option<Finding> {
    let growth = input.state.filling.as_deref()?;
    let (gained, took) = (growth.gained(), span(duration(growth.age)));
    let message = message(input.series, input.state, growth);
    Some(Finding {
        evidence: vec![format!("it rose by {gained} in {took}, mostly outside the recorded processes")],
        advice: lines(["Look for the program that grows in the Processes view, and for files in a tmpfs."]),
        bytes_per_s: Some(growth.rate().round()),
        seconds_to_limit: growth.forecast.map(|forecast| forecast.likely.as_secs_f64().round()),
        ..input.finding(FindingKind::Pressure, severity(input, growth), growth.climb.onset.at, message)
    })
}

pub fn message(series: &Series, state: &SeriesState, growth: &Leak) -> String {
    let full =
        growth.forecast.map(|forecast| format!(": full {}", when_with_range(forecast))).unwrap_or_default();
    let source = if series.is_a_jobs_own_limit() { "the job's other processes" } else { "outside the job" };
    format!("{} is filling at {} from {source}{full}", state.subject(series), rate(growth.rate()))
}
