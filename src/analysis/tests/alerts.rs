//! When alerts are raised and cleared.

use super::*;
use crate::model::Extras;
use crate::model::Severity::{Critical, Info, Warning};

/// MiB at a share of the card.
fn percent(percent: f64) -> f64 {
    819.2 * percent
}

#[test]
fn a_saw_tooth_across_a_level_is_one_alert() {
    let rig = Rig::watching(300, |second| saw(second) + 25_000.0);
    assert_eq!(rig.alerts_of(AlertKind::Pressure), [Warning]);
    assert_eq!(rig.alerts[0].1.time, at(2.0), "the first sample over the level raises it");
    assert_eq!(rig.analysis.alert_state(FIRST), Some(Warning));
}

#[test]
fn an_alert_clears_only_after_thirty_seconds_clearly_below() {
    let mut rig = Rig::watching(100, |second| percent(if second < 5.0 { 85.0 } else { 79.5 }));
    rig.play(100..130, |_| percent(70.0));
    assert_eq!(rig.alerts_of(AlertKind::Pressure), [Warning]);
    assert!(rig.finding(FindingKind::Pressure).message.starts_with("rank 0 passed 80 %"));
    rig.play(130..132, |_| percent(70.0));
    assert_eq!(rig.alerts_of(AlertKind::Pressure), [Warning, Info]);
    assert_eq!(rig.analysis.alert_state(FIRST), None);
    assert_eq!(rig.finding(FindingKind::Pressure).severity, Info, "it is history while the job runs");

    rig.feed(132.0, &stop(&origin(0), 132.0));
    rig.review();
    assert_eq!(rig.finding(FindingKind::Pressure).severity, Warning, "a recording is judged by its worst");
}

#[test]
fn a_jump_past_both_levels_is_one_critical_alert_that_steps_down() {
    let rig = Rig::watching(60, |second| percent(if second < 5.0 { 97.0 } else { 85.0 }));
    assert_eq!(rig.alerts_of(AlertKind::Pressure), [Critical, Warning]);
}

#[test]
fn a_peak_between_samples_raises_an_alert() {
    let extras = Extras { interval_peak: Some(Bytes::gib(70)), ..Extras::default() };
    let rig = Rig::loading([Event { extras: Some(extras.into()), ..sample(&origin(0), 0.0, 1000) }]);
    assert_eq!(rig.alerts[0].1.percent, Some(87.5));
}

#[test]
fn a_moved_level_applies_at_once_and_to_its_own_device() {
    let mut rig = Rig::loading([0, 1].map(|rank| sample(&origin(rank), 0.0, 40_000)));
    let mut levels = rig.thresholds.levels;
    levels.warn = Level::Size(Bytes::gib(30));
    rig.thresholds.devices.insert(origin(1).threshold_key(), levels);
    assert!(rig.review());
    assert_eq!([0, 1].map(|id| rig.analysis.alert_state(SeriesId(id))), [None, Some(Warning)]);

    rig.thresholds.devices.clear();
    rig.review();
    assert_eq!(rig.alerts_of(AlertKind::Pressure), [Warning, Info]);
}

#[test]
fn the_editor_counts_the_alerts_that_a_level_raises() {
    let bursts =
        |second: f64| percent(if [10.0, 30.0, 100.0, 250.0].contains(&second) { 85.0 } else { 50.0 });
    let rig = Rig::watching(300, bursts);
    let count = |level, from| would_fire(rig.store.series(FIRST), Level::Percent(level), at(from), at(300.0));
    assert_eq!(rig.alerts_of(AlertKind::Pressure), [Warning, Info].repeat(3));
    assert_eq!(
        [count(80.0, 0.0), count(80.0, 200.0), count(90.0, 0.0), count(40.0, 0.0)],
        [3, 1, 0, 1].map(Some)
    );
}

#[test]
fn without_a_limit_only_a_size_is_a_level() {
    let reading = Reading { allocated: Some(Bytes::gib(9)), ..Reading::default() };
    let rig = Rig::loading([sample(&origin(0), 0.0, 0).with_reading(reading)]);
    let count = |level| would_fire(rig.store.series(FIRST), level, at(0.0), at(1.0));
    assert_eq!([count(Level::Percent(1.0)), count(Level::Size(Bytes::gib(8)))], [None, Some(1)]);
    assert!(rig.alerts.is_empty());
}

