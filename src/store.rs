//! Bounded history that answers range queries in time proportional to the screen's width.

mod bounded;
mod history;
mod jobs;
mod log;
mod packed;
mod phases;
mod rise;
mod series;
mod succession;

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};

pub use history::{Column, Extent, Point};
pub use jobs::JobLog;
pub use log::{Cursor, EventBatch, EventLog, Logged};
pub use phases::PhaseTrack;
pub use series::{Current, Series};

use self::succession::Succession;
use crate::model::{
    Body, Bytes, Event, EventKind, Memory, Now, Origin, Pool, Process, RunId, SeriesId, SeriesKey, SessionId,
    SessionStatus, SessionSummary, Timestamp, Writer,
};

/// More series than this are refused: 8,192 ranks that restart a few times still fit.
pub const MAX_SERIES: usize = 65_536;
/// Event types past this many are counted together as `other`.
const MAX_EVENT_TYPES: usize = 256;
/// How much later than the driver's a run's records can be, since they come through its sink.
const RUN_DELAY: Duration = Duration::from_millis(2500);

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
    /// Whether it has a `start` event.
    pub started: bool,
    /// That of its job, from its `stop` event.
    pub exit_status: Option<i64>,
    pub writer: Writer,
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

/// A series within its session: host, pool, rank, index.
type SeriesSlot = (usize, String, Pool, u32, i32);

/// Every series and session seen so far.
#[derive(Debug)]
pub struct Store {
    /// The latest table of processes, for advice that names them.
    pub processes: Arc<[Process]>,
    pub jobs: JobLog,
    budget: Bytes,
    series: Vec<Series>,
    by_key: HashMap<SeriesSlot, SeriesId>,
    /// Origins by address. Each entry holds its origin, so that the address is not reused.
    by_origin: HashMap<usize, (Arc<Origin>, SeriesId)>,
    succession: Succession,
    /// The series of runs on each card, by host and index.
    on_cards: HashMap<(String, i32), Vec<SeriesId>>,
    /// The greatest world size in each run.
    world_sizes: HashMap<RunId, u32>,
    sessions: Vec<SessionLog>,
    by_session: HashMap<SessionId, usize>,
    event_types: Vec<(EventKind, u64)>,
    refused: u64,
}

impl Store {
    /// An empty store whose history stays within `budget`.
    pub fn new(budget: Bytes) -> Self {
        Self {
            processes: Arc::new([]),
            jobs: JobLog::default(),
            budget,
            series: Vec::new(),
            by_key: HashMap::new(),
            by_origin: HashMap::new(),
            succession: Succession::default(),
            on_cards: HashMap::new(),
            world_sizes: HashMap::new(),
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
            self.succession.note_start(series.lineage, series.first_event);
        }
        let session = &mut self.sessions[series.session];
        session.events += 1;
        session.span =
            Some(session.span.map_or((event.time, event.time), |(first, last)| {
                (first.min(event.time), last.max(event.time))
            }));
        if live && session.writer != Writer::Copied {
            session.writer = Writer::Unknown;
        }
        match &event.body {
            Body::Phase(mark) => session.phases.record(event.time, event.kind == EventKind::PhaseEnter, mark),
            // Records with no id can hold several runs, one after another.
            _ if event.kind == EventKind::Start => (session.started, session.stopped) = (true, false),
            Body::Stop { exit_status } => {
                session.stopped = true;
                session.exit_status = worst_status([session.exit_status, *exit_status]);
            }
            Body::SlurmJob(job) => event.origin.run.iter().for_each(|run| self.jobs.note(run, job)),
            _ => {}
        }
        Some(Recorded { series: id, point })
    }

    /// Takes in what a manifest says about a session.
    pub fn note_session(&mut self, summary: SessionSummary) {
        if self.sessions.len() < 2 * MAX_SERIES {
            let index = self.session_index(&SessionId::Named(summary.session_id.as_str().into()));
            let session = &mut self.sessions[index];
            (session.summary, session.writer) = (Some(summary), Writer::Unknown);
        }
    }

