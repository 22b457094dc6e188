//! The three risk flags of the Python package's bundles. They describe figures, and decide nothing.

use serde::Serialize;

use crate::analysis::{Analysis, Assessment};
use crate::model::FindingKind;
use crate::store::{Series, Store};

/// The package's own level, so that its bundles and ours mean the same.
const HIGH_UTILIZATION: f64 = 0.85;

#[derive(Debug, Serialize)]
pub struct RiskFlags {
    #[serde(skip)]
    pub ooms: u64,
    oom_occurred: bool,
    high_utilization: bool,
    fragmentation_warning: bool,
}

impl RiskFlags {
    /// The flags of `judged`. Of the `others`, the host's limits count too, and fragmentation anywhere.
    pub fn of(
        store: &Store,
        analysis: &Analysis,
        assessment: &Assessment,
        judged: Option<&Series>,
        others: &[&Series],
    ) -> Self {
        let ooms = assessment.findings.iter().filter(|finding| finding.kind == FindingKind::Oom);
        let ooms = ooms.filter_map(|finding| store.find(&finding.origin)).map(|id| analysis.ooms(id)).sum();
        let limits = others.iter().copied().filter(|series| series.origin.device.memory.is_limit());
        let is_full = |series: &Series| series.current().share() >= Some(HIGH_UTILIZATION);
        let is_fragmented = |series: &Series| {
            series.current().point.is_some() && analysis.harmful_fragmentation(series).is_some()
        };
        Self {
            ooms,
            oom_occurred: ooms > 0,
            high_utilization: judged.into_iter().chain(limits).any(is_full),
            fragmentation_warning: judged.into_iter().chain(others.iter().copied()).any(is_fragmented),
        }
    }
}
