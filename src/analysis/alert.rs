//! Changes of alert state, with their wording and figures.

use super::latch::Latch;
use super::life::Life;
use super::pressure::Mark;
use super::watch::Watch;
use super::{Alerts, findings};
use crate::model::text::{percent, span};
use crate::model::{Alert, AlertKind, Health, Level, Levels, Now, Severity, Timestamp};
use crate::store::{Series, Store};

/// A forecast wavers, so it must be this many times the level away to be clearly beyond it.
const FORECAST_MARGIN: f64 = 1.5;

/// Adds the alerts that follow from what a review concluded.
pub fn review(
    series: &Series,
    watch: &mut Watch,
    life_before: Life,
    store: &Store,
    now: Now,
    alerts: &mut Alerts,
) {
    let mut raise = |kind, severity, time, message| {
        alerts.push((series.id, about(series, kind, severity, time, message)));
    };
    let is_back = |watch: &Watch| format!("{} is sending again", watch.subject(series));
    match (life_before, watch.life) {
        (Life::Vanished(_), Life::Vanished(_)) => {}
        (_, Life::Vanished(_)) => {
            raise(
                AlertKind::Died,
                Severity::Critical,
                watch.clock.wall(),
                findings::died::message(series, watch),
            );
        }
        (Life::Vanished(_), Life::Running | Life::Stopped) => {
            raise(AlertKind::Died, Severity::Info, watch.clock.wall(), is_back(watch));
        }
        _ => {}
    }
    let silent = watch.pulse.seen_alive && findings::silent::applies(series, watch, store);
    match (std::mem::replace(&mut watch.silent_alert, silent), silent) {
        (false, true) => {
            raise(AlertKind::Silent, Severity::Warning, now.wall, findings::silent::message(series, watch));
        }
        (true, false) if watch.life == Life::Running => {
            raise(AlertKind::Silent, Severity::Info, watch.clock.wall(), is_back(watch));
        }
        _ => {}
    }
    alerts.extend(time_to_oom(series, watch).map(|alert| (series.id, alert)));
}

fn time_to_oom(series: &Series, watch: &mut Watch) -> Option<Alert> {
    if watch.life != Life::Running {
        // Nothing got better, so nothing is announced.
        watch.leak_alert = Latch::Down;
        return None;
    }
    let (level, was_up) = (watch.levels.time_to_oom, watch.leak_alert.is_up());
    let left =
        watch.leak.as_ref().and_then(|leak| leak.forecast).map(|forecast| forecast.likely.as_secs_f64());
    let within = |margin: f64| left.is_some_and(|left| left < margin * level.as_secs_f64());
    watch.leak_alert.advance(within(1.0), !within(FORECAST_MARGIN), watch.clock.seconds());
    let subject = || watch.subject(series);
    let (severity, message) = match (was_up, watch.leak_alert.is_up(), &watch.leak) {
        (false, true, Some(leak)) => (Severity::Warning, findings::leak::message(series, watch, leak)),
        (true, false, None) => (Severity::Info, format!("{} has stopped growing", subject())),
        (true, false, _) if level.is_zero() => {
            (Severity::Info, format!("the forecast alert of {} is off", subject()))
        }
        (true, false, _) => (Severity::Info, format!("{} has over {} left again", subject(), span(level))),
        _ => return None,
    };
    Some(Alert {
        seconds_to_limit: left,
        ..about(series, AlertKind::Leak, severity, watch.clock.wall(), message)
    })
}

/// The alert for a series that has just become unreadable, or readable again.
pub fn collector(series: &Series, watch: &Watch, time: Timestamp) -> Alert {
    let subject = watch.subject(series);
    let (severity, message) = match (series.health, &series.error) {
        (Health::Unhealthy, Some(why)) => (Severity::Warning, format!("{subject} cannot be read: {why}")),
        (Health::Unhealthy, None) => (Severity::Warning, format!("{subject} cannot be read")),
        _ => (Severity::Info, format!("{subject} can be read again")),
    };
    about(series, AlertKind::Collector, severity, time, message)
}

/// The alert for a fragmentation state that has just changed.
pub fn fragmentation(series: &Series, watch: &Watch) -> Alert {
    let subject = watch.subject(series);
    let (severity, message) = match watch.cache.over_level() {
        Some((idle, value)) => (
            Severity::Warning,
            format!("{subject} is fragmented: {value:.2}, over the level of {}", idle.level(&watch.levels)),
        ),
        None => (Severity::Info, format!("{subject} is back under its fragmentation level")),
    };
    about(series, AlertKind::Fragmentation, severity, watch.clock.wall(), message)
}

/// An alert with the series' latest figures.
pub fn about(
    series: &Series,
    kind: AlertKind,
    severity: Severity,
    time: Timestamp,
    message: String,
) -> Alert {
    let origin = &series.origin;
    Alert {
        kind,
        severity,
        time,
        host: origin.host.clone(),
        job_id: origin.identity.job_id.clone(),
        rank: origin.identity.rank,
        device_id: origin.device.id,
        device: origin.device.label(),
        message,
        allocated_bytes: series.reading.allocated,
        reserved_bytes: series.reading.pool(),
        used_bytes: series.reading.used,
        limit_bytes: series.latest.and_then(|latest| latest.limit),
        percent: series.latest.and_then(|latest| latest.share()).map(|share| share * 100.0),
        seconds_to_limit: None,
        fragmentation: series.fragmentation().map(|fragmentation| fragmentation.value),
    }
}

/// The alert for a pressure state that went from `old` to `new` at `mark`.
pub fn pressure(
    series: &Series,
    (old, new): (Option<Severity>, Option<Severity>),
    mark: Mark,
    watch: &Watch,
) -> Alert {
    let (levels, time) = (&watch.levels, watch.clock.wall());
    let (verb, level) = match new {
        _ if new > old => ("passed", level_of(new, levels)),
        Some(_) => ("is back under", levels.critical),
        None => ("is back under", levels.warn),
    };
    let message = format!("{} {verb} {level}: {}", watch.subject(series), fullness(series, mark));
    let alert = about(series, AlertKind::Pressure, new.unwrap_or(Severity::Info), time, message);
    // The value may be a peak between two samples, or shortly before a level was moved.
    let (allocated_bytes, used_bytes) = match alert.allocated_bytes {
        Some(_) => (Some(mark.value), alert.used_bytes),
        None => (None, Some(mark.value)),
    };
    Alert { allocated_bytes, used_bytes, percent: mark.share().map(|share| share * 100.0), ..alert }
}

/// The level that a pressure state stands for.
pub fn level_of(state: Option<Severity>, levels: &Levels) -> Level {
    if state == Some(Severity::Critical) { levels.critical } else { levels.warn }
}

/// `64.1 GiB of 79.6 GiB allocated (81 %)`.
pub fn fullness(series: &Series, mark: Mark) -> String {
    let figure = pressing_name(series);
    match mark.limit {
        Some(limit) => format!("{} of {limit} {figure} ({})", mark.value, percent(mark.share())),
        None => format!("{} {figure}", mark.value),
    }
}

/// The name of the figure that alerts judge.
fn pressing_name(series: &Series) -> &'static str {
    if series.reading.allocated.is_some() && !series.origin.device.is_host() { "allocated" } else { "used" }
}
