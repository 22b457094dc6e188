//! Ranks among their peers: deaths, skewed clocks, imbalance and crowds.

use super::*;
use crate::model::{Device, Identity, SessionId};

/// A healthy rank's samples, stamped by a clock that is `skew` seconds ahead.
fn run(origin: &Arc<Origin>, seconds: Range<u32>, skew: f64, stops: bool) -> Vec<Event> {
    let end = stops.then(|| stop(origin, f64::from(seconds.end) + skew));
    ticks(seconds).map(|second| sample(origin, second + skew, saw(second) as u64)).chain(end).collect()
}

/// A rank of a job with eight ranks on each of 128 hosts.
fn rank(number: u32) -> Arc<Origin> {
    let origin = origin(number);
    Arc::new(Origin {
        identity: Identity { world_size: 1024, ..origin.identity.clone() },
        ..Origin::clone(&origin)
    })
}

#[test]
fn ranks_that_end_early_died_and_the_first_comes_first() {
    let rig = Rig::loading(
        [
            run(&rank(0), 0..80, 0.0, false),
            run(&rank(1), 0..100, 0.0, true),
            run(&rank(2), 0..50, 0.0, false),
        ]
        .concat(),
    );
    assert_eq!(rig.found(), [(FindingKind::Died, 2), (FindingKind::Died, 0)]);
    assert!(rig.analysis.findings()[0].evidence.contains(&"it was the first to go".to_owned()));
    assert_eq!(rig.analysis.alert_state(FIRST), Some(Severity::Critical));
    assert_eq!([0, 1, 2].map(|id| rig.analysis.is_dead(SeriesId(id))), [true, false, true]);
    assert!(rig.analysis.findings().iter().all(Finding::is_fatal));
}

#[test]
fn ranks_that_end_together_or_stop_early_did_not_die() {
    let rig = Rig::loading(
        [run(&rank(0), 0..98, 0.0, false), run(&rank(1), 0..100, 0.0, true), run(&rank(2), 0..50, 0.0, true)]
            .concat(),
    );
    assert_eq!(rig.found(), []);
}

#[test]
fn a_death_is_seen_live_beside_a_peer_but_a_lost_host_is_only_silent() {
    for (victim, kind, alert) in
        [(1, FindingKind::Died, AlertKind::Died), (8, FindingKind::Silent, AlertKind::Silent)]
    {
        let mut rig = Rig::new();
        for second in ticks(0..120) {
            for number in [0, victim].into_iter().filter(|&number| number == 0 || second < 30.0) {
                rig.feed(second, &sample(&rank(number), second, 1000));
            }
        }
        assert_eq!((rig.ever_found.as_slice(), rig.found()), ([kind].as_slice(), vec![(kind, victim)]));
        assert_eq!((rig.alerts.len(), rig.alerts_of(alert).len()), (1, 1));
    }
}

#[test]
fn clock_skew_between_hosts_causes_no_finding() {
    for (peer, skew, stops) in [(8, 300.0, false), (8, -300.0, true), (8, 20.0, false), (1, 300.0, false)] {
        let files = [run(&rank(0), 0..200, 0.0, stops), run(&rank(peer), 0..200, skew, stops)];
        assert_eq!(Rig::loading(files.concat()).found(), []);

        let mut live = Rig::new();
        for (first, second) in files[0].iter().zip(&files[1]) {
            let now = first.time.since(at(0.0)).as_secs_f64();
            live.feed(now, first);
            live.feed(now, second);
        }
        live.wait_until(230.0);
        assert!(live.ever_found.is_empty() && live.alerts.is_empty(), "{skew}: {:?}", live.ever_found);
    }
}

#[test]
fn skew_does_not_hide_a_death() {
    for skew in [300.0, -300.0] {
        let rig =
            Rig::loading([run(&rank(0), 0..200, 0.0, true), run(&rank(8), 0..150, skew, false)].concat());
        assert_eq!(rig.found(), [(FindingKind::Died, 8)]);
    }
}

