//! Moments on the wall clock, the monotonic clock for ages, and typed durations.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::number::{NumberError, split_number};

/// Nanoseconds since the Unix epoch. Wall-clock times can tie or go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The present moment.
    #[must_use]
    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(0).plus(elapsed)
    }

    /// As the Python package converts float seconds: one multiplication, truncated.
    pub(crate) fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e9) as i64)
    }

    pub(crate) fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(duration)))
    }

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The time between two moments, in either order.
    pub(crate) fn distance_to(self, other: Self) -> Duration {
        Duration::from_nanos(self.0.abs_diff(other.0))
    }

    /// This moment in `zone`, laid out by a `strftime` pattern.
    pub(crate) fn format(self, zone: &TimeZone, pattern: &str) -> String {
        self.to_jiff().to_zoned_datetime(zone.clone()).strftime(pattern).to_string()
    }

    pub(crate) fn to_jiff(self) -> jiff::Timestamp {
        // Every i64 of nanoseconds lies within jiff's range.
        jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or(jiff::Timestamp::UNIX_EPOCH)
    }
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Both clocks at one instant. Code that judges time takes this, so that tests can step either.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For stamping and labelling.
    pub wall: Timestamp,
    /// For timers and ages: the time since an arbitrary start, which never steps.
    pub steady: Duration,
}

impl Now {
    /// Reads the system's clocks.
    pub fn read() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self { wall: Timestamp::now(), steady: START.elapsed() }
    }
}

const TIME_HINT: &str = "write seconds (0.5) or a time such as 500ms or 2m";

/// Why a text is not a length of time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0}; {TIME_HINT}")]
    Number(NumberError),
    #[error("`{0}` is not a time; {TIME_HINT}")]
    Unit(String),
    #[error("`{0}` is too long; {TIME_HINT}")]
    TooLong(String),
}

/// Reads seconds (`0.5`) or a time with units (`500ms`, `2m`, `1h 30m`, `7d`).
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    const LONGEST: f64 = 3650.0 * 86_400.0;
    let (number, rest) = split_number(text).map_err(DurationError::Number)?;
    let (unit, more) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
    let scale = match unit.trim().to_ascii_lowercase().as_str() {
        "" if more.is_empty() => 1.0,
        "ms" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return Err(DurationError::Unit(text.trim().to_owned())),
    };
    let too_long = || Err(DurationError::TooLong(text.trim().to_owned()));
    if text.len() > 64 {
        return too_long();
    }
    let remainder = if more.is_empty() { Duration::ZERO } else { parse_duration(more)? };
    if number * scale + remainder.as_secs_f64() > LONGEST {
        return too_long();
    }
    Ok(Duration::from_secs_f64(number * scale) + remainder)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn parts_add_up(hours in 0..9999_u64, minutes in 0..999_u64, ms in 0..999_u64, gap in " ?") {
            let read = parse_duration(&format!("{hours}{gap}h{gap}{minutes}min {ms}{gap}ms")).unwrap();
            let meant = Duration::from_millis((hours * 60 + minutes) * 60_000 + ms);
            prop_assert!(read.abs_diff(meant) < Duration::from_micros(1));
        }

        #[test]
        fn any_text_is_a_time_or_is_refused_with_a_hint(text in "([0-9.,-]{0,12} ?(ms|s|m|h|d|\\PC)? ?){0,12}") {
            prop_assert!(parse_duration(&text).err().is_none_or(|why| why.to_string().contains("write seconds")));
        }
    }

    #[test]
    fn durations_are_seconds_or_have_units() {
        for (text, ms) in
            [("0.5", 500), ("0,5", 500), ("500ms", 500), ("2 min", 120_000), ("1h 30m", 5_400_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "fast", "-1", "5 parsecs", "1 2", "99999999d", "3000d 3000d", "nan"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