#[test]
fn a_near_forecast_is_one_alert_that_clears_when_the_leak_stops() {
    let leaking = |second: f64| saw(second) + 150.0 * step(second.min(650.0));
    let mut rig = Rig::watching(600, leaking);
    assert_eq!(rig.alerts_of(AlertKind::Leak), []);
    rig.play(600..1000, leaking);
    assert_eq!(rig.alerts_of(AlertKind::Leak), [Warning, Info]);
    let left = rig.alerts.iter().find_map(|(_, alert)| alert.seconds_to_limit).unwrap();
    assert!((590.0..600.0).contains(&left), "{left}");
}

#[test]
fn fragmentation_is_judged_at_the_peaks() {
    for (reserved, expected) in [(46_000, vec![]), (70_000, vec![Warning])] {
        let mut rig = Rig::new();
        for second in ticks(0..120) {
            let mut event = sample(&origin(0), second, saw(second) as u64);
            let reserved = Bytes::mib(if second < 10.0 { saw(second) as u64 } else { reserved });
            event.reading.inactive = reserved.checked_sub(event.reading.allocated.unwrap());
            (event.reading.reserved, event.reading.used, event.reading.free) = (Some(reserved), None, None);
            rig.feed(second, &event);
        }
        assert_eq!(rig.alerts_of(AlertKind::Fragmentation), expected);
        assert_eq!(rig.ever_found.contains(&FindingKind::Fragmentation), !expected.is_empty());
    }
}

#[test]
fn silence_is_one_alert_that_clears_when_samples_return() {
    let mut rig = Rig::watching(10, saw);
    rig.wait_until(69.0);
    assert_eq!(rig.found(), []);
    rig.wait_until(200.0);
    assert_eq!(rig.found(), [(FindingKind::Silent, 0)]);
    rig.play(200..202, saw);
    assert_eq!((rig.alerts_of(AlertKind::Silent), rig.found()), (vec![Warning, Info], vec![]));
}

#[test]
fn a_stopped_session_and_an_old_file_are_not_silent() {
    let mut stopped = Rig::watching(10, saw);
    stopped.feed(10.0, &stop(&origin(0), 10.0));
    stopped.wait_until(200.0);
    let old = Rig::loading([sample(&origin(0), 0.0, 1000)]);
    for rig in [stopped, old] {
        assert!(rig.alerts.is_empty() && rig.ever_found.is_empty());
    }
}

#[test]
fn a_lost_device_raises_an_alert_with_the_reason() {
    let mut rig = Rig::watching(10, saw);
    rig.feed(
        10.0,
        &Event::new(at(10.0), EventKind::CollectorDegraded, origin(0)).with_context("GPU is lost"),
    );
    rig.wait_until(100.0);
    assert_eq!(rig.found(), [(FindingKind::Collector, 0)]);
    let messages: Vec<_> = rig.alerts.iter().map(|(_, alert)| &alert.message).collect();
    assert_eq!(
        messages,
        ["rank 0 cannot be read: GPU is lost", "rank 0 has been silent for over 60 s: GPU is lost"]
    );
    rig.feed(100.0, &Event::new(at(100.0), EventKind::CollectorRecovered, origin(0)));
    rig.play(100..110, saw);
    assert_eq!(rig.alerts_of(AlertKind::Collector), [Warning, Info]);
}

#[test]
fn a_device_that_keeps_failing_is_one_alert_until_it_has_worked_for_a_while() {
    for (period, alerts) in [(1, 1), (4, 1), (20, 3)] {
        let mut rig = Rig::watching(10, saw);
        for second in (10..210).step_by(period as usize) {
            for kind in [EventKind::CollectorDegraded, EventKind::CollectorRecovered] {
                rig.feed(second.into(), &Event::new(at(second.into()), kind, origin(0)));
            }
            rig.play(second..second + period, saw);
        }
        assert_eq!(rig.alerts_of(AlertKind::Collector).len(), alerts, "every {period} s");
        rig.play(210..245, saw);
        assert_eq!(rig.alerts_of(AlertKind::Collector)[alerts..], [Info]);
    }
}

