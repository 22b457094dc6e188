//! One rank of the demo's job: its script, and the events that a tracker would write for it.

use std::sync::Arc;
use std::time::Duration;

use super::census::{DemoLeak, census};
use crate::model::{
    Bytes, Device, DeviceUse, Event, EventKind, Exception, Failure, Identity, NoIdentity, Origin, PhaseScope,
    Process, Reading, SessionId, Timestamp,
};

pub const INTERVAL: Duration = Duration::from_millis(500);
pub const RANKS: u32 = 8;

// Sizes are in MiB.
const CARD: u64 = 81_559;
const CONTEXT: u64 = 900;
const WEIGHTS: u64 = 27_000;
const ACTIVATIONS: f64 = 17_000.0;
const REQUEST: u64 = 2048;

/// A step's phases: name, ticks, and the share of the activations held at the end.
const PHASES: [(&str, u32, f64); 5] = [
    ("data", 4, 0.06),
    ("forward", 10, 1.0),
    ("backward", 10, 0.1),
    ("optimizer", 4, 0.0),
    ("log_metrics", 4, 0.0),
];
const STEP: u32 = 32;

/// What goes wrong: rank, phase, first step, and MiB kept for each step.
const LEAKS: [(u32, &str, u32, u64); 2] = [(3, "log_metrics", 3, 1100), (6, "data", 14, 800)];
/// Rank, tick and MiB of one long batch.
const SPIKE: (u32, u32, u64) = (1, 493, 16_000);

pub struct Rank {
    origin: Arc<Origin>,
    running: bool,
    leaked: u64,
    allocated: u64,
    reserved: u64,
    sequence: u64,
    /// Outermost first.
    open: Vec<PhaseScope>,
}

