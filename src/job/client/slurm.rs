//! A Slurm job or array as a dashboard's source. Runs that start later are picked up.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::filter::only_runs;
use super::follower::{RunFollower, RunScope};
use super::shown::ShownRuns;
use crate::format::tools::ImportOptions;
use crate::job::folder::Run;
use crate::job::slurm_runs::SlurmRuns;
use crate::model::JobState;
use crate::source::follow::Follow;
use crate::source::{Feed, Source, Update};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The runs' folders are on a shared file system, and so are listed less often.
const LIST_EVERY: Duration = Duration::from_secs(2);
/// Slurm is asked this long after a run has ended, by when it knows how. So tasks that end
/// together cost one question.
const ASK_AFTER: Duration = Duration::from_secs(5);
/// So many recorders on this host are asked for their processes and take commands.
const MOST_CONTROLLED: usize = 16;
/// The tasks of an array that start later are read in full up to this many jobs.
const MOST_JOBS: usize = 32;

pub fn follow(mut job: SlurmRuns, feed: &Feed, shown: &Arc<ShownRuns>) {
    let (mut wanted, mut followed, mut known) = (job.worst_jobs(), HashSet::new(), (0, 0));
    let (mut listed, mut next_listing, mut next_question) = (Vec::new(), Instant::now(), None);
    loop {
        let now = Instant::now();
        if now >= next_listing {
            next_listing = now + LIST_EVERY;
            for name in job.add_new().into_iter().filter_map(|run| Some(run.slurm?.name)) {
                if wanted.len() < MOST_JOBS && !wanted.contains(&name) {
                    wanted.push(name);
                }
            }
            if job.refresh() {
                next_question.get_or_insert(now + ASK_AFTER);
            }
            if next_question.take_if(|due| now >= *due).is_some() {
                job.settle();
            }
            let summaries = job.summaries();
            if summaries != listed {
                listed.clone_from(&summaries);
                feed.send([Update::Runs(summaries)]);
            }
        }
        wanted.append(&mut shown.jobs_to_load.lock());
        if (wanted.len(), job.runs.len()) != known {
            known = (wanted.len(), job.runs.len());
            let mut new = job.runs_of(&wanted);
            new.retain(|run| followed.insert(run.id.clone()));
            start(new, feed, shown);
        }
        if !feed.sleep(LOOK_EVERY) {
            return;
        }
    }
}

fn start(mut runs: Vec<Run>, feed: &Feed, shown: &Arc<ShownRuns>) {
    let room = MOST_CONTROLLED.saturating_sub(shown.runs.lock().len());
    for run in runs.extract_if(.., |run| run.state == JobState::Running && run.is_here()).take(room) {
        RunFollower::spawn(run, feed.clone(), Arc::clone(shown), RunScope::PartOfAJob);
    }
    if !runs.is_empty() {
        Follow::new(runs.iter().map(Run::sink).collect(), ImportOptions::default())
            .start(only_runs(feed.clone(), &runs));
    }
}
