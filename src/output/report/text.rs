//! The report for a terminal or a log.

use super::Report;
use super::tables::Table;
use crate::model::text::{ascii, clean, count, width, wrap};
use crate::model::{Finding, Severity};
use crate::output::postmortem;

const DEVICES: usize = 24;
const SESSIONS: usize = 8;
const PHASES: usize = 16;
/// So many findings are given with their evidence, and so many in all.
const FINDINGS_IN_FULL: usize = 6;
const FINDINGS: usize = 20;
const SKIPPED: usize = 5;
const GAP: &str = "  ";
const WIDEST_CELL: usize = 48;

/// SGR parameters. The terminal's own palette keeps them readable on any background.
const BOLD: &str = "1";
const FAINT: &str = "2";
const PLAIN: &str = "";

#[derive(Clone, Copy)]
pub struct Style {
    pub ascii: bool,
    pub colour: bool,
    pub width: usize,
}

struct Printer {
    out: String,
    style: Style,
}

impl Report<'_> {
    pub fn text(&self, style: Style) -> String {
        let mut printer = Printer { out: String::new(), style };
        printer.line(&[(BOLD, &self.name)]);
        printer.paragraph("", &self.scope().join(" · "), FAINT);
        let (severity, headline) = self.headline();
        printer.line(&[]);
        printer.line(&[(colour(severity), mark(severity)), (PLAIN, " "), (BOLD, &headline)]);
        if !self.store.all().is_empty() {
            printer.table(&self.device_table(DEVICES, true));
        }
        let account = postmortem::text(self.store, self.findings, style.ascii);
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
            printer.paragraph(GAP, &counts.join(", "), PLAIN);
        }
        if !self.warnings.is_empty() {
            printer.heading("Warnings");
            self.warnings.iter().for_each(|warning| {
                printer.line(&[(PLAIN, GAP), (colour(Some(Severity::Warning)), "▲ "), (PLAIN, warning)]);
            });
            self.skipped
                .iter()
                .take(SKIPPED)
                .skip(1)
                .for_each(|line| printer.line(&[(FAINT, &format!("    {line}"))]));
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
            printer.line(&[(colour(severity), &label), (PLAIN, ": "), (PLAIN, &finding.message)]);
            after_details = index < FINDINGS_IN_FULL && !is_told(finding);
            if after_details {
                finding.evidence.iter().for_each(|line| printer.paragraph("      ", line, FAINT));
                finding.advice.iter().for_each(|line| printer.paragraph("    → ", line, PLAIN));
            }
        }
        if let Some(more) = self.findings.len().checked_sub(FINDINGS).filter(|more| *more > 0) {
            printer.paragraph(
                GAP,
                &format!("and {}; --json lists them all", count(more as u64, "more finding")),
                FAINT,
            );
        }
    }
}

impl Printer {
    /// All text passes here, and is cleaned.
    fn line(&mut self, pieces: &[(&str, &str)]) {
        for (look, text) in pieces {
            let text = clean(text).replace('\u{a0}', " ");
            let text = if self.style.ascii { ascii(&text) } else { text.as_str().into() };
            if self.style.colour && !look.is_empty() {
                self.out.extend(["\x1b[", look, "m", &text, "\x1b[0m"]);
            } else {
                self.out.push_str(&text);
            }
        }
        self.out.push('\n');
    }

    fn heading(&mut self, title: &str) {
        self.line(&[]);
        self.line(&[(BOLD, title)]);
    }

    /// Lines that hang under `lead`.
    fn paragraph(&mut self, lead: &str, text: &str, look: &str) {
        let indent = " ".repeat(width(lead));
        for (index, line) in wrap(&clean(text), self.style.width - indent.len()).iter().enumerate() {
            self.line(&[(PLAIN, if index == 0 { lead } else { &indent }), (look, line)]);
        }
    }

    fn table(&mut self, table: &Table) {
        self.heading(&table.title);
        let names = table.columns.iter().map(|column| column.name.to_owned()).collect();
        let plain = |cell: &String| {
            if self.style.ascii { ascii(&clean(cell)).into_owned() } else { clean(cell).into_owned() }
        };
        let rows = table.rows.iter().map(|row| {
            (row.severity.map_or(PLAIN, |_| colour(row.severity)), row.cells.iter().map(plain).collect())
        });
        let rows: Vec<(&str, Vec<String>)> = [(FAINT, names)].into_iter().chain(rows).collect();
        let room = |index: usize| {
            rows.iter().map(|(_, cells)| width(&cells[index])).max().unwrap_or(0).min(WIDEST_CELL)
        };
        let mut shown: Vec<_> =
            table.columns.iter().enumerate().map(|(index, column)| (index, column, room(index))).collect();
        while shown.iter().map(|(.., room)| room + GAP.len()).sum::<usize>() > self.style.width
            && let Some(sparest) =
                (0..shown.len()).filter(|&at| shown[at].1.spare > 0).max_by_key(|&at| shown[at].1.spare)
        {
            shown.remove(sparest);
        }
        for (look, cells) in &rows {
            let mut line = String::new();
            for (index, column, room) in &shown {
                let (cell, padding) =
                    (cells[*index].as_str(), " ".repeat(room.saturating_sub(width(&cells[*index]))));
                line.extend(if column.figure { [GAP, &padding, cell] } else { [GAP, cell, &padding] });
            }
            self.line(&[(look, line.trim_end())]);
        }
        table.more.iter().for_each(|more| self.paragraph(GAP, more, FAINT));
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

fn colour(severity: Option<Severity>) -> &'static str {
    match severity {
        None => "32",
        Some(Severity::Info) => PLAIN,
        Some(Severity::Warning) => "33",
        Some(Severity::Critical) => "31",
    }
}