impl Rank {
    pub fn new(rank: u32) -> Self {
        let origin = Origin {
            session: SessionId::Named(uuid::Uuid::new_v4().to_string().into()),
            host: "demo-node".to_owned(),
            pid: 41_000 + i64::from(rank),
            identity: Identity { job_id: Some("demo".to_owned()), rank, local_rank: rank, world_size: RANKS },
            run: None,
            device: Device {
                id: rank as i32,
                backend: "cuda".to_owned(),
                name: Some("Simulated 80GB".to_owned()),
                ..Device::default()
            },
            collector: "stormlog_tui.demo".to_owned(),
            interval: INTERVAL,
        };
        let (leaked, allocated, reserved, sequence) = (0, 0, 0, 0);
        Self { origin: origin.into(), running: true, leaked, allocated, reserved, sequence, open: Vec::new() }
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    pub fn is_leaking(&self) -> bool {
        self.running && self.leak().is_some()
    }

    pub fn tick(&mut self, tick: u32, time: Timestamp, events: &mut Vec<Event>) {
        if tick == 0 {
            events.push(self.event(EventKind::Start, time).with_context("Memory tracking started"));
            self.enter("train", time, events);
        }
        let (step, mut ticks_in) = (tick / STEP, tick % STEP);
        events.extend((ticks_in == 0).then(|| self.census(step, time)).flatten());
        let (mut phase, mut held_before) = (0, 0.0);
        while ticks_in >= PHASES[phase].1 {
            (ticks_in, held_before) = (ticks_in - PHASES[phase].1, PHASES[phase].2);
            phase += 1;
        }
        let (name, ticks, held_after) = PHASES[phase];
        if ticks_in == 0 {
            if self.open.len() > 1 {
                self.exit(time, events);
            }
            self.enter(name, time, events);
            let leak = self.leak().filter(|&(_, phase, from, _)| phase == name && step >= from);
            self.leaked += leak.map_or(0, |(.., mib)| mib);
        }

        let held = held_before + (held_after - held_before) * f64::from(ticks_in + 1) / f64::from(ticks);
        let spike = if (self.number(), tick) == (SPIKE.0, SPIKE.1) { SPIKE.2 } else { 0 };
        let wanted = WEIGHTS + self.leaked + (ACTIVATIONS * self.batch(step) * held) as u64 + spike;
        if wanted > CARD - CONTEXT {
            events.push(self.out_of_memory(time));
            self.running = false;
            return;
        }
        self.allocated = wanted;
        self.reserved = self.reserved.max((wanted + 1024).next_multiple_of(512)).min(CARD - CONTEXT);
        events.push(self.event(EventKind::Sample, time).with_context("Collected telemetry sample."));
    }

    pub fn stop(&mut self, time: Timestamp) -> Event {
        self.running = false;
        self.event(EventKind::Stop, time).with_context("Memory tracking stopped")
    }

    pub fn process(&self) -> Process {
        let device = &self.origin.device;
        let host_memory = Bytes::mib(5200 + 90 * u64::from(self.number()));
        let step_seconds = (INTERVAL * STEP).as_secs_f64();
        Process {
            pid: self.origin.pid as u32,
            parent: None,
            name: Some("python".to_owned()),
            command: Some("python train.py --config pretrain.yaml".to_owned()),
            user: Some("demo".to_owned()),
            rank: Some(self.number()),
            devices: vec![DeviceUse {
                device_id: device.id,
                label: device.label(),
                used: self.reading().used,
            }],
            rss: Some(host_memory.saturating_add(Bytes::mib(700))),
            pss: Some(host_memory),
            cpu_percent: None,
            started_at: None,
            kept_by: Vec::new(),
            growth: Some(self.leak().map_or(0.0, |(.., mib)| Bytes::mib(mib).as_f64() / step_seconds)),
            identity: Err(NoIdentity::Simulated),
        }
    }

    /// The probe needs three censuses to see growth.
    fn census(&self, step: u32, time: Timestamp) -> Option<Event> {
        let (_, phase, from, mib) = self.leak()?;
        let steps = step.checked_sub(from).filter(|steps| *steps >= 6)?;
        let leak = DemoLeak { phase, steps, each: Bytes::mib(mib), step_time: INTERVAL * STEP };
        let found = census(&leak, Bytes::mib(WEIGHTS), self.origin.pid as u32, step, time)?;
        Some(Event::of_census(time, Arc::clone(&self.origin), Arc::new(found)))
    }

    fn number(&self) -> u32 {
        self.origin.identity.rank
    }

    fn leak(&self) -> Option<(u32, &'static str, u32, u64)> {
        LEAKS.into_iter().find(|&(rank, ..)| rank == self.number())
    }

    /// The size of a step's batch, from 0.94 to 1: irregular, and the same on every run.
    fn batch(&self, step: u32) -> f64 {
        1.0 - 0.06 * (f64::from(step * RANKS + self.number()).powi(2) * std::f64::consts::SQRT_2).fract()
    }

    fn reading(&self) -> Reading {
        let mib = |count| Some(Bytes::mib(count)).filter(|_| self.allocated > 0);
        Reading {
            allocated: mib(self.allocated),
            reserved: mib(self.reserved),
            active: mib(self.allocated),
            inactive: mib((self.reserved - self.allocated) / 8),
            used: mib(self.reserved + CONTEXT),
            free: mib(CARD - CONTEXT - self.reserved),
            total: Some(Bytes::mib(CARD)),
        }
    }

    fn event(&self, kind: EventKind, time: Timestamp) -> Event {
        Event::new(time, kind, Arc::clone(&self.origin)).with_reading(self.reading())
    }

    fn enter(&mut self, name: &str, time: Timestamp, events: &mut Vec<Event>) {
        self.sequence += 1;
        let parent = self.open.last();
        let outer = parent.iter().flat_map(|parent| parent.path.clone());
        let scope = PhaseScope {
            path: outer.chain([name.to_owned()]).collect(),
            id: self.sequence,
            parent: parent.map(|parent| parent.id),
            thread_id: 1,
            thread_name: "MainThread".to_owned(),
            attributes: None,
        };
        events.push(scope.enter(time, &self.origin).with_reading(self.reading()));
        self.open.push(scope);
    }

    fn exit(&mut self, time: Timestamp, events: &mut Vec<Event>) {
        self.sequence += 1;
        let exit = self.open.pop().map(|scope| scope.exit(self.sequence, time, &self.origin));
        events.extend(exit.map(|event| event.with_reading(self.reading())));
    }

    fn out_of_memory(&self, time: Timestamp) -> Event {
        let gib = |mib: u64| format!("{:.2} GiB", mib as f64 / 1024.0);
        let message = format!(
            "CUDA out of memory. Tried to allocate {}. GPU {} has a total capacity of {} of which {} is free. \
             Of the allocated memory {} is allocated by PyTorch, and {} is reserved by PyTorch but unallocated.",
            gib(REQUEST),
            self.number(),
            gib(CARD),
            gib(CARD - CONTEXT - self.reserved),
            gib(self.allocated),
            gib(self.reserved - self.allocated),
        );
        let failure = Failure {
            trigger: Some("torch.OutOfMemoryError".to_owned()),
            exception: Some(Exception {
                name: "OutOfMemoryError".to_owned(),
                module: "torch".to_owned(),
                message,
            }),
            ..Failure::default()
        };
        Event::failed(time, EventKind::Error, Arc::clone(&self.origin), failure)
            .with_reading(self.reading())
            .with_context("OOM detected (torch.OutOfMemoryError)")
    }
}
