//! Starting and stopping: the sources, the recordings and the session's own timer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::core::Core;
use super::writer::{ChangeState, RecordingWriter};
use crate::model::{Event, SessionStatus, SessionSummary};
use crate::output::sink::{self, SinkError};
use crate::source::{Feed, Update};

const REVIEW_EVERY: Duration = Duration::from_secs(1);

impl Core {
    pub fn begin(&self) -> Result<(), SinkError> {
        let mut lifecycle = self.lifecycle.lock();
        if lifecycle.timer.is_some() {
            return Ok(());
        }
        let summary = crate::source::local_session(&self.settings);
        if let Some(folder) = self.settings.sink.as_ref().filter(|_| self.settings.ssh.is_none()) {
            sink::check_apart(folder, &summary, &self.settings.follow)?;
        }
        let sink = self
            .settings
            .sink
            .as_ref()
            .map(|folder| sink::open(folder, self.settings.sink_max, &summary))
            .transpose()?;
        self.change(|tracked| {
            (tracked.sink.active, tracked.sink.failed) = (sink.is_some(), false);
            tracked.note(super::writer::TOPIC, None);
            (tracked.running, tracked.summary) = (true, Some(summary.clone()));
            (tracked.own_origin, tracked.phase_sequence) = (None, 0);
        });
        let recordings = sink.into_iter().chain(lifecycle.waiting_recordings.drain(..));
        let core = self.this.clone();
        let change: ChangeState = Arc::new(move |change| _ = core.upgrade().map(|core| core.change(change)));
        *self.writers.lock() =
            recordings.map(|recording| RecordingWriter::spawn(recording, Arc::clone(&change))).collect();

        for (source, slot) in &mut lifecycle.sources {
            match slot {
                Some(feed) => feed.set_paused(false),
                None => source.start(slot.insert(self.feed(&summary)).clone()),
            }
        }
        lifecycle.timer = Some(self.spawn_timer(&summary));
        Ok(())
    }

    pub fn stop(&self, timeout: Duration) {
        // A start can be stuck opening a sink on a dead mount.
        let Some(mut lifecycle) = self.lifecycle.try_lock_for(timeout) else { return };
        let Some(timer) = lifecycle.timer.take() else { return };
        timer.close();
        lifecycle.halt(|source| source.is_local());
        self.transact(|tracked, now, outbox| {
            tracked.running = false;
            tracked.early_phases.clear();
            let Some(summary) = &mut tracked.summary else { return true };
            summary.ended_at = Some(now.wall);
            if summary.status == SessionStatus::Running {
                summary.status = SessionStatus::Completed;
            }
            let ended = Update::Session(summary.clone());
            if let Some(origin) = tracked.own_origin.clone() {
                let stop = Event::stop(now.wall, origin, None);
                tracked.take(stop, now, true, outbox);
                tracked.apply(ended, now, outbox);
            }
            true
        });
        let writers = std::mem::take(&mut *self.writers.lock());
        for writer in writers {
            writer.finish(timeout);
        }
        self.change(|tracked| tracked.sink.active = false);
    }

    pub fn close(&self, timeout: Duration) {
        let began = Instant::now();
        self.stop(timeout);
        if let Some(mut lifecycle) = self.lifecycle.try_lock_for(timeout.saturating_sub(began.elapsed())) {
            lifecycle.halt(|_| true);
        }
        self.hooks.drain(timeout.saturating_sub(began.elapsed()));
    }

    fn feed(&self, summary: &SessionSummary) -> Feed {
        let core = self.this.clone();
        Feed::new(summary.clone(), move |updates| {
            if let Some(core) = core.upgrade() {
                core.ingest(updates);
            }
        })
    }

    fn spawn_timer(&self, summary: &SessionSummary) -> Feed {
        let timer = Feed::new(summary.clone(), drop);
        let (sleeper, core) = (timer.clone(), self.this.clone());
        std::thread::spawn(move || {
            while sleeper.sleep(REVIEW_EVERY) {
                let Some(core) = core.upgrade() else { return };
                core.review();
                core.check_watchdog();
            }
        });
        timer
    }
}
