//! Runs as a dashboard's source: their sinks and output, and the way to their recorders.

mod filter;
mod follower;
mod shown;
mod slurm;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub use self::filter::{OnlyRuns, only_runs};
use self::follower::{RunFollower, RunScope};
use self::shown::ShownRuns;
use super::folder::{Run, Runs};
use super::running::ancestry;
use super::slurm_runs::SlurmRuns;
use crate::model::{JobState, Timestamp};
use crate::source::{Control, Feed, Source, Update};

const LOOK_FOR_RUNS_EVERY: Duration = Duration::from_secs(1);

/// One run, a Slurm job's runs, or this host's live runs as they come.
pub struct RunView {
    wanted: WantedRuns,
    shown: Arc<ShownRuns>,
}

enum WantedRuns {
    One(Box<Run>),
    /// With the test that a run must pass.
    Live(Runs, fn(&Run) -> bool),
    Job(SlurmRuns),
}

impl RunView {
    pub fn of(run: Run) -> Self {
        Self { wanted: WantedRuns::One(Box::new(run)), shown: Arc::default() }
    }

    pub fn of_job(job: SlurmRuns) -> Self {
        Self { wanted: WantedRuns::Job(job), shown: Arc::default() }
    }

    pub fn live(runs: Runs) -> Self {
        Self { wanted: WantedRuns::Live(runs, |_| true), shown: Arc::default() }
    }

    /// Only the inspections that this process starts.
    pub fn own_inspections(runs: Runs) -> Self {
        let is_own =
            |run: &Run| run.is_inspection && ancestry(run.recorder_pid).nth(1) == Some(std::process::id());
        Self { wanted: WantedRuns::Live(runs, is_own), shown: Arc::default() }
    }
}

impl Source for RunView {
    fn start(&mut self, feed: Feed) {
        let shown = Arc::clone(&self.shown);
        match &self.wanted {
            WantedRuns::One(run) => {
                feed.send(run.summary().map(|summary| Update::Runs(vec![summary])));
                RunFollower::spawn(Run::clone(run), feed, shown, RunScope::Everything);
            }
            WantedRuns::Job(job) => {
                let job = job.clone();
                feed.send([Update::Runs(job.summaries())]);
                std::thread::spawn(move || slurm::follow(job, &feed, &shown));
            }
            WantedRuns::Live(runs, is_wanted) => {
                let (runs, is_wanted) = (runs.clone(), *is_wanted);
                std::thread::spawn(move || look_for_runs(&runs, is_wanted, &feed, &shown));
            }
        }
    }

    fn stop(&mut self) {
        self.shown.runs.lock().iter().for_each(|entry| entry.feed.close());
    }

    fn control(&self) -> Option<Arc<dyn Control>> {
        Some(Arc::<ShownRuns>::clone(&self.shown))
    }
}

fn look_for_runs(runs: &Runs, is_wanted: fn(&Run) -> bool, feed: &Feed, shown: &Arc<ShownRuns>) {
    let (mut seen, host, began) = (HashSet::new(), crate::source::host_name(), Timestamp::now());
    loop {
        let folders: HashSet<_> = runs.folders().collect();
        // An empty listing may be a failed one.
        seen.retain(|path| folders.contains(path) || folders.is_empty());
        // A folder whose record is not there yet is looked at again.
        let mut new: Vec<_> = folders.difference(&seen).filter_map(|path| Run::open(path).ok()).collect();
        new.sort_by_key(|run| run.started);
        for run in new {
            seen.insert(run.folder.clone());
            let run = Some(run).filter(|run| run.host == host && is_wanted(run)).map(Run::refreshed);
            if let Some(run) = run.filter(|run| run.state == JobState::Running || run.started > began) {
                RunFollower::spawn(run, feed.clone(), Arc::clone(shown), RunScope::Figures);
            }
        }
        if !feed.sleep(LOOK_FOR_RUNS_EVERY) {
            return;
        }
    }
}
