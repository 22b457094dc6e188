//! [`TrackerSession`]: sources in; history, alerts and recordings out.

mod alerts;
mod assess;
mod backend;
mod backlog;
mod builder;
mod callbacks;
mod cleanup;
mod core;
mod error;
mod ingest;
mod jobs;
mod lifecycle;
mod phase;
mod start_stop;
mod statistics;
mod tracked;
mod unused_levels;
mod watchdog;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use backend::Backend;
pub use builder::SessionBuilder;
pub use callbacks::{CallbackId, CallbackResult};
pub use error::{CleanupError, Error};
#[cfg(any(test, feature = "internals"))]
pub use ingest::Outbox;
pub use phase::Phase;
pub use statistics::{DeviceStatistics, Statistics, Timeline, TimelinePoint};
pub use tracked::Tracked;

use self::core::Core;
use crate::config::Settings;
use crate::model::{Alert, Bytes, CleanupLevel, Event, SessionSummary, Thresholds};
use crate::output::Recording;
use crate::source::{ControlError, Snapshot, Source};
use crate::store::{Cursor, EventBatch};

const DEFAULT_BATCH: usize = 50;
/// How long `start` waits for a driver, and how long ending waits for a disk or a hook.
const START_STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Tracks memory on threads of its own, from [`start`](Self::start) to [`stop`](Self::stop).
///
/// Every method takes `&self` and may be called from any thread. Dropping it stops it.
pub struct TrackerSession {
    core: Arc<Core>,
}

impl TrackerSession {
    /// Begins tracking, and waits up to 3 s for the first figures. Does nothing if it is running.
    ///
    /// # Errors
    /// If the sink cannot be opened.
    pub fn start(&self) -> Result<(), Error> {
        self.begin()?;
        self.wait_until(START_STOP_TIMEOUT, Tracked::is_settled);
        Ok(())
    }

    /// Ends tracking and closes the sink. History stays. Does nothing if it is not running.
    pub fn stop(&self) {
        self.core.stop(START_STOP_TIMEOUT);
    }

    /// Whether it has been started, and not stopped since.
    #[must_use]
    pub fn is_running(&self) -> bool {
        self.read(|tracked| tracked.running)
    }

    /// The next 50 events from `cursor` on.
    #[must_use]
    pub fn poll(&self, cursor: Cursor) -> EventBatch {
        self.poll_at_most(cursor, DEFAULT_BATCH)
    }

    /// The next `limit` events from `cursor` on.
    #[must_use]
    pub fn poll_at_most(&self, cursor: Cursor, limit: usize) -> EventBatch {
        self.read(|tracked| tracked.log.poll(cursor, limit))
    }

    /// Forgets the retained events. History, statistics and cursors stay valid.
    pub fn clear_events(&self) {
        self.core.change(|tracked| tracked.log.clear());
    }

    /// Whole-run figures, for the session and each device.
    #[must_use]
    pub fn statistics(&self) -> Statistics {
        self.read(Statistics::of)
    }

    /// Each device's peaks for every `interval` of the run, the fullest device first.
    /// An interval that would give more than 100,000 points is widened.
    #[must_use]
    pub fn timeline(&self, interval: Duration) -> Vec<Timeline> {
        self.read(|tracked| {
            tracked.fullest_first().into_iter().map(|series| Timeline::of(series, interval)).collect()
        })
    }

    /// The fullest device's short name, such as `cuda:3` or `cpu`, once there are figures.
    #[must_use]
    pub fn device_label(&self) -> Option<String> {
        self.read(|tracked| Some(tracked.fullest_first().first()?.origin.device.label()))
    }

    /// The latest start-to-stop run, once there has been one.
    #[must_use]
    pub fn summary(&self) -> Option<SessionSummary> {
        self.read(|tracked| tracked.summary.clone())
    }

    /// What the user should know now: why it fell back to the CPU, a failed sink, a failing callback.
    #[must_use]
    pub fn warnings(&self) -> Vec<String> {
        self.read(Tracked::warnings)
    }

    /// The levels in force.
    #[must_use]
    pub fn thresholds(&self) -> Thresholds {
        self.read(|tracked| tracked.thresholds.clone())
    }

    /// Changes the levels and the watchdog's settings, from the next sample on.
    ///
    /// # Errors
    /// If a warning level is not below its critical level.
    pub fn set_thresholds(&self, thresholds: Thresholds) -> Result<(), Error> {
        error::check_levels(&thresholds)?;
        let before = self.thresholds();
        self.core.controls.iter().for_each(|control| control.change_thresholds(&before, &thresholds));
        self.core.change(|tracked| tracked.thresholds = thresholds);
        Ok(())
    }

    /// How many running jobs get changed thresholds too.
    pub(crate) fn recorders(&self) -> usize {
        self.core.controls.iter().map(|control| control.recorders()).sum()
    }

