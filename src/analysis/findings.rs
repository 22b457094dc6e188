//! Writes the findings. Each kind is a file here, and a line in [`RULES`].

mod collector;
pub mod died;
mod failed;
pub mod filling;
mod fragmentation;
pub mod held;
mod imbalance;
mod incident;
pub mod killed_with_recorder;
mod largest_holders;
pub mod leak;
mod leak_words;
mod outside;
mod pressure;
pub mod rule;
pub mod silent;
mod slurm;
mod spike;
pub mod stalled;

use std::cmp::Reverse;

use self::rule::{Purpose, Rule, RuleInput};
use crate::model::text::grouped;
use crate::model::{Finding, FindingKind, Memory, Pool};

/// What holds for more series than this is counted in the worst finding, and a review lists no more.
pub const MOST_OF_A_KIND: usize = 32;

const RULES: &[Rule] = &[
    incident::OOM,
    killed_with_recorder::RULE,
    died::RULE,
    incident::DEATH,
    failed::RULE,
    stalled::RULE,
    leak::RULE,
    pressure::RULE,
    filling::RULE,
    outside::RULE,
    silent::RULE,
    fragmentation::RULE,
    imbalance::RULE,
    spike::RULE,
    collector::RULE,
    held::NOTE,
];

/// Every finding, worst first.
pub fn write<'a>(inputs: &(impl Iterator<Item = RuleInput<'a>> + Clone)) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in RULES {
        let mut found: Vec<_> =
            inputs.clone().filter_map(|input| Some(((rule.weigh)(&input)?, input))).collect();
        let place = |input: &RuleInput<'a>| {
            (input.series.origin.identity.rank, &input.series.origin.host, input.series.id)
        };
        found.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| place(&a.1).cmp(&place(&b.1))));
        let first = findings.len();
        let is_review = found.first().is_some_and(|(_, input)| input.purpose == Purpose::Review);
        for (_, input) in found.iter().take(if is_review { MOST_OF_A_KIND } else { usize::MAX }) {
            let Some(mut finding) = (rule.write)(input) else { continue };
            if finding.kind == FindingKind::Oom {
                largest_holders::add(input, &mut finding);
            }
            finding.step = finding.step.or_else(|| input.series.step_at(finding.time));
            findings.push(finding);
        }
        if let Some(worst) = findings.get_mut(first).filter(|_| found.len() > MOST_OF_A_KIND) {
            let others = grouped(found.len() as u64 - 1);
            worst.message = format!("{} (and {others} more)", worst.message);
            let listed =
                if is_review { format!("; the first {MOST_OF_A_KIND} are listed") } else { String::new() };
            worst.evidence.push(format!("{others} others are in the same state{listed}"));
        }
    }
    let Some(store) = inputs.clone().next().map(|input| input.store) else { return findings };
    slurm::revise(&mut findings, store);
    findings.sort_by_cached_key(|finding| {
        // An address space is the job's own, and may be full long before the host is.
        let memory = finding.origin.device.memory;
        let pool = if memory == Memory::AddressSpace { Pool::Device } else { memory.pool() };
        let series = store.series(store.find(&finding.origin).unwrap_or(finding.series));
        (Reverse(finding.severity), store.is_replaced(series), pool, finding.kind)
    });
    findings
}
