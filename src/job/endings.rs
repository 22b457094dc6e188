//! Learning from Slurm how the jobs of runs have ended, and keeping that with the runs.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;

use super::folder::{Run, Runs};
use super::output::OutputTail;
use crate::model::{
    Body, JobEnding, JobState, RunFigures, RunId, RunSummary, SlurmJob, SourceState, Timestamp,
};
use crate::source::{Control, Feed, Source, Update};
use crate::system::slurm::{self, JobRecord};

/// How much of the end of a job's output is searched for Slurm's lines.
const OUTPUT_TAIL: u64 = 1 << 20;

/// Brings the runs up to date with Slurm. What will not change again is saved.
pub fn settle(runs: &mut [Run]) {
    let mut records = Records::of(&runs.iter().filter_map(|run| run.slurm.as_ref()));
    for run in runs {
        let Some(known) = run.slurm.clone() else { continue };
        let job = records.renewed(&known, run.started, run.ended.is_none());
        let is_gone = job.memory_kill.is_some() || job.answer.is_some_and(|answer| answer.is_over);
        if is_gone && run.state == JobState::Running {
            // Its recorder may have ended in good order since the run was read.
            *run = Run::open(&run.folder).unwrap_or_else(|_| run.clone());
            run.state =
                Some(run.state.clone()).filter(|state| *state != JobState::Running).unwrap_or(JobState::Lost);
        }
        let stored = |job: &SlurmJob| (job.answer.map(|it| (it.ending, it.is_over)), job.memory_kill.clone());
        let is_news = stored(&job) != stored(&known);
        let explains = job
            .answer
            .is_some_and(|answer| answer.ending.stop().is_some() || answer.ending == JobEnding::Oom);
        // Those of a killed recorder lack its last samples, and any others what is now known.
        let is_outdated = run.ended.is_none() && is_gone
            || explains && known.answer.map(|it| it.ending) != job.answer.map(|it| it.ending);
        let had_oom = run.figures.as_ref().is_some_and(|figures| figures.has_oom);
        run.slurm = Some(job);
        if is_news && is_outdated {
            (run.figures, run.assessment) = (None, None);
            run.verdict.take_if(|_| !had_oom);
        }
        if is_news && is_gone {
            run.amend();
        }
    }
}

/// What Slurm has on some jobs, and its lines in their output.
struct Records {
    by_id: HashMap<String, JobRecord>,
    lines: HashMap<String, Vec<String>>,
}

impl Records {
    fn of<'a>(jobs: &(impl Iterator<Item = &'a SlurmJob> + Clone)) -> Self {
        let mut last_attempts = HashMap::<_, u32>::new();
        for job in jobs.clone() {
            last_attempts
                .entry(&job.id)
                .and_modify(|last| *last = job.restarts.max(*last))
                .or_insert(job.restarts);
        }
        let is_open = |job: &&SlurmJob| {
            let is_last = job.restarts == last_attempts[&job.id];
            job.answer.is_none_or(|answer| !answer.is_over || is_last && answer.ending == JobEnding::Requeued)
        };
        Self { by_id: slurm::ask_about(&jobs.clone().filter(is_open)), lines: HashMap::new() }
    }

    /// The job of a run that `began` then, with what is new. Only one with no stop can have been killed.
    fn renewed(&mut self, job: &SlurmJob, began: Timestamp, lacks_stop: bool) -> SlurmJob {
        let mut job = job.clone();
        let Some((record, answer)) =
            self.by_id.get(&job.id).and_then(|it| Some((it, it.answer(&job, began, None)?)))
        else {
            return job;
        };
        job.answer = Some(job.answer.map_or(answer, |known| known.merged(answer)));
        if let Some(errors) =
            record.errors.as_deref().filter(|_| lacks_stop && answer.ending != JobEnding::Requeued)
        {
            let lines = self.lines.entry(job.id.clone()).or_insert_with(|| memory_lines(errors));
            let about_it = lines.iter().find(|line| is_about(line, &job)).cloned();
            job.memory_kill = job.memory_kill.take().or(about_it);
        }
        job
    }
}

