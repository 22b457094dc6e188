//! Simulated training jobs, with the shapes that fool a plain slope.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use stormlog_tui::internals::{
    Bytes, Device, Event, EventKind, Identity, Origin, PhaseMark, Reading, SessionId, Timestamp, event,
};

use super::random::Random;

const GIB: f64 = (1_u64 << 30) as f64;
const CARD: f64 = 80.0 * GIB;
const INTERVAL: f64 = 0.5;
/// Name, share of the step, and share of the activations and of the gradients held at its end.
const PHASES: [(&str, f64, f64, f64); 5] = [
    ("data", 0.15, 0.05, 0.0),
    ("forward", 0.25, 1.0, 0.0),
    ("backward", 0.3, 0.1, 1.0),
    ("optimizer", 0.15, 0.0, 0.0),
    ("log", 0.15, 0.0, 0.0),
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Marks {
    None,
    /// With no counters, as the CUDA tracker's are in effect.
    Stale,
    /// With counters read for them, as the probe's are.
    Fresh,
}

#[derive(Clone, Copy, Serialize)]
struct Leak {
    rank: u32,
    phase: &'static str,
    /// For each step, as a share of the saw-tooth's height.
    share: f64,
    from_step: u32,
}

/// Sizes are shares of the saw-tooth's height, but for those of caches, which are of the free room.
#[derive(Serialize)]
pub struct Job {
    seed: u64,
    ranks: u32,
    steps: u32,
    step_seconds: f64,
    weights: f64,
    height: f64,
    jitter: f64,
    marks: Marks,
    /// Memory moves in layers, with workspaces that come and go and gradients of a fixed size,
    /// and a leak is one allocation. Otherwise it moves in straight lines, as in `make_capture.py`.
    layered: bool,
    /// Steps and size of a cache that fills evenly, and time constant and size of one that slows.
    warm_up: Option<(u32, f64)>,
    slowing_cache: Option<(f64, f64)>,
    /// Whether those are on rank 0 alone.
    lone_cache: bool,
    /// Every so many steps, for so many steps' time, taking this much. The first keeps a tenth.
    evaluation: Option<(u32, f64, f64)>,
    /// Sequences reach their full length at this step.
    lengthening: Option<u32>,
    /// Collected every so many steps, each of which leaves this much.
    garbage: Option<(u32, f64)>,
    /// At this second, no records for so long.
    gap: Option<(f64, f64)>,
    /// At this second, the clock is set by so much.
    clock_step: Option<(f64, f64)>,
    /// How far each rank's clock is from the previous one's.
    skew: f64,
    leak: Option<Leak>,
}

/// Events, each with the second at which it really happened.
pub struct Run {
    pub events: Vec<(f64, Event)>,
    pub onset: f64,
    pub oom_at: Option<f64>,
}

impl Job {
    pub fn draw(seed: u64, kind: &str) -> Self {
        let random = &mut Random(seed);
        let step_seconds = if random.chance(0.25) { random.scale(0.1, 1.0) } else { random.scale(1.0, 20.0) };
        let steps = random.whole(100, 400).max((240.0 / step_seconds) as u32);
        let seconds = f64::from(steps) * step_seconds;
        let mut job = Self {
            seed,
            ranks: random.pick(&[1, 1, 2, 4]),
            steps,
            step_seconds,
            weights: random.between(15.0, 35.0) * GIB,
            height: random.between(10.0, 22.0) * GIB,
            jitter: random.pick(&[0.0, 0.1, 0.1, 0.3]),
            marks: random.pick(&[Marks::None, Marks::Stale, Marks::Stale, Marks::Fresh]),
            layered: random.chance(0.5),
            warm_up: random.chance(0.4).then(|| (random.whole(2, 8), random.between(0.02, 0.2))),
            slowing_cache: random.chance(0.25).then(|| (random.scale(2.0, 30.0), random.between(0.02, 0.2))),
            lone_cache: random.chance(0.2),
            evaluation: (random.chance(0.3))
                .then(|| (random.whole(20, 100), random.between(1.0, 10.0), random.between(0.2, 1.1))),
            lengthening: random.chance(0.25).then(|| random.whole(20, 90)),
            garbage: random.chance(0.25).then(|| (random.whole(2, 8), random.between(0.005, 0.03))),
            gap: random
                .chance(0.2)
                .then(|| (random.between(0.0, seconds), random.scale(5.0, 300.0).min(seconds / 8.0))),
            clock_step: random
                .chance(0.2)
                .then(|| (random.between(0.0, seconds), random.pick(&[-3600.0, 3600.0]))),
            skew: random.pick(&[0.0, 0.0, 300.0]),
            leak: None,
        };
        match kind {
            "healthy" => {}
            "leaking" => {
                // A job that is full within two minutes leaves no time to tell a leak from a warm-up.
                let fastest = (job.room() / job.height * step_seconds / 120.0).min(0.05);
                job.leak = Some(Leak {
                    rank: random.whole(0, job.ranks - 1),
                    phase: random.pick(&PHASES).0,
                    share: random.scale(0.001, fastest),
                    from_step: if random.chance(0.3) { random.whole(20, 150) } else { 0 },
                });
                job.steps = u32::MAX;
            }
            "lookalike" if random.chance(0.5) => {
                job.warm_up = Some((random.whole(12, 60), random.between(0.05, 0.3)));
            }
            "lookalike" => job.garbage = Some((random.whole(12, 40), random.between(0.002, 0.01))),
            _ => panic!("there are no {kind} jobs"),
        }
        job
    }

    /// The whole job, which ends when a rank runs out of memory.
    pub fn run(&self) -> Run {
        let mut run = Run { events: Vec::new(), onset: 0.0, oom_at: None };
        let first = self.leak.map_or(0, |leak| leak.rank);
        for rank in (first..self.ranks).chain(0..first) {
            Rank::new(self, rank).play(&mut run);
        }
        run.events.sort_by(|a, b| a.0.total_cmp(&b.0));
        run
    }

    fn room(&self) -> f64 {
        CARD - self.weights - self.height
    }

    /// What a rank's caches, garbage and evaluation set hold after so many steps.
    fn held_after(&self, steps: u32, rank: u32) -> f64 {
        let done = f64::from(steps);
        let even = self.warm_up.map_or(0.0, |(length, size)| size * (done / f64::from(length)).min(1.0));
        let slowing =
            self.slowing_cache.map_or(0.0, |(constant, size)| size * (1.0 - (-done / constant).exp()));
        let caches = if self.lone_cache && rank > 0 { 0.0 } else { (even + slowing) * self.room() };
        let garbage = self.garbage.map_or(0.0, |(every, size)| size * f64::from(steps % every));
        let evaluation_set =
            self.evaluation.filter(|(every, ..)| steps > *every).map_or(0.0, |(.., size)| size / 10.0);
        // The next batch is prefetched, so longer sequences raise the floor a little too.
        caches + (garbage + evaluation_set + 0.02 * self.length(steps)) * self.height
    }

    fn length(&self, step: u32) -> f64 {
        self.lengthening.map_or(1.0, |full| 0.4 + 0.6 * (f64::from(step) / f64::from(full)).min(1.0))
    }
}

struct Rank<'a> {
    job: &'a Job,
    origin: Arc<Origin>,
    noise: Random,
    now: f64,
    due: f64,
    level: f64,
    scope: u64,
}

