//! All runs of a Slurm job or array, and which of them are worth reading in full.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::endings::settle;
use super::folder::{Run, RunError, Runs};
use super::reading::assess;
use crate::analysis::job_rows;
use crate::model::{Bytes, JobState, RunSummary};
use crate::store::JobLog;

/// What names a job where a run's id goes.
pub const JOB_PREFIX: &str = "job:";
/// Of an array, the worst jobs are read in full until either of these is reached.
const MOST_READ: Bytes = Bytes::mib(128);
const MOST_JOBS_READ: usize = 32;

#[derive(Clone, Debug)]
pub struct SlurmRuns {
    /// `4242` or `4242_7`.
    pub name: String,
    pub runs: Vec<Run>,
    home: Runs,
}

impl SlurmRuns {
    /// The runs that `job:NAME` stands for, or a bare number that fits no run's id. `None` for other words.
    pub fn named(home: &Runs, word: &str) -> Option<Result<Self, RunError>> {
        if let Some(name) = word.strip_prefix(JOB_PREFIX) {
            return Some(Self::find(home, name));
        }
        let is_a_run = || word.len() >= 4 && home.find(Some(word)).is_ok();
        home.folders_of_job(word).next().filter(|_| !is_a_run()).map(|_| Self::find(home, word))
    }

    fn find(home: &Runs, name: &str) -> Result<Self, RunError> {
        let mut job = Self { name: name.to_owned(), runs: Vec::new(), home: home.clone() };
        if job.add_new().is_empty() {
            // Each task of an array has an id of its own too, which only its record gives.
            let has_it = |run: &Run| run.slurm.as_ref().is_some_and(|job| job.id == name);
            let task = home.list().0.into_iter().rfind(has_it).and_then(|run| run.slurm);
            job.name = task.ok_or(RunError::NoSuchJob { name: name.to_owned() })?.name;
            job.add_new();
        }
        // Clusters that share a home folder use the same ids.
        let cluster = |run: &Run| run.slurm.as_ref().and_then(|job| job.cluster.clone());
        let latest = job.runs.last().and_then(cluster);
        job.runs.retain(|run| cluster(run) == latest);
        job.settle();
        Ok(job)
    }

    /// Takes in the runs that have started since it last looked, and gives them.
    pub(super) fn add_new(&mut self) -> Vec<Run> {
        let known: std::collections::HashSet<_> = self.runs.iter().map(|run| &run.folder).collect();
        let folders = self.home.folders_of_job(&self.name).filter(|folder| !known.contains(folder));
        let mut new: Vec<_> =
            folders.filter_map(|folder| Run::open(&folder).ok()).map(Run::refreshed).collect();
        let cluster = |run: &Run| run.slurm.as_ref().map(|job| job.cluster.clone());
        new.retain(|run| self.runs.first().is_none_or(|first| cluster(run) == cluster(first)));
        new.sort_by_key(|run| run.started);
        self.runs.extend(new.iter().cloned());
        new
    }

    /// Reads the records of the running ones again, and says whether any has ended.
    pub(super) fn refresh(&mut self) -> bool {
        let mut any_ended = false;
        for run in self.runs.iter_mut().filter(|run| run.state == JobState::Running) {
            let Ok(new) = Run::open(&run.folder).map(Run::refreshed) else { continue };
            any_ended |= new.state != JobState::Running;
            *run = new;
        }
        any_ended
    }

    /// Asks Slurm, and reads the sinks of the runs that have no figures stored.
    pub(super) fn settle(&mut self) {
        settle(&mut self.runs);
        for run in &mut self.runs {
            // A killed recorder's figures are those of its last heartbeat.
            if run.figures.is_none() || run.state == JobState::Lost && run.assessment.is_none() {
                assess(run);
            }
        }
    }

    pub fn summaries(&self) -> Vec<RunSummary> {
        self.runs.iter().filter_map(Run::summary).collect()
    }

    pub fn job_count(&self) -> usize {
        self.by_job().len()
    }

    pub(super) fn by_job(&self) -> BTreeMap<&str, Vec<&Run>> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for (job, run) in self.runs.iter().filter_map(|run| Some((run.slurm.as_ref()?, run))) {
            jobs.entry(job.name.as_str()).or_default().push(run);
        }
        jobs
    }

    /// The jobs to read in full. The worst is always one, so the verdict on them is that on all.
    pub fn worst_jobs(&self) -> Vec<String> {
        let (summaries, mut log, jobs) = (self.summaries(), JobLog::default(), self.by_job());
        for summary in &summaries {
            summary.run.iter().zip(&summary.slurm).for_each(|(run, job)| log.note(run, job));
        }
        let mut rows = job_rows(summaries.iter(), &log);
        rows.sort_by_key(|row| Reverse((row.risk(), row.is_partial, row.is_in_queue)));
        let mut read = 0;
        let fits = |(place, name): &(usize, String)| {
            read += jobs[name.as_str()].iter().map(|run| run.sink_size()).sum::<u64>();
            *place == 0 || read <= MOST_READ.0
        };
        let names = rows.into_iter().map(|row| row.job).take(MOST_JOBS_READ);
        names.enumerate().take_while(fits).map(|(_, name)| name).collect()
    }

    pub fn runs_of(&self, jobs: &[String]) -> Vec<Run> {
        let is_wanted = |run: &&Run| run.slurm.as_ref().is_some_and(|job| jobs.contains(&job.name));
        self.runs.iter().filter(is_wanted).cloned().collect()
    }
}
