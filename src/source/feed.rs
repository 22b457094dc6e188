//! A source, and its handle on the session.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Control, Update};
use crate::model::{SessionSummary, SourceState, SourceStatus};

/// Something that produces updates.
pub trait Source: Send {
    /// Starts the source's threads and returns at once. They end when the feed closes, and nobody
    /// waits for them. One that must be waited for says so in a status before this returns.
    fn start(&mut self, feed: Feed);

    /// Whether it measures this machine. Such a source records under [`Feed::session`], and is
    /// ended and started anew with each session. Any other is started once, and only paused.
    fn is_local(&self) -> bool {
        false
    }

    /// Releases what outlives threads, such as child processes. The feed is closed by then.
    fn stop(&mut self) {}

    /// The way to the job behind this source, if there is one.
    fn control(&self) -> Option<Arc<dyn Control>> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flow {
    Open,
    Paused,
    Closed,
}

struct FeedState {
    flow: Mutex<Flow>,
    changed: Condvar,
    session: SessionSummary,
    deliver: Box<dyn Fn(Vec<Update>) + Send + Sync>,
}

/// Takes a source's updates into the session on the caller's own thread, so there is no queue to
/// grow. One call is at most one redraw.
#[derive(Clone)]
pub struct Feed(Arc<FeedState>);

impl Feed {
    pub fn new(session: SessionSummary, deliver: impl Fn(Vec<Update>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(FeedState {
            flow: Mutex::new(Flow::Open),
            changed: Condvar::new(),
            session,
            deliver: Box::new(deliver),
        }))
    }

    /// The session under which a local source records.
    pub fn session(&self) -> &SessionSummary {
        &self.0.session
    }

    /// Delivers the updates together, first waiting out a pause. Says whether the feed is open.
    pub fn send(&self, updates: impl IntoIterator<Item = Update>) -> bool {
        let mut flow = self.0.flow.lock();
        self.0.changed.wait_while(&mut flow, |flow| *flow == Flow::Paused);
        let open = *flow == Flow::Open;
        drop(flow);
        if open {
            (self.0.deliver)(updates.into_iter().collect());
        }
        open
    }

    /// Sends the state of a source that is not a remote host.
    pub fn status(&self, name: &str, state: SourceState) -> bool {
        self.send([Update::Status(SourceStatus { name: name.to_owned(), host: None, state })])
    }

    /// Sleeps, waking early if the feed closes. Says whether it is still open.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut flow = self.0.flow.lock();
        self.0.changed.wait_while_for(&mut flow, |flow| *flow != Flow::Closed, duration);
        *flow != Flow::Closed
    }

    pub fn is_closed(&self) -> bool {
        *self.0.flow.lock() == Flow::Closed
    }

    pub fn set_paused(&self, paused: bool) {
        self.set(if paused { Flow::Paused } else { Flow::Open });
    }

    pub fn close(&self) {
        self.set(Flow::Closed);
    }

    fn set(&self, new: Flow) {
        let mut flow = self.0.flow.lock();
        if *flow != Flow::Closed {
            *flow = new;
        }
        self.0.changed.notify_all();
    }
}
