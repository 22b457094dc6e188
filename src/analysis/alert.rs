//! Changes of alert state, with their wording and figures.

use super::findings;
use super::hysteresis::Hysteresis;
use super::pressure::{MemoryUse, fullness, level_of};
use super::run_state::RunState;
use super::state::SeriesState;
use crate::model::text::span;
use crate::model::{Alert, AlertKind, Health, Now, SeriesId, Severity, Timestamp};
use crate::store::{Series, Store};

/// Changes of alert state, in order.
pub type Alerts = Vec<(SeriesId, Alert)>;

/// A forecast wavers, so it must be this many times the level away to be clearly beyond it.
const FORECAST_MARGIN: f64 = 1.5;

/// Adds the alerts that follow from what a review concluded.
pub fn review(
    series: &Series,
    state: &mut SeriesState,
    run_state_before: RunState,
    store: &Store,
    now: Now,
    alerts: &mut Alerts,
) {
    let mut raise = |kind, severity, time, message| {
        alerts.push((series.id, about(series, kind, severity, time, message)));
    };
    let is_back = |state: &SeriesState| format!("{} is sending again", state.subject(series));
    match (run_state_before, state.run_state) {
        (RunState::Vanished(_), RunState::Vanished(_)) => {}
        (_, RunState::Vanished(_)) => {
            raise(
                AlertKind::Died,
                Severity::Critical,
                state.clock.wall(),
                findings::died::message(series, state),
            );
        }
        (RunState::Vanished(_), RunState::Running | RunState::Stopped) => {
            raise(AlertKind::Died, Severity::Info, state.clock.wall(), is_back(state));
        }
        _ => {}
    }
    let silent = state.activity.seen_alive && findings::silent::applies(series, state, store);
    match (std::mem::replace(&mut state.silent_alert, silent), silent) {
        (false, true) => {
            raise(AlertKind::Silent, Severity::Warning, now.wall, findings::silent::message(series, state));
        }
        (true, false) if state.run_state == RunState::Running => {
            raise(AlertKind::Silent, Severity::Info, state.clock.wall(), is_back(state));
        }
        _ => {}
    }
    if state.collector.clears(&state.clock, state.activity.stopped || series.latest.is_none()) {
        alerts.push((series.id, collector(series, state, state.clock.wall())));
    }
    alerts.extend(time_to_oom(series, state).map(|alert| (series.id, alert)));
}

fn time_to_oom(series: &Series, state: &mut SeriesState) -> Option<Alert> {
    if state.run_state != RunState::Running {
        // Nothing got better, so nothing is announced.
        state.leak_alert = Hysteresis::Down;
        return None;
    }
    let (level, was_up) = (state.levels.time_to_oom, state.leak_alert.is_up());
    let time_left = state.time_left();
    let left = time_left.map(|left| left.as_secs_f64());
    // A leak that censuses have proved need not be near its limit.
    let is_risk = !level.is_zero() && findings::leak::severity_with(time_left, true) > Severity::Info;
    let is_proved = is_risk && state.held_leak().is_some_and(|held| held.is_leak() && held.goes_on());
    let within = |margin: f64| is_proved || left.is_some_and(|left| left < margin * level.as_secs_f64());
    state.leak_alert.advance(within(1.0), !within(FORECAST_MARGIN), state.clock.seconds());
    let subject = || state.subject(series);
    let (severity, message) = match (was_up, state.leak_alert.is_up(), state.growth()) {
        (false, true, _) if state.held_leak().is_some() => {
            let held = state.held_leak()?;
            let facts = held.growth.holder.facts().into_iter().take(2);
            let facts: Vec<_> = facts.map(|fact| format!("{} {}", fact.label, fact.subject)).collect();
            let message = findings::held::message(series, state, held, time_left);
            (Severity::Warning, format!("{message}; {}", facts.join(", ")))
        }
        (false, true, Some(growth)) if state.leak.is_none() => {
            (Severity::Warning, findings::filling::message(series, state, growth))
        }
        (false, true, Some(leak)) => (Severity::Warning, findings::leak::message(series, state, leak)),
        (true, false, None) => (Severity::Info, format!("{} has stopped growing", subject())),
        (true, false, _) if level.is_zero() => {
            (Severity::Info, format!("the forecast alert of {} is off", subject()))
        }
        (true, false, _) => (Severity::Info, format!("{} has over {} left again", subject(), span(level))),
        _ => return None,
    };
    Some(Alert {
        seconds_to_limit: left,
        ..about(series, AlertKind::Leak, severity, state.clock.wall(), message)
    })
}

/// The alert for a series that has just become unreadable, or readable again.
pub fn collector(series: &Series, state: &SeriesState, time: Timestamp) -> Alert {
    let subject = state.subject(series);
    let (severity, message) = match (series.health, &series.error) {
        (Health::Unhealthy, Some(why)) => (Severity::Warning, format!("{subject} cannot be read: {why}")),
        (Health::Unhealthy, None) => (Severity::Warning, format!("{subject} cannot be read")),
        _ => (Severity::Info, format!("{subject} can be read again")),
    };
    about(series, AlertKind::Collector, severity, time, message)
}

/// The alert for a fragmentation state that has just changed.
pub fn fragmentation(series: &Series, state: &SeriesState) -> Alert {
    let subject = state.subject(series);
    let (severity, message) = match state.cache.over_level() {
        Some((idle, value)) => (
            Severity::Warning,
            format!("{subject} is fragmented: {value:.2}, over the level of {}", idle.level(&state.levels)),
        ),
        None => (Severity::Info, format!("{subject} is back under its fragmentation level")),
    };
    about(series, AlertKind::Fragmentation, severity, state.clock.wall(), message)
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
        holder: None,
        site: None,
    }
}

/// The alert for a pressure state that went from `old` to `new` at `usage`.
pub fn pressure(
    series: &Series,
    (old, new): (Option<Severity>, Option<Severity>),
    usage: MemoryUse,
    state: &SeriesState,
) -> Alert {
    let (levels, time) = (&state.levels, state.clock.wall());
    let (verb, level) = match new {
        _ if new > old => ("passed", level_of(new, levels)),
        Some(_) => ("is back under", levels.critical),
        None => ("is back under", levels.warn),
    };
    let message = format!("{} {verb} {level}: {}", state.subject(series), fullness(series, usage));
    let alert = about(series, AlertKind::Pressure, new.unwrap_or(Severity::Info), time, message);
    // The value may be a peak between two samples, or shortly before a level was moved.
    let (allocated_bytes, used_bytes) = match alert.allocated_bytes {
        Some(_) => (
            Some(series.extras.set_aside.map_or(usage.value, |part| usage.value.saturating_sub(part))),
            alert.used_bytes,
        ),
        None => (None, Some(usage.value)),
    };
    Alert { allocated_bytes, used_bytes, percent: usage.share().map(|share| share * 100.0), ..alert }
}
