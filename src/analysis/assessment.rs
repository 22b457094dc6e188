//! The one verdict. Commands and the screen show it, and none works it out for itself.

use crate::model::{Finding, FindingKind, Severity, Verdict};

/// What was found, and what could not be seen.
#[derive(Debug, Default)]
pub struct Assessment<'a> {
    /// The worst first.
    pub findings: Vec<&'a Finding>,
    /// A sentence for each thing that could hide a risk.
    pub unseen: Vec<String>,
}

impl<'a> Assessment<'a> {
    pub fn verdict(&self) -> Verdict {
        match self.risks().next() {
            Some(_) => Verdict::Risk,
            None if self.unseen.is_empty() => Verdict::Clear,
            None => Verdict::Unknown,
        }
    }

    /// A failure that a log tells of, and that is not about memory. With no risk, it is the news.
    pub fn logged_failure(&self) -> Option<&'a Finding> {
        let is_it = |finding: &&Finding| finding.kind == FindingKind::Failed && finding.origin.is_import();
        self.findings.iter().copied().find(is_it)
    }

    /// The findings that are a warning or critical, the worst first.
    pub fn risks(&self) -> impl Iterator<Item = &'a Finding> + Clone {
        self.findings.iter().copied().filter(|finding| finding.severity > Severity::Info)
    }
}
