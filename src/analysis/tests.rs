//! Behaviour of the analysis as a whole, on made-up series with an injected clock.

mod alerts;
mod leaks;
mod ranks;
mod start_up;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;

use super::{Alerts, Analysis, would_fire};
use crate::model::{
    AlertKind, Bytes, Event, EventKind, Failure, Finding, FindingKind, Level, Now, Origin, PhaseScope,
    Reading, SeriesId, Severity, Thresholds, Timestamp,
};
use crate::store::Store;
use crate::testing::{at, now_at, origin, sample, seeded};

const FIRST: SeriesId = SeriesId(0);
const MIB: f64 = 1_048_576.0;

/// A store and its analysis, reviewed once a second as a session does.
struct Rig {
    store: Store,
    analysis: Analysis,
    thresholds: Thresholds,
    alerts: Alerts,
    /// The steady clock, in seconds.
    now: f64,
    reviewed: f64,
    /// Every kind that any review found.
    ever_found: Vec<FindingKind>,
}

impl Rig {
    fn new() -> Self {
        Self {
            store: Store::new(Bytes::mib(8)),
            analysis: Analysis::default(),
            thresholds: Thresholds::default(),
            alerts: Vec::new(),
            now: 0.0,
            reviewed: 0.0,
            ever_found: Vec::new(),
        }
    }

    /// One rank, whose allocated MiB are a function of time, watched for so many seconds.
    fn watching(seconds: u32, mib: impl Fn(f64) -> f64) -> Self {
        let mut rig = Self::new();
        rig.play(0..seconds, mib);
        rig
    }

    /// Reads the events as history a day later, and reviews once.
    fn loading(events: impl IntoIterator<Item = Event>) -> Self {
        let mut rig = Self { now: 86_400.0, ..Self::new() };
        events.into_iter().for_each(|event| rig.record(&event, false));
        rig.review();
        rig
    }

    fn play(&mut self, seconds: Range<u32>, mib: impl Fn(f64) -> f64) {
        let rank = origin(0);
        for second in ticks(seconds) {
            self.feed(second, &sample(&rank, second, mib(second) as u64));
        }
    }

    /// Takes in an event that arrives at this second of the steady clock.
    fn feed(&mut self, second: f64, event: &Event) {
        self.wait_until(second);
        self.record(event, true);
    }

    fn wait_until(&mut self, second: f64) {
        while self.reviewed + 1.0 <= second {
            self.reviewed += 1.0;
            self.now = self.reviewed;
            self.review();
        }
        self.now = second;
    }

    fn record(&mut self, event: &Event, live: bool) {
        let recorded = self.store.record(event, now_at(self.now), live).unwrap();
        self.analysis.observe(event, recorded, &self.store, &self.thresholds, &mut self.alerts);
    }

    fn review(&mut self) -> bool {
        self.review_at(now_at(self.now))
    }

    fn review_at(&mut self, now: Now) -> bool {
        let changed = self.analysis.review(&self.store, &self.thresholds, now, &mut self.alerts);
        self.ever_found.extend(self.analysis.findings().iter().map(|finding| finding.kind));
        self.ever_found.sort_unstable();
        self.ever_found.dedup();
        changed
    }

    fn alerts_of(&self, kind: AlertKind) -> Vec<Severity> {
        self.alerts.iter().filter(|(_, alert)| alert.kind == kind).map(|(_, alert)| alert.severity).collect()
    }

    /// The kind and rank of each finding.
    fn found(&self) -> Vec<(FindingKind, u32)> {
        self.analysis.findings().iter().map(|finding| (finding.kind, finding.origin.identity.rank)).collect()
    }

    #[track_caller]
    fn finding(&self, kind: FindingKind) -> &Finding {
        let all = self.analysis.findings();
        all.iter().find(|finding| finding.kind == kind).unwrap_or_else(|| panic!("no {kind:?} in {all:#?}"))
    }
}