/// The lines in which Slurm tells of a kill for memory, since the job was last requeued.
fn memory_lines(errors: &Path) -> Vec<String> {
    let Some(size) = errors.metadata().ok().filter(std::fs::Metadata::is_file).map(|found| found.len())
    else {
        return Vec::new();
    };
    let lines = OutputTail::new(errors, size.saturating_sub(OUTPUT_TAIL)).read(Duration::ZERO, true);
    let of_this_attempt = lines.iter().rev().take_while(|line| !line.contains("DUE TO JOB REQUEUE"));
    let is_kill = |text: &&str| {
        text.contains("exceeded memory limit") || text.starts_with("Detected") && text.contains("kill event")
    };
    of_this_attempt
        .filter_map(|line| Some(line.split_once("error: ")?.1).filter(is_kill))
        .map(str::to_owned)
        .collect()
}

/// Whether a line names the step, as `StepId=4.0` or `Step 4.0`, or the whole job.
fn is_about(line: &str, job: &SlurmJob) -> bool {
    let step = format!("{}.{}", job.id, job.step);
    line.starts_with(&format!("Job {} ", job.id))
        || line.split([' ', '=']).any(|word| word.trim_end_matches('.') == step)
}

/// A source of recordings. Once they have loaded, Slurm is asked about the jobs in them.
pub struct WithEndings(pub Box<dyn Source>, Option<Feed>);

impl WithEndings {
    pub fn around(source: Box<dyn Source>) -> Box<dyn Source> {
        Box::new(Self(source, None))
    }
}

impl Source for WithEndings {
    fn start(&mut self, feed: Feed) {
        let (seen, outer) = (Mutex::new(BTreeMap::new()), feed.clone());
        let inner = Feed::new(feed.session().clone(), move |mut updates| {
            let mut has_loaded = false;
            for update in &updates {
                match update {
                    Update::Events { events, live: false } => {
                        for event in events {
                            if let (Body::SlurmJob(job), Some(run)) = (&event.body, &event.origin.run) {
                                seen.lock().insert(run.clone(), (SlurmJob::clone(job), event.time));
                            }
                        }
                    }
                    Update::Status(status) => {
                        has_loaded |= !matches!(status.state, SourceState::Loading { .. });
                    }
                    _ => {}
                }
            }
            let jobs = if has_loaded { std::mem::take(&mut *seen.lock()) } else { BTreeMap::new() };
            if !jobs.is_empty() {
                updates.insert(0, Update::Runs(summaries(jobs)));
            }
            outer.send(updates);
        });
        self.0.start(self.1.insert(inner).clone());
    }

    fn stop(&mut self) {
        self.1.iter().for_each(Feed::close);
        self.0.stop();
    }

    fn control(&self) -> Option<std::sync::Arc<dyn Control>> {
        self.0.control()
    }
}

/// The user's own runs keep the answer. Of anyone else's, only the sink is here.
fn summaries(mut jobs: BTreeMap<RunId, (SlurmJob, Timestamp)>) -> Vec<RunSummary> {
    let folders = Runs::of_user().into_iter().flat_map(|runs| runs.folders());
    let is_seen = |folder: &Path| {
        folder.file_name().is_some_and(|id| jobs.contains_key(&RunId(id.to_string_lossy().into())))
    };
    let mut own: Vec<_> =
        folders.filter(|folder| is_seen(folder)).filter_map(|folder| Run::open(&folder).ok()).collect();
    settle(&mut own);
    for run in &own {
        jobs.remove(&run.run_id());
    }
    let mut records = Records::of(&jobs.values().map(|(job, _)| job));
    let others = jobs.iter().map(|(run, (job, time))| RunSummary {
        job: job.name.clone(),
        run: Some(run.clone()),
        slurm: Some(records.renewed(job, *time, job.answer.is_none())),
        is_running: false,
        exit_status: None,
        figures: RunFigures::default(),
    });
    others.chain(own.iter().filter_map(Run::summary)).collect()
}
