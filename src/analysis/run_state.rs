//! Whether a series is still going.

use std::time::Duration;

use crate::model::{Levels, Now, SessionStatus, Writer};
use crate::store::{Series, Store};

/// How long a series has been without news.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Delay {
    #[default]
    None,
    /// Longer than buffering explains.
    Overdue,
    /// Longer than the silence level too, or for good.
    Long,
}

/// What time and manifests say about a series, which no event announces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, compared as one")]
pub struct Activity {
    pub delay: Delay,
    pub stopped: bool,
    pub manifest_says_running: bool,
    /// It was sending at some time while we watched.
    pub seen_alive: bool,
    /// Nothing more will be written, which no waiting was needed to tell.
    pub writer_is_gone: bool,
    /// It is a session that should end with a stop, and not a file of samples alone.
    pub owes_stop: bool,
    pub is_incomplete: bool,
    /// Its manifest says that it began well before its first record.
    pub lacks_start: bool,
}

impl Activity {
    pub fn take(self, series: &Series, levels: &Levels, store: &Store, now: Now) -> Self {
        let (age, cadence, session) = (series.age(now), series.cadence(), store.session_of(series));
        let status = session.summary.as_ref().map(|summary| summary.status);
        let is_overdue = age.is_some_and(|age| age > cadence.overdue());
        let writer_is_gone = match session.writer {
            _ if store.jobs.is_over(&series.origin) => true,
            Writer::Alive => false,
            Writer::Gone => true,
            // The age of a record from the future says nothing.
            Writer::ProbablyGone => is_overdue || series.last_event.since(now.wall) > cadence.overdue(),
            Writer::Unknown | Writer::Copied => {
                status == Some(SessionStatus::Interrupted)
                    || series.age_on_arrival() > long_over(series, levels)
            }
        };
        let delay = match age {
            Some(age) if writer_is_gone || age > silence(series, levels) => Delay::Long,
            _ if is_overdue => Delay::Overdue,
            _ => Delay::None,
        };
        let came_live = age.is_some() && series.age_on_arrival().is_zero();
        // A diagnose bundle is whole, though its session may begin before its samples.
        let is_whole_copy = session.writer == Writer::Copied && status == Some(SessionStatus::Completed);
        let missing = session.summary.as_ref().zip(session.span).filter(|_| !is_whole_copy);
        let missing = missing.map(|(summary, (first, _))| first.since(summary.started_at));
        Self {
            delay,
            stopped: store.has_stopped(series),
            manifest_says_running: status == Some(SessionStatus::Running),
            seen_alive: self.seen_alive || age.is_some() && delay < Delay::Long,
            writer_is_gone,
            owes_stop: session.started || status.is_some() || came_live,
            is_incomplete: status == Some(SessionStatus::Incomplete),
            lacks_start: !session.started && missing > Some(cadence.overdue()),
        }
    }
}

/// How long a series must send nothing to be silent.
pub fn silence(series: &Series, levels: &Levels) -> Duration {
    let level = if levels.silence.is_zero() { Levels::default().silence } else { levels.silence };
    level.max(series.cadence().overdue())
}

/// A recording that is this old when it is opened has ended. Waiting out the silence level would give
/// one verdict now and another in a minute. A user who has raised that level expects long pauses.
fn long_over(series: &Series, levels: &Levels) -> Duration {
    if levels.silence > Levels::default().silence {
        silence(series, levels)
    } else {
        series.cadence().ended()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RunState {
    #[default]
    Running,
    /// Its records broke off a while ago, or a later session took its place.
    BrokeOff,
    Stopped,
    /// It ended in a fatal OOM or a death that it recorded.
    Crashed,
    /// It left no word, while a peer went on for this many seconds.
    Vanished(f64),
}

impl RunState {
    /// What the series' own records say.
    pub fn of(series: &Series, activity: Activity, has_crashed: bool, store: &Store) -> Self {
        match activity {
            _ if has_crashed => Self::Crashed,
            Activity { stopped: true, .. } => Self::Stopped,
            Activity { delay: Delay::Long, .. } => Self::BrokeOff,
            _ if store.is_replaced(series) => Self::BrokeOff,
            _ => Self::Running,
        }
    }

    pub fn is_dead(self) -> bool {
        matches!(self, Self::Crashed | Self::Vanished(_))
    }
}
