//! One hook's waiting alerts. They start in order, and a slow one does not hold up the next for long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::model::Alert;
use crate::model::text::count;

/// Enough for every rank of the largest job to cross a level at once.
const MOST_WAITING: usize = 16_384;
const MOST_RUNNING: usize = 8;
/// A delivery that takes longer than this is overtaken by the next.
const HEAD_START: Duration = Duration::from_millis(500);

pub type Report = Arc<dyn Fn(&str, Option<String>) + Send + Sync>;
/// Its second argument reports a failure that it is about to retry.
type Deliver = Box<dyn Fn(&Alert, &dyn Fn(&str)) -> Result<(), String> + Send + Sync>;

/// What becomes of a delivery that is under way when the program ends.
#[derive(Clone, Copy, PartialEq)]
pub enum AtExit {
    GoesOn,
    IsCutOff,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Alert>,
    running: usize,
    dispatching: bool,
    dropped: u64,
    /// How many of the running have outlasted a drain.
    abandoned: usize,
}

pub struct Queue {
    name: &'static str,
    at_exit: AtExit,
    report: Report,
    deliver: Deliver,
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    pub fn new(
        name: &'static str,
        at_exit: AtExit,
        report: Report,
        deliver: impl Fn(&Alert, &dyn Fn(&str)) -> Result<(), String> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            at_exit,
            report,
            deliver: Box::new(deliver),
            state: Mutex::default(),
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
        let is_busy = |state: &mut State| state.running > state.abandoned || !state.waiting.is_empty();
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
        let (lost, fate) = (
            state.dropped + unanswered,
            if unanswered > 0 { "may not have reached" } else { "never reached" },
        );
        (lost > 0).then(|| format!("{} {fate} {}, which is too slow", count(lost, "alert"), self.name))
    }

    /// Drops the oldest alerts, under a warning that no later success takes back.
    fn give_up(&self, mut state: MutexGuard<'_, State>, alerts: usize) {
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
            std::thread::spawn(move || queue.run(&alert));
            self.changed.wait_while_for(&mut state, |state| state.running > before, HEAD_START);
            self.changed.wait_while(&mut state, |state| state.running >= MOST_RUNNING);
        }
        state.dispatching = false;
    }

    fn run(&self, alert: &Alert) {
        let failed = |why: &str| (self.report)(self.name, Some(format!("{} failed: {why}", self.name)));
        match (self.deliver)(alert, &failed) {
            Ok(()) => (self.report)(self.name, None),
            Err(why) => failed(&why),
        }
        let mut state = self.state.lock();
        state.running -= 1;
        state.abandoned = state.abandoned.min(state.running);
        self.changed.notify_all();
    }
}