impl<'a> Rank<'a> {
    fn new(job: &'a Job, rank: u32) -> Self {
        let mut identity = Identity::default();
        (identity.rank, identity.world_size) = (rank, job.ranks);
        let collector =
            if job.marks == Marks::Fresh { "stormlog_tui.probe" } else { "stormlog.cuda_tracker" };
        let origin = Arc::new(Origin {
            session: SessionId::Named(rank.to_string().into()),
            host: format!("node-{rank}"),
            pid: 1,
            identity,
            run: None,
            device: Device::default(),
            collector: collector.to_owned(),
            interval: Duration::from_secs_f64(INTERVAL),
        });
        let noise = Random(job.seed << 8 | u64::from(rank));
        Self {
            job,
            origin,
            noise,
            now: 0.0,
            due: INTERVAL,
            level: job.weights + job.held_after(0, rank),
            scope: 0,
        }
    }

    fn play(mut self, run: &mut Run) {
        let (job, rank) = (self.job, self.origin.identity.rank);
        let paths = PHASES.map(|(name, ..)| Arc::<str>::from(name));
        let leak = job.leak.filter(|leak| leak.rank == rank);
        let (mut pace, mut leaked) = (Random(!job.seed), 0.0);
        for step in 0..job.steps {
            if run.oom_at.is_some_and(|oom| self.now > oom) {
                return;
            }
            if leak.is_some_and(|leak| leak.from_step == step) {
                run.onset = self.now;
            }
            let seconds = job.step_seconds * pace.between(0.9, 1.1);
            let batch = job.height * job.length(step) * self.noise.between(1.0 - job.jitter, 1.0);
            let gradients = if job.layered { 0.15 * job.height } else { 0.0 };
            for (path, (name, share, of_batch, of_gradients)) in paths.iter().zip(PHASES) {
                let leaks = leak.filter(|leak| leak.phase == name && step >= leak.from_step);
                let lost = leaks.map_or(0.0, |leak| leak.share * job.height);
                let target = job.weights
                    + job.held_after(step + 1, rank)
                    + batch * of_batch
                    + gradients * of_gradients;
                self.phase(path, seconds * share, target + leaked, lost, run);
                leaked += lost;
            }
            if let Some((_, length, size)) = job.evaluation.filter(|(every, ..)| (step + 1) % every == 0) {
                let floor = self.level;
                self.phase(&"eval".into(), seconds * length, floor + size * job.height, 0.0, run);
                self.level = floor;
            }
        }
        self.write(self.now, EventKind::Stop, None, None, run);
    }

