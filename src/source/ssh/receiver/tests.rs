use proptest::prelude::*;

use super::super::relay::RelayEncoder;
use super::*;
use crate::testing::{at, origin, sample, seeded};

/// What a relay on `node-00` sends for samples of rank 0 at these seconds, its clock reading `at(0)`.
fn stream(own_session: &str, seconds: &[f64], live: bool) -> Vec<u8> {
    let mut bytes = b"Welcome!\n{motd}\nunfinished\n".to_vec();
    Note::Hello { host: "node-00".into(), session_id: own_session.into(), clock: at(0.0) }.write(&mut bytes);
    let events = seconds.iter().zip(1..).map(|(seconds, mib)| sample(&origin(0), *seconds, mib)).collect();
    let status = SourceStatus { name: "source".into(), host: None, state: SourceState::Live };
    let skipped = Update::Skipped { count: 2, examples: Vec::new() };
    bytes.extend(RelayEncoder::default().encode(vec![
        Update::Status(status),
        Update::Events { events, live },
        skipped,
    ]));
    bytes
}

fn events(updates: &[Update]) -> Vec<&Event> {
    let lists = updates.iter().filter_map(|update| match update {
        Update::Events { events, .. } => Some(events),
        _ => None,
    });
    lists.flatten().collect()
}

fn mibs(updates: &[Update]) -> Vec<u64> {
    events(updates).iter().map(|event| event.reading.allocated.unwrap().0 >> 20).collect()
}

#[test]
fn a_host_stays_one_series_with_a_gap_and_on_our_clock() {
    let mut receiver = Receiver::new("gpu1", false, Arc::default());
    let mut updates = receiver.take(&stream("session-0", &[0.0], true), at(300.0)).unwrap();
    assert!(matches!(updates.last(), Some(Update::Status(status)) if status.state == SourceState::Live));
    updates.extend(receiver.disconnect("Broken pipe"));
    updates.extend(receiver.disconnect("Connection refused"));
    let second =
        String::from_utf8(stream("session-0", &[9.0], true)).unwrap().replace("session-0", "another");
    updates.extend(receiver.take(second.as_bytes(), at(301.0)).unwrap());

    let events = events(&updates);
    let kinds: Vec<_> = events.iter().map(|event| event.event_type()).collect();
    assert_eq!(kinds, ["sample", "collector_degraded", "collector_recovered", "sample"]);
    assert!(events.iter().all(|event| event.origin == events[0].origin && event.origin.host == "gpu1"));
    assert_eq!([events[0].time, events[3].time], [at(300.0), at(309.0)]);
}

#[test]
fn a_followed_record_counts_once_across_reconnections_and_hosts() {
    let positions = Arc::default();
    let [mut first, mut second] = ["a", "b"].map(|alias| Receiver::new(alias, true, Arc::clone(&positions)));
    let file = [0.0, 2.0, 1.0, 2.0, 2.0, 3.0, 2.5, 4.0];
    let take = |receiver: &mut Receiver, lines| {
        receiver.take(&stream("own", &file[..lines], false), at(0.0)).unwrap()
    };
    assert_eq!(mibs(&take(&mut first, 4)), [1, 2, 3, 4]);
    first.disconnect("lost");
    let again = take(&mut first, 7);
    assert_eq!(mibs(&again), [5, 6, 7]);
    assert!(
        !again
            .iter()
            .any(|update| matches!(update, Update::Skipped { .. } | Update::Events { live: false, .. }))
    );
    let other = take(&mut second, 8);
    assert_eq!((mibs(&other), events(&other)[0].origin.host.as_str()), (vec![8], "a"));
}

#[test]
fn a_stream_of_version_1_is_read_and_a_later_one_is_refused() {
    let mut receiver = Receiver::new("a", true, Arc::default());
    let updates = receiver.take(include_bytes!("../../../../tests/fixtures/relay-v1.txt"), at(0.0)).unwrap();
    assert!(
        matches!(
            updates[..],
            [
                Update::Warning { .. },
                Update::Status(_),
                Update::Session(_),
                Update::Events { live: false, .. },
                Update::Skipped { count: 1, .. },
                Update::Warning { .. },
                Update::Status(_)
            ]
        ),
        "{updates:?}"
    );
    assert!(receiver.is_live());
    assert!(
        receiver
            .take(b"#stormlog-tui/2 {}\n", at(0.0))
            .is_err_and(|error| error == ConnectionError::OtherVersion)
    );
}

#[test]
fn an_endless_line_ends_the_connection() {
    let (mut receiver, block) = (Receiver::new("a", false, Arc::default()), vec![b'{'; 1 << 20]);
    assert!((0..17).any(|_| receiver.take(&block, at(0.0)).is_err()));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn where_the_bytes_are_cut_makes_no_difference(size in 1..3000_usize) {
        let mut receiver = Receiver::new("a", true, Arc::default());
        let bytes = stream("own", &[0.0, 1.0, 2.0], true);
        let updates: Vec<_> = bytes.chunks(size).flat_map(|block| receiver.take(block, at(0.0)).unwrap()).collect();
        prop_assert_eq!(mibs(&updates), [1, 2, 3]);
    }

    #[test]
    fn damage_costs_only_the_lines_that_it_touches(place in 0..1500_usize, cut in 0..20_usize, junk in any::<[u8; 3]>()) {
        let mut bytes = stream("own", &[0.0, 1.0, 2.0, 3.0], true);
        bytes.splice(place..place + cut, junk);
        if let Ok(updates) = Receiver::new("a", true, Arc::default()).take(&bytes, at(0.0)) {
            prop_assert!(events(&updates).iter().any(|event| event.reading.allocated == Some(Bytes::mib(4))));
        }
    }
}
