//! What changed from one run to another.

mod json;
mod page;
mod tables;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::summary::Report;
use crate::model::text::{count, percent, signed};
use crate::model::{Bytes, CensusTrigger, Finding, FindingKind, Level, Memory, Severity, Site};
use crate::output::headline::Headline;
use crate::store::Series;

/// Why two runs cannot be compared.
#[derive(Debug, thiserror::Error)]
pub enum NotComparable {
    #[error("{0} holds no memory of a job's devices or processes; record the job with `stormlog-tui run`")]
    NoMemory(String),
    #[error("{with} ran on an accelerator and {without} did not; compare runs on the same kind of device")]
    Kinds { with: String, without: String },
    #[error(
        "{with} has the allocator's figures, and {without} only the driver's, which include cache and other \
         processes; record both in the same way"
    )]
    Figures { with: String, without: String },
    #[error("A has {0} and B has {1}; compare runs with the same ranks and devices")]
    Layouts(String, String),
}

/// One memory, as each run had it.
pub struct Pair<'a> {
    pub series: [&'a Series; 2],
    pub peaks: [Bytes; 2],
    pub is_over: bool,
}

impl Pair<'_> {
    fn change(&self) -> i64 {
        change(self.peaks)
    }
}

pub struct Comparison<'a> {
    /// A and B.
    runs: [&'a Report<'a>; 2],
    tolerance: Level,
    /// The one that rose most comes first. It is never empty.
    pairs: Vec<Pair<'a>>,
    /// B's leaks and OOMs that A has not.
    new_findings: Vec<&'a Finding>,
}

fn change([before, after]: [Bytes; 2]) -> i64 {
    (after.0 as i64).saturating_sub(before.0 as i64)
}

fn peak(series: &Series) -> Option<Bytes> {
    series.peaks.allocated.or(series.peaks.used)
}

/// By rank and by place among that rank's devices, since a job gets other cards from run to run.
fn memories<'a>(run: &Report<'a>) -> BTreeMap<(u32, usize), &'a Series> {
    let measured =
        run.store.all().iter().filter(|series| series.totals.is_some() && !run.store.is_launcher(series));
    let quality = |series: &Series| match series.origin.device.memory {
        Memory::Device => Some(1 + u8::from(series.peaks.allocated.is_some())),
        Memory::Tree => Some(0),
        _ => None,
    };
    let best = measured.clone().filter_map(quality).max();
    let (mut devices, mut found) = (BTreeMap::new(), BTreeMap::new());
    for series in measured.filter(|series| best.is_some() && quality(series) == best) {
        let origin = &series.origin;
        let known = devices.entry((origin.identity.rank, &origin.host, origin.device.id)).or_insert(series);
        *known = std::cmp::max_by_key(*known, series, |series| peak(series));
    }
    for ((rank, ..), series) in devices {
        let place = found.range((rank, 0)..).count();
        found.insert((rank, place), series);
    }
    found
}

fn is_gated(finding: &Finding) -> bool {
    let is_sure = finding.severity > Severity::Info || finding.holder.is_some();
    finding.kind == FindingKind::Oom || finding.kind == FindingKind::Leak && is_sure
}

fn is_like(old: &Finding, new: &Finding) -> bool {
    let holder = |finding: &'_ Finding| finding.holder.as_ref().and_then(|holder| holder.name.clone());
    let is_same = match new.kind {
        FindingKind::Oom => old.cause == new.cause && old.severity >= new.severity,
        _ => holder(old).zip(holder(new)).is_none_or(|(old, new)| old == new),
    };
    old.kind == new.kind && old.origin.device.is_host() == new.origin.device.is_host() && is_same
}

impl<'a> Comparison<'a> {
    pub fn new(runs: [&'a Report<'a>; 2], tolerance: Level) -> Result<Self, NotComparable> {
        let [a, b] = runs.map(memories);
        let name = |side: usize| format!("{} ({})", ["A", "B"][side], runs[side].name);
        let first =
            |side: usize| [&a, &b][side].values().next().ok_or_else(|| NotComparable::NoMemory(name(side)));
        let firsts = [first(0)?, first(1)?];
        let only = |has: fn(&Series) -> bool| {
            (has(firsts[0]) != has(firsts[1])).then(|| usize::from(has(firsts[1])))
        };
        if let Some(side) = only(|series| !series.origin.device.is_host()) {
            return Err(NotComparable::Kinds { with: name(side), without: name(1 - side) });
        }
        if let Some(side) = only(|series| series.peaks.allocated.is_some()) {
            return Err(NotComparable::Figures { with: name(side), without: name(1 - side) });
        }
        let is_new = |new: &&Finding| is_gated(new) && !runs[0].findings.iter().any(|old| is_like(old, new));
        let new_findings: Vec<_> = runs[1].findings.iter().filter(is_new).collect();
        let pair = |(key, &before): (_, &&'a Series)| {
            let series = [before, *b.get(key)?];
            let peaks = [peak(series[0])?, peak(series[1])?];
            Some(Pair {
                series,
                peaks,
                is_over: Some(peaks[1].saturating_sub(peaks[0])) > tolerance.resolve(Some(peaks[0])),
            })
        };
        let mut pairs: Vec<_> = a.iter().filter_map(pair).collect();
        // A run that met an OOM may not have come to all its devices.
        if pairs.is_empty() || !a.keys().eq(b.keys()) && new_findings.is_empty() {
            let layout = |all: &BTreeMap<(u32, usize), _>| {
                let ranks: BTreeSet<_> = all.keys().map(|(rank, _)| rank).collect();
                let lowest =
                    ranks.first().filter(|rank| ***rank > 0).map(|rank| format!(" from rank {rank}"));
                let (devices, ranks) = (count(all.len() as u64, "device"), count(ranks.len() as u64, "rank"));
                format!("{devices} in {ranks}{}", lowest.unwrap_or_default())
            };
            return Err(NotComparable::Layouts(layout(&a), layout(&b)));
        }
        pairs.sort_by_key(|pair| Reverse((pair.is_over, pair.change())));
        Ok(Self { runs, tolerance, pairs, new_findings })
    }

