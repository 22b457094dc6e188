//! Writes the findings. Each kind is a file here, and a line in [`RULES`].

mod collector;
pub mod died;
mod fragmentation;
mod imbalance;
mod incident;
pub mod leak;
mod outside;
mod pressure;
pub mod silent;
mod spike;

use std::cmp::Reverse;
use std::sync::Arc;

use super::peers::Group;
use super::watch::{Watch, outside_allocator};
use crate::model::text::grouped;
use crate::model::{Finding, FindingKind, Pool, Severity};
use crate::store::{Series, Store};

/// What holds for more series than this is counted in the worst finding, and a review lists no more.
const MOST_OF_A_KIND: usize = 32;

const RULES: [Rule; 11] = [
    incident::OOM,
    died::RULE,
    incident::DEATH,
    leak::RULE,
    pressure::RULE,
    outside::RULE,
    silent::RULE,
    fragmentation::RULE,
    imbalance::RULE,
    spike::RULE,
    collector::RULE,
];

/// One thing that can be wrong with a series.
struct Rule {
    /// How bad it is, if it holds. It is asked about every series, so it must be cheap.
    weigh: fn(&Case) -> Option<f64>,
    write: fn(&Case) -> Option<Finding>,
}

/// What the findings are written for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The state now, cheap enough to renew every second.
    Review,
    /// The same for every series, however many there are.
    FullList,
    /// Every series by its worst moment, whether or not it still runs.
    Retrospect,
}

/// A series, with all that is known about it.
pub struct Case<'a> {
    pub series: &'a Series,
    pub watch: &'a Watch,
    pub store: &'a Store,
    pub group: Option<&'a Group>,
    pub purpose: Purpose,
}

impl Case<'_> {
    fn subject(&self) -> String {
        self.watch.subject(self.series)
    }

    /// A finding about the moment `at` of the series' own clock, with no evidence or advice yet.
    fn finding(&self, kind: FindingKind, severity: Severity, at: f64, message: String) -> Finding {
        Finding {
            kind,
            severity,
            series: self.series.id,
            origin: Arc::clone(&self.series.origin),
            time: self.watch.clock.wall_at(at),
            message,
            evidence: Vec::new(),
            advice: Vec::new(),
            phase: None,
            bytes_per_s: None,
            seconds_to_limit: None,
            cause: None,
            requested_bytes: None,
        }
    }

    fn now(&self) -> f64 {
        self.watch.clock.seconds()
    }

    fn memory(&self) -> Memory {
        match self.series.origin.device.pool {
            Pool::Shm => Memory::Shared,
            _ if self.series.origin.device.is_host() => Memory::Host,
            _ if self.series.reading.allocated.is_none() => Memory::Driver,
            _ => Memory::Allocator,
        }
    }

    /// Where an accelerator's memory is at the last sample.
    fn breakdown(&self) -> Option<String> {
        let reading = Some(&self.series.reading).filter(|_| self.memory() == Memory::Allocator)?;
        let (live, pool) = (reading.allocated?, reading.pool()?);
        let outside = outside_allocator(reading).map(|bytes| format!(", {bytes} outside the allocator"));
        let cache = pool.saturating_sub(live);
        Some(format!("last sample: {live} in live tensors, {cache} cached{}", outside.unwrap_or_default()))
    }
}

/// Who reports a memory, which decides what can be said about it.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Allocator,
    Driver,
    Host,
    Shared,
}

/// Every finding, worst first.
pub fn write<'a>(cases: &(impl Iterator<Item = Case<'a>> + Clone)) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in RULES {
        let mut found: Vec<_> = cases.clone().filter_map(|case| Some(((rule.weigh)(&case)?, case))).collect();
        let place =
            |case: &Case<'a>| (case.series.origin.identity.rank, &case.series.origin.host, case.series.id);
        found.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| place(&a.1).cmp(&place(&b.1))));
        let first = findings.len();
        let is_review = found.first().is_some_and(|(_, case)| case.purpose == Purpose::Review);
        for (_, case) in found.iter().take(if is_review { MOST_OF_A_KIND } else { usize::MAX }) {
            findings.extend((rule.write)(case).map(|finding| (case.store.is_replaced(case.series), finding)));
        }
        if let Some((_, worst)) = findings.get_mut(first).filter(|_| found.len() > MOST_OF_A_KIND) {
            let others = grouped(found.len() as u64 - 1);
            worst.message = format!("{} (and {others} more)", worst.message);
            let listed =
                if is_review { format!("; the first {MOST_OF_A_KIND} are listed") } else { String::new() };
            worst.evidence.push(format!("{others} others are in the same state{listed}"));
        }
    }
    findings.sort_by_key(|(replaced, finding)| {
        (Reverse(finding.severity), *replaced, finding.origin.device.pool, finding.kind)
    });
    findings.into_iter().map(|(_, finding)| finding).collect()
}

fn lines<const N: usize>(lines: [&str; N]) -> Vec<String> {
    lines.map(str::to_owned).into()
}
