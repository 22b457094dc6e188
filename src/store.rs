//! Bounded history that answers range queries in time proportional to the screen's width.

mod history;
mod log;
mod phases;
mod series;

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};

pub use history::{Column, Extent, Point};
pub use log::{Cursor, EventBatch, EventLog, Logged};
pub use phases::PhaseTrack;
pub use series::{Current, Series};

use crate::model::{
    Bytes, Event, EventKind, Now, Origin, Pool, SeriesId, SessionId, SessionStatus, SessionSummary, Timestamp,
};

/// More series than this are refused: 8,192 ranks that restart a few times still fit.
pub const MAX_SERIES: usize = 65_536;
/// Event types past this many are counted together as `other`.
const MAX_EVENT_TYPES: usize = 256;

/// What is known about one session.
#[derive(Debug)]
pub struct SessionLog {
    pub id: SessionId,
    /// What a manifest or the session's own tracker says.
    pub summary: Option<SessionSummary>,
    pub events: u64,
    /// The least and greatest event time.
    pub span: Option<(Timestamp, Timestamp)>,
    /// Whether it has a `stop` event, and no `start` after that.
    pub stopped: bool,
    pub phases: PhaseTrack,
}

impl SessionLog {
    /// The manifest's status; without one, whether it stopped.
    pub fn status(&self) -> SessionStatus {
        match &self.summary {
            Some(summary) => summary.status,
            None if self.stopped => SessionStatus::Completed,
            None => SessionStatus::Incomplete,
        }
    }
}

/// What recording one event did.
#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    pub series: SeriesId,
    /// The point that it added to the chart. Only one of a tick's several records adds one.
    pub point: Option<Point>,
}

/// A device, whichever session saw it: host, pool, rank, index.
type Place = (String, Pool, u32, i32);

/// Every series and session seen so far.
#[derive(Debug)]
pub struct Store {
    budget: Bytes,
    series: Vec<Series>,
    by_key: HashMap<(usize, Place), SeriesId>,
    /// Origins by address. Each entry holds its origin, so that the address is not reused.
    by_origin: HashMap<usize, (Arc<Origin>, SeriesId)>,
    by_place: HashMap<Place, usize>,
    /// For each place, when the latest of its series that have figures began.
    latest_starts: Vec<Timestamp>,
    sessions: Vec<SessionLog>,
    by_session: HashMap<SessionId, usize>,
    event_types: Vec<(EventKind, u64)>,
    refused: u64,
}

impl Store {
    /// An empty store whose history stays within `budget`.
    pub fn new(budget: Bytes) -> Self {
        Self {
            budget,
            series: Vec::new(),
            by_key: HashMap::new(),
            by_origin: HashMap::new(),
            by_place: HashMap::new(),
            latest_starts: Vec::new(),
            sessions: Vec::new(),
            by_session: HashMap::new(),
            event_types: Vec::new(),
            refused: 0,
        }
    }

    /// Takes in one event; `live` says that it was written just now, not read from history.
    /// Gives `None` if it would be one series too many.
    pub fn record(&mut self, event: &Event, now: Now, live: bool) -> Option<Recorded> {
        let Some(id) = self.find_or_add(&event.origin) else {
            self.refused += 1;
            return None;
        };
        self.count(&event.kind);
        let series = &mut self.series[id.0];
        let point = series.record(event, now, live);
        if series.has_figures() {
            let latest = &mut self.latest_starts[series.place];
            *latest = series.first_event.max(*latest);
        }
        let session = &mut self.sessions[series.session];
        session.events += 1;
        session.span =
            Some(session.span.map_or((event.time, event.time), |(first, last)| {
                (first.min(event.time), last.max(event.time))
            }));
        // Records with no id can hold several runs, one after another.
        session.stopped = event.kind == EventKind::Stop || session.stopped && event.kind != EventKind::Start;
        if let Some(mark) = &event.phase {
            session.phases.record(event.time, event.kind == EventKind::PhaseEnter, mark);
        }
        Some(Recorded { series: id, point })
    }

    /// Takes in what a manifest says about a session.
    pub fn note_session(&mut self, summary: SessionSummary) {
        if self.sessions.len() < 2 * MAX_SERIES {
            let index = self.session_index(&SessionId::Named(summary.session_id.as_str().into()));
            self.sessions[index].summary = Some(summary);
        }
    }

    /// Every series, in the order of their ids.
    pub fn all(&self) -> &[Series] {
        &self.series
    }

    pub fn series(&self, id: SeriesId) -> &Series {
        &self.series[id.0]
    }

    /// The series that an event with this origin went to.
    pub fn find(&self, origin: &Origin) -> Option<SeriesId> {
        self.by_key.get(&(*self.by_session.get(&origin.session)?, place(origin))).copied()
    }

