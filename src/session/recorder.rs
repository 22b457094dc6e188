//! The thread behind a recording, which keeps a slow or full disk away from tracking.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use super::Tracked;
use super::core::Core;
use super::ingest::Outbox;
use crate::model::{Event, SessionStatus, SessionSummary};
use crate::output::Recording;

/// The topic of the warning that a failed recording leaves.
pub const TOPIC: &str = "recording";
/// With this many events unwritten, history waits.
const BUSY: usize = 20_000;
/// With this many, the disk is taken for stuck.
const STUCK: usize = 200_000;

enum Work {
    Write(Vec<SessionSummary>, Vec<Event>),
    GiveUp,
}

pub struct Recorder {
    name: String,
    work: mpsc::Sender<Work>,
    unwritten: Arc<AtomicUsize>,
    /// Disconnects when the thread ends.
    ended: mpsc::Receiver<()>,
}

impl Recorder {
    pub fn spawn(mut recording: Box<dyn Recording>, core: Weak<Core>) -> Self {
        let ((work, queue), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        let recorder = Self { name: recording.name(), work, unwritten: Arc::default(), ended };
        let unwritten = Arc::clone(&recorder.unwritten);
        std::thread::spawn(move || {
            let written = write_all(recording.as_mut(), &queue, &unwritten, &core);
            let closed = recording.close(matches!(written, Ok(true)));
            unwritten.store(0, Ordering::Relaxed);
            if let (Err(error), Some(core)) = (written.and(closed), core.upgrade()) {
                core.change(|tracked| switch_off(tracked, &recording.name(), &error.to_string()));
            }
            // Whoever waits may open the same sink next.
            drop((recording, alive));
        });
        recorder
    }

    /// Hands over what is to be written, and says whether the recording still works.
    pub fn queue(&self, outbox: &Outbox, tracked: &mut Tracked) -> bool {
        if outbox.events.is_empty() && outbox.sessions.is_empty() {
            return true;
        }
        if self.unwritten.fetch_add(outbox.events.len(), Ordering::Relaxed) > STUCK {
            switch_off(tracked, &self.name, "it does not keep up");
            self.work.send(Work::GiveUp).ok();
            return false;
        }
        self.work.send(Work::Write(outbox.sessions.clone(), outbox.events.clone())).is_ok()
    }

    pub fn is_busy(&self) -> bool {
        self.unwritten.load(Ordering::Relaxed) > BUSY
    }

    /// Lets the thread write what is queued and close, waiting at most `patience`.
    pub fn finish(self, patience: Duration, core: &Core) {
        drop(self.work);
        if self.ended.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout) {
            core.change(|tracked| {
                switch_off(tracked, &self.name, "its last events were not written in time");
            });
        }
    }
}

/// Says whether everything was written.
fn write_all(
    recording: &mut dyn Recording,
    queue: &mpsc::Receiver<Work>,
    unwritten: &AtomicUsize,
    core: &Weak<Core>,
) -> io::Result<bool> {
    let mut counted = recording.turnover();
    for work in queue {
        let Work::Write(sessions, events) = work else { return Ok(false) };
        // A session is announced before its first event, and closed after its last.
        let (open, ended): (Vec<_>, Vec<_>) =
            sessions.iter().partition(|summary| summary.status == SessionStatus::Running);
        open.into_iter().try_for_each(|summary| recording.note_session(summary))?;
        recording.append(&events)?;
        ended.into_iter().try_for_each(|summary| recording.note_session(summary))?;
        unwritten.fetch_sub(events.len(), Ordering::Relaxed);
        let turnover = recording.turnover();
        if let Some(core) = core.upgrade().filter(|_| turnover != counted) {
            core.change(|tracked| {
                tracked.sink.rollovers += turnover.0 - counted.0;
                tracked.sink.prunings += turnover.1 - counted.1;
            });
            counted = turnover;
        }
    }
    Ok(true)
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
