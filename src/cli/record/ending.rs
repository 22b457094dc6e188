//! Waiting for whatever ends a recording.

use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::session::TrackerSession;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Signal,
    TimeUp,
    PipeClosed,
    SourceEnded,
}

pub struct Waiter {
    runtime: Runtime,
    changed: Arc<Notify>,
    closed: Arc<Notify>,
    signals: mpsc::Receiver<()>,
}

impl Waiter {
    /// From here on, a signal no longer ends the process by itself.
    pub fn new(session: &TrackerSession) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, signals) = mpsc::channel(1);
        let hangup = (!is_under_nohup()).then(SignalKind::hangup);
        for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
            let _inside = runtime.enter();
            let (mut signal, sender) = (signal(kind)?, sender.clone());
            runtime.spawn(
                async move { while signal.recv().await.is_some() && sender.send(()).await.is_ok() {} },
            );
        }
        let changed = Arc::new(Notify::new());
        let wake = Arc::clone(&changed);
        session.on_change(move || wake.notify_one());
        Ok(Self { runtime, changed, closed: Arc::default(), signals })
    }

    /// What to call when standard output has no reader left.
    pub fn on_closed_pipe(&self) -> impl Fn() + Send + Sync + use<> {
        let closed = Arc::clone(&self.closed);
        move || closed.notify_one()
    }

    /// Calls `has_ended` after each change of the session, until it or something else says to end.
    pub fn until(&mut self, duration: Option<Duration>, mut has_ended: impl FnMut() -> bool) -> Ending {
        let source_ended = async {
            while !has_ended() {
                // Many hosts change the session far more often than anyone needs telling.
                tokio::time::sleep(Duration::from_millis(20)).await;
                self.changed.notified().await;
            }
        };
        let time_up = async {
            match duration {
                Some(duration) => tokio::time::sleep(duration).await,
                None => future::pending().await,
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                _ = self.signals.recv() => Ending::Signal,
                () = self.closed.notified() => Ending::PipeClosed,
                () = time_up => Ending::TimeUp,
                () = source_ended => Ending::SourceEnded,
            }
        })
    }

    /// Runs `close`. A further signal leaves it a second more, as `timeout` and `sudo` send two.
    pub fn finish(mut self, close: impl FnOnce() + Send + 'static) {
        let (done, finished) = oneshot::channel();
        std::thread::spawn(move || {
            close();
            done.send(())
        });
        self.runtime.block_on(async {
            tokio::select! {
                _ = finished => {}
                () = async { self.signals.recv().await; tokio::time::sleep(Duration::from_secs(1)).await } => {}
            }
        });
    }
}

/// Whether SIGHUP was ignored at start, which a handler would undo.
fn is_under_nohup() -> bool {
    let ignored = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
    };
    // Without /proc, go by the fact that nohup leaves no terminal on standard error.
    ignored().map_or_else(|| !io::IsTerminal::is_terminal(&io::stderr()), |mask| mask & 1 != 0)
}
