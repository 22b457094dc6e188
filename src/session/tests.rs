use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use parking_lot::Mutex;

use super::*;
use crate::model::{Device, EventKind, Level, Origin, Reading, SessionStatus, Severity, Timestamp};
use crate::source::{Feed, Update};

const DEADLINE: Duration = Duration::from_secs(30);

/// A card of 100 GiB that is sampled when the test says so.
#[derive(Clone, Default)]
struct Card(Arc<Mutex<Option<Feed>>>);

impl Source for Card {
    fn start(&mut self, feed: Feed) {
        *self.0.lock() = Some(feed);
    }

    fn is_local(&self) -> bool {
        true
    }
}

impl Card {
    fn session(settings: &Settings) -> (Self, TrackerSession) {
        let card = Self::default();
        (card.clone(), TrackerSession::new(settings, vec![Box::new(card)]))
    }

    fn sample_at(&self, time: Timestamp, gib: u64) {
        let feed = self.0.lock().clone().unwrap();
        let device = Device { backend: "cuda".into(), ..Device::default() };
        let origin = Origin::new(feed.session(), device, "stormlog_tui.test", Duration::from_secs(10));
        let reading =
            Reading { used: Some(Bytes::gib(gib)), total: Some(Bytes::gib(100)), ..Reading::default() };
        feed.send([Update::Events {
            events: vec![Event::new(time, EventKind::Sample, origin.into()).with_reading(reading)],
            live: true,
        }]);
    }

    fn sample(&self, gib: u64) {
        self.sample_at(Timestamp::now(), gib);
    }
}

fn started() -> (Card, TrackerSession) {
    let (card, session) = Card::session(&Settings::default());
    session.start().unwrap();
    (card, session)
}

fn types(session: &TrackerSession) -> Vec<String> {
    session.poll(Cursor::default()).events.iter().map(|event| event.event_type().to_owned()).collect()
}

#[test]
fn start_and_stop_are_safe_to_repeat_and_each_run_is_a_session() {
    let (card, session) = started();
    session.start().unwrap();
    card.sample(10);
    let first = session.summary().unwrap();
    session.stop();
    session.stop();
    card.sample(11);
    assert_eq!(
        (first.status, session.summary().unwrap().status),
        (SessionStatus::Running, SessionStatus::Completed)
    );
    session.start().unwrap();
    card.sample(12);
    assert_ne!(session.summary().unwrap().session_id, first.session_id);
    assert_eq!(types(&session), ["start", "sample", "stop", "start", "sample"]);
}

#[test]
fn statistics_and_the_timeline_cover_the_whole_run() {
    let (card, session) = Card::session(&Settings { event_capacity: 2, ..Settings::default() });
    session.start().unwrap();
    let begin = Timestamp::now();
    (0..)
        .zip([10, 40, 20, 30])
        .for_each(|(step, gib)| card.sample_at(begin.plus(Duration::from_secs(10) * step), gib));
    let statistics = session.statistics();
    let device = &statistics.devices[0];
    assert_eq!(
        [device.current, device.peak, device.average, device.minimum],
        [30, 40, 25, 10].map(|gib| Some(Bytes::gib(gib)))
    );
    assert_eq!(
        (statistics.retained_events, statistics.dropped_events, statistics.duration.as_secs()),
        (3, 2, 30)
    );
    let peaks = |seconds| {
        session.timeline(Duration::from_secs(seconds))[0]
            .points
            .iter()
            .map(|point| point.used.unwrap().0 >> 30)
            .collect::<Vec<_>>()
    };
    assert_eq!((peaks(1), peaks(15), peaks(3600)), (vec![10, 40, 20, 30], vec![40, 20, 30], vec![40]));
    let batch = session.poll(Cursor::default());
    session.clear_events();
    assert_eq!(
        (batch.missed, session.poll(batch.next).events.len(), session.device_label().unwrap()),
        (2, 0, "cuda:0".to_owned())
    );
}

#[test]
fn a_failing_callback_harms_nothing_and_a_removed_one_is_not_called() {
    let (card, session) = started();
    let (sender, alerts) = mpsc::channel();
    session.on_alert(|_| panic!("on purpose"));
    let removed = sender.clone();
    session.remove_callback(session.on_alert(move |_| Ok(removed.send(Severity::Info)?)));
    session.on_alert(move |alert| Ok(sender.send(alert.severity)?));
    for gib in [85, 86, 87, 96] {
        card.sample(gib);
    }
    assert_eq!(
        [(); 2].map(|()| alerts.recv_timeout(DEADLINE).unwrap()),
        [Severity::Warning, Severity::Critical]
    );
    assert_eq!(
        (session.warnings(), session.statistics().alerts),
        (vec!["an alert callback panicked".to_owned()], 2)
    );
}

#[test]
fn thresholds_change_while_it_runs() {
    let (card, session) = started();
    card.sample(50);
    let mut thresholds = session.thresholds();
    thresholds.levels.warn = Level::Percent(99.0);
    assert!(session.set_thresholds(thresholds.clone()).is_err());
    thresholds.levels.warn = Level::Size(Bytes::gib(40));
    session.set_thresholds(thresholds).unwrap();
    card.sample(51);
    assert_eq!(types(&session).iter().filter(|kind| *kind == "warning").count(), 1);
}

