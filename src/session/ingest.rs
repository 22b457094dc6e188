//! How updates change what a session knows. No clock, thread or I/O.

use std::sync::Arc;
use std::time::Duration;

use super::alerts::RaisedBy;
use super::tracked::Tracked;
use crate::analysis::alert_about;
use crate::model::{
    Alert, AlertChange, AlertKind, Body, Event, EventKind, JobState, Levels, Now, Origin, SeriesId,
    SessionId, SessionSummary, Severity, Verdict,
};
use crate::source::Update;

const SKIPPED_EXAMPLES: usize = 100;
const OUTPUT_LINES: usize = 5000;
const LIVE_ALERTS: usize = 64;
/// The Python package repeats an alert on every tick. Within this time a repeat is routine.
const REPEAT: Duration = Duration::from_mins(1);
/// How long a run can take to report a card that the driver already shows as full.
const RUN_DELAY: Duration = Duration::from_secs(3);

/// What must be passed on after a change.
#[derive(Debug, Default)]
pub struct Outbox {
    /// Whether anything records; if not, events and sessions are not collected.
    pub recording: bool,
    pub events: Vec<Event>,
    pub sessions: Vec<SessionSummary>,
    pub alerts: Vec<(SessionId, Alert)>,
}

impl Tracked {
    /// Takes in one update of a source.
    pub(crate) fn apply(&mut self, update: Update, now: Now, outbox: &mut Outbox) {
        match update {
            Update::Events { events, live } => {
                if self.own_origin.is_none() {
                    self.open_own_session(&events, now, outbox);
                }
                let raised = self.alerts_raised;
                for event in events {
                    self.take(event, now, live, outbox);
                }
                // The verdict must not be `clear` beside a new alert until the next review.
                if live && self.alerts_raised > raised && self.assessment().verdict() == Verdict::Clear {
                    self.review(now, true, outbox);
                }
            }
            Update::Session(summary) => {
                if outbox.recording {
                    outbox.sessions.push(summary.clone());
                }
                self.store.note_session(summary);
            }
            Update::Writer(session, writer) => self.store.note_writer(&session, writer),
            Update::Processes(processes) => {
                self.processes = processes.into();
                self.store.processes = self.processes.clone();
            }
            Update::Status(status) => {
                let before = self.sources.insert(status.name.clone(), status);
                let was_loading = before
                    .is_some_and(|before| matches!(before.state, crate::model::SourceState::Loading { .. }));
                if was_loading && self.loading().is_none() {
                    self.review(now, false, outbox);
                }
            }
            Update::Skipped { count, examples } => {
                self.skipped_lines += count;
                self.skipped.extend(examples.into_iter().take(SKIPPED_EXAMPLES - self.skipped.len()));
            }
            Update::Warning { topic, text } => self.note(&topic, text),
            Update::Job(job) => self.job = Some(job),
            Update::Runs(runs) => {
                self.note_runs(runs);
                if self.loading().is_none() {
                    self.review(now, false, outbox);
                }
            }
            Update::Output(lines) => {
                self.output.extend(lines);
                self.output.drain(..self.output.len().saturating_sub(OUTPUT_LINES));
            }
            Update::Thresholds(thresholds) => self.thresholds = thresholds,
        }
    }

    /// Renews the findings, and says whether anything changed.
    pub(crate) fn review(&mut self, now: Now, live: bool, outbox: &mut Outbox) -> bool {
        self.ended = self.has_ended().then(|| self.ended.unwrap_or(now));
        let (now, mut alerts) = (self.ended.unwrap_or(now), Vec::new());
        let changed =
            self.analysis.review(&self.store, &self.thresholds, now, &mut alerts) || !alerts.is_empty();
        let changed = self.renew_jobs() || changed;
        let due = self.waiting_alerts.iter().take_while(|(until, ..)| *until <= now.steady).count();
        alerts.extend(self.waiting_alerts.drain(..due).map(|(_, series, alert)| (series, alert)));
        for (series, alert) in alerts {
            self.raise(series, alert, live, outbox);
        }
        changed || due > 0
    }

    pub(super) fn take(&mut self, event: Event, now: Now, live: bool, outbox: &mut Outbox) {
        let Some(recorded) = self.store.record(&event, now, live) else { return };
        let mut alerts = Vec::new();
        self.analysis.observe(&event, recorded, &self.store, &self.thresholds, &mut alerts);
        match &event.body {
            Body::Alert(change) => self.adopt(&event, change, recorded.series, live, outbox),
            _ => self.keep(event, recorded.series, outbox),
        }
        for (series, alert) in alerts {
            if live && alert.kind == AlertKind::Pressure && self.may_soon_be_covered(series) {
                self.waiting_alerts.push_back((now.steady + RUN_DELAY, series, alert));
            } else {
                self.raise(series, alert, live, outbox);
            }
        }
    }

    /// A cache or a pool fills a card for the driver, and the run's own figures may say otherwise.
    fn may_soon_be_covered(&self, id: SeriesId) -> bool {
        let series = self.store.series(id);
        let is_new = series.last_event.since(series.first_event) < RUN_DELAY;
        let has_live_run = self.job.as_ref().is_some_and(|job| job.state == JobState::Running);
        self.shows_runs && series.is_of_the_driver() && (is_new || has_live_run)
    }

