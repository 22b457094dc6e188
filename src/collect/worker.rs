//! A plain thread for calls that may never return. Nobody joins it, and it takes one call at a time.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

enum WorkerState<Q, A> {
    Idle,
    Asked(Q),
    Working,
    Answered(A),
    Closed,
}

struct WorkerChannel<Q, A> {
    state: Mutex<WorkerState<Q, A>>,
    asked: Condvar,
    answered: Condvar,
    work: Mutex<Box<dyn FnMut(Q) -> A + Send>>,
}

impl<Q, A> WorkerChannel<Q, A> {
    /// Answers the question that waits, if one does.
    fn serve(&self) {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, WorkerState::Working) {
            WorkerState::Asked(question) => {
                let answer = MutexGuard::unlocked(&mut state, || self.work.lock()(question));
                if !matches!(*state, WorkerState::Closed) {
                    *state = WorkerState::Answered(answer);
                    self.answered.notify_one();
                }
            }
            other => *state = other,
        }
    }
}

/// A call that has been asked for, and that any thread may make.
pub struct Call<Q, A>(Arc<WorkerChannel<Q, A>>);

impl<Q, A> Call<Q, A> {
    /// Makes it on this thread, unless the worker's own has begun to.
    pub fn make(&self) {
        self.0.serve();
    }
}

/// Turns a question `Q` into an answer `A`. The thread ends once this is dropped.
pub struct Worker<Q, A>(Arc<WorkerChannel<Q, A>>);

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    pub fn spawn(name: &str, work: impl FnMut(Q) -> A + Send + 'static) -> Self {
        let shared = Arc::new(WorkerChannel {
            state: Mutex::new(WorkerState::Idle),
            asked: Condvar::new(),
            answered: Condvar::new(),
            work: Mutex::new(Box::new(work)),
        });
        let theirs = Arc::clone(&shared);
        let serve = move || {
            loop {
                let mut state = theirs.state.lock();
                theirs.asked.wait_while(&mut state, |state| {
                    !matches!(state, WorkerState::Asked(_) | WorkerState::Closed)
                });
                if matches!(*state, WorkerState::Closed) {
                    return;
                }
                drop(state);
                theirs.serve();
            }
        };
        // If the system refuses a thread, no answer comes, which callers report as they do a hang.
        std::thread::Builder::new().name(name.to_owned()).spawn(serve).ok();
        Self(shared)
    }

    /// Whether the last answer has been taken.
    pub fn is_idle(&self) -> bool {
        matches!(*self.0.state.lock(), WorkerState::Idle)
    }

    /// Starts a call, unless the previous one is still out. Says whether it did.
    pub fn ask(&self, question: Q) -> bool {
        self.prepare(question).inspect(|_| self.wake()).is_some()
    }

    /// The same, but leaves its thread asleep.
    pub fn prepare(&self, question: Q) -> Option<Call<Q, A>> {
        let mut state = self.0.state.lock();
        matches!(*state, WorkerState::Idle).then(|| {
            *state = WorkerState::Asked(question);
            Call(Arc::clone(&self.0))
        })
    }

    /// Has its own thread make a call that no other has begun.
    pub fn wake(&self) {
        if matches!(*self.0.state.lock(), WorkerState::Asked(_)) {
            self.0.asked.notify_all();
        }
    }

    /// Takes the answer, waiting until `deadline` if a call is out.
    pub fn answer(&self, deadline: Instant) -> Option<A> {
        let mut state = self.0.state.lock();
        let is_out =
            |state: &mut WorkerState<Q, A>| matches!(state, WorkerState::Asked(_) | WorkerState::Working);
        self.0.answered.wait_while_until(&mut state, is_out, deadline);
        match std::mem::replace(&mut *state, WorkerState::Idle) {
            WorkerState::Answered(answer) => Some(answer),
            other => {
                *state = other;
                None
            }
        }
    }
}

impl<Q, A> Drop for Worker<Q, A> {
    fn drop(&mut self) {
        *self.0.state.lock() = WorkerState::Closed;
        self.0.asked.notify_all();
    }
}
