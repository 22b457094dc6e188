//! The table of jobs: from the records where they have been read, and else from the runs' folders.

use std::collections::BTreeMap;

use super::tracked::Tracked;
use crate::analysis::{MOST_OF_A_KIND, job_rows};
use crate::model::RunSummary;

impl Tracked {
    /// Each run whose records have been read, if it is part of a job.
    pub fn run_summaries(&self) -> Vec<RunSummary> {
        let (analysis, store) = (&self.analysis, &self.store);
        // A review lists only the worst few of a kind, which would leave some jobs without theirs.
        let all = (analysis.findings().len() >= MOST_OF_A_KIND).then(|| analysis.every_finding(store));
        analysis.run_summaries(store, all.as_deref().unwrap_or(analysis.findings()))
    }

    pub(super) fn note_runs(&mut self, runs: Vec<RunSummary>) {
        for run in runs {
            run.run.iter().zip(&run.slurm).for_each(|(id, job)| self.store.jobs.note(id, job));
            self.listed_runs.insert(run.run.clone(), run);
        }
        self.analysis.outdate();
        self.renew_jobs();
    }

    /// Says whether the table has changed.
    pub(super) fn renew_jobs(&mut self) -> bool {
        let read = self.run_summaries();
        let mut sources = [self.listed_runs.values().collect::<Vec<_>>(), read.iter().collect()];
        // The second replaces the first. Half of a sink would give a wrong peak.
        if self.loading().is_some() {
            sources.reverse();
        }
        let runs: BTreeMap<_, _> =
            sources.into_iter().flatten().map(|run| ((&run.job, &run.run), run)).collect();
        let jobs = job_rows(runs.into_values(), &self.store.jobs);
        std::mem::replace(&mut self.jobs, jobs) != self.jobs
    }
}
