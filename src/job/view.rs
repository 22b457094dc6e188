//! Runs as a dashboard's source: their sinks and output, and the way to their recorders.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::folder::{Run, Runs};
use super::output::Tail;
use super::remote::{self, PROMPT, Question, Status, Taken};
use super::window::Window;
use crate::model::{
    CleanupLevel, CleanupOutcome, Event, EventKind, JobState, JobView, Now, Pool, SessionId, Thresholds,
    Timestamp,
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

/// The runs on screen, the newest last.
#[derive(Default)]
struct Shown(Mutex<Vec<Entry>>);

#[derive(Clone)]
struct Entry {
    run: Run,
    /// Why a cleanup would not reach it.
    unreachable: Option<String>,
    /// Its recorder's, as last heard.
    thresholds: Option<Thresholds>,
    /// That of its sink.
    feed: Feed,
    window: Arc<Mutex<Window>>,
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
        self.shown.0.lock().iter().for_each(|entry| entry.feed.close());
    }

    fn control(&self) -> Option<Arc<dyn Control>> {
        Some(Arc::<Shown>::clone(&self.shown))
    }
}

fn look_for_runs(runs: &Runs, feed: &Feed, shown: &Arc<Shown>, takes: Takes) {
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
        let window = Arc::new(Mutex::new(Window::of(run.clone())));
        let (outer, judged) = (feed.clone(), Arc::clone(&window));
        let inner = Feed::new(feed.session().clone(), move |updates| {
            outer.send(
                updates.into_iter().filter_map(|update| of_this_run(update, &mut judged.lock(), takes)),
            );
        });
        let (id, unreachable) = (run.id.clone(), beyond_reach(&run));
        shown.0.lock().push(Entry {
            run: run.clone(),
            unreachable,
            thresholds: None,
            feed: inner.clone(),
            window,
        });
        Follow::new(vec![run.sink()]).start(inner.clone());
        std::thread::spawn(move || {
            Self { run, feed, shown: Arc::clone(&shown), takes, status: None, sent: None }.watch();
            // A dashboard that sees a week of runs must not go on following them all.
            if takes != Takes::Everything && inner.sleep(LAST_RECORDS) {
                inner.close();
                shown.0.lock().retain(|entry| entry.run.id != id);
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
            // Nothing here can tell when a job on another host has stopped writing.
            let is_awaited = self.takes == Takes::Everything && self.run.state == JobState::Lost;
            let is_over = !is_awaited && self.run.is_over();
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
        let entries = self.shown.0.lock();
        let front = entries.iter().max_by_key(|entry| entry.run.state == JobState::Running);
        front.is_some_and(|entry| entry.run.id == self.run.id)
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
        self.shown
            .change(&self.run, |entry| (entry.run, entry.unreachable) = (self.run.clone(), unreachable));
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
            self.shown.change(&self.run, |entry| entry.thresholds = Some(status.thresholds.clone()));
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

/// The part of an update that is this run's, and that the dashboard lacks.
fn of_this_run(mut update: Update, window: &mut Window, takes: Takes) -> Option<Update> {
    // A dashboard of the whole machine watches the host's limits itself.
    let is_seen_anyway = |event: &Event| {
        takes != Takes::Everything
            && event.origin.device.pool != Pool::Device
            && (event.kind.is_measurement() || event.kind == EventKind::AlertCleared)
    };
    match &mut update {
        Update::Events { events, .. } => {
            events.retain(|event| window.admits(&event.origin.session, event.time) && !is_seen_anyway(event));
        }
        Update::Session(summary) => {
            let session = SessionId::Named(summary.session_id.as_str().into());
            return window.admits(&session, summary.started_at).then_some(update);
        }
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
    fn live(&self) -> Vec<Entry> {
        self.0.lock().iter().filter(|entry| entry.run.state == JobState::Running).cloned().collect()
    }

    fn change(&self, run: &Run, change: impl FnOnce(&mut Entry)) {
        self.0.lock().iter_mut().find(|entry| entry.run.id == run.id).map(change);
    }
}

impl Control for Shown {
    fn has_own_watchdog(&self) -> bool {
        true
    }

    fn unreachable(&self) -> Option<String> {
        let reasons: Option<Vec<_>> = self.0.lock().iter().map(|entry| entry.unreachable.clone()).collect();
        Some(reasons?.pop().unwrap_or_else(|| crate::source::NO_JOB.to_owned()))
    }

    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        let mut all = CleanupOutcome::default();
        for Entry { run, .. } in self.live().iter().filter(|entry| entry.unreachable.is_none()) {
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
        let run = self.live().pop().ok_or(hint)?.run;
        let answer = beyond_reach(&run)
            .map_or_else(|| remote::ask::<Result<Taken, String>>(&run, &Question::Snapshot, PATIENCE), Err);
        answer.flatten().map(|(bundle, sites, note)| Snapshot { bundle, sites, note })
    }

    fn recorders(&self) -> usize {
        self.live().len()
    }

    fn change_thresholds(&self, before: &Thresholds, after: &Thresholds) {
        for Entry { run, thresholds, .. } in self.live() {
            let own = thresholds.as_ref().unwrap_or(before).with_changes(before, after);
            self.change(&run, |entry| entry.thresholds = Some(own.clone()));
            remote::tell(&run, &Question::Thresholds(own)).ok();
        }
    }

    fn hooks_for(&self, session: &SessionId) -> Vec<u64> {
        // A window can be busy reading a file, so the list is let go of first.
        let entries = self.0.lock().clone();
        let mut recorded = entries.into_iter().filter(|entry| entry.run.state != JobState::Lost);
        let owner = recorded.find(|entry| entry.window.lock().has_admitted(session));
        owner.map(|entry| entry.run.hooks).unwrap_or_default()
    }
}
