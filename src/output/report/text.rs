//! The report for a terminal or a log.

use super::Report;
use super::tables::{Row, Table};
use crate::model::text::{ascii, clean, count, width, wrap};
use crate::model::{Finding, Severity};
use crate::output::grid::Ink::{Bold, Faint, Plain};
use crate::output::grid::{Cell, Ink, Look, lay_out};
use crate::output::postmortem;

const DEVICES: usize = 24;
const SESSIONS: usize = 8;
const PHASES: usize = 16;
/// So many findings are given with their evidence, and so many in all.
const FINDINGS_IN_FULL: usize = 6;
const FINDINGS: usize = 20;
const SKIPPED: usize = 5;
const GAP: &str = "  ";

struct Printer {
    out: String,
    look: Look,
}

impl Report<'_> {
    pub fn text(&self, look: Look) -> String {
        let mut printer = Printer { out: String::new(), look };
        printer.line(&[(Bold, &self.name)]);
        printer.paragraph("", &self.scope().join(" · "), Faint);
        let (severity, headline) = self.headline();
        printer.line(&[]);
        printer.line(&[(colour(severity), mark(severity)), (Plain, " "), (Bold, &headline)]);
        if !self.store.all().is_empty() {
            printer.table(&self.device_table(DEVICES, true));
        }
        let account = postmortem::text(self.store, self.findings, look.ascii);
        self.print_findings(&mut printer, account.as_deref().unwrap_or_default());
        if let Some(account) = account {
            printer.out.extend(["\n", &account]);
        }
        if let Some(phases) = self.telling_phases(PHASES) {
            printer.table(&phases);
        }
        if !self.store.sessions().is_empty() {
            printer.table(&self.session_table(SESSIONS));
        }
        let counts: Vec<_> =
            self.event_counts().iter().map(|(name, count)| format!("{count}\u{a0}{name}")).collect();
        if !counts.is_empty() {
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

    /// What the post-mortem's `account` tells in full is only listed.
    fn print_findings(&self, printer: &mut Printer, account: &str) {
        if self.findings.is_empty() {
            return;
        }
        printer.heading("Findings");
        let is_told = |finding: &Finding| {
            finding.kind.is_incident() && ascii(account).contains(&*ascii(&clean(&finding.message)))
        };
        let mut after_details = false;
        for (index, finding) in self.findings.iter().take(FINDINGS).enumerate() {
            if after_details {
                printer.line(&[]);
            }
            let severity = Some(finding.severity);
            let label = format!("  {} {} {}", mark(severity), finding.severity.name(), finding.kind.name());
            printer.line(&[(colour(severity), &label), (Plain, ": "), (Plain, &finding.message)]);
            after_details = index < FINDINGS_IN_FULL && !is_told(finding);
            if after_details {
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
    /// All text passes here, and is cleaned.
    fn line(&mut self, pieces: &[(Ink, &str)]) {
        for (ink, text) in pieces {
            self.out += &self.look.paint(&text.replace('\u{a0}', " "), *ink);
        }
        self.out.push('\n');
    }

    fn heading(&mut self, title: &str) {
        self.line(&[]);
        self.line(&[(Bold, title)]);
    }

    /// Lines that hang under `lead`.
    fn paragraph(&mut self, lead: &str, text: &str, ink: Ink) {
        let indent = " ".repeat(width(lead));
        for (index, line) in wrap(&clean(text), self.look.width - indent.len()).iter().enumerate() {
            self.line(&[(Plain, if index == 0 { lead } else { &indent }), (ink, line)]);
        }
    }

    fn table(&mut self, table: &Table) {
        self.heading(&table.title);
        let cells = |index: usize| {
            let cell = |row: &Row| {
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

pub(super) fn mark(severity: Option<Severity>) -> &'static str {
    match severity {
        None => "✓",
        Some(Severity::Info) => "○",
        Some(Severity::Warning) => "▲",
        Some(Severity::Critical) => "✕",
    }
}

fn colour(severity: Option<Severity>) -> Ink {
    match severity {
        None => Ink::Green,
        Some(Severity::Info) => Plain,
        Some(Severity::Warning) => Ink::Yellow,
        Some(Severity::Critical) => Ink::Red,
    }
}
