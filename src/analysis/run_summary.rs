//! What each run's series and findings come to, in brief.

use std::collections::{BTreeMap, BTreeSet};

use super::Analysis;
use super::run_state::RunState;
use crate::model::{
    BriefFinding, Bytes, Finding, FindingKind, Memory, Origin, PeakUse, RunFigures, RunSummary,
};
use crate::store::{Series, Store};

impl Analysis {
    /// One for each run that is part of a job. `findings` are all of them, the worst first.
    pub fn run_summaries<'a>(&self, store: &'a Store, findings: &'a [Finding]) -> Vec<RunSummary> {
        let key = |origin: &'a Origin| Some((store.jobs.name_of(origin)?, &origin.run));
        let mut runs = BTreeMap::<_, (Vec<&Series>, Vec<&Finding>)>::new();
        for (key, series) in store.all().iter().filter_map(|series| Some((key(&series.origin)?, series))) {
            runs.entry(key).or_default().0.push(series);
        }
        for (key, finding) in findings.iter().filter_map(|finding| Some((key(&finding.origin)?, finding))) {
            runs.entry(key).or_default().1.push(finding);
        }
        let unseen: BTreeSet<_> = self.unseen.iter().map(|(_, series)| *series).collect();
        let mut summaries = Vec::new();
        for ((job, run), (series, findings)) in runs {
            let slurm = run.as_ref().and_then(|run| store.jobs.of_run(run));
            let has = |is_it: fn(&Finding) -> bool| findings.iter().any(|finding| is_it(finding));
            let goes_on = |series: &&Series| {
                series.latest.is_some()
                    && self.states.get(series.id.0).is_some_and(|state| state.run_state == RunState::Running)
                    && !store.jobs.is_over(&series.origin)
            };
            let requested = slurm.and_then(|job| job.memory);
            summaries.push(RunSummary {
                job: job.to_owned(),
                run: run.clone(),
                slurm: slurm.cloned(),
                is_running: series.iter().any(goes_on),
                exit_status: store.exit_status_of(series.iter().copied()),
                figures: RunFigures {
                    host: host_use(&series, store)
                        .map(|used| PeakUse { limit: requested.or(used.limit), ..used }),
                    device: fullest_device(&series),
                    worst: findings.first().map(|finding| BriefFinding {
                        severity: finding.severity,
                        kind: finding.kind.name().to_owned(),
                        message: finding.message.clone(),
                    }),
                    has_leak: has(|finding| finding.kind == FindingKind::Leak),
                    has_oom: has(|finding| finding.kind == FindingKind::Oom && finding.is_fatal()),
                    is_partial: series.iter().any(|series| unseen.contains(&series.id)),
                },
            });
        }
        summaries
    }
}

/// The Slurm job's own figure, or else the sum over the ranks' processes on the fullest host.
fn host_use(all: &[&Series], store: &Store) -> Option<PeakUse> {
    let of_job = all.iter().filter_map(|series| Some((series.peaks.job_used?, series.limit_at_peak())));
    if let Some((peak, limit)) = of_job.max() {
        return Some(PeakUse { peak, limit });
    }
    let trees =
        all.iter().filter(|series| series.origin.device.memory == Memory::Tree && !store.is_launcher(series));
    let (mut ranks, mut limit, mut world_size) = (BTreeMap::new(), None, 1);
    for (tree, totals) in trees.filter_map(|tree| Some((tree, tree.totals?))) {
        let peak = ranks.entry((&tree.origin.host, tree.origin.identity.rank)).or_insert(totals.peak);
        *peak = totals.peak.max(*peak);
        (limit, world_size) =
            (limit.max(tree.limit_at_peak()), world_size.max(tree.origin.identity.world_size));
    }
    let mut hosts = BTreeMap::new();
    for ((host, _), peak) in &ranks {
        hosts.entry(host).and_modify(|sum: &mut Bytes| *sum = sum.saturating_add(*peak)).or_insert(*peak);
    }
    // Some of a job's ranks say nothing of its whole.
    let peak = hosts.into_values().max().filter(|_| ranks.len() >= world_size as usize)?;
    Some(PeakUse { peak, limit })
}

fn fullest_device(all: &[&Series]) -> Option<PeakUse> {
    let cards = all.iter().filter(|series| !series.origin.device.is_host());
    let uses =
        cards.filter_map(|card| Some(PeakUse { peak: card.totals?.peak, limit: card.limit_at_peak() }));
    uses.reduce(PeakUse::fuller)
}
