//! One host's bytes as updates: under the name that the user typed, on this machine's clock, and
//! as the same series from one connection to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::ConnectionError;
use super::note::Note;
use super::positions::{ReadPosition, ReadPositions};
use crate::format::decode::{Batch, LineStream};
use crate::model::{
    Bytes, Event, EventKind, Identity, Origin, Pool, SessionId, SessionSummary, SkippedLine, SourceState,
    SourceStatus, Timestamp,
};
use crate::source::Update;
use crate::source::remote::{Skew, lost, regained};

const LONGEST_LINE: Bytes = Bytes::mib(16);

pub struct Receiver {
    /// Stands for the sampling sessions of all connections. Its host is the name that was typed.
    session: SessionSummary,
    follows: bool,
    positions: Arc<Mutex<ReadPositions>>,
    skew: Skew,
    /// The sampled devices, and whether each has been without figures since a connection ended.
    devices: BTreeMap<(Pool, i32), (Arc<Origin>, bool)>,
    /// Once it has been, what a later connection calls history is news.
    has_been_live: bool,
    skipped: u64,
    link: ConnectionState,
}

/// What holds for one connection.
struct ConnectionState {
    number: u64,
    decoder: LineStream,
    unfinished: Vec<u8>,
    /// The machine's own name, and the id of its sampling session.
    hello: Option<(String, String)>,
    has_started: bool,
    in_history: bool,
    state: SourceState,
    /// For each origin: ours, and its index in [`ReadPositions`] if it is followed.
    routes: HashMap<Arc<Origin>, (Arc<Origin>, Option<usize>)>,
    marks: HashMap<usize, ReadPosition>,
    topics: BTreeSet<String>,
    skipped: u64,
}

impl ConnectionState {
    fn new(alias: &str, positions: &Mutex<ReadPositions>) -> Self {
        Self {
            number: positions.lock().next_connection(),
            decoder: LineStream::new(alias),
            unfinished: Vec::new(),
            hello: None,
            has_started: false,
            in_history: false,
            state: SourceState::Connecting,
            routes: HashMap::new(),
            marks: HashMap::new(),
            topics: BTreeSet::new(),
            skipped: 0,
        }
    }
}

impl Receiver {
    pub fn new(alias: &str, follows: bool, positions: Arc<Mutex<ReadPositions>>) -> Self {
        Self {
            session: SessionSummary::begin(
                alias,
                std::process::id().into(),
                Identity::default(),
                Timestamp::now(),
            ),
            follows,
            link: ConnectionState::new(alias, &positions),
            positions,
            skew: Skew::default(),
            devices: BTreeMap::new(),
            has_been_live: false,
            skipped: 0,
        }
    }

    pub fn alias(&self) -> &str {
        &self.session.host
    }

    /// Whether the login is over and our program has spoken.
    pub fn has_started(&self) -> bool {
        self.link.has_started
    }

    pub fn is_live(&self) -> bool {
        self.link.state == SourceState::Live
    }

    pub fn has_ended(&self) -> bool {
        self.link.state == SourceState::Ended
    }

    pub fn status(&self, state: SourceState) -> Update {
        let name = self.alias().to_owned();
        let state = match state {
            SourceState::Failed(why) => SourceState::Failed(format!("{name}: {why}")),
            SourceState::Waiting(what) => SourceState::Waiting(format!("{name}: {what}")),
            other => other,
        };
        Update::Status(SourceStatus { host: Some(name.clone()), name, state })
    }

    /// Takes the next bytes, which arrived at `now`. An error ends the connection.
    pub fn take(&mut self, bytes: &[u8], now: Timestamp) -> Result<Vec<Update>, ConnectionError> {
        let whole = memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        self.link.unfinished.extend(if whole == 0 { bytes } else { &bytes[..whole] });
        if self.link.unfinished.len() as u64 > LONGEST_LINE.0 {
            return Err(ConnectionError::LineTooLong(LONGEST_LINE));
        }
        let mut updates = Vec::new();
        if whole > 0 {
            let lines = std::mem::replace(&mut self.link.unfinished, bytes[whole..].to_vec());
            let (mut records, mut start) = (0, 0);
            for end in memchr::memchr_iter(b'\n', &lines).map(|newline| newline + 1) {
                // Anything else is a heartbeat, or what a login script prints.
                if lines[start] != b'{' {
                    self.take_records(&lines[records..start], &mut updates);
                    if let Some(note) = Note::read(&lines[start..end])? {
                        self.take_note(note, now, &mut updates);
                    }
                    records = end;
                }
                start = end;
            }
            self.take_records(&lines[records..], &mut updates);
        }
        Ok(updates)
    }

    /// Marks the host as failed and its devices as without figures, ready for the next connection.
    pub fn disconnect(&mut self, why: &str) -> Vec<Update> {
        let fresh = ConnectionState::new(self.alias(), &self.positions);
        let topics = std::mem::replace(&mut self.link, fresh).topics;
        let reason = format!("the connection to {} was lost: {why}", self.alias());
        let newly_lost = self.devices.values_mut().filter_map(|(origin, is_lost)| {
            (!std::mem::replace(is_lost, true)).then(|| lost(origin, Timestamp::now(), &reason))
        });
        let events = Update::Events { events: newly_lost.collect(), live: true };
        let ended = topics.into_iter().map(|topic| Update::Warning { topic, text: None });
        ended.chain([events, self.status(SourceState::Failed(why.to_owned()))]).collect()
    }