    pub fn has_regressed(&self) -> bool {
        self.pairs[0].is_over || !self.new_findings.is_empty()
    }

    /// B's exit status, if it failed where A did not. Its peak may then be low for no good reason.
    pub fn early_end(&self) -> Option<i64> {
        let [a, b] = self.runs.map(|run| run.store.exit_status().filter(|status| *status != 0));
        b.filter(|_| a.is_none())
    }

    fn headline(&self) -> Headline {
        let pair = &self.pairs[0];
        let ([before, after], subject) = (pair.peaks, pair.series[1].origin.subject());
        let subject = if pair.series[1].origin.device.is_host() { "the job".to_owned() } else { subject };
        let share = percent(Bytes(pair.change().unsigned_abs()).share_of(before));
        let peaks = match pair.change() {
            0 => format!("{subject} peaked at {after} in both"),
            change => {
                format!("{subject} peaked at {after} in B and {before} in A ({}, {share})", signed(change))
            }
        };
        let tolerance = self.tolerance;
        let (severity, text) = match (self.new_findings.first(), self.early_end()) {
            (Some(new), _) => (Some(Severity::Critical), format!("Regressed: in B, {}", new.message)),
            _ if pair.is_over => {
                (Some(Severity::Critical), format!("Regressed: {peaks}, over the tolerance of {tolerance}"))
            }
            (_, Some(status)) => {
                (Some(Severity::Info), format!("B failed with status {status}. Until then, {peaks}"))
            }
            _ => (None, format!("No regression: {peaks}")),
        };
        Headline::marked(severity, text)
    }

    /// What each line held in A and in B, by growth. A profile's lines, and those of leaks.
    fn sites(&self) -> Vec<(&'a Site, [Bytes; 2])> {
        let mut sites: BTreeMap<(&str, u32, &str), (&Site, [Bytes; 2])> = BTreeMap::new();
        for (side, run) in self.runs.iter().enumerate() {
            for one in
                run.analysis.censuses().into_iter().filter(|one| one.census.trigger != CensusTrigger::Peak)
            {
                let profiled =
                    one.census.holders.iter().filter_map(|row| Some((row.site.as_ref()?, row.bytes)));
                let leaking =
                    one.growth.and_then(|growth| Some((&growth.holder.kept.as_ref()?.site, growth.bytes)));
                for (site, bytes) in profiled.chain(leaking) {
                    // Two checkouts of a project differ in their folders.
                    let key = (crate::model::file_name(&site.file), site.line, site.function.as_str());
                    let (named, held) = sites.entry(key).or_insert((site, [Bytes(0); 2]));
                    (*named, held[side]) = (site, held[side].saturating_add(bytes));
                }
            }
        }
        let mut sites: Vec<_> = sites.into_values().filter(|(_, held)| held[0] != held[1]).collect();
        sites.sort_by_key(|(_, held)| Reverse(change(*held)));
        sites
    }

    /// The largest holders that censuses found, by growth. One that a run's do not list is unknown there.
    fn holders(&self) -> Vec<(&'a str, [Option<Bytes>; 2])> {
        let mut holders: BTreeMap<&str, [Option<Bytes>; 2]> = BTreeMap::new();
        for (side, run) in self.runs.iter().enumerate() {
            for row in run
                .analysis
                .censuses()
                .iter()
                .flat_map(|one| one.census.largest())
                .filter(|row| row.site.is_none())
            {
                let held = &mut holders.entry(&row.name).or_default()[side];
                *held = (*held).max(Some(row.bytes));
            }
        }
        let mut holders = Vec::from_iter(holders);
        if !(0..2).all(|side| holders.iter().any(|(_, held)| held[side].is_some())) {
            return Vec::new();
        }
        holders.sort_by_key(|(_, held)| Reverse(change(held.map(|bytes| bytes.unwrap_or(Bytes(0))))));
        holders
    }

    /// The peak of each phase of the first pair. A step and a group of steps are one phase here.
    fn phases(&self) -> Vec<(String, [Option<Bytes>; 2])> {
        let mut phases: Vec<(String, [Option<Bytes>; 2])> = Vec::new();
        for (side, run) in self.runs.iter().enumerate() {
            for phase in run.analysis.phases(self.pairs[0].series[side].id) {
                let name = crate::model::ungrouped(&phase.path);
                let place = phases.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
                    phases.push((name, [None; 2]));
                    phases.len() - 1
                });
                phases[place].1[side] = phases[place].1[side].max(phase.peak);
            }
        }
        phases
    }
}
