//! Wording that a leak shares, whether the samples or a census found it.

use std::time::Duration;

use crate::analysis::state::SeriesState;
use crate::model::Forecast;

/// A nearer time is given no figure.
const SECONDS: Duration = Duration::from_secs(10);

/// How a headline ends if the job has failed.
pub fn until_it_failed(state: &SeriesState) -> Option<&'static str> {
    if state.ended_in_oom() {
        return Some(" until it ran out of memory");
    }
    state.run_state.is_dead().then_some(" until it died")
}

/// `in about 4 min`.
pub fn when(left: Duration) -> String {
    if left < SECONDS { "within seconds".to_owned() } else { format!("in about {}", rough(left)) }
}

/// `in about 4 min (3 to 6)`. The range is in the unit of the forecast, and rounded outwards.
pub fn when_with_range(forecast: Forecast) -> String {
    let likely = when(forecast.likely);
    if forecast.likely < SECONDS {
        return likely;
    }
    let (unit, _) = unit_for(forecast.likely);
    let [earliest, latest] = [forecast.earliest, forecast.latest].map(|time| time.as_secs_f64() / unit);
    format!("{likely} ({} to {})", earliest.floor(), latest.ceil())
}

/// `4 min`.
pub fn rough(time: Duration) -> String {
    let (unit, name) = unit_for(time);
    format!("{:.0} {name}", time.as_secs_f64() / unit)
}

fn unit_for(time: Duration) -> (f64, &'static str) {
    match time.as_secs_f64() {
        ..100.0 => (1.0, "s"),
        ..6000.0 => (60.0, "min"),
        ..172_800.0 => (3600.0, "h"),
        _ => (86_400.0, "d"),
    }
}
