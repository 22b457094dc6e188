//! The recorder's part in a Slurm job: it records which job that is, and asks why it is being ended.

use std::sync::Arc;
use std::time::Instant;

use crate::collect::process::own_slurm_task;
use crate::model::{Event, JobState, Origin, SlurmAnswer, SlurmJob, SlurmTask, Timestamp};
use crate::system::slurm::{TIMEOUT, ask_controller};

pub struct SlurmWatch {
    task: SlurmTask,
    began: Timestamp,
    /// Whether the recording lacks the job as it is now known.
    is_due: bool,
    /// Whether the controller has been asked since a SIGTERM.
    has_asked: bool,
}

impl SlurmWatch {
    pub fn begin(began: Timestamp) -> Option<Self> {
        Some(Self { task: own_slurm_task()?, began, is_due: true, has_asked: false })
    }

    pub fn job(&self) -> &SlurmJob {
        &self.task.job
    }

    /// The event to write, if one is due.
    pub fn event(&mut self, origin: impl FnOnce() -> Arc<Origin>) -> Option<Event> {
        std::mem::take(&mut self.is_due)
            .then(|| Event::of_slurm_job(Timestamp::now(), origin(), self.task.job.clone()))
    }

    /// For a new segment, so that pruning cannot lose it.
    pub fn repeat(&mut self) {
        self.is_due = true;
    }

    /// SIGKILL may follow before the job has ended, so this cannot wait for that.
    pub fn on_sigterm(&mut self) {
        if !std::mem::replace(&mut self.has_asked, true) && self.task.may_ask {
            self.ask();
        }
    }

    pub fn on_end(&mut self, state: &JobState) {
        let is_known = self.task.job.answer.is_some_and(|answer| answer.ending.stop().is_some());
        if !is_known && (self.task.is_first || self.task.may_ask && *state != JobState::Exited(0)) {
            self.ask();
        }
    }

    fn ask(&mut self) {
        let (job, now) = (&mut self.task.job, Timestamp::now());
        let records = ask_controller(&job.id, Instant::now() + TIMEOUT);
        let answer = records.get(&job.id).and_then(|record| record.answer(job, self.began, Some(now)));
        tracing::info!(?answer, "Slurm was asked");
        // This process is still there.
        job.answer = answer.map(|answer| SlurmAnswer { is_over: false, ..answer }).or(job.answer);
        self.is_due = true;
    }
}