#[test]
fn phases_nest_and_one_opened_before_the_first_sample_is_kept() {
    let (card, session) = started();
    let epoch = session.phase("epoch");
    card.sample(10);
    drop(session.phase("step"));
    drop(epoch);
    let events = session.poll(Cursor::default()).events;
    let phases: Vec<_> =
        events.iter().filter(|event| event.phase().is_some()).filter_map(Event::context).collect();
    assert_eq!(
        phases,
        [
            "Phase entered: epoch",
            "Phase entered: epoch / step",
            "Phase exited: epoch / step",
            "Phase exited: epoch"
        ]
    );
}

#[test]
fn a_cleanup_is_claimed_only_if_it_happened_and_reports_what_was_freed() {
    let (card, session) = started();
    card.sample(50);
    assert!(session.clean_up(CleanupLevel::Standard).unwrap_err().to_string().contains("--on-cleanup"));
    let failing = session.on_cleanup(|_| Err("no luck".into()));
    assert!(session.clean_up(CleanupLevel::Standard).unwrap_err().to_string().contains("no luck"));
    assert_eq!(session.statistics().cleanups, 0);
    session.remove_callback(failing);
    session.on_cleanup(move |_| {
        card.sample_at(Timestamp::now().plus(DEADLINE), 30);
        Ok(())
    });
    assert_eq!(session.clean_up(CleanupLevel::Aggressive).unwrap(), Some(Bytes::gib(20)));
    assert_eq!(
        session.read(|tracked| (tracked.watchdog.cleanups, tracked.watchdog.last.unwrap().1)),
        (1, Some(20 << 30))
    );
}

#[test]
fn the_watchdog_acts_only_once_it_is_switched_on() {
    let (card, session) = started();
    let calls = Arc::new(AtomicU64::new(0));
    let (counter, sampler) = (Arc::clone(&calls), card.clone());
    session.on_cleanup(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        sampler.sample_at(Timestamp::now().plus(DEADLINE), 89);
        Ok(())
    });
    card.sample(90);
    session.core.check_watchdog();
    assert!(!session.read(|tracked| tracked.watchdog.busy) && calls.load(Ordering::SeqCst) == 0);
    session.set_thresholds(Thresholds { auto_cleanup: true, ..session.thresholds() }).unwrap();
    assert!(session.wait_until(DEADLINE, |tracked| tracked.watchdog.cleanups == 1));
}

#[test]
fn a_failing_recording_is_switched_off_and_tracking_goes_on() {
    struct Full;
    impl Recording for Full {
        fn name(&self) -> String {
            "the sink".into()
        }

        fn append(&mut self, _: &[Event]) -> io::Result<()> {
            Err(io::ErrorKind::StorageFull.into())
        }
    }
    let (card, session) = Card::session(&Settings::default());
    session.record_to(Box::new(Full));
    session.start().unwrap();
    card.sample(10);
    assert!(session.wait_until(DEADLINE, |tracked| tracked.sink.failed));
    card.sample(20);
    session.stop();
    assert!(session.warnings()[0].starts_with("recording to the sink is off"));
    assert_eq!(
        (session.summary().unwrap().status, session.statistics().devices[0].current),
        (SessionStatus::Incomplete, Some(Bytes::gib(20)))
    );
}

#[test]
fn history_goes_on_loading_past_a_sink_that_hangs() {
    struct Hanging;
    impl Recording for Hanging {
        fn name(&self) -> String {
            "the sink".into()
        }

        fn append(&mut self, _: &[Event]) -> io::Result<()> {
            loop {
                std::thread::park();
            }
        }

        fn written(&self) -> Option<u64> {
            Some(0)
        }
    }
    let (_card, session) = Card::session(&Settings::default());
    session.record_to(Box::new(Hanging));
    session.start().unwrap();
    let origin = crate::testing::origin(0);
    for batch in 0..5 {
        let events =
            (0..10_000).map(|tick| crate::testing::sample(&origin, f64::from(batch * 10_000 + tick), 100));
        session.core.ingest(vec![Update::Events { events: events.collect(), live: false }]);
    }
    assert!(session.read(|tracked| tracked.store.events()) >= 50_000);
    assert!(session.warnings()[0].starts_with("recording to the sink is off: nothing could be written"));
}

#[test]
fn a_source_that_has_ended_is_not_silent() {
    use crate::model::{SourceState, SourceStatus};
    use crate::testing::{now_at, origin, sample};
    for (state, alerts) in [(SourceState::Live, 1), (SourceState::Ended, 0)] {
        let (mut tracked, mut outbox) = (Tracked::new(&Settings::default()), Outbox::default());
        tracked.apply(
            Update::Events { events: vec![sample(&origin(0), 0.0, 100)], live: true },
            now_at(0.0),
            &mut outbox,
        );
        tracked.apply(
            Update::Status(SourceStatus { name: "source".into(), host: None, state }),
            now_at(0.0),
            &mut outbox,
        );
        for second in 1..200 {
            tracked.review(now_at(second.into()), true, &mut outbox);
        }
        assert_eq!(outbox.alerts.len(), alerts);
    }
}