#[test]
fn a_burst_of_ooms_is_one_alert_and_one_finding() {
    let oom = |second| oom(&origin(0), second, false);
    let rig = Rig::loading(ticks(0..5).map(oom));
    assert_eq!((rig.alerts_of(AlertKind::Oom), rig.found()), (vec![Critical], vec![(FindingKind::Oom, 0)]));
    assert!(rig.finding(FindingKind::Oom).evidence.iter().any(|line| line.contains("last of 10")));
}

#[test]
fn a_brief_peak_is_a_spike_unless_it_keeps_coming() {
    let once =
        Rig::watching(200, |second| if (100.0..101.0).contains(&second) { 62_000.0 } else { saw(second) });
    let spike = once.finding(FindingKind::Spike);
    assert_eq!((spike.time, spike.severity), (at(100.0), Info));
    let often = Rig::watching(400, |second| if second % 40.0 > 39.0 { 62_000.0 } else { saw(second) });
    assert_eq!(often.found(), []);
}

#[test]
fn gaps_move_no_finding_and_count_towards_their_phase() {
    for gaps in [1, 300] {
        let (rank, saving) = (origin(0), phase("checkpoint", 1));
        let stretch = |hour: u32| {
            let (rank, start) = (Arc::clone(&rank), f64::from(3600 * hour));
            ticks(0..100).map(move |second| {
                sample(&rank, start + second, if (start + second - 50.0).abs() < 0.1 { 80_000 } else { 9000 })
            })
        };
        let marks = [saving.enter(at(100.0), &rank), saving.exit(1, at(3600.0), &rank)];
        let rig = Rig::loading(stretch(0).chain(marks).chain((1..=gaps).flat_map(stretch)));
        let off_by = rig.finding(FindingKind::Pressure).time.0.abs_diff(at(50.0).0);
        assert!(off_by < 1_000_000, "{off_by} ns after {gaps} gaps");
        assert_eq!(rig.analysis.phases(FIRST)[0].time.as_secs_f64().round() as u64, 3500);
    }
}

#[test]
fn a_recording_is_judged_by_its_worst_moment_while_it_grows_and_a_machine_by_the_present() {
    for later in [10.0, 85.0] {
        let severity = |reads_recordings| {
            let mut rig = Rig { analysis: Analysis::new(reads_recordings), ..Rig::new() };
            rig.play(0..100, |second| percent(if second < 5.0 { 98.0 } else { later }));
            rig.finding(FindingKind::Pressure).severity
        };
        assert!(severity(true) == Critical && severity(false) < Critical);
    }
}

#[test]
fn a_size_that_was_passed_counts_though_a_lower_moment_was_fuller() {
    let mut squeezed = sample(&origin(0), 1.0, 30_000);
    squeezed.reading.free = Some(Bytes::gib(4));
    let mut rig = Rig::loading([sample(&origin(0), 0.0, 60_000), squeezed]);
    rig.thresholds.levels.warn = Level::Size(Bytes::gib(50));
    rig.review();
    assert_eq!(rig.finding(FindingKind::Pressure).time, at(0.0));
}

#[test]
fn the_peaks_limit_and_the_sample_before_an_oom_outlast_their_history() {
    let (mut rig, rank) = (Rig { store: Store::new(Bytes::kib(16)), ..Rig::new() }, origin(0));
    for second in ticks(0..3000) {
        let is_peak = (100.0..100.5).contains(&second);
        let mut event = sample(&rank, second, if is_peak { 30 << 10 } else { 10 << 10 });
        event.reading.free = event.reading.free.filter(|_| !is_peak).or(Some(Bytes::mib(512)));
        rig.record(&event, false);
        if (101.0..101.5).contains(&second) {
            rig.record(&oom(&rank, 101.1, true), false);
        }
    }
    rig.review();
    let series = rig.store.series(FIRST);
    assert!(!series.history.at(at(101.0)).unwrap().1, "its samples were thinned away");
    assert_eq!((series.limit_at_peak(), series.peak_share()), (Some(Bytes::gib(31)), Some(30.0 / 31.0)));
    let evidence = &rig.finding(FindingKind::Oom).evidence;
    assert!(evidence[0].starts_with("Last sample of cuda:0: 10.0 GiB in use of 80.0 GiB"), "{evidence:?}");
}
