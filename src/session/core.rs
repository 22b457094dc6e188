//! The state that a session's threads share, and the one way in which it changes.

use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};

use super::Tracked;
use super::callbacks::Callbacks;
use super::ingest::Outbox;
use super::lifecycle::Lifecycle;
use super::writer::RecordingWriter;
use crate::config::Settings;
use crate::model::{Alert, Now, SessionId};
use crate::output::hooks::Hooks;
use crate::source::{Control, Source, Update};

/// Alerts that a stuck callback can hold up before more are dropped.
const CALLBACK_QUEUE: usize = 1024;

pub struct Core {
    pub settings: Settings,
    pub tracked: Mutex<Tracked>,
    /// Taken before `tracked`.
    pub lifecycle: Mutex<Lifecycle>,
    /// Taken after `tracked`, so that events are recorded in the order in which they were logged.
    pub writers: Mutex<Vec<RecordingWriter>>,
    pub controls: Vec<Arc<dyn Control>>,
    pub callbacks: Callbacks,
    pub hooks: Hooks,
    pub wakers: RwLock<Vec<Box<dyn Fn() + Send + Sync>>>,
    pub this: Weak<Self>,
    changed: Condvar,
    callback_queue: Mutex<Option<mpsc::SyncSender<Alert>>>,
}

impl Core {
    pub fn new(settings: Settings, sources: Vec<Box<dyn Source>>) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let core = this.clone();
            let hooks = Hooks::new(&settings, move |hook, failure| {
                if let Some(core) = core.upgrade() {
                    core.change(|tracked| tracked.note(hook, failure));
                }
            });
            let controls: Vec<_> = sources.iter().filter_map(|source| source.control()).collect();
            let mut tracked = Tracked::new(&settings);
            tracked.shows_runs = controls.iter().any(|control| control.has_own_watchdog());
            Self {
                tracked: Mutex::new(tracked),
                controls,
                lifecycle: Mutex::new(Lifecycle::new(sources)),
                writers: Mutex::default(),
                callbacks: Callbacks::default(),
                hooks,
                wakers: RwLock::default(),
                this: this.clone(),
                changed: Condvar::new(),
                callback_queue: Mutex::default(),
                settings,
            }
        })
    }

    /// Changes the state in a way that logs no event.
    pub fn change<T>(&self, change: impl FnOnce(&mut Tracked) -> T) -> T {
        let result = change(&mut self.tracked.lock());
        self.announce();
        result
    }

    /// Changes the state and passes on the events and alerts that follow. `change` says whether
    /// anyone needs to know.
    pub fn transact(&self, change: impl FnOnce(&mut Tracked, Now, &mut Outbox) -> bool) {
        let mut tracked = self.tracked.lock();
        let mut writers = self.writers.lock();
        let mut outbox = Outbox { recording: !writers.is_empty(), ..Outbox::default() };
        let changed = change(&mut tracked, Now::read(), &mut outbox);
        writers.retain(|writer| writer.queue(&outbox, &mut tracked));
        drop((writers, tracked));
        outbox.alerts.iter().for_each(|(session, alert)| self.deliver(session, alert));
        if changed {
            self.announce();
        }
    }

    pub fn ingest(&self, updates: Vec<Update>) {
        // History can be read faster than it is written again, and has no reason to hurry.
        if updates.iter().any(|update| matches!(update, Update::Events { live: false, .. })) {
            while self.writers.lock().iter().any(RecordingWriter::is_busy) {
                std::thread::sleep(Duration::from_millis(2));
                let mut tracked = self.tracked.lock();
                self.writers.lock().retain_mut(|writer| writer.check_progress(&mut tracked));
            }
        }
        self.transact(|tracked, now, outbox| {
            for update in updates {
                tracked.apply(update, now, outbox);
            }
            true
        });
    }

    pub fn review(&self) {
        self.transact(|tracked, now, outbox| {
            tracked.loading().is_none() && tracked.review(now, true, outbox)
        });
    }

    pub fn wait_until(&self, timeout: Duration, done: impl Fn(&Tracked) -> bool) -> bool {
        let mut tracked = self.tracked.lock();
        self.changed.wait_while_for(&mut tracked, |tracked| !done(tracked), timeout);
        done(&tracked)
    }

    fn announce(&self) {
        self.changed.notify_all();
        self.wakers.read().iter().for_each(|wake| wake());
    }

    fn deliver(&self, session: &SessionId, alert: &Alert) {
        let called: Vec<_> = self.controls.iter().flat_map(|control| control.hooks_for(session)).collect();
        self.hooks.deliver(alert, &called);
        self.controls.iter().for_each(|control| control.alert(alert));
        if !self.callbacks.has_alert() {
            return;
        }
        let queued = self
            .callback_queue
            .lock()
            .get_or_insert_with(|| self.spawn_callback_thread())
            .try_send(alert.clone());
        if queued.is_err() {
            self.change(|tracked| {
                tracked.note(
                    "callback",
                    Some("an alert callback is stuck, so alerts are passing it by".to_owned()),
                );
            });
        }
    }

    fn spawn_callback_thread(&self) -> mpsc::SyncSender<Alert> {
        let (sender, alerts) = mpsc::sync_channel::<Alert>(CALLBACK_QUEUE);
        let core = self.this.clone();
        std::thread::spawn(move || {
            for alert in alerts {
                let Some(core) = core.upgrade() else { return };
                if let Some(failure) = core.callbacks.alert(&alert).into_iter().find_map(Result::err) {
                    core.change(|tracked| tracked.note("callback", Some(failure.to_string())));
                }
            }
        });
        sender
    }
}