    /// Takes memory to `target`, and `lost` more.
    fn phase(&mut self, path: &Arc<str>, seconds: f64, target: f64, lost: f64, run: &mut Run) {
        let (began, start, lost_at) = (self.now, self.level, self.noise.between(0.0, 1.0));
        self.scope += 1;
        self.mark(EventKind::PhaseEnter, path, run);
        self.now += seconds;
        while self.due < self.now {
            let done = (self.due - began) / seconds;
            let value = if self.job.layered {
                let workspace = 0.05 * (target - start).abs() * self.noise.between(0.0, 1.0);
                start
                    + (target - start) * (done * 12.0).ceil() / 12.0
                    + workspace
                    + f64::from(done >= lost_at) * lost
            } else {
                start + (target + lost - start) * done
            };
            self.write(self.due, EventKind::Sample, Some(value.min(CARD)), None, run);
            if value > CARD {
                run.oom_at.get_or_insert(self.due);
            }
            self.due += INTERVAL * self.noise.between(1.0, 1.01);
        }
        self.level = target + lost;
        if self.level > CARD {
            run.oom_at.get_or_insert(self.now);
        }
        self.mark(EventKind::PhaseExit, path, run);
    }

    fn mark(&self, kind: EventKind, path: &Arc<str>, run: &mut Run) {
        if self.job.marks != Marks::None {
            let mark = PhaseMark { path: Arc::clone(path), depth: 1, scope: self.scope };
            self.write(
                self.now,
                kind,
                (self.job.marks == Marks::Fresh).then_some(self.level),
                Some(mark),
                run,
            );
        }
    }

    fn write(&self, at: f64, kind: EventKind, value: Option<f64>, mark: Option<PhaseMark>, run: &mut Run) {
        let job = self.job;
        let in_gap = job.gap.is_some_and(|(from, length)| (from..from + length).contains(&at));
        if in_gap || run.oom_at.is_some_and(|oom| at > oom) {
            return;
        }
        let set_by = job.clock_step.filter(|(when, _)| at >= *when).map_or(0.0, |(_, by)| by);
        let wall = at + set_by + job.skew * f64::from(self.origin.identity.rank);
        let mut reading = Reading::default();
        (reading.allocated, reading.total) =
            (value.map(|value| Bytes(value as u64)), Some(Bytes(CARD as u64)));
        let time = Timestamp(1_790_000_000_000_000_000 + (wall * 1e9) as i64);
        run.events.push((at, event(time, kind, &self.origin, reading, mark)));
    }
}