#[test]
fn stepping_this_machines_clock_makes_no_one_silent() {
    let mut rig = Rig::watching(30, saw);
    for set_by in [3600.0, -3600.0] {
        rig.review_at(Now { wall: at(30.0 + set_by), ..now_at(30.0) });
    }
    assert!(rig.ever_found.is_empty() && rig.alerts.is_empty());
}

/// The same rank after a restart.
fn again(number: u32) -> Arc<Origin> {
    let session = SessionId::Named(format!("again-{number}").into());
    Arc::new(Origin { session, ..Origin::clone(&rank(number)) })
}

#[test]
fn a_restarted_job_is_not_compared_with_its_earlier_self() {
    for skew in [0.0, 300.0, -300.0] {
        let ranks = [(0, 0.0), (1, 0.0), (8, skew), (9, skew)];
        for absent in [None, Some(0), Some(9)] {
            let present = ranks.iter().filter(|(number, _)| Some(*number) != absent);
            let first = present.flat_map(|&(number, skew)| run(&rank(number), 0..50, skew, false));
            let second = ranks.iter().flat_map(|&(number, skew)| run(&again(number), 100..400, skew, true));
            assert_eq!(Rig::loading(first.chain(second)).found(), [], "{skew} {absent:?}");
        }
    }
}

#[test]
fn a_rank_that_missed_an_attempt_is_judged_among_its_own_peers() {
    let first = [0, 1].map(|number| run(&rank(number), 0..50, 0.0, false));
    let second = [0, 1].map(|number| run(&again(number), 100..400, 0.0, true));
    let found = |odd| Rig::loading([first.concat(), second.concat(), odd].concat()).found();
    assert_eq!(found(run(&again(2), 98..200, 0.0, false)), [(FindingKind::Died, 2)]);
    assert_eq!(found(run(&rank(2), 2..50, 0.0, false)), []);
}

#[test]
fn the_rank_that_differs_is_named_and_is_no_risk_while_it_fits() {
    let peaks = [(0, 40_000), (1, 41_000), (2, 55_000), (3, 40_500)];
    let rig = Rig::loading(peaks.map(|(number, mib)| sample(&rank(number), 0.0, mib)));
    assert_eq!(rig.found(), [(FindingKind::Imbalance, 2)]);
    assert_eq!(rig.finding(FindingKind::Imbalance).severity, Severity::Info);
}

#[test]
fn the_same_finding_on_a_thousand_ranks_is_listed_for_the_worst_and_counted() {
    let rig = Rig::loading((0..1024).map(|number| sample(&rank(number), 0.0, 70_000 + u64::from(number))));
    assert_eq!(rig.found().len(), 32);
    let worst = &rig.analysis.findings()[0].message;
    assert!(worst.starts_with("rank 1023 ") && worst.ends_with("(and 1,023 more)"), "{worst}");
    assert_eq!(rig.analysis.alert_state(FIRST), Some(Severity::Warning));
}

#[test]
fn a_ranks_host_memory_is_not_compared_with_its_card() {
    let host = |number| {
        Arc::new(Origin {
            device: Device { id: -1, memory: crate::model::Memory::Tree, ..Device::default() },
            ..Origin::clone(&rank(number))
        })
    };
    let events = [0, 1].map(|number| [sample(&host(number), 0.0, 500), sample(&rank(number), 0.0, 40_000)]);
    assert_eq!(Rig::loading(events.concat()).found(), []);
}

#[test]
fn in_a_fleet_a_device_is_named_with_its_host() {
    let device =
        |number| Arc::new(Origin { identity: Identity::default(), ..Origin::clone(&origin(number)) });
    let rig = Rig::loading([sample(&device(5), 0.0, 70_000), sample(&device(13), 0.0, 1000)]);
    assert!(rig.finding(FindingKind::Pressure).message.starts_with("cuda:5 on node-00 "));
}
