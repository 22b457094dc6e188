//! What the records leave out. Any of it turns a verdict of `clear` into `unknown`.

use super::clock::duration;
use super::run_state::Delay;
use super::state::SeriesState;
use crate::model::Health;
use crate::model::text::{grouped, span};
use crate::store::{Series, Store};

/// Why a risk could be hidden in a series, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unseen {
    Unreadable,
    /// Its collector keeps failing, or left a long gap in a recording.
    Outages,
    NoStop,
    Overdue,
    /// Its writer says that it lost records.
    Incomplete,
    NoStart,
}

impl Unseen {
    pub fn of(series: &Series, state: &SeriesState, store: &Store) -> Option<Self> {
        let (activity, collector) = (state.activity, &state.collector);
        let is_tracked = series.origin.device.memory.is_tracked();
        let (jobs, origin) = (&store.jobs, &series.origin);
        if jobs.of(origin).is_some_and(|job| jobs.is_earlier_attempt(job)) {
            return None;
        }
        let is_awaited = is_tracked
            && activity.owes_stop
            && !activity.stopped
            && !state.run_state.is_dead()
            && !jobs.explains_end(origin, series.last_event);
        let had_long_gap = state.is_recording && duration(collector.seconds_lost) > series.cadence().ended();
        let unseen = match activity.delay {
            _ if series.health == Health::Unhealthy => Self::Unreadable,
            _ if collector.is_alerting || had_long_gap => Self::Outages,
            Delay::Long if is_awaited => Self::NoStop,
            Delay::Overdue if is_awaited => Self::Overdue,
            _ if is_tracked && activity.is_incomplete => Self::Incomplete,
            _ if is_tracked && state.is_recording && activity.lacks_start => Self::NoStart,
            _ => return None,
        };
        (series.has_figures() && !store.is_replaced(series)).then_some(unseen)
    }

    /// One sentence for `series` and so many `others` like it.
    pub fn describe(self, series: &Series, state: &SeriesState, others: usize) -> String {
        let more = if others > 0 { format!(" (and {} more)", grouped(others as u64)) } else { String::new() };
        let subject = state.subject(series) + &more;
        match self {
            Self::Unreadable => {
                let why = series.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                format!("{subject} cannot be read{why}")
            }
            Self::Outages => {
                format!("{subject} could not be read for {}", span(duration(state.collector.seconds_lost)))
            }
            Self::NoStop => format!("the records of {subject} end with no stop"),
            Self::Overdue => format!("the samples of {subject} are overdue"),
            Self::Incomplete => format!("the recording of {subject} is incomplete"),
            Self::NoStart => format!("the start of the run is missing for {subject}"),
        }
    }
}
