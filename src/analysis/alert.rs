//! The wording and figures of a change of alert state.

use super::pressure::Mark;
use crate::model::text::percent;
use crate::model::{Alert, AlertKind, Level, Levels, Severity, Timestamp};
use crate::store::Series;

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
    levels: &Levels,
    time: Timestamp,
) -> Alert {
    let (verb, level) = match new {
        _ if new > old => ("passed", level_of(new, levels)),
        Some(_) => ("is back under", levels.critical),
        None => ("is back under", levels.warn),
    };
    let message = format!("{} {verb} {level}: {}", series.origin.subject(), fullness(series, mark));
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
pub fn pressing_name(series: &Series) -> &'static str {
    if series.reading.allocated.is_some() && series.origin.device.id >= 0 { "allocated" } else { "used" }
}
