//! The report's tables of what holds the memory.

use super::summary::Report;
use super::tables::{ReportRow, ReportTable};
use crate::analysis::ListedCensus;
use crate::model::CensusRow;
use crate::model::text::rate;
use crate::output::grid::{Column, ESSENTIAL};
use crate::output::holder::{census_note, census_title};

/// A census that names less than this share of its memory is left to the JSON.
const TELLING: f64 = 0.1;

impl Report<'_> {
    /// A table for each of the first `most` censuses, with at most `rows` rows.
    pub(super) fn holder_tables(&self, most: usize, rows: usize) -> Vec<ReportTable> {
        let is_telling = |one: &ListedCensus| {
            one.census.holders.iter().any(|row| row.site.is_some())
                || one.census.explained().is_none_or(|share| share >= TELLING)
        };
        let table = |one: ListedCensus| {
            let row = |row: &CensusRow| {
                let name = format!("{}{}", "  ".repeat(row.depth.into()), row.name);
                let cells =
                    vec![name, row.size(), row.bytes_per_s.map(rate).unwrap_or_default(), row.what.clone()];
                ReportRow { cells, severity: None }
            };
            let columns = [
                Column::text("holder", ESSENTIAL).cut_to(40),
                Column::number("size", ESSENTIAL),
                Column::number("growth", 1),
                Column::text("what it is", 2).cut_to(16),
            ];
            let origin = &self.store.series(one.series).origin;
            let title =
                format!("Holders of {} · {}", census_title(origin, one.census), census_note(one.census));
            let all = &one.census.holders;
            ReportTable::new(
                title,
                columns,
                all.iter().take(rows).map(row).collect(),
                all.len().saturating_sub(rows),
            )
        };
        self.analysis.censuses().into_iter().filter(is_telling).take(most).map(table).collect()
    }
}
