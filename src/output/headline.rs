//! A verdict as one line of text.

use super::grid::Ink;
use crate::analysis::Assessment;
use crate::model::{Severity, Verdict};

#[derive(Clone, Debug)]
pub struct Headline {
    pub mark: &'static str,
    /// What colours it.
    pub severity: Option<Severity>,
    pub text: String,
}

impl Headline {
    /// The worst risk, or else the first thing that could not be seen.
    pub fn of(assessment: &Assessment) -> Self {
        let title = assessment.verdict().title();
        match (assessment.risks().next(), &assessment.unseen[..]) {
            (Some(worst), _) => Self::marked(Some(worst.severity), worst.message.clone()),
            _ if let Some(failed) = assessment.logged_failure() => {
                Self::marked(Some(failed.severity), failed.message.clone())
            }
            (None, []) => Self::marked(None, title.to_owned()),
            (None, [first, ..]) => {
                Self { mark: "?", severity: Some(Severity::Warning), text: format!("{title}: {first}") }
            }
        }
    }

    pub fn marked(severity: Option<Severity>, text: String) -> Self {
        Self { mark: mark(severity), severity, text }
    }

    /// The same as a clause for a log, which names the verdict.
    pub fn clause(assessment: &Assessment) -> String {
        let worst = assessment.risks().next().map(|worst| &worst.message);
        let why = worst.or(assessment.unseen.first()).map(|why| format!(": {why}")).unwrap_or_default();
        let verdict = match assessment.verdict() {
            Verdict::Risk => "memory risk",
            Verdict::Clear => "no memory risk",
            Verdict::Unknown => "memory risk unknown",
        };
        format!("{verdict}{why}")
    }
}

pub fn mark(severity: Option<Severity>) -> &'static str {
    match severity {
        None => "✓",
        Some(Severity::Info) => "○",
        Some(Severity::Warning) => "▲",
        Some(Severity::Critical) => "✕",
    }
}

pub fn colour(severity: Option<Severity>) -> Ink {
    match severity {
        None => Ink::Green,
        Some(Severity::Info) => Ink::Plain,
        Some(Severity::Warning) => Ink::Yellow,
        Some(Severity::Critical) => Ink::Red,
    }
}
