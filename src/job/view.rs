//! Runs as a dashboard's source: their sinks and output, and the way to their recorders.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::folder::{Run, Runs};
use super::output::Tail;
use super::remote::{self, PROMPT, Question, Status, Taken};
use crate::model::{
    CleanupLevel, CleanupOutcome, Event, EventKind, JobState, JobView, Now, Pool, Thresholds, Timestamp,
};
use crate::source::follow::Follow;
use crate::source::{Control, Feed, Snapshot, Source, Update};

const OUTPUT_EVERY: Duration = Duration::from_millis(250);
const STATUS_EVERY: Duration = Duration::from_secs(1);
const LOOK_FOR_RUNS_EVERY: Duration = Duration::from_secs(1);
/// How long an ended run's sink is still read.
const LAST_RECORDS: Duration = Duration::from_mins(1);
/// The job's own time to answer, and a bundle's or a command's after that.
const PATIENCE: Duration = Duration::from_secs(90);

/// One run, or this host's live runs as they come.
pub struct RunView {
    wanted: Wanted,
    shown: Arc<Shown>,
}

enum Wanted {
    One(Box<Run>),
    /// With whether the recorders' thresholds may replace the dashboard's.
    Live(Runs, bool),
}

/// The runs on screen, the newest last, each with why a cleanup would not reach it.
#[derive(Default)]
struct Shown {
    runs: Mutex<Vec<(Run, Option<String>)>>,
    /// The recorders' thresholds as last heard, by run.
    thresholds: Mutex<std::collections::HashMap<String, Thresholds>>,
    /// The feeds of their sinks.
    feeds: Mutex<Vec<Feed>>,
}

impl RunView {
    pub fn of(run: Run) -> Self {
        Self { wanted: Wanted::One(Box::new(run)), shown: Arc::default() }
    }

    pub fn live(runs: Runs, takes_thresholds: bool) -> Self {
        Self { wanted: Wanted::Live(runs, takes_thresholds), shown: Arc::default() }
    }
}

impl Source for RunView {
    fn start(&mut self, feed: Feed) {
        let shown = Arc::clone(&self.shown);
        match &self.wanted {
            Wanted::One(run) => Viewer::spawn(Run::clone(run), feed, shown, Takes::Everything),
            Wanted::Live(runs, takes_thresholds) => {
                let (runs, takes) =
                    (runs.clone(), if *takes_thresholds { Takes::Thresholds } else { Takes::Figures });
                std::thread::spawn(move || look_for_runs(&runs, &feed, &shown, takes));
            }
        }
    }

    fn stop(&mut self) {
        self.shown.feeds.lock().iter().for_each(Feed::close);
    }

    fn control(&self) -> Option<Arc<dyn Control>> {
        Some(Arc::<Shown>::clone(&self.shown))
    }
}

fn look_for_runs(runs: &Runs, feed: &Feed, shown: &Arc<Shown>, takes: Takes) {
    let (mut seen, host, began) = (HashSet::new(), crate::source::host_name(), Timestamp::now());
    loop {
        // A folder whose record is not there yet is looked at again.
        let mut new: Vec<_> = runs
            .folders()
            .filter(|path| !seen.contains(path))
            .filter_map(|path| Run::open(&path).ok())
            .collect();
        new.sort_by_key(|run| run.started);
        for run in new {
            seen.insert(run.folder.clone());
            let run = Some(run).filter(|run| run.host == host).map(Run::refreshed);
            if let Some(run) = run.filter(|run| run.state == JobState::Running || run.started > began) {
                Viewer::spawn(run, feed.clone(), Arc::clone(shown), takes);
            }
        }
        if !feed.sleep(LOOK_FOR_RUNS_EVERY) {
            return;
        }
    }
}

/// How much of a dashboard a run supplies.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Takes {
    Figures,
    Thresholds,
    /// The process table and the host's limits too.
    Everything,
}

/// Keeps one run's state and output up to date.
struct Viewer {
    run: Run,
    feed: Feed,
    shown: Arc<Shown>,
    takes: Takes,
    status: Option<Status>,
    sent: Option<JobView>,
}

