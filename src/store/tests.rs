use proptest::prelude::*;

use super::*;
use crate::testing::{at, now_at, origin, sample, seeded};

fn store_of(budget: Bytes, events: impl IntoIterator<Item = Event>) -> Store {
    let mut store = Store::new(budget);
    for event in events {
        store.record(&event, now_at(0.0), true);
    }
    store
}

fn highest(columns: &[Option<Column>]) -> Option<Bytes> {
    columns.iter().flatten().filter_map(|column| Some(column.pressing()?.high)).max()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn columns_hold_the_extremes_of_their_window(
        sizes in prop::collection::vec(1..80_000_u64, 1..700),
        (first, length, width) in (0..700_usize, 0..700_usize, 1..200_usize),
    ) {
        let origin = origin(0);
        let store = store_of(Bytes::mib(1), sizes.iter().enumerate().map(|(second, &mib)| sample(&origin, second as f64, mib)));
        let columns = store.all()[0].history.columns(at(first as f64), at((first + length) as f64), width);
        let window = || sizes.iter().skip(first).take(length + 1).map(|&mib| Bytes::mib(mib));
        prop_assert_eq!(highest(&columns), window().max());
        prop_assert_eq!(columns.iter().flatten().filter_map(|column| Some(column.pressing()?.low)).min(), window().min());
    }

    #[test]
    fn an_event_comes_out_of_the_log_as_it_went_in(sizes in any::<[Option<u64>; 7]>(), change in any::<Option<i64>>(), kind in 0..3_usize) {
        let [allocated, reserved, active, inactive, used, free, total] = sizes.map(|size| size.map(Bytes));
        let reading = crate::model::Reading { allocated, reserved, active, inactive, used, free, total };
        let kind = [EventKind::Sample, EventKind::LimitSample, EventKind::Peak][kind].clone();
        let event = Event { reading, change, ..Event::new(at(1.0), kind, origin(0)).with_context("text") };
        let mut log = EventLog::new(1);
        log.push(event.clone(), SeriesId(0), false);
        prop_assert_eq!(log.poll(Cursor::default(), 1).events, [event]);
    }

    #[test]
    fn polling_loses_and_repeats_nothing(notable in prop::collection::vec(any::<bool>(), 0..300), capacity in 1..100_usize, limit in 1..60_usize) {
        let (origin, mut log) = (origin(0), EventLog::new(capacity));
        let (mut cursor, mut seen, mut missed) = (Cursor::default(), Vec::new(), 0);
        let mut poll = |log: &EventLog| {
            let batch = log.poll(cursor, limit);
            assert!(batch.events.len() <= limit);
            (cursor, missed) = (batch.next, missed + batch.missed);
            seen.extend(batch.events.iter().map(|event| event.reading.allocated.unwrap().0 >> 20));
            batch.events.len()
        };
        for (index, &notable) in notable.iter().enumerate() {
            log.push(sample(&origin, 0.0, index as u64), SeriesId(0), notable);
            if index % 90 == 0 {
                poll(&log);
            }
        }
        while poll(&log) > 0 {}
        prop_assert!(seen.is_sorted_by(|a, b| a < b));
        prop_assert_eq!(seen.len() as u64 + missed, notable.len() as u64);
        prop_assert!((0..notable.len()).all(|index| !notable[index] || seen.contains(&(index as u64))));
    }
}

#[test]
fn a_week_stays_in_budget_and_keeps_its_spike_at_every_zoom() {
    const SAMPLES: u32 = 7 * 86_400 * 2;
    let (origin, spike, budget) = (origin(0), 100_001, Bytes::mib(2));
    let size = |tick: u32| if tick == spike { 77_000 } else { 30_000 + u64::from(tick % 24) * 500 };
    let store = store_of(budget, (0..SAMPLES).map(|tick| sample(&origin, f64::from(tick) / 2.0, size(tick))));
    assert!(store.footprint() <= budget, "{}", store.footprint());
    let series = &store.all()[0];
    for half_width in [2.0, 60.0, 3600.0, 86_400.0, 604_800.0] {
        let moment = f64::from(spike) / 2.0;
        let columns = series.history.columns(at(moment - half_width), at(moment + half_width), 300);
        assert_eq!(highest(&columns), Some(Bytes::mib(77_000)), "at ±{half_width} s");
    }
    let totals = series.totals.unwrap();
    assert_eq!((totals.points, totals.minimum), (SAMPLES.into(), Bytes::mib(30_000)));
    assert_eq!(series.history.start(), Some(at(0.0)));
    assert!(!series.history.at(at(10.0)).unwrap().1, "old values are marked as summaries");
    assert!(series.history.at(at(604_000.0)).unwrap().1);
}

#[test]
fn missing_samples_are_a_gap() {
    let origin = origin(0);
    let store = store_of(Bytes::mib(1), [0.0, 0.5, 1.0, 9.0, 9.5].map(|second| sample(&origin, second, 100)));
    let columns = store.all()[0].history.columns(at(0.0), at(10.0), 40);
    let gaps: Vec<_> = columns.iter().flatten().map(|column| column.after_gap).collect();
    assert_eq!(gaps, [false, false, false, true, false]);
}

#[test]
fn setting_the_clock_back_loses_no_point_and_ages_nothing() {
    let origin = origin(0);
    let store = store_of(
        Bytes::mib(1),
        [(3600.0, 900), (3600.5, 100), (1.0, 100), (1.5, 100)]
            .map(|(second, mib)| sample(&origin, second, mib)),
    );
    let series = &store.all()[0];
    assert_eq!(highest(&series.history.columns(at(-1.0), at(2.0), 10)), Some(Bytes::mib(900)));
    let stepped = Now { wall: at(7200.0), steady: Duration::from_secs(1) };
    assert_eq!(series.age(stepped), Some(Duration::from_secs(1)));
}

#[test]
fn the_records_of_one_tick_make_one_point() {
    let origin = origin(0);
    let tick = [EventKind::Peak, EventKind::Allocation, EventKind::Sample]
        .map(|kind| Event { kind, ..sample(&origin, 1.0, 400) });
    let store = store_of(Bytes::mib(1), [sample(&origin, 0.5, 200)].into_iter().chain(tick));
    assert_eq!((store.events(), store.all()[0].totals.unwrap().average()), (4, Bytes::mib(300)));
}

#[test]
fn a_later_session_replaces_an_earlier_one_whichever_loads_first() {
    let session =
        |name: &str| Arc::new(Origin { session: SessionId::Named(name.into()), ..(*origin(0)).clone() });
    let store = store_of(
        Bytes::mib(1),
        (0..60).map(|run| run * 37 % 60).map(|run| sample(&session(&run.to_string()), run.into(), 1)),
    );
    assert_eq!(store.current().map(|series| series.origin.session.name()).collect::<Vec<_>>(), [Some("59")]);
}

#[test]
fn a_start_after_a_stop_is_live_again() {
    let marks = [EventKind::Stop, EventKind::Start].map(|kind| Event::new(at(1.0), kind, origin(0)));
    assert!(store_of(Bytes::mib(1), marks[..1].to_vec()).sessions()[0].stopped);
    assert!(!store_of(Bytes::mib(1), marks).sessions()[0].stopped);
}
