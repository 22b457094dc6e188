//! Turns one device's measurements and failures into events: one for each change of health.

use std::sync::Arc;
use std::time::Duration;

use crate::collect::Measured;
use crate::model::{
    Body, Device, Event, EventKind, Extras, Health, HealthChange, Origin, SessionSummary, Timestamp,
};

/// What every event of a run has in common.
pub struct SampleContext {
    pub session: SessionSummary,
    pub interval: Duration,
}

#[derive(Default)]
pub struct Channel {
    origin: Option<Arc<Origin>>,
    health: Health,
    error: Option<String>,
    failures: u64,
    allocated: Option<u64>,
    /// Those of the last sample. Samples share them until they change.
    extras: Option<Arc<Extras>>,
}

impl Channel {
    /// The device as it was last seen.
    pub fn device(&self) -> Option<&Device> {
        self.origin.as_ref().map(|origin| &origin.device)
    }

    pub fn deliver(
        &mut self,
        context: &SampleContext,
        time: Timestamp,
        measured: &Measured,
        events: &mut Vec<Event>,
    ) {
        let origin = self.origin(context, &measured.device);
        match &measured.fault {
            Some((health, why)) => self.degrade(time, &origin, *health, why, None, events),
            None => self.recover(time, &origin, events),
        }
        if self.health == Health::Unhealthy {
            return;
        }
        let kind =
            if measured.device.memory.is_tracked() { EventKind::Sample } else { EventKind::LimitSample };
        let mut sample = Event::new(time, kind, origin).with_reading(measured.reading);
        let allocated = measured.reading.allocated.map(|size| size.0);
        let before = std::mem::replace(&mut self.allocated, allocated);
        sample.change = allocated.zip(before).and_then(|(now, before)| now.checked_signed_diff(before));
        if self.extras.as_deref().copied().unwrap_or_default() != measured.extras {
            self.extras = (measured.extras != Extras::default()).then(|| Arc::new(measured.extras));
        }
        sample.extras.clone_from(&self.extras);
        events.push(sample);
    }

    /// Notes that nothing could be measured. `retry` is the time until the next attempt.
    pub fn fail(
        &mut self,
        context: &SampleContext,
        device: &Device,
        why: &str,
        retry: Option<Duration>,
        events: &mut Vec<Event>,
    ) {
        let origin = self.origin.clone().unwrap_or_else(|| self.origin(context, device));
        self.degrade(Timestamp::now(), &origin, Health::Unhealthy, why, retry, events);
    }

    /// Ends a failure, if there was one.
    pub fn recover(&mut self, time: Timestamp, origin: &Arc<Origin>, events: &mut Vec<Event>) {
        let Some(error) = self.error.take() else { return };
        let change = HealthChange {
            health: Health::Healthy,
            before: Some(std::mem::take(&mut self.health)),
            error: Some(error),
            failures: Some(std::mem::take(&mut self.failures)),
            retry: None,
        };
        let event = Event::new(time, EventKind::CollectorRecovered, Arc::clone(origin));
        events.push(
            event.with_context("The collector has recovered").with_body(Body::Health(Arc::new(change))),
        );
    }

    /// Notes that the device no longer exists. One that was only ever a failure leaves no trace.
    pub fn retire(&mut self, was_measured: bool, events: &mut Vec<Event>) {
        let Some(origin) = self.origin.clone() else { return };
        if was_measured {
            let why = "the device no longer exists: its card has been partitioned anew";
            self.degrade(Timestamp::now(), &origin, Health::Unhealthy, why, None, events);
        } else {
            self.recover(Timestamp::now(), &origin, events);
        }
    }

    fn degrade(
        &mut self,
        time: Timestamp,
        origin: &Arc<Origin>,
        health: Health,
        why: &str,
        retry: Option<Duration>,
        events: &mut Vec<Event>,
    ) {
        (self.failures, self.error, self.allocated) = (self.failures + 1, Some(why.to_owned()), None);
        let before = std::mem::replace(&mut self.health, health);
        if before == health {
            return;
        }
        let (error, failures) = (self.error.clone(), Some(self.failures));
        let change = HealthChange { health, before: Some(before), error, failures, retry };
        let event = Event::new(time, EventKind::CollectorDegraded, Arc::clone(origin));
        events.push(event.with_context(why).with_body(Body::Health(Arc::new(change))));
    }

    /// One origin serves for as long as the device stays the same.
    fn origin(&mut self, context: &SampleContext, device: &Device) -> Arc<Origin> {
        self.origin.take_if(|origin| origin.device != *device);
        let make = || {
            let collector = match device.backend.as_str() {
                "cuda" => "nvml",
                other => other,
            };
            Arc::new(Origin::new(
                &context.session,
                device.clone(),
                &format!("stormlog_tui.{collector}"),
                context.interval,
            ))
        };
        Arc::clone(self.origin.get_or_insert_with(make))
    }
}
