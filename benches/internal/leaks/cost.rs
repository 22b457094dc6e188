//! The time that the analysis takes for an event, and for a review of a large job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stormlog_tui::internals::{
    Analysis, Bytes, Device, EventKind, Identity, Now, Origin, PhaseMark, Reading, SessionId, Store,
    Thresholds, Timestamp, event,
};

const RANKS: u32 = 1024;
const PHASES: [&str; 5] = ["data", "forward", "backward", "optimizer", "log"];
/// Samples in a phase, and steps in the run.
const SAMPLES: u64 = 4;
const STEPS: u64 = 60;

pub fn measure() -> Value {
    json!({ "one_leaks": run(1), "all_leak": run(RANKS) })
}

fn origin(rank: u32) -> Arc<Origin> {
    let mut identity = Identity::default();
    (identity.rank, identity.world_size) = (rank, RANKS);
    Arc::new(Origin {
        session: SessionId::Named(rank.to_string().into()),
        host: format!("node-{}", rank / 8),
        pid: 1,
        identity,
        run: None,
        device: Device::default(),
        collector: "stormlog.cuda_tracker".to_owned(),
        interval: Duration::from_millis(500),
    })
}

/// Medians over the run's second half, so that a busy machine disturbs them little.
fn run(leaking: u32) -> Value {
    let (mut store, mut analysis, thresholds) =
        (Store::new(Bytes::mib(128)), Analysis::default(), Thresholds::default());
    let (origins, paths): (Vec<_>, _) = ((0..RANKS).map(origin).collect(), PHASES.map(Arc::<str>::from));
    let (mut for_event, mut for_review, mut for_idle_review) = (Vec::new(), Vec::new(), Vec::new());
    let (mut observing, mut observed) = (Duration::ZERO, 0);
    let step = SAMPLES * PHASES.len() as u64;
    for tick in 0..STEPS * step {
        let now =
            Now { wall: Timestamp(tick as i64 * 500_000_000), steady: Duration::from_millis(500 * tick) };
        let mark = |kind, scope: u64| {
            (
                kind,
                Some(PhaseMark { path: Arc::clone(&paths[scope as usize % PHASES.len()]), depth: 1, scope }),
            )
        };
        let mut kinds = vec![(EventKind::Sample, None)];
        if tick % SAMPLES == SAMPLES - 1 {
            kinds.extend([
                mark(EventKind::PhaseExit, tick / SAMPLES),
                mark(EventKind::PhaseEnter, tick / SAMPLES + 1),
            ]);
        }
        for (kind, mark) in kinds {
            let record = |origin: &Arc<Origin>| {
                let leaked = if origin.identity.rank < leaking { 300 * (tick / step) } else { 0 };
                let mut reading = Reading::default();
                reading.allocated = Some(Bytes::mib(45_000 - 1500 * (tick % step).abs_diff(8) + leaked));
                (reading.reserved, reading.total) = (Some(Bytes::gib(70)), Some(Bytes::gib(80)));
                let event = event(now.wall, kind.clone(), origin, reading, mark.clone());
                (store.record(&event, now, true).unwrap(), event)
            };
            let events: Vec<_> = origins.iter().map(record).collect();
            observed += RANKS;
            observing += timed(|| {
                for (recorded, event) in &events {
                    analysis.observe(event, *recorded, &store, &thresholds, &mut Vec::new());
                }
            });
        }
        if tick % step == step - 1 {
            for_event.push(std::mem::take(&mut observing) / std::mem::take(&mut observed));
        }
        if tick % 2 == 1 {
            for times in [&mut for_review, &mut for_idle_review] {
                times.push(timed(|| _ = analysis.review(&store, &thresholds, now, &mut Vec::new())));
            }
        }
    }
    assert!(!analysis.findings().is_empty());
    let median = |mut times: Vec<Duration>| {
        let mut later = times.split_off(times.len() / 2);
        later.sort_unstable();
        later[later.len() / 2].as_secs_f64()
    };
    json!({ "event": median(for_event), "review": median(for_review), "idle_review": median(for_idle_review) })
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}
