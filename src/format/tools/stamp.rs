//! The time near the start of a line, in the ways that loggers and samplers write it.

use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;

use super::parser::Output;
use crate::model::Timestamp;

/// Launchers' prefixes come before it.
const WITHIN: usize = 120;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub year: Option<i16>,
    month: i8,
    day: i8,
    time: Time,
    offset: Option<Offset>,
}

fn number<T: std::str::FromStr>(digits: &str) -> Option<T> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

impl Stamp {
    pub fn find(line: &str) -> Option<Self> {
        let start = &line.as_bytes()[..line.len().min(WITHIN)];
        let is_clock = |at: &usize| {
            matches!(
                start.get(at.wrapping_sub(2)..at + 6),
                Some([
                    b'0'..=b'2',
                    b'0'..=b'9',
                    b':',
                    b'0'..=b'5',
                    b'0'..=b'9',
                    b':',
                    b'0'..=b'5',
                    b'0'..=b'9'
                ])
            )
        };
        let at = memchr::memchr_iter(b':', start).find(is_clock)? - 2;
        let (before, clock, rest) =
            (line[..at].strip_suffix([' ', 'T', '_', '-'])?.trim_end(), &line[at..at + 8], &line[at + 8..]);
        let fraction = rest
            .strip_prefix(['.', ','])
            .map_or("", |after| &after[..after.bytes().take_while(u8::is_ascii_digit).count()]);
        let after = &rest[fraction.len() + usize::from(!fraction.is_empty())..];
        let digits = &fraction[..fraction.len().min(9)];
        let nanos = number::<i32>(digits).unwrap_or(0) * 10_i32.pow(9 - digits.len() as u32);
        let time =
            Time::new(number(&clock[..2])?, number(&clock[3..5])?, number(&clock[6..])?, nanos).ok()?;
        let (year, month, day) = date(before, after)?;
        ((1..=12).contains(&month) && (1..=31).contains(&day)).then_some(Self {
            year,
            month,
            day,
            time,
            offset: offset(after),
        })
    }

    /// With no year, it is in `year`, or else in the twelve months before the file was written.
    pub fn time(self, year: Option<i16>, out: &Output) -> Option<Timestamp> {
        let in_year = |year| {
            let local =
                DateTime::from_parts(jiff::civil::Date::new(year, self.month, self.day).ok()?, self.time);
            let time =
                self.offset.map_or_else(|| out.zone.to_timestamp(local), |offset| offset.to_timestamp(local));
            Some(Timestamp(time.ok()?.as_nanosecond().try_into().ok()?))
        };
        if let Some(year) = self.year.or(year) {
            return in_year(year);
        }
        let latest = out.file.written.plus(std::time::Duration::from_hours(24));
        let year = out.zone.to_datetime(latest.to_jiff()).year();
        in_year(year).filter(|time| *time <= latest).or_else(|| in_year(year - 1))
    }
}

/// What ends `before`. `date` prints its year after the time.
fn date(before: &str, after: &str) -> Option<(Option<i16>, i8, i8)> {
    let word = before.trim_end_matches(|it: char| it.is_ascii_digit() || it == '-' || it == '/');
    let mut parts = before[word.len()..].trim_start_matches(['-', '/']).split(['-', '/']);
    match [parts.next()?, parts.next().unwrap_or(""), parts.next().unwrap_or("")] {
        [year, month, day] if year.len() == 4 && !day.is_empty() => {
            Some((number(year), number(month)?, number(day)?))
        }
        [month, day, year] if year.len() == 4 || year.is_empty() && !day.is_empty() => {
            Some((number(year), number(month)?, number(day)?))
        }
        [all, "", ""] if all.len() == 8 => Some((number(&all[..4]), number(&all[4..6])?, number(&all[6..])?)),
        // glog: a level, the month and the day.
        [both, "", ""] if (3..=4).contains(&both.len()) && word.ends_with(['I', 'W', 'E', 'F']) => {
            let (month, day) = both.split_at(both.len() - 2);
            Some((None, number(month)?, number(day)?))
        }
        [day, "", ""] => {
            let month = MONTHS.iter().position(|name| word.trim_end().ends_with(name))? + 1;
            let mut later = after.split([' ', ']']).filter(|word| !word.is_empty()).take(2);
            Some((
                later.find_map(|word| number(word).filter(|year| (1990..2200).contains(year))),
                month as i8,
                number(day)?,
            ))
        }
        _ => None,
    }
}

fn offset(after: &str) -> Option<Offset> {
    let sign = match after.bytes().next()? {
        b'Z' => return Some(Offset::UTC),
        b'+' => 1,
        b'-' => -1,
        _ => return after.starts_with(" UTC").then_some(Offset::UTC),
    };
    let minutes = after.get(3..)?.trim_start_matches(':').get(..2)?;
    Offset::from_seconds(sign * (number::<i32>(after.get(1..3)?)? * 3600 + number::<i32>(minutes)? * 60)).ok()
}

#[test]
fn the_usual_loggers_stamps_are_read_and_a_progress_bar_has_none() {
    let read =
        |line| Stamp::find(line).map(|it| format!("{:?} {} {} {}", it.year, it.month, it.day, it.time));
    for (line, wanted) in [
        ("2026/04/21 20:54:20.434, 0, 21", "Some(2026) 4 21 20:54:20.434"),
        ("[rank0]:[titan] 2026-05-22 18:16:12,415 - root", "Some(2026) 5 22 18:16:12.415"),
        ("[rank2]:[E404 23:52:16.843379768 Group.cpp:607]", "None 4 4 23:52:16.843379768"),
        ("ERROR 02-04 23:26:06 [executor.py:772]", "None 2 4 23:26:06"),
        ("12/31/2025 01:02:03 - INFO", "Some(2025) 12 31 01:02:03"),
        ("Sun Jan  5 17:24:38 CET 2026", "Some(2026) 1 5 17:24:38"),
        (" 20260105   17:24:38      0", "Some(2026) 1 5 17:24:38"),
    ] {
        assert_eq!(read(line).as_deref(), Some(wanted), "{line}");
    }
    assert_eq!(read(" 40%|████ | 4/10 [01:02:03<02:00:00]"), None);
}
