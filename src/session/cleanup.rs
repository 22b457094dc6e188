//! Carrying out a cleanup, and measuring what it freed. It never signals or kills.

use std::sync::Arc;
use std::time::Duration;

use super::Tracked;
use super::core::Core;
use super::error::CleanupError;
use super::watchdog::Reason;
use crate::model::{
    Bytes, Cadence, CleanupLevel, CleanupOutcome, Level, Levels, Memory, Now, SeriesId, Timestamp,
};
use crate::output::hooks;
use crate::store::Series;

impl Tracked {
    /// The series whose figures are of the present.
    fn fresh(&self, now: Now) -> impl Iterator<Item = &Series> {
        self.store.current().filter(move |series| {
            series.latest.is_some() && !series.is_stale(now) && !self.store.has_stopped(series)
        })
    }

    /// Whether any memory is over `own`, a level of the watchdog's, or else over its alert level.
    fn any_over(&self, now: Now, own: Option<Level>, alert: fn(&Levels) -> Level) -> bool {
        self.fresh(now).filter(|series| series.origin.device.memory != Memory::Shm).any(|series| {
            let own = own.filter(|level| {
                series.origin.device.memory.is_tracked() || matches!(level, Level::Percent(_))
            });
            let level = own.unwrap_or_else(|| alert(&self.thresholds.of(&series.origin)));
            let line = level.resolve(series.latest.and_then(|latest| latest.limit));
            line.zip(series.current().point.and_then(|point| point.pressing()))
                .is_some_and(|(line, bytes)| bytes > line)
        })
    }
}

/// What a cleanup can give back: the allocator's pool, or the working set on a host.
fn held(series: &Series) -> Option<Bytes> {
    let pool = series.reading.pool().filter(|_| !series.origin.device.is_host());
    pool.or(series.reading.pressing())
}

impl Core {
    pub fn check_watchdog(&self) {
        let delegated =
            self.controls.iter().any(|control| control.has_own_watchdog() && control.unreachable().is_none());
        if !self.tracked.lock().thresholds.auto_cleanup || delegated || self.cleanup_unreachable().is_some() {
            return;
        }
        let (now, mut tracked) = (Now::read(), self.tracked.lock());
        let over_level = tracked.any_over(now, tracked.thresholds.cleanup_at, |levels| levels.warn);
        let over_maximum = tracked.any_over(now, tracked.thresholds.max_memory, |levels| levels.critical);
        if let (Some(reason), Some(core)) =
            (tracked.watchdog.decide(now.steady, over_level, over_maximum), self.this.upgrade())
        {
            // A failure is shown as a warning.
            std::thread::spawn(move || core.clean_up(CleanupLevel::Standard, reason).ok());
        }
    }

    pub fn cleanup_unreachable(&self) -> Option<String> {
        let reasons: Option<Vec<_>> = self.controls.iter().map(|control| control.unreachable()).collect();
        let reason = reasons?.into_iter().next().unwrap_or_else(|| crate::source::NO_JOB.to_owned());
        (!self.callbacks.has_cleanup() && self.settings.on_cleanup.is_none()).then_some(reason)
    }

    pub fn clean_up(&self, level: CleanupLevel, reason: Reason) -> Result<CleanupOutcome, CleanupError> {
        if let Some(why) = self.cleanup_unreachable() {
            return Err(CleanupError::Unreachable(why));
        }
        if self.change(|tracked| std::mem::replace(&mut tracked.watchdog.busy, true)) {
            return Err(CleanupError::Busy);
        }
        let before: Vec<_> = {
            let tracked = self.tracked.lock();
            let devices =
                tracked.fresh(Now::read()).filter(|series| series.origin.device.memory.is_tracked());
            devices.filter_map(|series| Some((series.id, held(series)?))).collect()
        };
        let (mut outcome, recorded_elsewhere) = self.carry_out(level);
        if outcome.reached > 0 && outcome.freed.is_empty() {
            outcome.freed = self.measure(&before);
        }
        let failure = Some(outcome.errors.join("; ")).filter(|errors| !errors.is_empty());
        self.transact(|tracked, now, outbox| {
            tracked.watchdog.busy = false;
            tracked.note("cleanup", failure.as_ref().map(|errors| format!("cleanup: {errors}")));
            let fullest = tracked
                .fullest_first()
                .first()
                .map(|series| (series.id, Arc::clone(&series.origin), series.latest));
            if reason != Reason::Asked {
                tracked.watchdog.note_freed(
                    outcome.total_freed(),
                    fullest.as_ref().and_then(|(_, _, latest)| (*latest)?.limit),
                );
            }
            if let Some((id, origin, _)) = fullest.filter(|_| outcome.reached > 0 && !recorded_elsewhere) {
                tracked.keep(outcome.event(now.wall, origin, level, reason.words()), id, outbox);
            }
            true
        });
        match outcome.reached {
            0 if outcome.errors.is_empty() => Err(CleanupError::ReachedNothing),
            0 => Err(CleanupError::EveryStepFailed(outcome.errors)),
            _ => Ok(outcome),
        }
    }

    /// Runs the callbacks, the command and the job's own cleanup. Also says whether a recorder
    /// has logged it.
    fn carry_out(&self, level: CleanupLevel) -> (CleanupOutcome, bool) {
        let callbacks = self.callbacks.cleanup(level);
        let command = self
            .settings
            .on_cleanup
            .as_ref()
            .map(|command| hooks::run_cleanup(command, level, self.settings.pid));
        let steps = callbacks.len() + usize::from(command.is_some());
        let mut errors: Vec<_> =
            callbacks.into_iter().filter_map(|result| Some(result.err()?.to_string())).collect();
        errors.extend(command.and_then(Result::err).map(|error| format!("--on-cleanup failed: {error}")));
        let mut outcome = CleanupOutcome { reached: steps - errors.len(), freed: Vec::new(), errors };
        let mut recorded_elsewhere = false;
        for control in self.controls.iter().filter(|control| control.unreachable().is_none()) {
            let part = control.clean_up(level);
            recorded_elsewhere |= control.has_own_watchdog() && part.reached > 0;
            outcome.reached += part.reached;
            outcome.freed.extend(part.freed);
            outcome.errors.extend(part.errors);
        }
        (outcome, recorded_elsewhere)
    }

    /// Waits for samples taken after the cleanup, and compares.
    fn measure(&self, before: &[(SeriesId, Bytes)]) -> Vec<(String, i64)> {
        let done = Timestamp::now();
        let renewed = |tracked: &Tracked, id: SeriesId| {
            tracked.store.series(id).latest.is_some_and(|latest| latest.time > done)
        };
        let timeout = Cadence::every(self.settings.interval).overdue().min(Duration::from_secs(10));
        self.wait_until(timeout, |tracked| before.iter().all(|(id, _)| renewed(tracked, *id)));
        let tracked = self.tracked.lock();
        let freed = |&(id, before): &(SeriesId, Bytes)| {
            let series = Some(tracked.store.series(id)).filter(|_| renewed(&tracked, id))?;
            Some((series.origin.subject(), before.0 as i64 - held(series)?.0 as i64))
        };
        before.iter().filter_map(freed).collect()
    }
}
