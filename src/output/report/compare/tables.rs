//! A comparison's tables, and its text.

use super::{Comparison, change};
use crate::model::text::{UNKNOWN, grouped, signed, size};
use crate::model::{Breakdown, Bytes, Severity, file_name};
use crate::output::grid::Ink::{Bold, Faint, Plain};
use crate::output::grid::{Column, ESSENTIAL, Look};
use crate::output::headline::colour;
use crate::output::report::tables::{ReportRow, ReportTable};
use crate::output::report::text::Printer;

const ROWS: usize = 12;

fn row(name: impl Into<String>, sizes: [Option<Bytes>; 2]) -> ReportRow {
    let change = sizes[0].zip(sizes[1]).map_or_else(|| UNKNOWN.to_owned(), |(a, b)| signed(change([a, b])));
    ReportRow { cells: vec![name.into(), size(sizes[0]), size(sizes[1]), change], severity: None }
}

fn table(title: String, heading: &'static str, mut rows: Vec<ReportRow>, most: usize) -> ReportTable {
    let more = rows.split_off(most.min(rows.len())).len();
    let figures = ["A", "B", "change"].map(|heading| Column::number(heading, ESSENTIAL));
    ReportTable::new(
        title,
        [Column::text(heading, ESSENTIAL).cut_to(24)].into_iter().chain(figures),
        rows,
        more,
    )
}

impl Comparison<'_> {
    /// Those with rows, each with at most `most`.
    pub(super) fn tables(&self, most: usize) -> Vec<ReportTable> {
        let peaks = self.pairs.iter().map(|pair| ReportRow {
            severity: pair.is_over.then_some(Severity::Critical),
            ..row(pair.series[1].origin.subject(), pair.peaks.map(Some))
        });
        let first = self.pairs[0].series[1];
        let (subject, figure) =
            (first.origin.subject(), if first.peaks.allocated.is_some() { "allocated" } else { "used" });
        let phases = self.phases().into_iter().map(|(name, peaks)| row(name, peaks));
        let sites = self.sites().into_iter().map(|(site, held)| {
            row(format!("{}:{} in {}", file_name(&site.file), site.line, site.function), held.map(Some))
        });
        let holders = self.holders().into_iter().map(|(name, held)| row(name, held));
        let mut tables = vec![
            table(format!("Peak {figure} memory"), "of", peaks.collect(), most),
            table(format!("What the memory of {subject} is"), "part", self.breakdown_rows(), most),
            table(format!("Peaks of the phases of {subject}"), "phase", phases.collect(), most),
            table("Lines".to_owned(), "line", sites.collect(), most),
            table("Holders".to_owned(), "holder", holders.collect(), most),
            self.finding_table(most),
        ];
        tables.retain(|table| !table.rows.is_empty());
        tables
    }

    fn breakdown_rows(&self) -> Vec<ReportRow> {
        let none = Breakdown::default();
        let [a, b] = self.pairs[0].series.map(|series| series.breakdown.as_deref().unwrap_or(&none));
        let parts = a.parts().into_iter().zip(b.parts()).filter(|(a, b)| a.1.or(b.1).is_some());
        let counts =
            [("batch", [a.batch_size, b.batch_size]), ("largest batch", [a.largest_batch, b.largest_batch])];
        let counts = counts.into_iter().filter(|(_, [a, b])| a.or(*b).is_some()).map(|(name, [a, b])| {
            let change = a.zip(b).map(|(a, b)| {
                if a == b { "0".to_owned() } else { format!("{:+}", i128::from(b) - i128::from(a)) }
            });
            let cells = [Some(name.to_owned()), a.map(grouped), b.map(grouped), change];
            ReportRow {
                cells: cells.map(|cell| cell.unwrap_or_else(|| UNKNOWN.to_owned())).into(),
                severity: None,
            }
        });
        parts.map(|((name, a), (_, b))| row(name, [a, b])).chain(counts).collect()
    }

    fn finding_table(&self, most: usize) -> ReportTable {
        let mut rows = Vec::new();
        for (name, run) in ["A", "B"].into_iter().zip(self.runs) {
            rows.extend(run.findings.iter().take(most / 2).map(|finding| {
                let is_new = self.new_findings.iter().any(|new| std::ptr::eq(*new, finding));
                let kind = format!("{}{}", finding.kind.name(), if is_new { " (new)" } else { "" });
                ReportRow {
                    cells: vec![name.to_owned(), kind, finding.message.clone()],
                    severity: is_new.then_some(Severity::Critical),
                }
            }));
        }
        let more = self.runs.iter().map(|run| run.findings.len()).sum::<usize>() - rows.len();
        let columns = [
            Column::text("in", ESSENTIAL),
            Column::text("kind", ESSENTIAL),
            Column::text("finding", ESSENTIAL).cut_to(24),
        ];
        ReportTable::new("Findings".to_owned(), columns, rows, more)
    }

    pub fn text(&self, look: Look) -> String {
        let mut printer = Printer::new(look);
        for (name, run) in ["A  ", "B  "].into_iter().zip(self.runs) {
            printer.line(&[(Faint, name), (Bold, &run.name)]);
        }
        let headline = self.headline();
        printer.line(&[]);
        printer.line(&[(colour(headline.severity), headline.mark), (Plain, " "), (Bold, &headline.text)]);
        self.tables(ROWS).iter().for_each(|table| printer.table(table));
        let warnings = self.warnings();
        if !warnings.is_empty() {
            printer.heading("Warnings");
            for warning in &warnings {
                printer.paragraph("  ", warning, Plain);
            }
        }
        printer.out
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let sides = ["A", "B"].into_iter().zip(self.runs);
        sides
            .flat_map(|(name, run)| run.warnings.iter().map(move |warning| format!("{name}: {warning}")))
            .collect()
    }
}
