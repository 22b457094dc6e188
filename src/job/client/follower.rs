//! One run on a dashboard: its sink and output followed, and its recorder asked how it stands.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::filter::RunFilter;
use super::shown::{ShownRun, ShownRuns};
use crate::job::control::{self, ControlRequest, RecorderStatus};
use crate::job::folder::Run;
use crate::job::logger::LoggerState;
use crate::job::output::OutputTail;
use crate::job::socket::QUICK_TIMEOUT;
use crate::model::{Event, EventKind, JobInput, JobState, JobView, Memory, Now, SessionId};
use crate::source::follow::Follow;
use crate::source::{Feed, Source, Update, host_name};

const OUTPUT_EVERY: Duration = Duration::from_millis(250);
const STATUS_EVERY: Duration = Duration::from_secs(1);
/// How long an ended run's sink is still read.
const LAST_RECORDS: Duration = Duration::from_mins(1);

/// How much of a dashboard a run supplies.
#[derive(Clone, Copy, PartialEq)]
pub enum RunScope {
    Figures,
    /// The host's limits too and, while it is in front, its process table.
    PartOfAJob,
    /// The thresholds too. Nothing else is shown.
    Everything,
}

/// Keeps one run's state and output up to date.
pub struct RunFollower {
    run: Run,
    feed: Feed,
    shown: Arc<ShownRuns>,
    scope: RunScope,
    status: Option<RecorderStatus>,
    logger: LoggerState,
    view: JobView,
    sent: Option<JobView>,
    /// The recorder's, and then all that are on screen.
    recorder_warnings: Vec<String>,
    warnings: Vec<String>,
}

impl RunFollower {
    pub fn spawn(run: Run, feed: Feed, shown: Arc<ShownRuns>, scope: RunScope) {
        let filter = Arc::new(Mutex::new(RunFilter::of(run.clone())));
        let (outer, own_filter) = (feed.clone(), Arc::clone(&filter));
        let inner = Feed::new(feed.session().clone(), move |updates| {
            outer.send(
                updates.into_iter().filter_map(|update| of_this_run(update, &mut own_filter.lock(), scope)),
            );
        });
        let (id, unreachable) = (run.id.clone(), control::check_reach(&run).err().map(|why| why.to_string()));
        shown.runs.lock().push(ShownRun {
            run: run.clone(),
            unreachable,
            thresholds: None,
            takes_changes: false,
            feed: inner.clone(),
            filter,
        });
        Follow::new(vec![run.sink()], crate::format::tools::ImportOptions::default()).start(inner.clone());
        std::thread::spawn(move || {
            let follower = Self {
                view: JobView {
                    is_alone: scope == RunScope::Everything,
                    ..JobView::new(&run.id, &run.command, run.state.clone())
                },
                recorder_warnings: run.warnings.clone(),
                run,
                feed,
                shown: Arc::clone(&shown),
                scope,
                status: None,
                logger: LoggerState::default(),
                sent: None,
                warnings: Vec::new(),
            };
            follower.watch();
            // A dashboard that sees a week of runs must not go on following them all.
            if scope == RunScope::Figures && inner.sleep(LAST_RECORDS) {
                inner.close();
                shown.runs.lock().retain(|entry| entry.run.id != id);
            }
        });
    }

    fn watch(mut self) {
        let (mut tail, mut next_status) = (OutputTail::new(&self.run.output(), 0), Duration::ZERO);
        loop {
            let (now, mut updates) = (Now::read().steady, Vec::new());
            if now >= next_status {
                next_status = now + STATUS_EVERY;
                self.poll(&mut updates);
            }
            // Nothing here can tell when a job on another host has stopped writing.
            let is_awaited = self.scope == RunScope::Everything && self.run.state == JobState::Lost;
            let is_over = !is_awaited && self.run.is_over();
            let lines = tail.read(now, is_over);
            self.view.open_line = tail.open_line();
            let view = Some(&self.view).filter(|_| self.is_in_front());
            if view != self.sent.as_ref() {
                self.sent = view.cloned();
                updates.extend(self.sent.clone().map(Update::Job));
            }
            updates.extend((!lines.is_empty() && self.is_in_front()).then_some(Update::Output(lines)));
            if !updates.is_empty() {
                self.feed.send(updates);
            }
            if is_over || !self.feed.sleep(OUTPUT_EVERY) {
                return;
            }
        }
    }

    fn is_in_front(&self) -> bool {
        self.shown.in_front().is_some_and(|run| run.id == self.run.id)
    }

