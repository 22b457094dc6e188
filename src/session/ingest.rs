//! How updates change what a session knows. No clock, thread or I/O.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::Tracked;
use crate::model::{
    Alert, AlertKind, Event, EventKind, Now, Origin, SeriesId, SessionId, SessionSummary, Severity,
};
use crate::source::Update;

const SKIPPED_EXAMPLES: usize = 100;
const OUTPUT_LINES: usize = 5000;
const LIVE_ALERTS: usize = 64;
/// The Python package repeats an alert on every tick. Within this time a repeat is routine.
const REPEAT: Duration = Duration::from_mins(1);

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
                for event in events {
                    self.take(event, now, live, outbox);
                }
            }
            Update::Session(summary) => {
                if outbox.recording {
                    outbox.sessions.push(summary.clone());
                }
                self.store.note_session(summary);
            }
            Update::Processes(processes) => self.processes = processes.into(),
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
            self.analyst.review(&self.store, &self.thresholds, now, &mut alerts) || !alerts.is_empty();
        for (series, alert) in alerts {
            self.raise(series, alert, live, outbox);
        }
        changed
    }

    pub(super) fn take(&mut self, event: Event, now: Now, live: bool, outbox: &mut Outbox) {
        let Some(recorded) = self.store.record(&event, now, live) else { return };
        let mut alerts = Vec::new();
        self.analyst.observe(&event, recorded, &self.store, &self.thresholds, &mut alerts);
        self.keep(event, recorded.series, outbox);
        for (series, alert) in alerts {
            self.raise(series, alert, live, outbox);
        }
    }

    /// Logs and records an event. Those that the session derives come straight here, so that the
    /// store counts only what the sources gave.
    pub(super) fn keep(&mut self, event: Event, series: SeriesId, outbox: &mut Outbox) {
        let mut notable = !event.kind.is_routine() || event.severity.is_some();
        match event.kind {
            EventKind::Warning | EventKind::Critical | EventKind::AlertCleared if is_our_alert(&event) => {
                // Following our own recording, we have just raised this same alert again.
                let mut latest = self.log.notable().iter().rev().take(4);
                if latest.any(|seen| {
                    seen.series == series
                        && seen.event.time == event.time
                        && seen.event.context == event.context
                }) {
                    return;
                }
            }
            EventKind::Warning | EventKind::Critical => {
                let previous = self.last_alerts.insert((series, event.kind.clone()), event.time);
                notable = previous.is_none_or(|previous| event.time.since(previous) > REPEAT);
            }
            EventKind::Cleanup => self.watchdog.note(&event),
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
        let Some(first) = events.iter().filter(own).min_by_key(|event| event.origin.device.pool) else {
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

    fn raise(&mut self, id: SeriesId, mut alert: Alert, live: bool, outbox: &mut Outbox) {
        let series = self.store.series(id);
        // A failure that clears after its session's stop has not been mended.
        if (alert.kind, alert.severity) == (AlertKind::Collector, Severity::Info)
            && self.store.has_stopped(series)
        {
            alert.message = format!("{} has ended, and is no longer waited for", series.origin.subject());
        }
        self.alerts_raised += u64::from(alert.severity != Severity::Info);
        // These are events already.
        if !matches!(alert.kind, AlertKind::Oom | AlertKind::Died | AlertKind::Collector) {
            let kind = match alert.severity {
                Severity::Info => EventKind::AlertCleared,
                Severity::Warning => EventKind::Warning,
                Severity::Critical => EventKind::Critical,
            };
            let metadata = json!({ ALERT_KEY: alert.kind, "usage_percent": alert.percent });
            let event = Event::new(alert.time, kind, Arc::clone(&series.origin))
                .with_reading(series.reading)
                .with_context(alert.message.as_str())
                .with_metadata(&metadata);
            self.keep(event, id, outbox);
        }
        if live {
            self.live_alert_count += 1;
            self.live_alerts.drain(..self.live_alerts.len().saturating_sub(LIVE_ALERTS - 1));
            self.live_alerts.push_back(alert.clone());
            outbox.alerts.push((self.store.series(id).origin.session.clone(), alert));
        }
    }
}

/// The metadata key that holds the kind of an alert that this program raised.
const ALERT_KEY: &str = "stormlog_tui_alert";

fn is_our_alert(event: &Event) -> bool {
    event.metadata.as_json().contains(ALERT_KEY)
}
