//! From runs to a row for each job: how it ended, and what to ask for next time.

use std::collections::BTreeMap;

use crate::model::{Bytes, JobEnding, JobRow, PeakUse, RunSummary, SlurmAnswer};
use crate::store::JobLog;

/// What is asked for beyond the peak, for other data and for spikes that no sample saw.
const MARGIN: f64 = 1.2;

/// In the order of their numbers.
pub fn job_rows<'a>(runs: impl Iterator<Item = &'a RunSummary>, log: &JobLog) -> Vec<JobRow> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        let numbers: Vec<_> = run.job.split('_').map(|part| part.parse::<u64>().ok()).collect();
        jobs.entry((numbers, run.job.as_str())).or_default().push(run);
    }
    jobs.iter().map(|((_, name), runs)| row(name, runs, log)).collect()
}

fn row(name: &str, runs: &[&RunSummary], log: &JobLog) -> JobRow {
    let is_last = |run: &&RunSummary| run.slurm.as_ref().is_none_or(|job| !log.is_earlier_attempt(job));
    let last: Vec<_> = runs.iter().copied().filter(is_last).collect();
    let slurm = log.last_attempt(name);
    let answer = slurm.and_then(|(_, answer)| answer);
    let ending = ending(&last, slurm.is_some(), answer);
    let host = runs.iter().filter_map(|run| run.figures.host).max_by_key(|used| used.peak);
    let is_partial = last.iter().any(|run| run.figures.is_partial);
    // A job that was stopped early, or that grew without end, may need any amount.
    let is_whole = matches!(ending, JobEnding::Completed | JobEnding::Timeout)
        || ending == JobEnding::Unknown && last.iter().all(|run| run.exit_status == Some(0));
    let is_bounded = !runs.iter().any(|run| run.figures.has_leak || run.figures.has_oom);
    let worst = last.iter().filter_map(|run| Some((run.figures.has_oom, run.figures.worst.as_ref()?)));
    JobRow {
        job: name.to_owned(),
        ending,
        is_in_queue: ending == JobEnding::Running || answer.is_some_and(|answer| answer.is_in_queue),
        attempts: slurm.map_or(1, |(restarts, _)| restarts + 1),
        is_slurm: slurm.is_some(),
        host,
        device: runs.iter().filter_map(|run| run.figures.device).reduce(PeakUse::fuller),
        worst: worst
            .rev()
            .max_by_key(|(is_oom, worst)| (worst.severity, *is_oom))
            .map(|(_, worst)| worst.clone()),
        is_partial,
        suggested: host.filter(|_| is_whole && is_bounded && !is_partial).map(|used| with_margin(used.peak)),
    }
}

/// Slurm calls a job that it killed for memory failed, or even completed, so the runs come first.
fn ending(runs: &[&RunSummary], is_slurm: bool, answer: Option<SlurmAnswer>) -> JobEnding {
    let by_status = || match runs.iter().map(|run| run.exit_status).collect::<Option<Vec<_>>>() {
        Some(statuses) if statuses.iter().all(|status| *status == 0) => JobEnding::Completed,
        Some(_) => JobEnding::Failed,
        None => JobEnding::Unknown,
    };
    let goes_on = runs.iter().any(|run| run.is_running) && answer.is_none_or(|answer| !answer.is_over);
    match answer {
        Some(SlurmAnswer { ending: JobEnding::Running, is_in_queue: true, .. }) => JobEnding::Running,
        _ if runs.iter().any(|run| run.figures.has_oom && run.exit_status != Some(0)) && !goes_on => {
            JobEnding::Oom
        }
        Some(SlurmAnswer { ending, .. }) if ending != JobEnding::Running => ending,
        _ if goes_on => JobEnding::Running,
        None if is_slurm => JobEnding::Unknown,
        // Slurm had not stopped it when its runs ended.
        _ => by_status(),
    }
}

/// Rounded up to 100 MiB, and to 1 GiB from 4 GiB on.
fn with_margin(peak: Bytes) -> Bytes {
    let wanted = (peak.as_f64() * MARGIN).ceil() as u64;
    let unit = if wanted < Bytes::mib(4000).0 { Bytes::mib(100) } else { Bytes::gib(1) };
    Bytes(wanted.div_ceil(unit.0).saturating_mul(unit.0))
}

#[test]
fn what_to_ask_for_is_a_round_size_with_a_fifth_to_spare() {
    let sizes =
        [10, 250, 251, 3300, 3400, 60_000].map(|mib| crate::model::as_mem_flag(with_margin(Bytes::mib(mib))));
    assert_eq!(sizes, ["100M", "300M", "400M", "4000M", "4G", "71G"]);
}