/// Twice a second.
fn ticks(seconds: Range<u32>) -> impl Iterator<Item = f64> {
    (2 * seconds.start..2 * seconds.end).map(|tick| f64::from(tick) / 2.0)
}

/// 30,000 MiB, and on top a tooth of 15,000 MiB every 5 s.
fn saw(second: f64) -> f64 {
    30_000.0 + 15_000.0 * (1.0 - (second % 5.0 - 2.5).abs() / 2.5)
}

/// How many of those teeth have passed.
fn step(second: f64) -> f64 {
    (second / 5.0).floor()
}

fn stop(origin: &Arc<Origin>, second: f64) -> Event {
    Event::new(at(second), EventKind::Stop, Arc::clone(origin))
}

fn oom(origin: &Arc<Origin>, second: f64, recovered: bool) -> Event {
    crate::testing::oom(origin, second, Failure { recovered, ..Failure::default() })
}

fn phase(path: &str, id: u64) -> PhaseScope {
    let path = path.split(" / ").map(str::to_owned).collect();
    PhaseScope { path, id, parent: None, thread_id: 1, thread_name: String::new(), attributes: None }
}

#[test]
fn a_review_with_no_news_changes_nothing() {
    let mut rig = Rig::watching(200, |second| saw(second) + 200.0 * step(second));
    assert!(rig.review());
    assert!(!rig.review());
}

fn any_event() -> impl Strategy<Value = (u32, u8, i64, [Option<u64>; 5])> {
    let size = prop::option::of(prop_oneof![0..3_u64, 0..100_u64 << 30, Just(u64::MAX - 1)]);
    let pause = prop_oneof![8 => 0..2_000_000_000_i64, 1 => any::<i64>()];
    (0..3_u32, 0..12_u8, pause, [size.clone(), size.clone(), size.clone(), size.clone(), size])
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_events_give_finite_figures(events in prop::collection::vec(any_event(), 0..400), leak in 0..1_u64 << 28) {
        let (mut rig, mut time, ranks) = (Rig::new(), at(0.0).0, [0, 1, 2].map(origin));
        for (index, (rank, kind, pause, sizes)) in (0_u64..).zip(events) {
            time = time.saturating_add(pause).max(0);
            let (time, origin) = (Timestamp(time), &ranks[rank as usize]);
            let [allocated, reserved, inactive, used, total] = sizes.map(|size| size.map(Bytes));
            let allocated = if rank == 0 { Some(Bytes((1 << 32) + leak * index)) } else { allocated };
            let scope = phase(["a", "b", "a / c"][index as usize % 3], index / 4);
            let event = match kind {
                0 | 1 => scope.enter(time, origin),
                2 | 3 => scope.exit(index, time, origin),
                _ => Event::new(time, EventKind::Sample, Arc::clone(origin)),
            };
            let reading = Reading { allocated, reserved, inactive, used, total, ..Reading::default() };
            rig.feed(index as f64 / 4.0, &event.with_reading(reading));
        }
        rig.wait_until(200.0);
        for series in rig.store.all() {
            let alerts = would_fire(series, Level::Size(Bytes(1)), Timestamp(0), Timestamp(i64::MAX));
            prop_assert!(alerts.is_none_or(|alerts| alerts <= 400));
            prop_assert!(rig.analysis.phases(series.id).iter().all(|row| row.time < Duration::MAX));
        }
        for finding in rig.analysis.findings() {
            let mut figures = [finding.bytes_per_s, finding.seconds_to_limit].into_iter().flatten();
            prop_assert!(figures.all(|figure| figure.is_finite() && figure >= 0.0), "{finding:?}");
            let text = format!("{} {:?} {:?}", finding.message, finding.evidence, finding.advice);
            prop_assert!(text.is_ascii() && !text.contains("NaN") && !text.contains("inf "), "{text}");
        }
    }
}
