//! The line on standard error that tells of a leak while the job still runs.

use crate::analysis::Analysis;
use crate::model::{Finding, FindingKind, Severity};

/// Each of host and device memory is told of once.
#[derive(Default)]
pub struct EarlyWarning {
    told: [bool; 2],
}

impl EarlyWarning {
    /// The line that is due. `handle` is what `attach` takes.
    pub fn next(&mut self, analysis: &Analysis, handle: &str) -> Option<String> {
        let side = |finding: &Finding| usize::from(finding.origin.device.is_host());
        let is_due = |finding: &&Finding| {
            let grows = finding.kind == FindingKind::Leak || finding.seconds_to_limit.is_some();
            grows && finding.severity > Severity::Info && !self.told[side(finding)]
        };
        let finding =
            analysis.findings().iter().filter(is_due).min_by_key(|finding| finding.holder.is_none())?;
        self.told[side(finding)] = true;
        let facts = finding.holder.iter().flat_map(|holder| holder.facts()).take(2);
        let facts: Vec<_> = facts.map(|fact| format!("; {} {}", fact.label, fact.subject)).collect();
        Some(format!("warning: {}{} (stormlog-tui attach {handle})", finding.message, facts.concat()))
    }
}
