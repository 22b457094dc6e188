//! Which Slurm job each run is part of, and how each run and each job ended.

use std::collections::BTreeMap;

use crate::model::{Origin, RunId, SlurmAnswer, SlurmJob, Timestamp};

#[derive(Debug, Default)]
pub struct JobLog {
    runs: BTreeMap<RunId, SlurmJob>,
    /// By name: the job's last attempt, and the most that any of its runs has learnt of that.
    last_attempts: BTreeMap<String, (u32, Option<SlurmAnswer>)>,
}

impl JobLog {
    pub fn note(&mut self, run: &RunId, job: &SlurmJob) {
        let merged = |known: Option<SlurmAnswer>| {
            [known, job.answer].into_iter().flatten().reduce(SlurmAnswer::merged)
        };
        let known = self.runs.entry(run.clone()).or_insert_with(|| job.clone());
        known.answer = merged(known.answer);
        known.memory_kill = known.memory_kill.take().or_else(|| job.memory_kill.clone());
        let last = self.last_attempts.entry(job.name.clone()).or_default();
        if job.restarts >= last.0 {
            *last = (job.restarts, merged(last.1.filter(|_| job.restarts == last.0)));
        }
    }

    /// How many Slurm jobs there are.
    pub fn count(&self) -> usize {
        self.last_attempts.len()
    }

    pub fn of_run(&self, run: &RunId) -> Option<&SlurmJob> {
        self.runs.get(run)
    }

    pub fn of(&self, origin: &Origin) -> Option<&SlurmJob> {
        self.of_run(origin.run.as_ref()?)
    }

    /// Its Slurm job's name, or else the id that its launcher gave.
    pub fn name_of<'a>(&'a self, origin: &'a Origin) -> Option<&'a str> {
        self.of(origin).map(|job| job.name.as_str()).or(origin.identity.job_id.as_deref())
    }

    /// How often the job was requeued, and what Slurm said of its last attempt.
    pub fn last_attempt(&self, name: &str) -> Option<(u32, Option<SlurmAnswer>)> {
        self.last_attempts.get(name).copied()
    }

    pub fn is_earlier_attempt(&self, job: &SlurmJob) -> bool {
        self.last_attempt(&job.name).is_some_and(|(last, _)| job.restarts < last)
    }

    /// What Slurm said of the attempt that an origin is part of.
    pub fn answer_for(&self, origin: &Origin) -> Option<SlurmAnswer> {
        let job = self.of(origin)?;
        if self.is_earlier_attempt(job) { job.answer } else { self.last_attempt(&job.name)?.1 }
    }

    /// Whether Slurm killed or stopped a process of this origin that ended at `time`.
    pub fn explains_end(&self, origin: &Origin, time: Timestamp) -> bool {
        self.of(origin).is_some_and(|job| job.memory_kill.is_some())
            || self.answer_for(origin).is_some_and(|answer| answer.explains(time))
    }

    /// Whether Slurm is known to have ended the origin's processes.
    pub fn is_over(&self, origin: &Origin) -> bool {
        self.of(origin).is_some_and(|job| job.memory_kill.is_some() || self.is_earlier_attempt(job))
            || self.answer_for(origin).is_some_and(|answer| answer.is_over)
    }
}
