//! One collector on its thread: when to ask it, when to try again, and when to call it hung.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::channel::{Channel, SampleContext};
use crate::collect::process::Held;
use crate::collect::worker::{Call, Worker};
use crate::collect::{Collector, CollectorError, Measured, host};
use crate::model::{Device, Event, Timestamp};
use crate::source::backoff;

/// How long a driver may take to answer before it is reported as hanging.
pub const DRIVER_TIMEOUT: Duration = Duration::from_secs(2);

type TimedReading = (Timestamp, Result<Vec<Measured>, CollectorError>);
pub type CardCall = Call<Instant, TimedReading>;

pub struct CardSampler {
    worker: Worker<Instant, TimedReading>,
    /// As the collector last named them, which it does before a reading that may hang.
    devices: Arc<Mutex<Vec<Device>>>,
    /// The ids that it had when it was found.
    pub ids: Vec<i32>,
    /// What is added to its vendor's numbers, to keep them apart from other vendors'.
    offset: i32,
    /// The slices to keep; empty for all of them.
    only: Vec<i32>,
    /// When the call that is out was made.
    asked: Option<Instant>,
    run: SessionProgress,
}

/// What starts anew with each session.
#[derive(Default)]
struct SessionProgress {
    /// By id, each with whether it has ever been measured.
    channels: BTreeMap<i32, (Channel, bool)>,
    failures: u32,
    retry_at: Option<Instant>,
    held: Vec<Held>,
    has_reported: bool,
}

impl CardSampler {
    /// `wanted` is `--device`. A card's index stands for all of its slices.
    pub fn spawn(mut collector: Box<dyn Collector>, offset: i32, wanted: &[i32]) -> Self {
        let ids: Vec<_> = collector.devices().iter().map(|device| device.id + offset).collect();
        let devices = Arc::new(Mutex::new(collector.devices()));
        let named = Arc::clone(&devices);
        let worker = Worker::spawn("collector", move |tick| {
            if collector.identify(tick) {
                *named.lock() = collector.devices();
            }
            let result = collector.read(tick);
            (Timestamp::now(), result)
        });
        let is_whole = matches!(ids[..], [id] if wanted.contains(&id));
        let only = if is_whole { Vec::new() } else { wanted.to_vec() };
        Self { worker, devices, ids, offset, only, asked: None, run: SessionProgress::default() }
    }

    /// Forgets the previous session, and any answer that came too late for it.
    pub fn restart(&mut self) {
        self.run = SessionProgress::default();
        if self.worker.answer(Instant::now()).is_some() {
            self.asked = None;
        }
    }

    /// Gives the call to make, unless one is out. [`Self::wake`] has the card's own thread make it.
    pub fn ask(&mut self, tick: Instant) -> Option<CardCall> {
        // Ticks jitter, and a retry should not miss its own by a hair.
        let is_backing_off = self.run.retry_at.is_some_and(|at| tick + Duration::from_millis(20) < at);
        (!is_backing_off).then(|| self.worker.prepare(tick))?.inspect(|_| self.asked = Some(tick))
    }

    pub fn wake(&self) {
        self.worker.wake();
    }

    /// Takes its answer. Only a call of this very tick is waited for.
    pub fn collect(
        &mut self,
        tick: Instant,
        deadline: Instant,
        context: &SampleContext,
        events: &mut Vec<Event>,
    ) {
        let Some(asked) = self.asked else { return };
        let Some((time, result)) = self.worker.answer(if asked == tick { deadline } else { tick }) else {
            // A card that has answered before gets longer: it may only be slow.
            let timeout =
                if self.run.has_reported { DRIVER_TIMEOUT.max(context.interval) * 2 } else { DRIVER_TIMEOUT };
            if asked.elapsed() >= timeout {
                self.fail(
                    context,
                    "the driver does not answer: the card may be hung; see dmesg",
                    None,
                    events,
                );
            }
            return;
        };
        self.asked = None;
        match result {
            Ok(all) => self.deliver(context, time, all, events),
            Err(why) => {
                self.run.failures += 1;
                let delay = backoff(self.run.failures);
                self.run.retry_at = Some(asked + delay);
                self.run.held.clear();
                self.fail(context, &why.to_string(), Some(delay), events);
            }
        }
    }

    /// Whether it has given figures, or been reported as failing.
    pub fn has_reported(&self) -> bool {
        self.run.has_reported
    }

    pub fn held(&self) -> &[Held] {
        &self.run.held
    }

    /// The devices that have a row.
    pub fn shown(&self) -> impl Iterator<Item = &Device> {
        self.run.channels.values().filter_map(|(channel, _)| channel.device())
    }

    /// Whether its figures are those of RAM itself.
    pub fn shows_ram(&self) -> bool {
        self.run.failures == 0 && self.shown().any(|device| device.limit_source.as_deref() == Some(host::RAM))
    }

    fn deliver(
        &mut self,
        context: &SampleContext,
        time: Timestamp,
        mut all: Vec<Measured>,
        events: &mut Vec<Event>,
    ) {
        all.retain_mut(|measured| self.place(&mut measured.device));
        let run = &mut self.run;
        (run.failures, run.retry_at, run.has_reported) = (0, None, true);
        run.held.clear();
        for measured in &all {
            let (device_id, label) = (measured.device.id, measured.device.label());
            run.held.extend(measured.holders.iter().map(|&holder| Held {
                holder,
                device_id,
                label: label.clone(),
            }));
            let (channel, was_measured) = run.channels.entry(device_id).or_default();
            channel.deliver(context, time, measured, events);
            *was_measured = true;
        }
        for (id, (channel, was_measured)) in &mut run.channels {
            if all.iter().all(|measured| measured.device.id != *id) {
                channel.retire(*was_measured, events);
            }
        }
    }

    fn fail(&mut self, context: &SampleContext, why: &str, retry: Option<Duration>, events: &mut Vec<Event>) {
        self.run.has_reported = true;
        let mut devices = self.devices.lock().clone();
        devices.retain_mut(|device| self.place(device));
        for device in devices {
            self.run.channels.entry(device.id).or_default().0.fail(context, &device, why, retry, events);
        }
    }

    /// Gives a device its id on this machine, and says whether it is wanted. Its label keeps the
    /// vendor's number, which is the one that a framework uses.
    fn place(&self, device: &mut Device) -> bool {
        if self.offset != 0 {
            device.label = Some(device.label());
            device.id += self.offset;
        }
        self.only.is_empty() || self.only.contains(&device.id)
    }
}
