//! What is a leak, when it will fill the card, and which phase is to blame.

use super::*;
use crate::model::Outlook;

fn leaking(second: f64) -> f64 {
    saw(second) + 200.0 * step(second)
}

#[test]
fn the_forecast_is_for_the_peaks() {
    let rig = Rig::watching(400, leaking);
    let Outlook::Growing { bytes_per_s, forecast: Some(forecast), .. } = rig.analysis.outlook(FIRST) else {
        panic!("no forecast")
    };
    let truth = ticks(400..2000).find(|&second| leaking(second) > 81_920.0).unwrap() - 400.0;
    assert!((bytes_per_s / MIB - 40.0).abs() < 1.0, "{bytes_per_s}");
    assert!((forecast.likely.as_secs_f64() / truth - 1.0).abs() < 0.03, "{forecast:?} against {truth}");
    assert!((forecast.earliest..forecast.latest).contains(&Duration::from_secs_f64(truth)));
    let message = &rig.finding(FindingKind::Leak).message;
    assert_eq!(message, "rank 0 is leaking 40.0 MiB/s: full in about 9 min (7 to 11)");
}

#[test]
fn healthy_shapes_are_never_leaks_and_end_steady() {
    type Shape = (&'static str, fn(f64) -> f64);
    let shapes: [Shape; 7] = [
        ("a warm-up", |second| saw(second) + 900.0 * step(second).min(8.0)),
        ("a cache that slows", |second| saw(second) + 6000.0 * (1.0 - (-step(second) / 20.0).exp())),
        ("a few steps up", |second| saw(second) + 4000.0 * (second / 150.0).floor().min(3.0)),
        ("longer sequences", |second| 30_000.0 + (saw(second) - 30_000.0) * (0.3 + second / 300.0).min(1.5)),
        ("collected garbage", |second| saw(second) + 500.0 * (step(second) % 7.0)),
        ("a long evaluation", |second| match second {
            300.0..400.0 => 30_000.0 + 200.0 * (second - 300.0),
            _ => saw(second),
        }),
        ("a model that loads", |second| (500.0 + 500.0 * second).min(60_000.0)),
    ];
    for (name, shape) in shapes {
        let rig = Rig::watching(1200, shape);
        assert!(!rig.ever_found.contains(&FindingKind::Leak), "{name}");
        assert_eq!(rig.analysis.outlook(FIRST), Outlook::Steady, "{name}");
    }
}

#[test]
fn too_little_evidence_is_neither_steady_nor_growing() {
    let starting = Rig::watching(25, |second| 2.0 + 17.0 * second);
    let taking_off = Rig::watching(300, |second| 1000.0 + 20.0 * (second - 270.0).max(0.0));
    for rig in [Rig::watching(10, saw), Rig::watching(40, leaking), starting, taking_off] {
        assert_eq!(rig.analysis.outlook(FIRST), Outlook::Unknown);
    }
}

#[test]
fn growth_that_stops_is_withdrawn() {
    let filling = |second: f64| saw(second) + 200.0 * step(second.min(300.0));
    let rig = Rig::watching(450, filling);
    assert_eq!((rig.ever_found.as_slice(), rig.found()), ([FindingKind::Leak].as_slice(), vec![]));
}

#[test]
fn a_slow_cycle_misleads_only_once() {
    let cycle = |second: f64| saw(second) + 200.0 * (step(second) % 50.0);
    let mut rig = Rig::watching(270, cycle);
    rig.ever_found.clear();
    rig.play(270..1500, cycle);
    assert_eq!(rig.ever_found, []);
}

#[test]
fn a_leak_that_speeds_up_gets_the_new_rate() {
    let rig = Rig::watching(3150, |second| {
        saw(second) + 10.0 * step(second) + 300.0 * step((second - 3000.0).max(0.0))
    });
    let rate = rig.finding(FindingKind::Leak).bytes_per_s.unwrap() / MIB;
    assert!((rate - 62.0).abs() < 6.0, "{rate}");
}

#[test]
fn freeing_memory_at_the_end_does_not_erase_a_leak() {
    let mut rig = Rig::watching(302, |second| if second < 300.0 { leaking(second) } else { 100.0 });
    rig.feed(302.0, &stop(&origin(0), 302.0));
    rig.review();
    assert!(rig.finding(FindingKind::Leak).message.starts_with("rank 0 was leaking 40.0 MiB/s"));
}

#[test]
fn an_ended_run_that_leaked_plainly_is_reported_however_much_room_is_left() {
    let alone = Arc::new(Origin { identity: crate::model::Identity::default(), ..Origin::clone(&origin(0)) });
    let samples = ticks(0..30).map(|second| sample(&alone, second, 2 + (6.0 * second) as u64));
    assert_eq!(Rig::loading(samples.chain([stop(&alone, 30.0)])).found(), [(FindingKind::Leak, 0)]);
}

#[test]
fn without_a_limit_there_is_no_forecast() {
    let unlimited = |second: f64| {
        let reading = Reading { allocated: Some(Bytes::mib(leaking(second) as u64)), ..Reading::default() };
        sample(&origin(0), second, 0).with_reading(reading)
    };
    let rig = Rig::loading(ticks(0..300).map(unlimited));
    let leak = rig.finding(FindingKind::Leak);
    assert_eq!(leak.seconds_to_limit, None);
    assert!(leak.message.ends_with("no limit is known"));
}

#[test]
fn a_point_a_minute_is_enough() {
    let slow = Arc::new(Origin { interval: Duration::from_mins(1), ..Origin::clone(&origin(0)) });
    let mut rig = Rig::new();
    for minute in 0..30_u32 {
        let (second, used) = (f64::from(60 * minute), Bytes::mib(40_000 + 300 * u64::from(minute)));
        let reading = Reading { used: Some(used), total: Some(Bytes::gib(80)), ..Reading::default() };
        rig.feed(second, &sample(&slow, second, 0).with_reading(reading));
    }
    assert_eq!(rig.ever_found, [FindingKind::Leak]);
    assert_eq!(rig.finding(FindingKind::Leak).bytes_per_s, Some(5.0 * MIB));
}

#[test]
fn setting_the_clock_changes_neither_the_rate_nor_the_forecast() {
    let figures = |set_by: f64| {
        let mut rig = Rig::new();
        for second in ticks(0..400) {
            let stamp = if second < 200.0 { second } else { second + set_by };
            rig.feed(second, &sample(&origin(0), stamp, leaking(second) as u64));
        }
        let leak = rig.finding(FindingKind::Leak);
        ((leak.bytes_per_s.unwrap() / MIB).round(), leak.seconds_to_limit, rig.ever_found.clone())
    };
    assert_eq!([figures(3600.0), figures(-3600.0)], [figures(0.0), figures(0.0)]);
}

#[test]
fn a_day_of_leaking_needs_only_a_few_hundred_points() {
    let mut floor = crate::analysis::floor::Floor::default();
    for second in ticks(0..86_400) {
        floor.push(crate::analysis::floor::Low { at: second, level: second, tooth: 0.0, steps: 0 });
    }
    assert!(floor.lows_since(0.0).len() < 400, "{}", floor.lows_since(0.0).len());
    assert!((floor.kept(20_000.0, 60_000.0).unwrap() / 40_000.0 - 1.0).abs() < 0.1);
}

const PHASES: [(&str, f64); 4] = [
    ("train / data", 500.0),
    ("train / forward", 15_000.0),
    ("train / backward", 2000.0),
    ("train / log", 0.0),
];

/// Forty steps of phases that last `seconds` each and whose marks carry no counters. The leaking
/// one keeps 200 MiB.
fn phased(rank: u32, leaking_phase: Option<&str>, seconds: f64) -> Vec<Event> {
    let (origin, mut kept) = (origin(rank), 0.0);
    let mut events = vec![phase("train", 0).enter(at(0.0), &origin)];
    let mut due = ticks(0..1000).map(|second| second + 0.2).peekable();
    for (id, (path, held)) in (1..=160_u32).zip(PHASES.into_iter().cycle()) {
        let (scope, end) = (phase(path, id.into()), f64::from(id) * seconds);
        kept += if leaking_phase == Some(path) { 200.0 } else { 0.0 };
        events.push(scope.enter(at(end - seconds), &origin));
        while let Some(second) = due.next_if(|&second| second < end) {
            events.push(sample(&origin, second, (30_000.0 + held + kept) as u64));
        }
        events.push(scope.exit(0, at(end), &origin));
    }
    events.push(stop(&origin, 160.0 * seconds));
    events
}

#[test]
fn the_leaking_phase_is_the_one_that_keeps_not_the_one_that_takes_most() {
    for (leaking_phase, _) in PHASES {
        let rig = Rig::loading([phased(0, Some(leaking_phase), 2.0), phased(1, None, 2.0)].concat());
        assert_eq!(rig.found(), [(FindingKind::Leak, 0)]);
        assert_eq!(rig.finding(FindingKind::Leak).phase.as_deref(), Some(leaking_phase));
    }
}

#[test]
fn thin_evidence_names_no_phase() {
    let unsampled = [phased(0, Some("train / log"), 0.3), phased(1, None, 0.3)].concat();
    let nothing_to_compare_with = phased(0, Some("train / forward"), 2.0);
    for events in [unsampled, nothing_to_compare_with] {
        let rig = Rig::loading(events);
        assert_eq!(rig.finding(FindingKind::Leak).phase, None);
        assert!(rig.analysis.phases(FIRST).iter().all(|row| row.kept_bytes.is_none()));
    }
}

#[test]
fn the_table_gives_count_time_peak_and_kept_growth() {
    let rig = Rig::loading([phased(0, Some("train / log"), 2.0), phased(1, None, 2.0)].concat());
    let rows = rig.analysis.phases(FIRST);
    let figures: Vec<_> = (rows.iter())
        .map(|row| {
            let kept_gib = row.kept_bytes.unwrap() >> 30;
            (
                &*row.path,
                row.count,
                row.time.as_secs_f64().round() as u64,
                row.peak.unwrap().0 >> 20,
                kept_gib,
            )
        })
        .collect();
    let expected = [
        ("train", 1, 320, 52_800, 7),
        ("train / data", 40, 80, 38_300, 0),
        ("train / forward", 40, 80, 52_800, 0),
        ("train / backward", 40, 80, 39_800, 0),
        ("train / log", 40, 80, 38_000, 7),
    ];
    assert_eq!(figures, expected);
}

#[test]
fn watching_and_loading_give_the_same_findings() {
    let files = [phased(0, None, 2.0), phased(1, Some("train / data"), 2.0)];
    let mut merged = files.concat();
    merged.sort_by_key(Event::time);
    let mut live = Rig::new();
    for event in &merged {
        live.feed(event.time.since(at(0.0)).as_secs_f64(), event);
    }
    live.review();
    assert_eq!(live.found(), [(FindingKind::Leak, 1)]);
    assert_eq!(live.analysis.findings(), Rig::loading(files.concat()).analysis.findings());
}

#[test]
fn an_oom_that_the_job_survives_neither_hides_its_leak_nor_ends_it() {
    let (mut rig, rank) = (Rig::new(), origin(0));
    for from in (0..400).step_by(20) {
        rig.play(from..from + 20, leaking);
        // As under `run`, where its cause is decided ten seconds after it was raised.
        rig.feed(f64::from(from + 20), &oom(&rank, f64::from(from + 10), true));
    }
    rig.review();
    let (leak, undisturbed) = (rig.finding(FindingKind::Leak), Rig::watching(400, leaking));
    assert_eq!(leak.bytes_per_s, undisturbed.finding(FindingKind::Leak).bytes_per_s);
    assert!(leak.message.contains("is leaking") && !rig.analysis.is_dead(FIRST), "{}", leak.message);

    rig.feed(400.0, &Event::new(at(400.0), EventKind::Died, rank));
    rig.review();
    assert!(rig.finding(FindingKind::Leak).message.ends_with("until it died"));
}

#[test]
fn growth_that_is_no_leak_yet_has_its_rate() {
    let slow = |second| saw(second) + 20.0 * step(second);
    let rig = Rig::watching(100, slow);
    assert!(!rig.ever_found.contains(&FindingKind::Leak));
    assert!((rig.analysis.unjudged_rise(FIRST).unwrap() / MIB - 4.0).abs() < 0.4);
    for rig in [Rig::watching(100, saw), Rig::watching(400, leaking)] {
        assert_eq!(rig.analysis.unjudged_rise(FIRST), None);
    }
}

#[test]
fn a_leak_that_goes_on_in_swap_is_forecast_against_the_swap() {
    use crate::model::{Device, Extras, Memory};
    let device = Device { id: -1, memory: Memory::Cpu, ..Device::default() };
    let host = Arc::new(Origin { device, ..(*origin(0)).clone() });
    let (limit, mut rig) = (Bytes::gib(8), Rig::new());
    for second in ticks(0..300) {
        let swapped = Some(Bytes::mib(10 * second as u64));
        let extras = Extras { swapped, swap_limit: Some(Bytes::mib(8000)), ..Extras::default() };
        let reading = Reading { allocated: Some(limit), total: Some(limit), ..Reading::default() };
        rig.feed(second, &Event { reading, extras: Some(Arc::new(extras)), ..sample(&host, second, 0) });
    }
    let leak = rig.finding(FindingKind::Leak);
    assert!((475.0..525.0).contains(&leak.seconds_to_limit.unwrap()), "{leak:#?}");
}
