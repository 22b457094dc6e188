//! One hook's waiting alerts. They start in order, and a slow one does not hold up the next for long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::error::HookError;
use crate::model::Alert;
use crate::model::text::count;

/// Enough for every rank of the largest job to cross a level at once.
const MOST_WAITING: usize = 16_384;
const MOST_RUNNING: usize = 8;
/// A delivery that takes longer than this is overtaken by the next.
const MAX_WAIT_FOR_PREVIOUS: Duration = Duration::from_millis(500);

pub type ReportFailure = Arc<dyn Fn(&str, Option<String>) + Send + Sync>;
/// Its second argument reports a failure that it is about to retry.
type Deliver = Box<dyn Fn(&Alert, &dyn Fn(&HookError)) -> Result<(), HookError> + Send + Sync>;

/// What becomes of a delivery that is under way when the program ends.
#[derive(Clone, Copy, PartialEq)]
pub enum AtExit {
    GoesOn,
    IsCutOff,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<Alert>,
    running: usize,
    dispatching: bool,
    dropped: u64,
    started: u64,
    /// How many of the running have outlasted a drain.
    abandoned: usize,
}

pub struct HookQueue {
    name: &'static str,
    at_exit: AtExit,
    report: ReportFailure,
    deliver: Deliver,
    state: Mutex<QueueState>,
    /// The number of the newest delivery that has reported. An older success must not clear its failure.
    reported: Mutex<u64>,
    changed: Condvar,
}

impl HookQueue {
    pub fn new(
        name: &'static str,
        at_exit: AtExit,
        report: ReportFailure,
        deliver: impl Fn(&Alert, &dyn Fn(&HookError)) -> Result<(), HookError> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            at_exit,
            report,
            deliver: Box::new(deliver),
            state: Mutex::default(),
            reported: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn push(self: &Arc<Self>, alert: &Alert) {
        let mut state = self.state.lock();
        state.waiting.push_back(alert.clone());
        if !std::mem::replace(&mut state.dispatching, true) {
            let queue = Arc::clone(self);
            std::thread::spawn(move || queue.dispatch());
        }
        if state.waiting.len() > MOST_WAITING {
            self.give_up(state, 1);
        }
    }

    pub fn drain(&self, deadline: Instant) {
        let mut state = self.state.lock();
        let is_busy = |state: &mut QueueState| state.running > state.abandoned || !state.waiting.is_empty();
        self.changed.wait_while_until(&mut state, is_busy, deadline);
        if is_busy(&mut state) {
            state.abandoned = state.running;
            let left = state.waiting.len();
            self.give_up(state, left);
        }
    }

    /// Says how many alerts were dropped or cut off, if any were.
    pub fn loss(&self) -> Option<String> {
        let state = self.state.lock();
        let unanswered = if self.at_exit == AtExit::IsCutOff { state.abandoned as u64 } else { 0 };
        let (lost, outcome) = (
            state.dropped + unanswered,
            if unanswered > 0 { "may not have reached" } else { "never reached" },
        );
        (lost > 0).then(|| format!("{} {outcome} {}, which is too slow", count(lost, "alert"), self.name))
    }

    /// Drops the oldest alerts, under a warning that no later success takes back.
    fn give_up(&self, mut state: MutexGuard<'_, QueueState>, alerts: usize) {
        state.waiting.drain(..alerts);
        state.dropped += alerts as u64;
        drop(state);
        (self.report)(&format!("{} backlog", self.name), self.loss());
    }

    /// Runs for as long as alerts wait.
    fn dispatch(self: Arc<Self>) {
        let mut state = self.state.lock();
        while let Some(alert) = state.waiting.pop_front() {
            let (queue, before) = (Arc::clone(&self), state.running);
            state.running += 1;
            state.started += 1;
            let number = state.started;
            std::thread::spawn(move || queue.run(number, &alert));
            self.changed.wait_while_for(&mut state, |state| state.running > before, MAX_WAIT_FOR_PREVIOUS);
            self.changed.wait_while(&mut state, |state| state.running >= MOST_RUNNING);
        }
        state.dispatching = false;
    }

    fn run(&self, number: u64, alert: &Alert) {
        let report = |failure: Option<&HookError>| {
            let mut reported = self.reported.lock();
            if failure.is_some() || number >= *reported {
                *reported = number.max(*reported);
                (self.report)(self.name, failure.map(|why| format!("{} failed: {why}", self.name)));
            }
        };
        report((self.deliver)(alert, &|why| report(Some(why))).err().as_ref());
        let mut state = self.state.lock();
        state.running -= 1;
        state.abandoned = state.abandoned.min(state.running);
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_success_leaves_a_newer_failure_standing() {
        let alert = |rank: u32| -> Alert {
            let fields = serde_json::json!({
                "kind": "pressure", "severity": "warning", "timestamp_ns": 1, "host": "a", "rank": rank,
                "device_id": 0, "device": "cuda:0", "message": "full",
            });
            serde_json::from_value(fields).unwrap()
        };
        let reports = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&reports);
        let report = Arc::new(move |_: &str, failure: Option<String>| seen.lock().push(failure.is_some()));
        let queue = HookQueue::new("hook", AtExit::GoesOn, report, |alert, _| match alert.rank {
            0 => Ok(()),
            _ => Err(HookError::Exit(1)),
        });
        queue.state.lock().running = 3;
        for (number, rank) in [(2, 1), (1, 0), (3, 0)] {
            queue.run(number, &alert(rank));
        }
        assert_eq!(*reports.lock(), [true, false]);
    }
}
