//! When to clean up, doing it, and measuring what it freed. It never signals or kills.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::Tracked;
use super::core::Core;
use crate::model::{
    Bytes, CleanupLevel, CleanupOutcome, Event, EventKind, Level, Levels, Now, Pool, SeriesId, Timestamp,
};
use crate::output::hooks;
use crate::store::Series;

const CHECK_EVERY: Duration = Duration::from_secs(5);
const AT_MOST_EVERY: Duration = Duration::from_secs(30);
/// After this many cleanups in a row that freed next to nothing, the watchdog rests.
const FRUITLESS: u32 = 3;
/// "Next to nothing", as a share of the limit.
const NEXT_TO_NOTHING: f64 = 0.01;
/// The metadata key of a `cleanup` event's outcome.
const OUTCOME_KEY: &str = "stormlog_tui_cleanup";

/// Why a cleanup runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Asked,
    OverLevel,
    OverMaximum,
}

/// The cleanups so far, by whomever, and the pacing of the next.
#[derive(Debug, Default)]
pub struct Watchdog {
    pub cleanups: u64,
    /// When the last one was, and the bytes that it freed if they were measured.
    pub last: Option<(Timestamp, Option<i64>)>,
    pub busy: bool,
    /// The last check found memory over the maximum.
    pub over_maximum: bool,
    fruitless: u32,
    checked: Option<Duration>,
    ran: Option<Duration>,
}

impl Watchdog {
    pub fn is_resting(&self) -> bool {
        self.fruitless >= FRUITLESS
    }

    pub(super) fn note(&mut self, event: &Event) {
        let outcome = event
            .metadata
            .parse()
            .remove(OUTCOME_KEY)
            .and_then(|value| serde_json::from_value::<CleanupOutcome>(value).ok());
        self.cleanups += 1;
        self.last = Some((event.time, outcome.and_then(|outcome| outcome.total_freed())));
    }

    /// Whether to clean up at `now`, given which levels memory is over.
    fn decide(&mut self, now: Duration, over_level: bool, over_maximum: bool) -> Option<Reason> {
        let passed = |since: Option<Duration>, wait: Duration| {
            since.is_none_or(|since| now.saturating_sub(since) >= wait)
        };
        if !passed(self.checked, CHECK_EVERY) {
            return None;
        }
        (self.checked, self.over_maximum) = (Some(now), over_maximum);
        if !over_level && !over_maximum {
            self.fruitless = 0;
        }
        let due = over_level && !self.is_resting() && passed(self.ran, AT_MOST_EVERY);
        let reason = if over_maximum { Some(Reason::OverMaximum) } else { due.then_some(Reason::OverLevel) };
        self.ran = reason.map(|_| now).or(self.ran);
        reason
    }

    fn judge(&mut self, freed: Option<i64>, limit: Option<Bytes>) {
        let worthwhile = limit.map_or(Bytes::mib(1).as_f64(), |limit| limit.as_f64() * NEXT_TO_NOTHING);
        self.fruitless =
            if freed.is_some_and(|freed| freed as f64 >= worthwhile) { 0 } else { self.fruitless + 1 };
    }
}

impl Tracked {
    /// The series whose figures are of the present.
    fn fresh(&self, now: Now) -> impl Iterator<Item = &Series> {
        self.store.current().filter(move |series| {
            series.latest.is_some() && !series.is_stale(now) && !self.store.has_stopped(series)
        })
    }