    /// Takes in what is known about the writer of a session that has been noted.
    pub fn note_writer(&mut self, session: &SessionId, writer: Writer) {
        if let Some(&index) = self.by_session.get(session) {
            self.sessions[index].writer = writer;
        }
    }

    /// How a recorded job ended. Of several, the first that failed. Earlier attempts do not count.
    pub fn exit_status(&self) -> Option<i64> {
        let counts = |series: &&Series| {
            self.jobs.of(&series.origin).is_none_or(|job| !self.jobs.is_earlier_attempt(job))
        };
        self.exit_status_of(self.series.iter().filter(counts))
    }

    pub fn exit_status_of<'a>(&self, series: impl Iterator<Item = &'a Series>) -> Option<i64> {
        worst_status(series.map(|series| self.session_of(series).exit_status))
    }

    /// What tells an origin's run from others. The recorders of one job share the job's name.
    pub fn run_name<'a>(&'a self, origin: &'a Origin) -> Option<&'a str> {
        self.jobs.name_of(origin).or(origin.run_name())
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
        self.by_key.get(&slot(*self.by_session.get(&origin.session)?, origin)).copied()
    }

    /// The series that no other has replaced.
    pub fn current(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.has_figures() && !self.is_past(series))
    }

    /// Whether another series has its place: a later session's, or for a launcher those of its ranks.
    pub fn is_past(&self, series: &Series) -> bool {
        self.is_replaced(series) || self.is_launcher(series) && self.has_stopped(series)
    }

    /// Whether a later session of the same job has taken its place, or it [`Self::is_covered`].
    pub fn is_replaced(&self, series: &Series) -> bool {
        self.succession.latest_start(series.lineage) > series.last_event || self.is_covered(series)
    }

    /// Whether it is the driver's view of a card for which a live run has a series of its own.
    pub fn is_covered(&self, series: &Series) -> bool {
        let origin = &series.origin;
        let is_live = |id: &SeriesId| {
            let other = self.series(*id);
            let is_recent =
                series.last_event.since(other.last_event) <= other.cadence().overdue() + RUN_DELAY;
            other.latest.is_some()
                && other.first_event <= series.last_event
                && is_recent
                && !self.has_stopped(other)
        };
        series.is_of_the_driver()
            && !self.on_cards.is_empty()
            && self
                .on_cards
                .get(&(origin.host.clone(), origin.device.id))
                .is_some_and(|runs| runs.iter().any(is_live))
    }

    /// Whether it is the process tree of a run's launcher, from before its ranks had series.
    pub fn is_launcher(&self, series: &Series) -> bool {
        series.origin.device.memory == Memory::Tree && self.is_beside_ranks(series)
    }

    /// Whether its run has ranks, and it is none of theirs.
    pub fn is_beside_ranks(&self, series: &Series) -> bool {
        let ranks = series.origin.run.as_ref().and_then(|run| self.world_sizes.get(run));
        ranks.is_some_and(|ranks| *ranks > series.origin.identity.world_size)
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
        session.stopped || session.status() == SessionStatus::Completed || session.writer == Writer::Copied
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
        let key = SeriesKey::of(origin);
        self.series.push(Series::new(id, session, self.succession.lineage(&key), Arc::clone(origin)));
        if let Some(run) = &key.run {
            let size = self.world_sizes.entry(run.clone()).or_default();
            *size = origin.identity.world_size.max(*size);
            if key.memory == Memory::Device {
                self.on_cards.entry((key.host.clone(), key.device)).or_default().push(id);
            }
        }
        self.by_key.insert(slot(session, origin), id);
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
                started: false,
                exit_status: None,
                writer: Writer::Unknown,
                phases,
            });
            self.sessions.len() - 1
        })
    }
}

fn worst_status(statuses: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    statuses.into_iter().flatten().min_by_key(|status| *status == 0)
}

/// Within a session, a record that lacks the run, the job id or a name is still of the same series.
fn slot(session: usize, origin: &Origin) -> SeriesSlot {
    (session, origin.host.clone(), origin.device.memory.pool(), origin.identity.rank, origin.device.id)
}

#[cfg(test)]
mod tests;
