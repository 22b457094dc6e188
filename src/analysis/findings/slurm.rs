//! What Slurm's word on a job's end adds to the findings, and takes from them.

use std::collections::{BTreeMap, BTreeSet};

use super::rule::lines;
use crate::model::{Finding, FindingKind, JobEnding, OomCause, OomReason, Severity, about_job};
use crate::store::{Series, Store};

pub fn revise(findings: &mut Vec<Finding>, store: &Store) {
    let jobs = &store.jobs;
    if jobs.count() == 0 {
        return;
    }
    findings.retain(|finding| !is_explained(finding, store));
    findings.extend(endings(findings, store));
    for finding in findings {
        let Some(job) = jobs.of(&finding.origin) else { continue };
        if jobs.is_earlier_attempt(job) {
            finding.severity = Severity::Info;
            finding.message = format!("in attempt {}, {}", job.restarts + 1, finding.message);
        }
        if jobs.count() > 1 {
            finding.message = about_job(&job.name, &finding.message);
        }
    }
}

/// Whether it only tells of a process that Slurm ended. A launcher makes an exception of SIGTERM.
fn is_explained(finding: &Finding, store: &Store) -> bool {
    matches!(finding.kind, FindingKind::Died | FindingKind::Silent | FindingKind::Failed)
        && store.jobs.explains_end(&finding.origin, finding.time)
}

/// One finding for each attempt that Slurm stopped, or of whose OOM only Slurm knows.
fn endings(findings: &[Finding], store: &Store) -> Vec<Finding> {
    let attempt = |origin| store.jobs.of(origin).map(|job| (&job.name, job.restarts));
    let ooms = findings.iter().filter(|finding| finding.kind == FindingKind::Oom && finding.is_fatal());
    let with_oom: BTreeSet<_> = ooms.filter_map(|finding| attempt(&finding.origin)).collect();
    let mut latest = BTreeMap::<_, &Series>::new();
    for series in store.all().iter().filter(|series| series.latest.is_some()) {
        let Some(attempt) = attempt(&series.origin) else { continue };
        let order = |series: &Series| (series.origin.device.memory.is_tracked(), series.last_event);
        let known = latest.entry(attempt).or_insert(series);
        *known = std::cmp::max_by_key(*known, series, |series| order(series));
    }
    let write = |(attempt, series): (_, &Series)| {
        let answer = store.jobs.answer_for(&series.origin)?;
        let finding = |kind, severity, what: &str| {
            Finding::new(
                kind,
                severity,
                series.id,
                &series.origin,
                series.last_event,
                format!("the job {what}"),
            )
        };
        match answer.ending {
            JobEnding::Oom if !with_oom.contains(&attempt) => Some(Finding {
                evidence: lines(["Slurm says OUT_OF_MEMORY. The process that was killed was not recorded"]),
                advice: lines([
                    "Start each step of the job with `stormlog-tui run`, to see which one it is.",
                ]),
                cause: Some(OomCause::Host),
                reason: Some(OomReason::Unknown),
                ..finding(FindingKind::Oom, Severity::Critical, "ran out of host memory")
            }),
            ending => Some(Finding {
                evidence: lines(["Slurm says so. That is not about memory"]),
                ..finding(FindingKind::Failed, Severity::Info, ending.stop()?)
            }),
        }
    };
    latest.into_iter().filter_map(write).collect()
}