    /// Whether any memory is over `own`, a level of the watchdog's, or else over its alert level.
    fn any_over(&self, now: Now, own: Option<Level>, alert: fn(&Levels) -> Level) -> bool {
        self.fresh(now).filter(|series| series.origin.device.pool != Pool::Shm).any(|series| {
            let own = own.filter(|level| {
                series.origin.device.pool == Pool::Device || matches!(level, Level::Percent(_))
            });
            let level = own.unwrap_or_else(|| alert(&self.thresholds.of(&series.origin)));
            let line = level.resolve(series.latest.and_then(|latest| latest.limit));
            line.zip(series.reading.pressing()).is_some_and(|(line, bytes)| bytes > line)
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

    pub fn clean_up(&self, level: CleanupLevel, reason: Reason) -> Result<CleanupOutcome, String> {
        if let Some(why) = self.cleanup_unreachable() {
            return Err(why);
        }
        if self.change(|tracked| std::mem::replace(&mut tracked.watchdog.busy, true)) {
            return Err("a cleanup is still under way".to_owned());
        }
        let before: Vec<_> = {
            let tracked = self.tracked.lock();
            let devices =
                tracked.fresh(Now::read()).filter(|series| series.origin.device.pool == Pool::Device);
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
                tracked.watchdog.judge(
                    outcome.total_freed(),
                    fullest.as_ref().and_then(|(_, _, latest)| (*latest)?.limit),
                );
            }
            if let Some((id, origin, _)) = fullest.filter(|_| outcome.reached > 0 && !recorded_elsewhere) {
                let event = Event::new(now.wall, EventKind::Cleanup, origin)
                    .with_context(describe(level, reason, &outcome))
                    .with_metadata(&json!({ OUTCOME_KEY: outcome }));
                tracked.keep(event, id, outbox);
            }
            true
        });
        match outcome.reached {
            0 => Err(failure.unwrap_or_else(|| "the cleanup reached nothing".to_owned())),
            _ => Ok(outcome),
        }
    }

    /// Runs the callbacks, the command and the job's own cleanup. Also says whether a recorder
    /// has logged it.
    fn carry_out(&self, level: CleanupLevel) -> (CleanupOutcome, bool) {
        let command = self
            .settings
            .on_cleanup
            .as_ref()
            .map(|command| hooks::run_cleanup(command, level, self.settings.pid));
        let (done, failed): (Vec<_>, Vec<_>) =
            self.callbacks.cleanup(level).into_iter().chain(command).partition(Result::is_ok);
        let errors = failed.into_iter().filter_map(Result::err).collect();
        let mut outcome = CleanupOutcome { reached: done.len(), freed: Vec::new(), errors };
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
        let patience = (3 * self.settings.interval + Duration::from_secs(2)).min(Duration::from_secs(10));
        self.wait_until(patience, |tracked| before.iter().all(|(id, _)| renewed(tracked, *id)));
        let tracked = self.tracked.lock();
        let freed = |&(id, before): &(SeriesId, Bytes)| {
            let series = Some(tracked.store.series(id)).filter(|_| renewed(&tracked, id))?;
            Some((series.origin.subject(), before.0 as i64 - held(series)?.0 as i64))
        };
        before.iter().filter_map(freed).collect()
    }
}

fn describe(level: CleanupLevel, reason: Reason, outcome: &CleanupOutcome) -> String {
    let why = match reason {
        Reason::Asked => "",
        Reason::OverLevel => " (over the cleanup level)",
        Reason::OverMaximum => " (over the maximum)",
    };
    format!("Performed {} memory cleanup{why}: {}", level.name(), outcome.summary())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the watchdog cleans up during three minutes, if each frees `freed`.
    fn cleanups(over_maximum: bool, freed: i64) -> Vec<u64> {
        let mut watchdog = Watchdog::default();
        let mut runs_at = |second: &u64| {
            let reason = watchdog.decide(Duration::from_secs(*second), true, over_maximum);
            reason.inspect(|_| watchdog.judge(Some(freed), Some(Bytes::gib(80)))).is_some()
        };
        (0..180).filter(&mut runs_at).collect()
    }

    #[test]
    fn over_the_level_it_cleans_every_30_s_and_rests_when_that_is_no_use() {
        assert_eq!(cleanups(false, 1 << 30), [0, 30, 60, 90, 120, 150]);
        assert_eq!(cleanups(false, 1 << 20), [0, 30, 60]);
    }

    #[test]
    fn over_the_maximum_it_cleans_at_every_check_without_rest() {
        assert_eq!(cleanups(true, 0), (0..180).step_by(5).collect::<Vec<_>>());
    }

    #[test]
    fn falling_below_the_level_ends_a_rest() {
        let mut watchdog = Watchdog { fruitless: FRUITLESS, ..Watchdog::default() };
        assert_eq!(watchdog.decide(Duration::from_secs(0), true, false), None);
        assert_eq!(watchdog.decide(Duration::from_secs(5), false, false), None);
        assert_eq!(watchdog.decide(Duration::from_secs(10), true, false), Some(Reason::OverLevel));
    }
}