    /// Logs and records an event. Those that the session derives come straight here, so that the
    /// store counts only what the sources gave.
    pub(super) fn keep(&mut self, event: Event, series: SeriesId, outbox: &mut Outbox) {
        let mut notable = !event.kind.is_routine() || event.severity.is_some();
        match (&event.body, &event.kind) {
            (Body::Alert(_), _) => {}
            (_, EventKind::Warning | EventKind::Critical) => {
                let previous = self.last_alerts.insert((series, event.kind.clone()), event.time);
                notable = previous.is_none_or(|previous| event.time.since(previous) > REPEAT);
            }
            (_, EventKind::Cleanup) => self.watchdog.note(&event),
            (Body::Notice { topic }, _) => {
                let topic = format!("notice {topic:.32}");
                self.note(&topic, event.context().map(str::to_owned));
                notable = event.context().is_some();
            }
            _ => {}
        }
        if outbox.recording {
            outbox.events.push(event.clone());
        }
        self.log.push(event, series, notable);
    }

    /// `start` takes the origin of the run's first event, so that it names a real device.
    fn open_own_session(&mut self, events: &[Event], now: Now, outbox: &mut Outbox) {
        let Some(summary) = self.summary.clone().filter(|_| self.running) else { return };
        let own = |event: &&Event| event.origin.session.name() == Some(&summary.session_id);
        let Some(first) = events.iter().filter(own).min_by_key(|event| event.origin.device.memory.pool())
        else {
            return;
        };
        let origin: Arc<Origin> = Arc::clone(&first.origin);
        let start = Event::start(summary.started_at, Arc::clone(&origin));
        self.own_origin = Some(Arc::clone(&origin));
        self.apply(Update::Session(summary), now, outbox);
        self.take(start, now, true, outbox);
        for event in std::mem::take(&mut self.early_phases) {
            self.take(Event { origin: Arc::clone(&origin), ..event }, now, true, outbox);
        }
    }

    /// Whether the user has left the series' levels to whoever recorded it.
    fn adopts_alerts(&self, series: SeriesId) -> bool {
        self.own_job().is_some()
            || *self.thresholds.of(&self.store.series(series).origin) == Levels::default()
    }

    /// Takes in an alert that a recorder raised.
    fn adopt(&mut self, event: &Event, change: &AlertChange, id: SeriesId, live: bool, outbox: &mut Outbox) {
        let by = RaisedBy::Recorder { is_adopted: self.adopts_alerts(id) };
        let handling = self.alert_states.change((id, change.kind), change.severity, by);
        if handling.log {
            self.keep(event.clone(), id, outbox);
        }
        if handling.announce {
            let message = event.context().unwrap_or_default().to_owned();
            let alert = alert_about(self.store.series(id), change.kind, change.severity, event.time, message);
            let forecast = self.analysis.outlook(id).forecast().filter(|_| change.kind == AlertKind::Leak);
            let seconds_to_limit = forecast.map(|forecast| forecast.likely.as_secs_f64());
            let alert = Alert { percent: change.percent.or(alert.percent), seconds_to_limit, ..alert };
            self.announce(id, alert, live, outbox);
        }
    }

    fn raise(&mut self, id: SeriesId, mut alert: Alert, live: bool, outbox: &mut Outbox) {
        let series = self.store.series(id);
        // A run's recorder is the authority on its figures. Its own silence it cannot tell of.
        let has_recorder = (self.follows || self.shows_runs) && series.origin.run.is_some();
        match alert.kind {
            AlertKind::Pressure if self.store.is_covered(series) => return,
            AlertKind::Pressure | AlertKind::Leak | AlertKind::Fragmentation
                if has_recorder && self.adopts_alerts(id) =>
            {
                return;
            }
            // A failure that clears after its session's stop has not been mended.
            AlertKind::Collector if alert.severity == Severity::Info && self.store.has_stopped(series) => {
                alert.message = format!("{} has ended, and is no longer waited for", series.origin.subject());
            }
            _ => {}
        }
        // These are events already.
        if matches!(alert.kind, AlertKind::Oom | AlertKind::Died | AlertKind::Collector) {
            return self.announce(id, alert, live, outbox);
        }
        let handling = self.alert_states.change((id, alert.kind), alert.severity, RaisedBy::ThisSession);
        if handling.log {
            let kind = match alert.severity {
                Severity::Info => EventKind::AlertCleared,
                Severity::Warning => EventKind::Warning,
                Severity::Critical => EventKind::Critical,
            };
            let change = AlertChange { kind: alert.kind, severity: alert.severity, percent: alert.percent };
            let event = Event::new(alert.time, kind, Arc::clone(&series.origin))
                .with_reading(series.reading)
                .with_context(alert.message.as_str())
                .with_body(Body::Alert(Arc::new(change)));
            self.keep(event, id, outbox);
        }
        if handling.announce {
            self.announce(id, alert, live, outbox);
        }
    }

    fn announce(&mut self, id: SeriesId, mut alert: Alert, live: bool, outbox: &mut Outbox) {
        let is_about_it = matches!(alert.kind, AlertKind::Leak | AlertKind::Oom | AlertKind::Pressure);
        if let Some(holder) = self.analysis.leak_holder(id).filter(|_| is_about_it) {
            (alert.holder, alert.site) =
                (holder.name.clone(), holder.kept.as_ref().map(|kept| kept.site.clone()));
        }
        self.alerts_raised += u64::from(alert.severity != Severity::Info);
        if live {
            self.live_alert_count += 1;
            self.live_alerts.drain(..self.live_alerts.len().saturating_sub(LIVE_ALERTS - 1));
            self.live_alerts.push_back(alert.clone());
            outbox.alerts.push((self.store.series(id).origin.session.clone(), alert));
        }
    }
}
