//! The thread behind a recording, which keeps a slow or full disk away from tracking.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Tracked;
use super::backlog::Backlog;
use super::ingest::Outbox;
use crate::model::text::span;
use crate::model::{Event, SessionStatus, SessionSummary};
use crate::output::Recording;

/// The topic of the warning that a failed recording leaves.
pub const TOPIC: &str = "recording";
/// With this many events unwritten, history waits.
const BUSY: usize = 20_000;
/// With this many, the disk is taken for stuck.
const STUCK: usize = 200_000;
/// History waits this long for a sink that writes nothing.
const HUNG_AFTER: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// Applies a change to the session's state, if the session is still there.
pub type ChangeState = Arc<dyn Fn(&dyn Fn(&mut Tracked)) + Send + Sync>;

enum Work {
    Write(Vec<SessionSummary>, Vec<Event>),
    GiveUp,
}

pub struct RecordingWriter {
    name: String,
    work: mpsc::Sender<Work>,
    unwritten: Arc<AtomicUsize>,
    /// A stream waits for its reader, as any program's output does.
    is_sink: bool,
    /// While it is busy: what was unwritten when that last changed, and when that was.
    stalled: Option<(usize, Instant)>,
    change: ChangeState,
    /// Disconnects when the thread ends.
    ended: mpsc::Receiver<()>,
}

impl RecordingWriter {
    pub fn spawn(recording: Box<dyn Recording>, change: ChangeState) -> Self {
        let ((work, queue), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        let (name, unwritten) = (recording.name(), Arc::<AtomicUsize>::default());
        let is_sink = recording.written().is_some();
        let mut thread = WriterThread {
            counted: recording.turnover(),
            recording,
            backlog: Backlog::default(),
            full: None,
            unwritten: Arc::clone(&unwritten),
            change: Arc::clone(&change),
        };
        std::thread::spawn(move || {
            let written = thread.write_all(&queue);
            let closed = thread.recording.close(matches!(written, Ok(true)));
            thread.unwritten.store(0, Ordering::Relaxed);
            if let Err(error) = written.and(closed) {
                let name = thread.recording.name();
                (thread.change)(&|tracked| switch_off(tracked, &name, &error.to_string()));
            }
            // Whoever waits may open the same sink next.
            drop((thread, alive));
        });
        Self { name, work, unwritten, is_sink, stalled: None, change, ended }
    }

    /// Hands over what is to be written, and says whether the recording still works.
    pub fn queue(&self, outbox: &Outbox, tracked: &mut Tracked) -> bool {
        if outbox.events.is_empty() && outbox.sessions.is_empty() {
            return true;
        }
        if self.unwritten.fetch_add(outbox.events.len(), Ordering::Relaxed) > STUCK {
            self.give_up(tracked, "it does not keep up");
            return false;
        }
        self.work.send(Work::Write(outbox.sessions.clone(), outbox.events.clone())).is_ok()
    }

    pub fn is_busy(&self) -> bool {
        self.unwritten.load(Ordering::Relaxed) > BUSY
    }

    /// Switches off a sink that has stopped writing, and says whether the recording still works.
    pub fn check_progress(&mut self, tracked: &mut Tracked) -> bool {
        let unwritten = self.unwritten.load(Ordering::Relaxed);
        self.stalled.take_if(|(before, _)| unwritten < *before);
        let (_, since) = *self.stalled.get_or_insert((unwritten, Instant::now()));
        let hangs = self.is_sink && self.is_busy() && since.elapsed() > HUNG_AFTER;
        if hangs {
            self.give_up(tracked, &format!("nothing could be written for {}", span(HUNG_AFTER)));
        }
        self.stalled = Some((unwritten, since)).filter(|_| self.is_busy());
        !hangs
    }

    fn give_up(&self, tracked: &mut Tracked, reason: &str) {
        switch_off(tracked, &self.name, reason);
        self.work.send(Work::GiveUp).ok();
    }

    /// Lets the thread write what is queued and close, waiting at most `timeout`.
    pub fn finish(self, timeout: Duration) {
        drop(self.work);
        if self.ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            (self.change)(&|tracked| {
                switch_off(tracked, &self.name, "its last events were not written in time");
            });
        }
    }
}

struct WriterThread {
    recording: Box<dyn Recording>,
    backlog: Backlog,
    /// While the disk is full: its error, and when it was last tried.
    full: Option<(io::Error, Instant)>,
    /// The recording's turnover, as far as the session has been told of it.
    counted: (u64, u64),
    unwritten: Arc<AtomicUsize>,
    change: ChangeState,
}

impl WriterThread {
    /// Says whether it went on to the end.
    fn write_all(&mut self, queue: &mpsc::Receiver<Work>) -> io::Result<bool> {
        loop {
            let wait = if self.full.is_some() { RETRY_EVERY } else { Duration::MAX };
            let (sessions, events) = match queue.recv_timeout(wait) {
                Ok(Work::Write(sessions, events)) => (sessions, events),
                Ok(Work::GiveUp) => return Ok(false),
                Err(RecvTimeoutError::Timeout) => Default::default(),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            let count = events.len();
            self.backlog.add(sessions, events, self.full.is_some());
            if self.full.as_ref().is_none_or(|(_, tried)| tried.elapsed() >= RETRY_EVERY) {
                self.attempt()?;
            }
            self.unwritten.fetch_sub(count, Ordering::Relaxed);
        }
        if self.full.is_some() {
            self.attempt()?;
        }
        let Some((error, _)) = self.full.take() else { return Ok(true) };
        // How the job ended matters more than the figures on the way there.
        self.backlog.keep_only_the_end();
        self.recording.free_reserve();
        self.backlog.write_to(self.recording.as_mut()).ok();
        Err(error)
    }

    /// Writes the backlog. A full disk is no error, since it may have room again soon.
    fn attempt(&mut self) -> io::Result<()> {
        let was_full = self.full.take().is_some();
        match self.backlog.write_to(self.recording.as_mut()) {
            Ok(()) if was_full => self.tell_state(None),
            Ok(()) => {}
            Err(error) if is_full(&error) && self.recording.written().is_some() => {
                if !was_full {
                    self.tell_state(Some(&error));
                }
                self.full = Some((error, Instant::now()));
            }
            Err(error) => return Err(error),
        }
        let (before, now) = (self.counted, self.recording.turnover());
        if now != before {
            (self.change)(&|tracked| {
                tracked.sink.rollovers += now.0 - before.0;
                tracked.sink.prunings += now.1 - before.1;
            });
            self.counted = now;
        }
        Ok(())
    }

    fn tell_state(&self, full: Option<&io::Error>) {
        let name = self.recording.name();
        let off = full.map(|error| {
            format!("recording to {name} is off: {error}. Tracking goes on, and recording resumes when there is room")
        });
        tracing::info!(is_full = full.is_some(), "the sink's disk has filled, or has room again");
        let loss = self.backlog.loss();
        let (has_gap, warning) = (loss.is_some(), off.or(loss));
        (self.change)(&|tracked| {
            tracked.note(TOPIC, warning.clone());
            (tracked.sink.active, tracked.sink.failed) = (full.is_none(), full.is_some());
            tracked.sink.has_gap = has_gap;
        });
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn switch_off(tracked: &mut Tracked, name: &str, reason: &str) {
    tracked.note(
        TOPIC,
        Some(format!(
            "recording to {name} is off: {reason}. Tracking goes on, and the session is incomplete"
        )),
    );
    tracked.sink.active = false;
    tracked.sink.failed = true;
    if let Some(summary) = &mut tracked.summary {
        summary.status = SessionStatus::Incomplete;
    }
}
