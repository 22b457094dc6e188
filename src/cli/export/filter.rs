//! Which events `export` keeps.

use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, value_parser};
use jiff::tz::TimeZone;

use crate::cli::UsageError;
use crate::model::{DurationError, Event, Timestamp, parse_duration};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Moment {
    At(Timestamp),
    AfterStart(Duration),
}

/// Every filter that is given must pass. Within one, any value may.
pub struct EventFilter {
    from: Option<Moment>,
    to: Option<Moment>,
    sessions: Vec<String>,
    ranks: Vec<u32>,
    devices: Vec<String>,
    types: Vec<String>,
    /// The time of the first event read.
    start: Option<Timestamp>,
}

impl EventFilter {
    pub fn arguments() -> impl Iterator<Item = Arg> {
        let time =
            |name: &'static str| Arg::new(name).long(name).value_name("TIME").value_parser(parse_moment);
        let list = |name: &'static str, value: &'static str| {
            Arg::new(name).long(name).value_name(value).value_delimiter(',').action(ArgAction::Append)
        };
        [
            time("from").help("Keep events from this time on: 2026-03-01T14:00, Unix seconds or nanoseconds, or +5m after the first event"),
            time("to").help("Keep events up to and at this time"),
            list("session", "ID,...").help("Keep these sessions; the start of an id is enough"),
            list("rank", "N,...").value_parser(value_parser!(u32)).help("Keep these ranks"),
            list("device", "N,...").allow_hyphen_values(true).help("Keep these devices, by index (-1 is the CPU) or by name, such as cuda:0"),
            list("event-type", "TYPE,...").help("Keep these event types, such as sample,warning"),
        ]
        .into_iter()
        .map(|argument| argument.help_heading("Filters"))
    }

    pub fn new(matches: &ArgMatches) -> Result<Self, UsageError> {
        fn all<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
            matches.get_many(name).into_iter().flatten().cloned().collect()
        }
        let [from, to] = ["from", "to"].map(|name| matches.get_one::<Moment>(name).copied());
        if from.zip(to).is_some_and(|(from, to)| {
            std::mem::discriminant(&from) == std::mem::discriminant(&to) && from > to
        }) {
            return Err(UsageError(
                "--from is later than --to, so nothing would be kept; swap them".to_owned(),
            ));
        }
        Ok(Self {
            from,
            to,
            sessions: all(matches, "session"),
            ranks: all(matches, "rank"),
            devices: all(matches, "device"),
            types: all(matches, "event-type"),
            start: None,
        })
    }

    pub fn passes(&mut self, event: &Event) -> bool {
        fn allows<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(matches)
        }
        let (origin, start) = (&event.origin, *self.start.get_or_insert(event.time));
        let time = |moment| match moment {
            Moment::At(time) => time,
            Moment::AfterStart(offset) => start.plus(offset),
        };
        self.from.is_none_or(|from| event.time >= time(from))
            && self.to.is_none_or(|to| event.time <= time(to))
            && allows(&self.sessions, |id| origin.session.name().is_some_and(|name| name.starts_with(id)))
            && allows(&self.ranks, |rank| *rank == origin.identity.rank)
            && allows(&self.devices, |device| {
                device
                    .parse()
                    .map_or_else(|_| *device == origin.device.label(), |id: i32| id == origin.device.id)
            })
            && allows(&self.types, |name| name.eq_ignore_ascii_case(event.kind.name()))
    }
}

const HINT: &str = "write a date and time such as 2026-03-01T14:00, Unix seconds or nanoseconds, or +5m";

#[derive(Debug, thiserror::Error)]
enum MomentError {
    #[error(transparent)]
    Offset(#[from] DurationError),
    #[error("the unit of this number is unclear; {HINT}")]
    UnclearUnit,
    #[error("{HINT}")]
    NotATime,
}

/// A time with no offset is local, as on the screen and in reports.
fn parse_moment(text: &str) -> Result<Moment, MomentError> {
    let text = text.trim();
    if let Some(offset) = text.strip_prefix('+') {
        return Ok(Moment::AfterStart(parse_duration(offset)?));
    }
    let nanoseconds = match (text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(seconds @ 100_000_000..9_000_000_000), _) => {
            return Ok(Moment::At(Timestamp(seconds * 1_000_000_000)));
        }
        (Ok(nanoseconds @ (0 | 100_000_000_000_000_000..)), _) => {
            return Ok(Moment::At(Timestamp(nanoseconds)));
        }
        (_, Ok(seconds @ 1e8..9e9)) => return Ok(Moment::At(Timestamp::from_seconds(seconds))),
        (_, Ok(_)) => return Err(MomentError::UnclearUnit),
        _ => text
            .parse::<jiff::Timestamp>()
            .or_else(|_| TimeZone::system().to_timestamp(text.parse()?))
            .map_err(|_| MomentError::NotATime)?
            .as_nanosecond(),
    };
    Ok(Moment::At(Timestamp(nanoseconds.clamp(i64::MIN.into(), i64::MAX.into()) as i64)))
}
