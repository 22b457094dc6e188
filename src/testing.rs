//! Builders that the unit tests share.

use std::sync::Arc;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

use crate::model::{
    Bytes, Device, Event, EventKind, Exception, Failure, Identity, Now, Origin, Reading, SessionId, Timestamp,
};

/// The size of every made-up card.
pub const CARD: Bytes = Bytes::gib(80);

/// A property test's settings: a fixed seed, and no file of regressions.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

/// The moment `seconds` after 2026-09-21 14:00 UTC.
pub fn at(seconds: f64) -> Timestamp {
    Timestamp(1_789_999_200_000_000_000 + (seconds * 1e9) as i64)
}

/// Both clocks at that moment.
pub fn now_at(seconds: f64) -> Now {
    Now { wall: at(seconds), steady: Duration::from_secs_f64(seconds) }
}

/// A rank of an eight-rank job, as the Python package's CUDA tracker writes it.
pub fn origin(rank: u32) -> Arc<Origin> {
    Arc::new(Origin {
        session: SessionId::Named(format!("session-{rank}").into()),
        host: format!("node-{:02}", rank / 8),
        pid: 4000 + i64::from(rank),
        identity: Identity {
            job_id: Some("pretrain".into()),
            rank,
            local_rank: rank % 8,
            world_size: 8.max(rank + 1),
        },
        run: None,
        device: Device { id: (rank % 8) as i32, backend: "cuda".into(), ..Device::default() },
        collector: "stormlog.cuda_tracker".into(),
        interval: Duration::from_millis(500),
    })
}

/// A sample with `mib` allocated and a little more reserved.
pub fn sample(origin: &Arc<Origin>, seconds: f64, mib: u64) -> Event {
    let reserved = Bytes::mib(mib + 512).min(CARD);
    Event::new(at(seconds), EventKind::Sample, Arc::clone(origin)).with_reading(Reading {
        allocated: Some(Bytes::mib(mib)),
        reserved: Some(reserved),
        used: Some(reserved),
        free: CARD.checked_sub(reserved),
        total: Some(CARD),
        ..Reading::default()
    })
}

pub fn oom(origin: &Arc<Origin>, seconds: f64, failure: Failure) -> Event {
    Event::failed(at(seconds), EventKind::Error, Arc::clone(origin), failure)
}

/// A failure of which only the exception is known.
pub fn raised(name: &str, message: &str) -> Failure {
    let exception = Exception { name: name.into(), message: message.into(), ..Exception::default() };
    Failure { exception: Some(exception), ..Failure::default() }
}
