//! One session of a job: it starts with its first event, and can be closed and used anew.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Body, Device, Event, Identity, Origin, RunId, SessionStatus, SessionSummary, Timestamp};
use crate::source::Update;

pub struct SessionWriter {
    pub summary: SessionSummary,
    run: RunId,
    interval: Duration,
    origins: Vec<Arc<Origin>>,
    /// The origin of `start`, once there has been one.
    first: Option<Arc<Origin>>,
    sequence: u64,
}

impl SessionWriter {
    pub fn new(run: RunId, host: &str, pid: i64, identity: Identity, interval: Duration) -> Self {
        let summary = SessionSummary::begin(host, pid, identity, Timestamp::now());
        Self { summary, run, interval, origins: Vec::new(), first: None, sequence: 0 }
    }

    /// Another session on the same host.
    pub fn beside(&self, pid: i64, identity: Identity) -> Self {
        Self::new(self.run.clone(), &self.summary.host, pid, identity, self.interval)
    }

    pub fn origin(&mut self, device: &Device, collector: &str) -> Arc<Origin> {
        let known =
            self.origins.iter().find(|origin| origin.device == *device && origin.collector == collector);
        known.cloned().unwrap_or_else(|| {
            let origin = Origin::new(&self.summary, device.clone(), collector, self.interval);
            let origin = Arc::new(Origin { run: Some(self.run.clone()), ..origin });
            self.origins.push(Arc::clone(&origin));
            origin
        })
    }

    /// The next number among the session's phase events.
    pub fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// Takes an event that a sampler made under a session of its own.
    pub fn adopt(&mut self, event: Event, out: &mut Vec<Update>) {
        let origin = self.origin(&event.origin.device, &event.origin.collector);
        self.write(Event { origin, ..event }, out);
    }

    pub fn write(&mut self, event: Event, out: &mut Vec<Update>) {
        if self.first.is_none() {
            self.first = Some(Arc::clone(&event.origin));
            self.summary.started_at = event.time;
            out.push(Update::Session(self.summary.clone()));
            push(Event::start(event.time, Arc::clone(&event.origin)), out);
        }
        push(event, out);
    }

    /// Stops the session, if it has started. Whatever is written next starts another.
    pub fn close(&mut self, why: &str, out: &mut Vec<Update>) {
        self.close_with_status(why, None, out);
    }

    /// As [`Self::close`], noting the job's exit status if there is one.
    pub fn close_with_status(&mut self, why: &str, exit_status: Option<u8>, out: &mut Vec<Update>) {
        let Some(origin) = self.first.take() else { return };
        let next = self.beside(self.summary.pid, self.summary.identity.clone());
        let (summary, now) = (std::mem::replace(self, next).summary, Timestamp::now());
        let body = Body::Stop { exit_status: exit_status.map(i64::from) };
        push(Event::stop(now, origin, Some(why)).with_body(body), out);
        out.push(Update::Session(SessionSummary {
            status: SessionStatus::Completed,
            ended_at: Some(now),
            ..summary
        }));
    }
}

fn push(event: Event, out: &mut Vec<Update>) {
    match out.last_mut() {
        Some(Update::Events { events, .. }) => events.push(event),
        _ => out.push(Update::Events { events: vec![event], live: true }),
    }
}