impl Viewer {
    fn spawn(run: Run, feed: Feed, shown: Arc<Shown>, takes: Takes) {
        let (outer, window) = (feed.clone(), run.clone());
        let inner = Feed::new(feed.session().clone(), move |updates| {
            outer.send(updates.into_iter().filter_map(|update| of_this_run(update, &window, takes)));
        });
        Follow::new(vec![run.sink()]).start(inner.clone());
        shown.feeds.lock().push(inner.clone());
        shown.runs.lock().push((run.clone(), beyond_reach(&run)));
        std::thread::spawn(move || {
            Self { run, feed, shown, takes, status: None, sent: None }.watch();
            // A dashboard that sees a week of runs must not go on following them all.
            if takes != Takes::Everything && inner.sleep(LAST_RECORDS) {
                inner.close();
            }
        });
    }

    fn watch(mut self) {
        let (mut tail, mut next_status) = (Tail::new(&self.run.output()), Duration::ZERO);
        loop {
            let (now, mut updates) = (Now::read().steady, Vec::new());
            if now >= next_status {
                next_status = now + STATUS_EVERY;
                self.poll(&mut updates);
            }
            let is_over = !matches!(self.run.state, JobState::Running | JobState::Lost);
            let lines = tail.read(now, is_over);
            updates.extend((!lines.is_empty() && self.is_in_front()).then_some(Update::Output(lines)));
            if !updates.is_empty() {
                self.feed.send(updates);
            }
            if is_over || !self.feed.sleep(OUTPUT_EVERY) {
                return;
            }
        }
    }

    /// The screen has room for one job: the newest that runs, or else the newest.
    fn is_in_front(&self) -> bool {
        let runs = self.shown.runs.lock();
        runs.iter()
            .max_by_key(|(run, _)| run.state == JobState::Running)
            .is_some_and(|(run, _)| run.id == self.run.id)
    }

    fn poll(&mut self, updates: &mut Vec<Update>) {
        let answer = beyond_reach(&self.run)
            .map_or_else(|| remote::ask::<Status>(&self.run, &Question::Status, PROMPT), Err);
        if answer.is_err() {
            self.run = self.run.clone().refreshed();
        }
        let (note, unreachable) = match &answer {
            Ok(status) => (status.note.clone(), status.unreachable.clone()),
            Err(why) => {
                let why = beyond_reach(&self.run).unwrap_or_else(|| why.clone());
                (Some(why.clone()).filter(|_| self.run.state.exit_code().is_none()), Some(why))
            }
        };
        if let Some(entry) = self.shown.runs.lock().iter_mut().find(|(run, _)| run.id == self.run.id) {
            *entry = (self.run.clone(), unreachable);
        }
        let view = JobView {
            id: self.run.id.clone(),
            command: self.run.command.clone(),
            state: self.run.state.clone(),
            note,
        };
        let view = Some(view).filter(|_| self.is_in_front());
        if view != self.sent {
            updates.extend(view.clone().map(Update::Job));
            self.sent = view;
        }
        match answer {
            Ok(status) => self.pass_on(status, updates),
            Err(_) if self.takes == Takes::Everything && self.status.take().is_some() => {
                updates.push(Update::Processes(Vec::new()));
            }
            Err(_) if self.run.state != JobState::Running => {
                // A dashboard of the machine goes on, and must not keep an ended run's warnings.
                let warnings = self.status.take().map_or(0, |status| status.warnings.len());
                updates.extend((0..warnings).map(|index| self.warning(index, None)));
            }
            Err(_) => {}
        }
    }

    fn warning(&self, index: usize, text: Option<String>) -> Update {
        Update::Warning { topic: format!("run {} {index}", self.run.id), text }
    }