    /// The series that no later session of the same device has replaced.
    pub fn current(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.has_figures() && !self.is_replaced(series))
    }

    /// Whether another session of the same device began after this one's last event.
    pub fn is_replaced(&self, series: &Series) -> bool {
        self.latest_starts[series.place] > series.last_event
    }

    /// Every session, in the order in which they became known.
    pub fn sessions(&self) -> &[SessionLog] {
        &self.sessions
    }

    pub fn session_of(&self, series: &Series) -> &SessionLog {
        &self.sessions[series.session]
    }

    /// Whether the series' session said that it stopped, so that silence is expected.
    pub fn has_stopped(&self, series: &Series) -> bool {
        let session = self.session_of(series);
        session.stopped || session.status() == SessionStatus::Completed
    }

    /// How many events of each type were recorded.
    pub fn event_types(&self) -> &[(EventKind, u64)] {
        &self.event_types
    }

    pub fn events(&self) -> u64 {
        self.event_types.iter().map(|(_, count)| count).sum()
    }

    /// How many events were left out because of [`MAX_SERIES`].
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// The least and greatest event time.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        self.sessions.iter().filter_map(|session| session.span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The time from the first event to the last.
    pub fn duration(&self) -> Duration {
        self.span().map_or(Duration::ZERO, |(first, last)| last.since(first))
    }

    /// The memory that history holds now.
    #[cfg(any(test, feature = "internals"))]
    pub fn footprint(&self) -> Bytes {
        let series = self.series.iter().map(|series| series.history.footprint());
        let phases = self.sessions.iter().map(|session| session.phases.footprint());
        Bytes(series.chain(phases).sum::<usize>() as u64)
    }

    fn count(&mut self, kind: &EventKind) {
        match self.event_types.iter().position(|(known, _)| known == kind) {
            Some(index) => self.event_types[index].1 += 1,
            None if self.event_types.len() < MAX_EVENT_TYPES || kind.name() == "other" => {
                self.event_types.push((kind.clone(), 1));
            }
            None => self.count(&EventKind::from_name("other")),
        }
    }

    fn find_or_add(&mut self, origin: &Arc<Origin>) -> Option<SeriesId> {
        let address = Arc::as_ptr(origin) as usize;
        if let Some((_, id)) = self.by_origin.get(&address) {
            return Some(*id);
        }
        let id = self.find(origin).or_else(|| self.add(origin))?;
        if self.by_origin.len() > 4 * self.series.len() + 64 {
            self.by_origin.clear();
        }
        self.by_origin.insert(address, (Arc::clone(origin), id));
        Some(id)
    }

    fn add(&mut self, origin: &Arc<Origin>) -> Option<SeriesId> {
        if self.series.len() >= MAX_SERIES {
            return None;
        }
        let id = SeriesId(self.series.len());
        let session = self.session_index(&origin.session);
        self.by_key.insert((session, place(origin)), id);
        let place = *self.by_place.entry(place(origin)).or_insert_with(|| {
            self.latest_starts.push(Timestamp(i64::MIN));
            self.latest_starts.len() - 1
        });
        self.series.push(Series::new(id, session, place, Arc::clone(origin)));
        self.share_budget();
        Some(id)
    }

    /// Divides the budget by the next power of two, so that adding a series seldom thins the rest.
    fn share_budget(&mut self) {
        let count = self.series.len();
        let share = self.budget.0 as usize / count.next_power_of_two();
        let changed = if (count - 1).is_power_of_two() { 0 } else { count - 1 };
        for series in &mut self.series[changed..] {
            series.history.set_budget(share - share / 8);
            self.sessions[series.session].phases.set_budget(share / 8);
        }
    }

    fn session_index(&mut self, id: &SessionId) -> usize {
        *self.by_session.entry(id.clone()).or_insert_with(|| {
            let phases = PhaseTrack::default();
            self.sessions.push(SessionLog {
                id: id.clone(),
                summary: None,
                events: 0,
                span: None,
                stopped: false,
                phases,
            });
            self.sessions.len() - 1
        })
    }
}

fn place(origin: &Origin) -> Place {
    (origin.host.clone(), origin.device.pool, origin.identity.rank, origin.device.id)
}

/// Appends to a queue that never allocates room for more than `capacity` items.
/// Says whether the oldest item had to go.
fn push_bounded<T>(queue: &mut std::collections::VecDeque<T>, item: T, capacity: usize) -> bool {
    let full = queue.len() >= capacity.max(1);
    if full {
        queue.pop_front();
    } else if queue.len() == queue.capacity() {
        queue.reserve_exact((queue.len() / 2).max(4).min(capacity.max(1) - queue.len()));
    }
    queue.push_back(item);
    full
}

#[cfg(test)]
mod tests;
