use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::analysis::Analysis;
use crate::format::probe::MessageBody;
use crate::format::probe::tests::{damaged, read_all};
use crate::model::{Bytes, Device, DeviceUse, EventKind, Reading, SeriesId, Thresholds};
use crate::store::Store;
use crate::testing::{at, now_at, origin, seeded};

fn sessions() -> JobSessions {
    let job = SessionSummary::begin("node", 100, Identity::default(), at(0.0));
    JobSessions::new(
        &RunId("run".into()),
        &job,
        &Settings::default(),
        true,
        Duration::ZERO,
        Box::new(|_, _| None),
    )
}

/// One tick of the driver: two cards of 80 GiB, with 10 and 70 GiB used.
fn tick(sessions: &mut JobSessions, second: u64) {
    tick_with(sessions, second, [10, 70]);
}

fn tick_with(sessions: &mut JobSessions, second: u64, [first_gib, second_gib]: [u64; 2]) {
    let card = |(id, used): (i32, u64)| {
        let device =
            Device { id, backend: "cuda".into(), uuid: Some(format!("GPU-AB{id}")), ..Device::default() };
        let [used, free, total] = [used, 80 - used, 80].map(|gib| Some(Bytes::gib(gib)));
        let origin = Origin { device, collector: "driver".into(), ..(*origin(0)).clone() };
        Event::new(at(second as f64), EventKind::Sample, origin.into()).with_reading(Reading {
            used,
            free,
            total,
            ..Reading::default()
        })
    };
    sessions.note_samples(
        None,
        [(0, first_gib), (1, second_gib)].map(card).into(),
        Duration::from_secs(second),
    );
}

fn connect(sessions: &mut JobSessions, uuid: Option<&str>) {
    sessions.hello(1, 100, 1, &BTreeMap::new(), Duration::ZERO);
    let (key, backend, uuid) = ("gpu".into(), "cuda".into(), uuid.map(str::to_owned));
    sessions.device(1, DeviceFacts { key, backend, uuid, ..DeviceFacts::default() });
}

fn sample(sessions: &mut JobSessions, second: f64, reserved: u64, peak: u64) -> Event {
    let [allocated, reserved, peak_allocated] = [30, reserved, peak].map(|gib| Some(Bytes::gib(gib)));
    sessions.sample(
        1,
        at(second),
        vec![Counters { key: "gpu".into(), allocated, reserved, peak_allocated, ..Counters::default() }],
    );
    written(sessions).pop().unwrap()
}

fn written(sessions: &mut JobSessions) -> Vec<Event> {
    let events = |update| if let Update::Events { events, .. } = update { events } else { Vec::new() };
    sessions.out.drain(..).flat_map(events).collect()
}

/// The types of the events that one tick of the driver gives.
fn kinds(sessions: &mut JobSessions, second: u64) -> Vec<String> {
    tick(sessions, second);
    written(sessions).iter().map(|event| event.kind.name().to_owned()).collect()
}

fn on_cards(sessions: &mut JobSessions, cards: &[i32]) {
    let devices = cards.iter().map(|&device_id| DeviceUse { device_id, label: String::new(), used: None });
    let listed = serde_json::json!({ "pid": 100, "name": "python", "devices": devices.collect::<Vec<_>>(), "identity": { "Err": "" } });
    sessions.note_processes(&[serde_json::from_value(listed).unwrap()], Duration::ZERO);
}

#[test]
fn a_device_joins_a_card_by_uuid_or_by_being_alone_on_it_and_never_by_index() {
    for (uuid, cards, used) in [
        (Some("ab1"), &[0, 1][..], Some(70)),
        (None, &[1], Some(70)),
        (None, &[0, 1], None),
        (Some("other"), &[], None),
    ] {
        let mut sessions = sessions();
        tick(&mut sessions, 1);
        on_cards(&mut sessions, cards);
        connect(&mut sessions, uuid);
        sample(&mut sessions, 1.1, 60, 30);
        tick(&mut sessions, 2);
        assert_eq!(
            sample(&mut sessions, 2.1, 60, 30).reading.used,
            used.map(Bytes::gib),
            "{uuid:?} {cards:?}"
        );
    }
}

#[test]
fn an_emptied_cache_does_not_lower_the_limit() {
    let mut sessions = sessions();
    connect(&mut sessions, Some("ab1"));
    tick(&mut sessions, 0);
    sample(&mut sessions, 0.1, 68, 30);
    tick(&mut sessions, 1);
    assert_eq!(sample(&mut sessions, 1.1, 68, 30).limit(), Some(Bytes::gib(78)));
    assert_eq!(sample(&mut sessions, 1.6, 31, 30).limit(), Some(Bytes::gib(78)));
}

#[test]
fn a_peak_is_of_this_interval_only_if_the_counter_moved() {
    let mut sessions = sessions();
    connect(&mut sessions, None);
    let peaks =
        [50, 50, 60, 40].map(|peak| sample(&mut sessions, 1.0, 70, peak).extras.unwrap().interval_peak);
    assert_eq!(peaks, [Some(50), None, Some(60), Some(40)].map(|gib| gib.map(Bytes::gib)));
}