    fn take_note(&mut self, note: Note, now: Timestamp, updates: &mut Vec<Update>) {
        match note {
            Note::Hello { host, session_id, clock } => {
                self.skew.measure(clock, now);
                (self.link.hello, self.link.has_started) = (Some((host, session_id)), true);
                updates.push(self.skew.warning(self.alias()));
            }
            Note::History(in_history) => self.link.in_history = in_history,
            Note::Session(summary) if self.is_sampled(Some(&summary.session_id)) => {}
            Note::Session(summary) => {
                let (host, skew) = self.place(&summary.host);
                let (started_at, ended_at) =
                    (skew.apply(summary.started_at), summary.ended_at.map(|at| skew.apply(at)));
                updates.push(Update::Session(SessionSummary { started_at, ended_at, host, ..summary }));
            }
            Note::State(state) => self.enter(state, updates),
            Note::Warning { topic, text } => {
                let topic = format!("{}: {topic}", self.alias());
                self.link.topics.insert(topic.clone());
                updates.push(Update::Warning {
                    topic,
                    text: text.map(|text| format!("{}: {text}", self.alias())),
                });
            }
            Note::Skipped { count, mut examples } => {
                for example in &mut examples {
                    example.path = format!("{}:{}", self.alias(), example.path);
                }
                self.skip(count, examples, updates);
            }
        }
    }

    fn enter(&mut self, state: SourceState, updates: &mut Vec<Update>) {
        // While anything loads, no host's findings are renewed, so a return must not look like a load.
        let is_returning =
            self.has_been_live && matches!(state, SourceState::Connecting | SourceState::Loading { .. });
        self.has_been_live |= state == SourceState::Live;
        self.link.state = state.clone();
        updates.extend((!is_returning).then(|| self.status(state)));
    }

    /// Counts only the bad lines that no earlier connection did.
    fn skip(&mut self, count: u64, examples: Vec<SkippedLine>, updates: &mut Vec<Update>) {
        self.link.skipped = self.link.skipped.saturating_add(count);
        if self.link.skipped > self.skipped {
            updates.push(Update::Skipped { count: self.link.skipped - self.skipped, examples });
            self.skipped = self.link.skipped;
        }
    }

    fn take_records(&mut self, lines: &[u8], updates: &mut Vec<Update>) {
        if lines.is_empty() {
            return;
        }
        let Batch { events: decoded, skipped: count, examples, .. } = self.link.decoder.push(lines);
        if self.link.has_started {
            self.skip(count, examples, updates);
        }
        let (had_devices, is_plain) =
            (!self.devices.is_empty(), self.link.hello.is_none() && !decoded.is_empty());
        let mut events = Vec::with_capacity(decoded.len());
        for event in decoded {
            self.admit(event, &mut events);
        }
        if !had_devices && !self.devices.is_empty() {
            updates.push(Update::Session(self.session.clone()));
        }
        if !events.is_empty() {
            updates.push(Update::Events { events, live: !self.link.in_history || self.has_been_live });
        }
        // A key's forced command may be a plain `record --stdout`, which sends no notes.
        if is_plain && !std::mem::replace(&mut self.link.has_started, true) {
            self.enter(SourceState::Live, updates);
        }
    }

    fn admit(&mut self, event: Event, events: &mut Vec<Event>) {
        let (origin, series_index) = self.route(&event.origin);
        let time = if let Some(number) = series_index {
            let mark = self.link.marks.entry(number).or_default();
            mark.advance(event.time);
            let series_index = &mut self.positions.lock().series[number];
            if !series_index.is_new(self.link.number, *mark) {
                return;
            }
            series_index.skew.apply(event.time)
        } else {
            if matches!(event.kind, EventKind::Start | EventKind::Stop) {
                return;
            }
            let time = self.skew.apply(event.time);
            let before = self
                .devices
                .insert((origin.device.memory.pool(), origin.device.id), (Arc::clone(&origin), false));
            if before.is_some_and(|(_, was_lost)| was_lost) && event.kind != EventKind::CollectorDegraded {
                events.push(regained(&origin, time));
            }
            time
        };
        events.push(Event { time, origin, ..event });
    }

    fn route(&mut self, theirs: &Arc<Origin>) -> (Arc<Origin>, Option<usize>) {
        if let Some(route) = self.link.routes.get(theirs) {
            return route.clone();
        }
        let (mut ours, mut series_index) = ((**theirs).clone(), None);
        if self.is_sampled(theirs.session.name()) {
            (ours.session, ours.host) =
                (SessionId::Named(self.session.session_id.as_str().into()), self.alias().to_owned());
        } else {
            let ((host, skew), mut positions) = (self.place(&theirs.host), self.positions.lock());
            let number = *series_index.insert(positions.series_index(theirs, &host, skew));
            ours.host.clone_from(&positions.series[number].host);
        }
        self.link.routes.entry(Arc::clone(theirs)).or_insert((Arc::new(ours), series_index)).clone()
    }

    fn is_sampled(&self, session: Option<&str>) -> bool {
        self.link.hello.as_ref().map_or(!self.follows, |(_, own)| session == Some(own))
    }

    /// The name and clock for a followed record. One that a third machine wrote keeps its own.
    fn place(&self, host: &str) -> (String, Skew) {
        if host == "unknown" || self.link.hello.as_ref().is_some_and(|(own, _)| own == host) {
            (self.alias().to_owned(), self.skew)
        } else {
            (host.to_owned(), Skew::default())
        }
    }
}

#[cfg(test)]
mod tests;