    /// Opens a phase, which lasts until the value is dropped. Phases nest within a thread.
    pub fn phase(&self, name: &str) -> Phase<'_> {
        Phase::enter(&self.core, name)
    }

    /// Calls `callback` on each change of alert state, on a thread of the session's.
    /// If it fails or panics, that becomes a warning and nothing else is affected.
    pub fn on_alert(
        &self,
        callback: impl Fn(&Alert) -> CallbackResult + Send + Sync + 'static,
    ) -> CallbackId {
        self.core.callbacks.add_alert(Arc::new(callback))
    }

    /// Calls `callback` for each cleanup, to let go of what can be spared. Failures are as for
    /// [`on_alert`](Self::on_alert).
    pub fn on_cleanup(
        &self,
        callback: impl Fn(CleanupLevel) -> CallbackResult + Send + Sync + 'static,
    ) -> CallbackId {
        self.core.callbacks.add_cleanup(Arc::new(callback))
    }

    /// Removes a callback of either kind. Does nothing if it is gone already.
    pub fn remove_callback(&self, id: CallbackId) {
        self.core.callbacks.remove(id);
    }

    /// Cleans up now, and gives the bytes freed as the next sample shows them, if one comes.
    ///
    /// # Errors
    /// If there is nothing to carry it out, every step failed, or another cleanup is under way.
    pub fn clean_up(&self, level: CleanupLevel) -> Result<Option<Bytes>, Error> {
        let outcome = self.clean_up_in_detail(level).map_err(Error::new)?;
        Ok(outcome.total_freed().map(|freed| Bytes(freed.max(0) as u64)))
    }

    /// Writes the retained events to a `.csv`, `.json` or `.jsonl` file, and says how many.
    ///
    /// # Errors
    /// If the extension is another, or the file cannot be written.
    pub fn export(&self, path: impl AsRef<std::path::Path>) -> Result<usize, Error> {
        let events = self.poll_at_most(Cursor::default(), usize::MAX).events;
        crate::output::export::write_all(path.as_ref(), &events).map_err(Error::new)?;
        Ok(events.len())
    }
}

/// What the commands and the screen use besides.
impl TrackerSession {
    pub(crate) fn new(settings: &Settings, sources: Vec<Box<dyn Source>>) -> Self {
        Self { core: Core::new(settings.clone(), sources) }
    }

    /// [`Self::start`] without the wait.
    pub(crate) fn begin(&self) -> Result<(), Error> {
        self.core.begin().map_err(Error::new)
    }

    /// Writes the next run's events here too, besides any sink of the settings.
    pub(crate) fn record_to(&self, recording: Box<dyn Recording>) {
        self.core.lifecycle.lock().waiting_recordings.push(recording);
    }

    /// Adds a warning that stands for as long as the session does.
    pub(crate) fn warn(&self, topic: &str, text: Option<String>) {
        self.core.change(|tracked| tracked.note(topic, text));
    }

    /// Looks at the state. Sources wait meanwhile, so do no I/O in `look`.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Tracked) -> T) -> T {
        look(&self.core.tracked.lock())
    }

    /// Waits until `done` holds, and says whether it did in time.
    pub(crate) fn wait_until(&self, timeout: Duration, done: impl Fn(&Tracked) -> bool) -> bool {
        self.core.wait_until(timeout, done)
    }

    /// Calls `wake`, which must not block, after every change.
    pub(crate) fn on_change(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.core.wakers.write().push(Box::new(wake));
    }

    /// Brings the findings up to date now.
    pub(crate) fn review(&self) {
        self.core.review();
    }

    pub(crate) fn clean_up_in_detail(
        &self,
        level: CleanupLevel,
    ) -> Result<crate::model::CleanupOutcome, CleanupError> {
        self.core.clean_up(level, watchdog::Reason::Asked)
    }

    /// Why a cleanup would reach nothing, if it would not.
    pub(crate) fn cleanup_unreachable(&self) -> Option<String> {
        self.core.cleanup_unreachable()
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot, ControlError> {
        self.core.controls.first().ok_or(ControlError::NoJob)?.snapshot()
    }

    pub(crate) fn send_input(&self, typed: &crate::model::Typed) -> Result<(), ControlError> {
        self.core.controls.first().ok_or(ControlError::NoJob)?.send_input(typed)
    }

    pub(crate) fn load_job(&self, name: &str) {
        self.core.controls.iter().for_each(|control| control.load_job(name));
    }

    /// Stops for good, waiting at most `timeout` for a slow disk or hook.
    pub(crate) fn close(&self, timeout: Duration) {
        self.core.close(timeout);
    }

    /// A sentence for each hook that has missed alerts, to be told after [`Self::close`].
    pub(crate) fn hook_losses(&self) -> Vec<String> {
        self.core.hooks.losses()
    }
}

impl Drop for TrackerSession {
    fn drop(&mut self) {
        self.close(START_STOP_TIMEOUT);
    }
}

impl Event {
    /// The event as a schema v4 record of the Python package `stormlog`, on one line.
    #[must_use]
    pub fn to_json(&self) -> String {
        let mut line = Vec::new();
        crate::format::encode::write_record(self, &mut line);
        String::from_utf8_lossy(&line).into_owned()
    }
}

#[cfg(test)]
mod tests;
