//! The runs that a dashboard shows, and the commands that it sends to them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::filter::RunFilter;
use crate::job::control::{self, ControlRequest, SnapshotReply};
use crate::job::folder::Run;
use crate::job::{logger, socket};
use crate::model::{CleanupLevel, CleanupOutcome, JobState, SessionId, Thresholds, Typed};
use crate::source::{Control, ControlError, Feed, Snapshot};

#[derive(Default)]
pub struct ShownRuns {
    /// The runs on screen, the newest last.
    pub runs: Mutex<Vec<ShownRun>>,
    /// Jobs of an array that the user has opened.
    pub jobs_to_load: Mutex<Vec<String>>,
}

#[derive(Clone)]
pub struct ShownRun {
    pub run: Run,
    /// Why a cleanup would not reach it.
    pub unreachable: Option<String>,
    /// Its recorder's, as last heard.
    pub thresholds: Option<Thresholds>,
    /// Whether its recorder can be sent a change alone.
    pub takes_changes: bool,
    /// That of its sink.
    pub feed: Feed,
    pub filter: Arc<Mutex<RunFilter>>,
}

impl ShownRuns {
    fn live(&self) -> Vec<ShownRun> {
        self.runs.lock().iter().filter(|entry| entry.run.state == JobState::Running).cloned().collect()
    }

    /// The screen has room for one job: the newest that runs, or else the newest.
    pub fn in_front(&self) -> Option<Run> {
        let entries = self.runs.lock();
        entries.iter().max_by_key(|entry| entry.run.state == JobState::Running).map(|entry| entry.run.clone())
    }

    pub fn change(&self, run: &Run, change: impl FnOnce(&mut ShownRun)) {
        self.runs.lock().iter_mut().find(|entry| entry.run.id == run.id).map(change);
    }
}

impl Control for ShownRuns {
    fn has_own_watchdog(&self) -> bool {
        true
    }

    fn unreachable(&self) -> Option<String> {
        let reasons: Option<Vec<_>> =
            self.runs.lock().iter().map(|entry| entry.unreachable.clone()).collect();
        Some(reasons?.pop().unwrap_or_else(|| crate::source::NO_JOB.to_owned()))
    }

    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        let mut all = CleanupOutcome::default();
        for ShownRun { run, .. } in self.live().iter().filter(|entry| entry.unreachable.is_none()) {
            match control::command::<CleanupOutcome>(run, &ControlRequest::CleanUp(level)) {
                Ok(outcome) => {
                    all.reached += outcome.reached;
                    all.freed.extend(outcome.freed);
                    all.errors.extend(outcome.errors);
                }
                Err(why) => all.errors.push(why.to_string()),
            }
        }
        all
    }

    fn snapshot(&self) -> Result<Snapshot, ControlError> {
        let run = self.live().pop().ok_or(ControlError::NoJob)?.run;
        let (bundle, sites, note): SnapshotReply =
            control::command(&run, &ControlRequest::Snapshot).map_err(ControlError::failed)?;
        Ok(Snapshot { bundle, sites, note })
    }

    fn send_input(&self, typed: &Typed) -> Result<(), ControlError> {
        logger::send(&self.in_front().ok_or(ControlError::NoJob)?, typed).map_err(ControlError::failed)
    }

    fn load_job(&self, name: &str) {
        self.jobs_to_load.lock().push(name.to_owned());
    }

    fn recorders(&self) -> usize {
        self.live().len()
    }

    fn change_thresholds(&self, before: &Thresholds, after: &Thresholds) {
        for ShownRun { run, thresholds, takes_changes, .. } in self.live() {
            let own = thresholds.as_ref().unwrap_or(before).with_changes(before, after);
            self.change(&run, |entry| entry.thresholds = Some(own.clone()));
            // Another dashboard may have changed them since they were last heard.
            let change = ControlRequest::ChangeThresholds { before: before.clone(), after: after.clone() };
            socket::tell(
                &run.control_socket(),
                &if takes_changes { change } else { ControlRequest::Thresholds(own) },
            )
            .ok();
        }
    }

    fn hooks_for(&self, session: &SessionId) -> Vec<u64> {
        // A filter can be busy reading a file, so the list is let go of first.
        let entries = self.runs.lock().clone();
        let mut recorded = entries.into_iter().filter(|entry| entry.run.state != JobState::Lost);
        let owner = recorded.find(|entry| entry.filter.lock().has_admitted(session));
        owner.map(|entry| entry.run.hooks).unwrap_or_default()
    }
}
