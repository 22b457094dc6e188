//! Starting and stopping: the sources, the recordings and the session's own timer.

use std::time::{Duration, Instant};

use super::core::Core;
use super::recorder::Recorder;
use crate::model::{Event, SessionStatus, SessionSummary};
use crate::output::{Recording, sink};
use crate::source::{Feed, Source, Update};

const REVIEW_EVERY: Duration = Duration::from_secs(1);

pub struct Lifecycle {
    /// Each source, with its feed while it is started.
    sources: Vec<(Box<dyn Source>, Option<Feed>)>,
    /// Open while the session runs; the timer's thread sleeps on it.
    timer: Option<Feed>,
    pub waiting_recordings: Vec<Box<dyn Recording>>,
}

impl Lifecycle {
    pub fn new(sources: Vec<Box<dyn Source>>) -> Self {
        Self {
            sources: sources.into_iter().map(|source| (source, None)).collect(),
            timer: None,
            waiting_recordings: Vec::new(),
        }
    }

    /// Ends the sources that `ends` picks, and pauses the others.
    fn halt(&mut self, ends: impl Fn(&dyn Source) -> bool) {
        for (source, slot) in &mut self.sources {
            match slot.take_if(|_| ends(source.as_ref())) {
                Some(feed) => {
                    feed.close();
                    source.stop();
                }
                None => slot.iter().for_each(|feed| feed.set_paused(true)),
            }
        }
    }
}

impl Core {
    pub fn begin(&self) -> Result<(), String> {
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
            tracked.note(super::recorder::TOPIC, None);
            (tracked.running, tracked.summary) = (true, Some(summary.clone()));
            (tracked.own_origin, tracked.phase_sequence) = (None, 0);
        });
        let recordings = sink.into_iter().chain(lifecycle.waiting_recordings.drain(..));
        *self.recorders.lock() =
            recordings.map(|recording| Recorder::spawn(recording, self.this.clone())).collect();

        for (source, slot) in &mut lifecycle.sources {
            match slot {
                Some(feed) => feed.set_paused(false),
                None => source.start(slot.insert(self.feed(&summary)).clone()),
            }
        }
        lifecycle.timer = Some(self.spawn_timer(&summary));
        Ok(())
    }

    pub fn stop(&self, patience: Duration) {
        // A start can be stuck opening a sink on a dead mount.
        let Some(mut lifecycle) = self.lifecycle.try_lock_for(patience) else { return };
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
        let recorders = std::mem::take(&mut *self.recorders.lock());
        for recorder in recorders {
            recorder.finish(patience, self);
        }
        self.change(|tracked| tracked.sink.active = false);
    }

    pub fn close(&self, patience: Duration) {
        let began = Instant::now();
        self.stop(patience);
        if let Some(mut lifecycle) = self.lifecycle.try_lock_for(patience.saturating_sub(began.elapsed())) {
            lifecycle.halt(|_| true);
        }
        self.hooks.drain(patience.saturating_sub(began.elapsed()));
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
