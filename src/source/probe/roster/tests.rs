use proptest::prelude::*;

use super::*;
use crate::format::probe::Body;
use crate::format::probe::tests::{damaged, read_all};
use crate::model::{Bytes, Device, DeviceUse, EventKind, Reading};
use crate::testing::{at, origin, seeded};

fn roster() -> Roster {
    let job = SessionSummary::begin("node", 100, Identity::default(), at(0.0));
    Roster::new(&job, &Settings::default(), true, Duration::ZERO, Box::new(|_, _| None))
}

/// One tick of the driver: two cards of 80 GiB, with 10 and 70 GiB used.
fn tick(roster: &mut Roster, second: u64) {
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
    roster.outside(None, [(0, 10), (1, 70)].map(card).into(), Duration::from_secs(second));
}

fn connect(roster: &mut Roster, uuid: Option<&str>) {
    roster.hello(1, 100, 1, &BTreeMap::new(), Duration::ZERO);
    let (key, backend, uuid) = ("gpu".into(), "cuda".into(), uuid.map(str::to_owned));
    roster.device(1, DeviceFacts { key, backend, index: 0, name: None, uuid, total: None });
}

fn sample(roster: &mut Roster, second: f64, reserved: u64, peak: u64) -> Event {
    let [allocated, reserved, peak_allocated] = [30, reserved, peak].map(|gib| Some(Bytes::gib(gib)));
    roster.sample(
        1,
        at(second),
        vec![Counters { key: "gpu".into(), allocated, reserved, peak_allocated, ..Counters::default() }],
    );
    written(roster).pop().unwrap()
}

fn written(roster: &mut Roster) -> Vec<Event> {
    let events = |update| if let Update::Events { events, .. } = update { events } else { Vec::new() };
    roster.out.drain(..).flat_map(events).collect()
}

/// The types of the events that one tick of the driver gives.
fn kinds(roster: &mut Roster, second: u64) -> Vec<String> {
    tick(roster, second);
    written(roster).iter().map(|event| event.kind.name().to_owned()).collect()
}

fn on_cards(roster: &mut Roster, cards: &[i32]) {
    let devices = cards.iter().map(|&device_id| DeviceUse { device_id, label: String::new(), used: None });
    let listed = serde_json::json!({ "pid": 100, "name": "python", "devices": devices.collect::<Vec<_>>(), "identity": { "Err": "" } });
    roster.processes(&[serde_json::from_value(listed).unwrap()], Duration::ZERO);
}

#[test]
fn a_device_joins_a_card_by_uuid_or_by_being_alone_on_it_and_never_by_index() {
    for (uuid, cards, used) in [
        (Some("ab1"), &[0, 1][..], Some(70)),
        (None, &[1], Some(70)),
        (None, &[0, 1], None),
        (Some("other"), &[], None),
    ] {
        let mut roster = roster();
        tick(&mut roster, 1);
        on_cards(&mut roster, cards);
        connect(&mut roster, uuid);
        assert_eq!(sample(&mut roster, 1.1, 60, 30).reading.used, used.map(Bytes::gib), "{uuid:?} {cards:?}");
    }
}

#[test]
fn an_emptied_cache_does_not_lower_the_limit() {
    let mut roster = roster();
    connect(&mut roster, Some("ab1"));
    tick(&mut roster, 1);
    assert_eq!(sample(&mut roster, 1.1, 68, 30).limit(), Some(Bytes::gib(78)));
    assert_eq!(
        sample(&mut roster, 1.6, 31, 30).limit(),
        Some(Bytes::gib(80)),
        "the driver's free is out of date"
    );
}

#[test]
fn a_peak_is_of_this_interval_only_if_the_counter_moved() {
    let mut roster = roster();
    connect(&mut roster, None);
    let peaks = [50, 50, 60, 40].map(|peak| sample(&mut roster, 1.0, 70, peak).extras.unwrap().interval_peak);
    assert_eq!(peaks, [Some(50), None, Some(60), Some(40)].map(|gib| gib.map(Bytes::gib)));
}

#[test]
fn cards_show_while_no_probe_accounts_for_the_job_and_then_stop() {
    let mut roster = roster();
    assert!(kinds(&mut roster, 1).is_empty());
    assert_eq!(kinds(&mut roster, 3), ["start", "sample", "sample"]);
    connect(&mut roster, Some("ab1"));
    on_cards(&mut roster, &[1]);
    sample(&mut roster, 3.5, 60, 30);
    assert_eq!(kinds(&mut roster, 4), ["stop"]);
    assert!(kinds(&mut roster, 5).is_empty());
}

#[test]
fn a_card_that_the_job_has_left_is_no_longer_the_job_s() {
    let mut roster = roster();
    roster.hello(1, 100, 1, &BTreeMap::new(), Duration::ZERO);
    on_cards(&mut roster, &[1]);
    assert_eq!(kinds(&mut roster, 3), ["start", "sample"]);
    on_cards(&mut roster, &[]);
    assert_eq!(kinds(&mut roster, 4), ["stop"]);
    assert!(kinds(&mut roster, 5).is_empty());
}

#[test]
fn a_probe_that_has_left_no_longer_accounts_for_its_card() {
    let mut roster = roster();
    tick(&mut roster, 1);
    connect(&mut roster, Some("ab1"));
    roster.members.get_mut(&1).unwrap().pid = 101;
    sample(&mut roster, 1.1, 60, 30);
    on_cards(&mut roster, &[1]);
    assert!(kinds(&mut roster, 3).is_empty());
    roster.disconnected(1);
    roster.dismiss(|_| false);
    on_cards(&mut roster, &[1]);
    assert_eq!(kinds(&mut roster, 4), ["stop", "start", "sample"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn whatever_a_probe_says_every_session_starts_and_stops_once(text in damaged()) {
        let mut roster = roster();
        for message in read_all(&text).into_iter().flatten() {
            match message.body {
                Body::Hello { pid, launcher, .. } => {
                    roster.hello(1, pid, 1, &launcher, Duration::ZERO);
                }
                Body::Device(facts) => roster.device(1, facts),
                Body::Sample { devices, .. } => _ = roster.sample(1, message.time, devices),
                Body::Phase(change) => roster.phase(1, message.time, &change),
                _ => {}
            }
        }
        roster.close(&JobState::Exited(0));
        let mut open = BTreeSet::new();
        for event in written(&mut roster) {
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
