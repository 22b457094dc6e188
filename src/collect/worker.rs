//! A plain thread for calls that may never return. Nobody joins it, and it takes one call at a time.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

enum State<Q, A> {
    Idle,
    Asked(Q),
    Working,
    Answered(A),
    Closed,
}

struct Shared<Q, A> {
    state: Mutex<State<Q, A>>,
    changed: Condvar,
}

/// Turns a question `Q` into an answer `A`. The thread ends once this is dropped.
pub struct Worker<Q, A>(Arc<Shared<Q, A>>);

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    pub fn spawn(name: &str, mut work: impl FnMut(Q) -> A + Send + 'static) -> Self {
        let shared = Arc::new(Shared { state: Mutex::new(State::Idle), changed: Condvar::new() });
        let theirs = Arc::clone(&shared);
        let serve = move || {
            let mut state = theirs.state.lock();
            loop {
                theirs
                    .changed
                    .wait_while(&mut state, |state| matches!(state, State::Idle | State::Answered(_)));
                let State::Asked(question) = std::mem::replace(&mut *state, State::Working) else { return };
                let answer = parking_lot::MutexGuard::unlocked(&mut state, || work(question));
                if matches!(*state, State::Closed) {
                    return;
                }
                *state = State::Answered(answer);
                theirs.changed.notify_one();
            }
        };
        // If the system refuses a thread, no answer comes, which callers report as they do a hang.
        std::thread::Builder::new().name(name.to_owned()).spawn(serve).ok();
        Self(shared)
    }

    /// Whether the last answer has been taken.
    pub fn is_idle(&self) -> bool {
        matches!(*self.0.state.lock(), State::Idle)
    }

    /// Starts a call, unless the previous one is still out. Says whether it did.
    pub fn ask(&self, question: Q) -> bool {
        let mut state = self.0.state.lock();
        let idle = matches!(*state, State::Idle);
        if idle {
            *state = State::Asked(question);
            drop(state);
            self.0.changed.notify_one();
        }
        idle
    }

    /// Takes the answer, waiting until `deadline` if a call is out.
    pub fn answer(&self, deadline: Instant) -> Option<A> {
        let mut state = self.0.state.lock();
        let is_out = |state: &mut State<Q, A>| matches!(state, State::Asked(_) | State::Working);
        self.0.changed.wait_while_until(&mut state, is_out, deadline);
        match std::mem::replace(&mut *state, State::Idle) {
            State::Answered(answer) => Some(answer),
            other => {
                *state = other;
                None
            }
        }
    }
}

impl<Q, A> Drop for Worker<Q, A> {
    fn drop(&mut self) {
        *self.0.state.lock() = State::Closed;
        self.0.changed.notify_all();
    }
}
