//! Everything that a session knows, as commands and the screen read it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::alerts::AlertStates;
use super::watchdog::Watchdog;
use crate::analysis::Analysis;
use crate::config::Settings;
use crate::model::text::count;
use crate::model::{
    Alert, Event, JobRow, JobView, Now, Origin, Process, RunId, RunSummary, SeriesId, SessionSummary,
    SkippedLine, SourceState, SourceStatus, Thresholds, Timestamp,
};
use crate::store::{EventLog, MAX_SERIES, Series, Store};

/// How a session's sink is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct SinkState {
    pub active: bool,
    /// A recording of this run has been switched off.
    pub failed: bool,
    /// It works again, but lacks events from while it was off.
    pub has_gap: bool,
    pub rollovers: u64,
    pub prunings: u64,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Tracked {
    pub running: bool,
    pub store: Store,
    pub log: EventLog,
    pub analysis: Analysis,
    pub thresholds: Thresholds,
    pub summary: Option<SessionSummary>,
    /// By name.
    pub sources: BTreeMap<String, SourceStatus>,
    pub processes: Arc<[Process]>,
    pub skipped_lines: u64,
    /// The first of them.
    pub skipped: Vec<SkippedLine>,
    pub watchdog: Watchdog,
    pub sink: SinkState,
    pub job: Option<JobView>,
    /// A row for each job that has an id, as of the last review.
    pub jobs: Vec<JobRow>,
    /// The last lines of the job's output.
    pub output: VecDeque<String>,
    /// How many alerts were raised, not counting those that cleared.
    pub alerts_raised: u64,
    /// The latest changes of alert state that happened while watching, and how many there were.
    pub live_alerts: VecDeque<Alert>,
    pub live_alert_count: u64,

    /// Runs that are known from their folders.
    pub(super) listed_runs: BTreeMap<Option<RunId>, RunSummary>,
    /// By topic.
    pub(super) notes: BTreeMap<String, String>,
    /// The origin of this run's own `start`, phases and `stop`, once its first event has come.
    pub(super) own_origin: Option<Arc<Origin>>,
    /// Phases that were opened before then.
    pub(super) early_phases: Vec<Event>,
    pub(super) phase_sequence: u64,
    /// Whether a source shows this host's runs, one of which may soon report a card itself.
    pub(super) shows_runs: bool,
    /// Whether its source is recordings that others write.
    pub(super) follows: bool,
    /// Whether no setting narrows it to some of a machine's cards.
    pub(super) wants_every_card: bool,
    pub(super) alert_states: AlertStates,
    /// Alerts from the driver's figures that wait for that, each until its time.
    pub(super) waiting_alerts: VecDeque<(Duration, SeriesId, Alert)>,
    /// When every source had ended. No silence is counted from then on.
    pub(super) ended: Option<Now>,
    /// When each series last had a warning or critical event.
    pub(super) last_alerts: HashMap<(SeriesId, crate::model::EventKind), Timestamp>,
}

impl Tracked {
    pub fn new(settings: &Settings) -> Self {
        Self {
            running: false,
            store: Store::new(settings.history),
            log: EventLog::new(settings.event_capacity),
            analysis: Analysis::new(!settings.follow.is_empty()),
            thresholds: settings.thresholds.clone(),
            summary: None,
            sources: BTreeMap::new(),
            processes: Arc::new([]),
            skipped_lines: 0,
            skipped: Vec::new(),
            watchdog: Watchdog::default(),
            sink: SinkState::default(),
            job: None,
            jobs: Vec::new(),
            listed_runs: BTreeMap::new(),
            output: VecDeque::new(),
            alerts_raised: 0,
            live_alerts: VecDeque::new(),
            live_alert_count: 0,
            notes: BTreeMap::new(),
            own_origin: None,
            early_phases: Vec::new(),
            phase_sequence: 0,
            shows_runs: false,
            follows: !settings.follow.is_empty(),
            wants_every_card: settings.follow.is_empty() && settings.devices.is_empty() && !settings.demo,
            alert_states: AlertStates::default(),
            waiting_alerts: VecDeque::new(),
            ended: None,
            last_alerts: HashMap::new(),
        }
    }