    /// Only what has changed, or an answer on its way would undo what the user has just set.
    fn pass_on(&mut self, status: Status, updates: &mut Vec<Update>) {
        let before = self.status.as_ref();
        if before.is_none_or(|old| old.thresholds != status.thresholds) {
            self.shown.thresholds.lock().insert(self.run.id.clone(), status.thresholds.clone());
        }
        if self.takes >= Takes::Thresholds
            && self.is_in_front()
            && before.is_none_or(|old| old.thresholds != status.thresholds)
        {
            updates.push(Update::Thresholds(status.thresholds.clone()));
        }
        if self.takes == Takes::Everything && before.is_none_or(|old| old.processes != status.processes) {
            updates.push(Update::Processes(status.processes.clone()));
        }
        let old = before.map_or(&[][..], |old| &old.warnings);
        for index in (0..old.len().max(status.warnings.len()))
            .filter(|&index| old.get(index) != status.warnings.get(index))
        {
            updates.push(self.warning(index, status.warnings.get(index).cloned()));
        }
        self.status = Some(status);
    }
}

/// A sink that the user named may hold last night's OOM too.
fn of_this_run(mut update: Update, run: &Run, takes: Takes) -> Option<Update> {
    let is_within = |time: Timestamp| {
        run.shared_sink.is_none()
            || time >= run.started && run.ended.is_none_or(|ended| time <= ended.plus(PROMPT))
    };
    // A dashboard of the whole machine watches the host's limits itself.
    let is_seen_anyway = |event: &Event| {
        takes != Takes::Everything
            && event.origin.device.pool != Pool::Device
            && (event.kind.is_measurement() || event.kind == EventKind::AlertCleared)
    };
    match &mut update {
        Update::Events { events, .. } => {
            events.retain(|event| is_within(event.time) && !is_seen_anyway(event));
        }
        Update::Session(summary) if !is_within(summary.started_at) => return None,
        _ => {}
    }
    Some(update)
}

/// Why the run's recorder cannot be asked anything, where that is plain without trying.
fn beyond_reach(run: &Run) -> Option<String> {
    match run.state {
        JobState::Running if run.is_here() => None,
        JobState::Running => {
            Some(format!("the recorder is out of reach: attach on {}, within the job's allocation", run.host))
        }
        JobState::Lost => Some(format!(
            "the recorder has gone; the job (pid {} on {}) may still run",
            run.job_pid, run.host
        )),
        _ => Some("the job has ended".to_owned()),
    }
}

impl Shown {
    fn live(&self) -> Vec<(Run, Option<String>)> {
        self.runs.lock().iter().filter(|(run, _)| run.state == JobState::Running).cloned().collect()
    }
}

impl Control for Shown {
    fn has_own_watchdog(&self) -> bool {
        true
    }

    fn unreachable(&self) -> Option<String> {
        let reasons: Option<Vec<_>> = self.runs.lock().iter().map(|(_, why)| why.clone()).collect();
        Some(reasons?.pop().unwrap_or_else(|| crate::source::NO_JOB.to_owned()))
    }

    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        let mut all = CleanupOutcome::default();
        for (run, _) in self.live().iter().filter(|(_, why_not)| why_not.is_none()) {
            match remote::ask::<Result<CleanupOutcome, String>>(run, &Question::CleanUp(level), PATIENCE)
                .flatten()
            {
                Ok(outcome) => {
                    all.reached += outcome.reached;
                    all.freed.extend(outcome.freed);
                    all.errors.extend(outcome.errors);
                }
                Err(why) => all.errors.push(why),
            }
        }
        all
    }

    fn snapshot(&self) -> Result<Snapshot, String> {
        let hint = "a snapshot needs a live job that was started with `stormlog-tui run -- python train.py`";
        let (run, _) = self.live().pop().ok_or(hint)?;
        let answer = beyond_reach(&run)
            .map_or_else(|| remote::ask::<Result<Taken, String>>(&run, &Question::Snapshot, PATIENCE), Err);
        answer.flatten().map(|(bundle, sites, note)| Snapshot { bundle, sites, note })
    }

    fn change_thresholds(&self, before: &Thresholds, after: &Thresholds) {
        for (run, _) in self.live() {
            let mut known = self.thresholds.lock();
            let own = known.entry(run.id.clone()).or_insert_with(|| before.clone());
            *own = own.with_changes(before, after);
            remote::tell(&run, &Question::Thresholds(own.clone())).ok();
        }
    }
}
