//! The report for a terminal or a log.

use super::summary::Report;
use super::tables::{ReportRow, ReportTable};
use crate::model::text::{clean, count, width, wrap};
use crate::model::{Finding, Severity};
use crate::output::grid::Ink::{Bold, Faint, Plain};
use crate::output::grid::{Cell, Ink, Look, lay_out};
use crate::output::headline::{Headline, colour, mark};
use crate::output::{holder, postmortem};

const DEVICES: usize = 24;
const SESSIONS: usize = 8;
const CENSUSES: usize = 2;
const HOLDERS: usize = 8;
const PHASES: usize = 16;
/// So many findings are given with their evidence, and so many in all.
const FINDINGS_IN_FULL: usize = 6;
const FINDINGS: usize = 20;
const SKIPPED: usize = 5;
const GAP: &str = "  ";

pub(super) struct Printer {
    pub out: String,
    look: Look,
}

impl Report<'_> {
    pub fn text(&self, look: Look) -> String {
        let mut printer = Printer::new(look);
        printer.line(&[(Bold, &self.name)]);
        printer.paragraph("", &self.scope().join(" · "), Faint);
        self.job_table().iter().for_each(|table| printer.table(table));
        let Headline { mark, severity, text } = self.headline();
        printer.line(&[]);
        printer.line(&[(colour(severity), mark), (Plain, " "), (Bold, &text)]);
        self.also_unseen()
            .iter()
            .for_each(|line| printer.paragraph(GAP, &format!("Not seen: {line}"), Plain));
        // The table of jobs stands for a sweep's many series and sessions.
        let is_sweep = self.store.jobs.count() > 1;
        if !self.by_risk().is_empty() && !is_sweep {
            printer.table(&self.device_table(DEVICES, true));
            self.remarks().iter().for_each(|remark| printer.paragraph(GAP, remark, Plain));
        }
        self.print_findings(&mut printer);
        if let Some(account) = postmortem::text(self.store, self.findings, look.ascii) {
            printer.out.extend(["\n", &account]);
        }
        self.breakdown_table(DEVICES).iter().for_each(|table| printer.table(table));
        self.holder_tables(CENSUSES, HOLDERS).iter().for_each(|table| printer.table(table));
        if let Some(phases) = self.telling_phases(PHASES) {
            printer.table(&phases);
        }
        // Other tools' files have no sessions or events of their own.
        let is_telemetry =
            self.store.all().is_empty() || self.store.all().iter().any(|series| !series.origin.is_import());
        if !self.store.sessions().is_empty() && is_telemetry && !is_sweep {
            printer.table(&self.session_table(SESSIONS));
        }
        let counts: Vec<_> =
            self.event_counts().iter().map(|(name, count)| format!("{count}\u{a0}{name}")).collect();
        if !counts.is_empty() && is_telemetry {
            printer.heading("Events");
            printer.paragraph(GAP, &counts.join(", "), Plain);
        }
        if !self.warnings.is_empty() {
            printer.heading("Warnings");
            self.warnings.iter().for_each(|warning| {
                printer.line(&[(Plain, GAP), (colour(Some(Severity::Warning)), "▲ "), (Plain, warning)]);
            });
            self.skipped
                .iter()
                .take(SKIPPED)
                .skip(1)
                .for_each(|line| printer.line(&[(Faint, &format!("    {line}"))]));
        }
        printer.out
    }

    /// What the post-mortem tells in full is only listed.
    fn print_findings(&self, printer: &mut Printer) {
        if self.findings.is_empty() {
            return;
        }
        printer.heading("Findings");
        let told = postmortem::told_in_full(self.findings);
        let mut after_details = false;
        for (index, finding) in self.findings.iter().take(FINDINGS).enumerate() {
            if after_details {
                printer.line(&[]);
            }
            let severity = Some(finding.severity);
            let label = format!("  {} {} {}", mark(severity), finding.severity.name(), finding.kind.name());
            printer.line(&[(colour(severity), &label), (Plain, ": "), (Plain, &finding.message)]);
            let is_told =
                |told: &&Finding| std::ptr::eq(*told, finding) || postmortem::is_repeat(finding, told);
            after_details = index < FINDINGS_IN_FULL && !told.iter().any(is_told);
            if after_details {
                let room = printer.look.width - 6;
                for [label, name, detail] in
                    finding.holder.iter().flat_map(|held| holder::lay_out(held, room))
                {
                    printer.line(&[(Plain, "      "), (Faint, &label), (Bold, &name), (Plain, &detail)]);
                }
                finding.evidence.iter().for_each(|line| printer.paragraph("      ", line, Faint));
                finding.advice.iter().for_each(|line| printer.paragraph("    → ", line, Plain));
            }
        }
        if let Some(more) = self.findings.len().checked_sub(FINDINGS).filter(|more| *more > 0) {
            printer.paragraph(
                GAP,
                &format!("and {}; --json lists them all", count(more as u64, "more finding")),
                Faint,
            );
        }
    }
}

impl Printer {
    pub fn new(look: Look) -> Self {
        Self { out: String::new(), look }
    }

    /// All text passes here, and is cleaned.
    pub fn line(&mut self, pieces: &[(Ink, &str)]) {
        for (ink, text) in pieces {
            self.out += &self.look.paint(&text.replace('\u{a0}', " "), *ink);
        }
        self.out.push('\n');
    }

    pub fn heading(&mut self, title: &str) {
        self.line(&[]);
        self.line(&[(Bold, title)]);
    }

    /// Lines that hang under `lead`.
    pub fn paragraph(&mut self, lead: &str, text: &str, ink: Ink) {
        let indent = " ".repeat(width(lead));
        for (index, line) in wrap(&clean(text), self.look.width - indent.len()).iter().enumerate() {
            self.line(&[(Plain, if index == 0 { lead } else { &indent }), (ink, line)]);
        }
    }

    pub fn table(&mut self, table: &ReportTable) {
        self.heading(&table.title);
        let cells = |index: usize| {
            let cell = |row: &ReportRow| {
                Cell::styled(&row.cells[index], row.severity.map_or(Plain, |_| colour(row.severity)))
            };
            table.rows.iter().map(cell).map(Some).collect()
        };
        let columns = table.columns.iter().enumerate().map(|(index, column)| (column, cells(index)));
        for line in lay_out(columns, Look { width: self.look.width - GAP.len(), ..self.look }) {
            self.out.extend([GAP, &line, "\n"]);
        }
        table.more.iter().for_each(|more| self.paragraph(GAP, more, Faint));
    }
}