    /// Whether no source is still connecting or loading.
    pub fn is_settled(&self) -> bool {
        !self.states().any(|state| matches!(state, SourceState::Connecting | SourceState::Loading { .. }))
    }

    /// The run that the session was opened on. A machine's monitor has none, whatever runs it shows.
    pub fn own_job(&self) -> Option<&JobView> {
        self.job.as_ref().filter(|job| job.is_alone)
    }

    /// Whether a machine's monitor has this from a run that is over.
    pub fn is_of_an_ended_run(&self, origin: &Origin) -> bool {
        let has_ended = |id| self.store.has_stopped(self.store.series(id)) || self.analysis.is_dead(id);
        self.shows_runs
            && !self.follows
            && self.own_job().is_none()
            && origin.run.is_some()
            && self.store.find(origin).is_some_and(has_ended)
    }

    /// Whether every source has said that nothing more will come.
    pub fn has_ended(&self) -> bool {
        !self.sources.is_empty() && self.states().all(|state| *state == SourceState::Ended)
    }

    /// The bytes read so far and, if known, in all, while any source is loading.
    pub fn loading(&self) -> Option<(u64, Option<u64>)> {
        let progress = self.states().filter_map(|state| match state {
            SourceState::Loading { done, total } => Some((*done, *total)),
            _ => None,
        });
        progress.reduce(|a, b| (a.0 + b.0, a.1.zip(b.1).map(|(a, b)| a + b)))
    }

    /// What the user should know now, a sentence each. The texts are not cleaned.
    pub fn warnings(&self) -> Vec<String> {
        let failed = self.sources.values().filter_map(|source| match &source.state {
            SourceState::Failed(why) if why.contains(&source.name) => Some(why.clone()),
            SourceState::Failed(why) => Some(format!("{}: {why}", source.name)),
            _ => None,
        });
        let skipped = self
            .skipped
            .first()
            .map(|first| format!("{} skipped, first {first}", count(self.skipped_lines, "line")));
        let refused = Some(self.store.refused()).filter(|events| *events > 0).map(|events| {
            format!(
                "{} left out: the limit is {MAX_SERIES} series; open fewer ranks or sessions at once",
                count(events, "event")
            )
        });
        // A run's warning can come both from its recorder and from its recording.
        let mut seen = std::collections::HashSet::new();
        self.notes
            .values()
            .filter(|note| seen.insert(*note))
            .cloned()
            .chain(failed)
            .chain(skipped)
            .chain(refused)
            .chain(self.unused_levels())
            .collect()
    }

    /// Why the CPU is tracked, on a machine that simply has no accelerator. It is among the warnings.
    pub fn fallback(&self) -> Option<&str> {
        self.notes.get("fallback").map(String::as_str)
    }

    /// The current devices, without the limits watched beside them.
    pub fn fullest_first(&self) -> Vec<&Series> {
        let mut devices: Vec<_> =
            self.store.current().filter(|series| series.origin.device.memory.is_tracked()).collect();
        let fullness = |series: &Series| series.latest.map(|latest| (latest.share(), latest.pressing()));
        devices.sort_by(|a, b| fullness(b).partial_cmp(&fullness(a)).unwrap_or(std::cmp::Ordering::Equal));
        devices
    }

    pub(super) fn note(&mut self, topic: &str, text: Option<String>) {
        match text {
            Some(text) => self.notes.insert(topic.to_owned(), text),
            None => self.notes.remove(topic),
        };
    }

    fn states(&self) -> impl Iterator<Item = &SourceState> {
        self.sources.values().map(|source| &source.state)
    }
}