    fn gives_processes(&self) -> bool {
        self.scope != RunScope::Figures && self.is_in_front()
    }

    fn poll(&mut self, updates: &mut Vec<Update>) {
        let answer = control::ask::<RecorderStatus>(&self.run, &ControlRequest::Status, QUICK_TIMEOUT);
        if answer.is_err() {
            self.run = self.run.clone().refreshed();
        }
        let (note, unreachable) = match &answer {
            Ok(status) => (status.note.clone(), status.unreachable.clone()),
            Err(why) => {
                let why = control::check_reach(&self.run).as_ref().err().unwrap_or(why).to_string();
                (Some(why.clone()).filter(|_| self.run.state.exit_code().is_none()), Some(why))
            }
        };
        self.shown
            .change(&self.run, |entry| (entry.run, entry.unreachable) = (self.run.clone(), unreachable));
        (self.view.state, self.view.note) = (self.run.state.clone(), note);
        // A state that is caught half written is read again next time.
        self.logger = LoggerState::read(&self.run.output()).unwrap_or_else(|| self.logger.clone());
        let is_open = self.logger.input.as_ref().is_some_and(|socket| socket.exists())
            && self.run.host == host_name()
            && !self.run.is_over();
        self.view.input = match &answer {
            _ if !is_open => JobInput::Closed,
            Ok(status) if status.awaits_input => JobInput::Awaited,
            _ => JobInput::Open,
        };
        let was_off = self.view.is_recording_off && self.run.ended.is_none();
        self.view.is_recording_off =
            self.run.is_incomplete || answer.as_ref().map_or(was_off, |status| status.is_recording_off);
        match answer {
            Ok(status) => self.pass_on(status, updates),
            Err(_) if self.gives_processes() && self.status.take().is_some() => {
                updates.push(Update::Processes(Vec::new()));
            }
            Err(_) => {}
        }
        self.update_warnings(updates);
    }

    fn update_warnings(&mut self, updates: &mut Vec<Update>) {
        if self.run.ended.is_some() && !self.run.warnings.is_empty() {
            self.recorder_warnings.clone_from(&self.run.warnings);
        }
        let mut new: Vec<_> =
            self.logger.warning().into_iter().chain(self.recorder_warnings.clone()).collect();
        // A dashboard of the machine goes on, and must not keep an ended run's warnings.
        if self.scope != RunScope::Everything && self.run.state != JobState::Running {
            new.clear();
        }
        let old = std::mem::replace(&mut self.warnings, new.clone());
        for index in (0..old.len().max(new.len())).filter(|&index| old.get(index) != new.get(index)) {
            let topic = format!("run {} {index}", self.run.id);
            updates.push(Update::Warning { topic, text: new.get(index).cloned() });
        }
    }

    /// Only what has changed, or an answer on its way would undo what the user has just set.
    fn pass_on(&mut self, status: RecorderStatus, updates: &mut Vec<Update>) {
        let before = self.status.as_ref();
        if before.is_none_or(|old| old.thresholds != status.thresholds) {
            self.shown.change(&self.run, |entry| {
                (entry.thresholds, entry.takes_changes) =
                    (Some(status.thresholds.clone()), status.takes_changes);
            });
        }
        if self.scope == RunScope::Everything && before.is_none_or(|old| old.thresholds != status.thresholds)
        {
            updates.push(Update::Thresholds(status.thresholds.clone()));
        }
        if self.gives_processes() && before.is_none_or(|old| old.processes != status.processes) {
            updates.push(Update::Processes(status.processes.clone()));
        }
        self.recorder_warnings.clone_from(&status.warnings);
        self.status = Some(status);
    }
}

/// The part of an update that is this run's, and that the dashboard lacks.
fn of_this_run(mut update: Update, filter: &mut RunFilter, scope: RunScope) -> Option<Update> {
    // A dashboard of the whole machine watches the host's limits itself.
    let is_seen_anyway = |event: &Event| {
        scope == RunScope::Figures
            && matches!(event.origin.device.memory, Memory::Host | Memory::Shm)
            && (event.kind.is_measurement() || event.kind == EventKind::AlertCleared)
    };
    match &mut update {
        Update::Events { events, .. } => {
            events.retain(|event| filter.admits(&event.origin.session, event.time) && !is_seen_anyway(event));
        }
        Update::Session(summary) => {
            let session = SessionId::Named(summary.session_id.as_str().into());
            return filter.admits(&session, summary.started_at).then_some(update);
        }
        _ => {}
    }
    Some(update)
}