#[test]
fn cards_show_while_no_probe_accounts_for_the_job_and_then_stop() {
    let mut sessions = sessions();
    assert!(kinds(&mut sessions, 1).is_empty());
    assert_eq!(kinds(&mut sessions, 3), ["start", "sample", "sample"]);
    connect(&mut sessions, Some("ab1"));
    on_cards(&mut sessions, &[1]);
    sample(&mut sessions, 3.5, 60, 30);
    assert_eq!(kinds(&mut sessions, 4), ["stop"]);
    assert!(kinds(&mut sessions, 5).is_empty());
}

#[test]
fn an_empty_card_is_not_that_of_a_job_whose_python_starts_late() {
    let mut sessions = sessions();
    for (second, used, cards) in [(3, [0, 0], &[][..]), (4, [0, 5], &[1, 1]), (5, [0, 0], &[1])] {
        tick_with(&mut sessions, second, used);
        let written: Vec<_> = written(&mut sessions).iter().map(|event| event.origin.device.id).collect();
        assert_eq!(written, cards);
    }
}

#[test]
fn a_card_that_the_job_has_left_is_no_longer_the_job_s() {
    let mut sessions = sessions();
    sessions.hello(1, 100, 1, &BTreeMap::new(), Duration::ZERO);
    on_cards(&mut sessions, &[1]);
    assert_eq!(kinds(&mut sessions, 3), ["start", "sample"]);
    on_cards(&mut sessions, &[]);
    assert_eq!(kinds(&mut sessions, 4), ["stop"]);
    assert!(kinds(&mut sessions, 5).is_empty());
}

#[test]
fn a_probe_that_has_left_no_longer_accounts_for_its_card() {
    let mut sessions = sessions();
    tick(&mut sessions, 1);
    connect(&mut sessions, Some("ab1"));
    sessions.processes.get_mut(&1).unwrap().pid = 101;
    sample(&mut sessions, 1.1, 60, 30);
    on_cards(&mut sessions, &[1]);
    assert!(kinds(&mut sessions, 3).is_empty());
    sessions.disconnected(1);
    sessions.forget_ended(|_| false);
    on_cards(&mut sessions, &[1]);
    assert_eq!(kinds(&mut sessions, 4), ["stop", "start", "sample"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn whatever_a_probe_says_every_session_starts_and_stops_once(text in damaged()) {
        let mut sessions = sessions();
        for message in read_all(&text).into_iter().flatten() {
            match message.body {
                MessageBody::Hello { pid, launcher, .. } => {
                    sessions.hello(1, pid, 1, &launcher, Duration::ZERO);
                }
                MessageBody::Device(facts) => sessions.device(1, facts),
                MessageBody::Sample { devices, .. } => _ = sessions.sample(1, message.time, devices),
                MessageBody::Phase(change) => sessions.phase(1, message.time, &change),
                _ => {}
            }
        }
        sessions.close(&JobState::Exited(0));
        let mut open = BTreeSet::new();
        for event in written(&mut sessions) {
            let session = event.origin.session.clone();
            let is_in_order = match event.kind {
                EventKind::Start => open.insert(session),
                EventKind::Stop => open.remove(&session),
                _ => open.contains(&session),
            };
            prop_assert!(is_in_order);
        }
        prop_assert!(open.is_empty());
    }
}

#[test]
fn a_peak_that_only_a_sample_reports_is_of_the_phase_that_it_rose_in() {
    let mut sessions = sessions();
    connect(&mut sessions, None);
    let mut events = vec![sample(&mut sessions, 0.5, 70, 30)];
    for (id, name, began, peaks) in [(1, "forward", 1.0, [30, 50, 50]), (2, "backward", 2.0, [60, 60, 60])] {
        let mark = |action: &str, peak: u64| {
            let [allocated, peak_allocated] = [30, peak].map(|gib| Some(Bytes::gib(gib)));
            let counters = Counters { key: "gpu".into(), allocated, peak_allocated, ..Counters::default() };
            let (action, path) = (action.to_owned(), vec![name.to_owned()]);
            PhaseChange { action, id, path, devices: vec![counters], ..PhaseChange::default() }
        };
        sessions.phase(1, at(began), &mark("enter", peaks[0]));
        events.extend(written(&mut sessions));
        events.push(sample(&mut sessions, began + 0.2, 70, peaks[1]));
        sessions.phase(1, at(began + 0.4), &mark("exit", peaks[2]));
        events.extend(written(&mut sessions));
    }
    let (mut store, mut analysis) = (Store::new(Bytes::mib(1)), Analysis::default());
    for event in &events {
        let recorded = store.record(event, now_at(3.0), false).unwrap();
        analysis.observe(event, recorded, &store, &Thresholds::default(), &mut Vec::new());
    }
    let peaks: Vec<_> = analysis.phases(SeriesId(0)).iter().map(|phase| phase.peak).collect();
    assert_eq!(peaks, [50, 30].map(|gib| Some(Bytes::gib(gib))));
}
