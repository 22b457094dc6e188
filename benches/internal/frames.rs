//! What a frame costs at each zoom, after an hour and after a week of eight ranks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stormlog_tui::internals::{
    Bytes, Dashboard, Device, EventKind, Identity, Now, Origin, Reading, SessionId, Timestamp, event,
};

const HOUR: u64 = 7200;
const WEEK: u64 = 168 * HOUR;

fn origin(rank: u32) -> Arc<Origin> {
    let mut identity = Identity::default();
    (identity.rank, identity.local_rank, identity.world_size) = (rank, rank, 8);
    Arc::new(Origin {
        session: SessionId::Named(rank.to_string().into()),
        host: "node".into(),
        pid: 1,
        identity,
        run: None,
        device: Device { id: rank as i32, backend: "cuda".into(), ..Device::default() },
        collector: "stormlog.cuda_tracker".into(),
        interval: Duration::from_millis(500),
    })
}

fn now(tick: u64) -> Now {
    Now {
        wall: Timestamp(1_790_000_000_000_000_000 + tick as i64 * 500_000_000),
        steady: Duration::from_millis(tick * 500),
    }
}

/// Prints one JSON object for each length of run.
pub fn measure() {
    let (origins, mut dashboard) = ((0..8).map(origin).collect::<Vec<_>>(), Dashboard::new(160, 48));
    let mut events = Vec::new();
    for tick in 1..=WEEK {
        let mut reading = Reading::default();
        reading.allocated =
            Some(Bytes::mib(if tick == HOUR / 2 { 77_000 } else { 30_000 + tick % 24 * 800 }));
        (reading.reserved, reading.total) =
            (reading.allocated.max(Some(Bytes::gib(50))), Some(Bytes::gib(80)));
        events.extend(
            origins.iter().map(|origin| event(now(tick).wall, EventKind::Sample, origin, reading, None)),
        );
        if tick % 120 == 0 {
            dashboard.feed(std::mem::take(&mut events), now(tick));
        }
        if tick == HOUR || tick == WEEK {
            let (slowest, mib) =
                (slowest_zoom(&mut dashboard, now(tick)), dashboard.store().footprint().0 >> 20);
            println!(
                r#"{{"hours": {}, "frame_ms": {:.3}, "history_mib": {mib}}}"#,
                tick / HOUR,
                slowest.as_secs_f64() * 1000.0
            );
        }
    }
}

/// The median frame at the costliest zoom: at the live end, then around the old spike.
fn slowest_zoom(dashboard: &mut Dashboard, now: Now) -> Duration {
    let zooms = "+".repeat(20);
    let mut median = |key: char| {
        dashboard.frame(Some(key), now);
        let mut times = [(); 21].map(|()| {
            let began = Instant::now();
            dashboard.frame(None, now);
            began.elapsed()
        });
        times.sort_unstable();
        times[10]
    };
    format!("={zooms}=]{zooms} ").chars().map(&mut median).max().unwrap()
}
