//! Start-up is no leak and no imbalance, training is no start-up, and a host's growth has an owner.

use super::*;
use crate::model::{Device, Extras, Identity, Memory};

/// One memory of one process, whose MiB are a function of time.
#[derive(Clone)]
struct Script {
    origin: Arc<Origin>,
    limit: Bytes,
    /// When steps run, and how long each takes.
    steps: Option<(Range<f64>, f64)>,
}

impl Script {
    fn of(memory: Memory, limit_mib: u64) -> Self {
        let device = Device { id: memory.device_id(), memory, ..Device::default() };
        let origin = Origin { device, identity: Identity::default(), ..Origin::clone(&origin(0)) };
        Self { origin: Arc::new(origin), limit: Bytes::mib(limit_mib), steps: None }
    }

    fn rank(self, rank: u32) -> Self {
        let origin = Origin { device: self.origin.device.clone(), ..Origin::clone(&origin(rank)) };
        Self { origin: Arc::new(origin), ..self }
    }

    fn stepping(self, during: Range<f64>, seconds: f64) -> Self {
        Self { steps: Some((during, seconds)), ..self }
    }

    fn events(&self, seconds: u32, mib: impl Fn(f64) -> f64) -> Vec<Event> {
        let measure = |second: f64| {
            let allocated = Some(Bytes((mib(second) * MIB) as u64));
            let reading = Reading { allocated, total: Some(self.limit), ..Reading::default() };
            sample(&self.origin, second, 0).with_reading(reading)
        };
        let marks = self.steps.iter().flat_map(|(during, length)| {
            let starts = (0_u32..).map(move |id| (id, during.start + length * f64::from(id)));
            starts.take_while(move |(_, start)| start + length < during.end.min(seconds.into())).flat_map(
                move |(id, start)| {
                    let scope = phase("train", id.into());
                    [
                        scope.enter(at(start), &self.origin),
                        scope.exit(0, at(start + 0.99 * length), &self.origin),
                    ]
                },
            )
        });
        ticks(0..seconds).map(measure).chain(marks).collect()
    }

    fn to_its_end(&self, seconds: u32, mib: impl Fn(f64) -> f64) -> Vec<Event> {
        [self.events(seconds, mib), vec![stop(&self.origin, seconds.into())]].concat()
    }

    fn to_an_oom(&self, seconds: u32, mib: impl Fn(f64) -> f64) -> Vec<Event> {
        [self.events(seconds, mib), vec![oom(&self.origin, seconds.into(), false)]].concat()
    }
}

/// Watches the events as they come.
#[expect(clippy::needless_pass_by_value, reason = "the tests build the events in place")]
fn live<const N: usize>(series: [Vec<Event>; N]) -> Rig {
    let (mut rig, mut events) = (Rig::new(), series.concat());
    events.sort_by_key(Event::time);
    for event in &events {
        rig.feed(event.time.since(at(0.0)).as_secs_f64(), event);
    }
    rig.review();
    rig
}

/// How much of a ramp is done, from 0 to 1.
fn ramp(second: f64, during: Range<f64>) -> f64 {
    ((second - during.start) / (during.end - during.start)).clamp(0.0, 1.0)
}

#[test]
fn slow_imports_are_no_leak_however_briefly_the_job_then_trains() {
    for (imports, training) in [(8, 3), (30, 10), (40, 6), (120, 20), (240, 60)] {
        let (began, seconds) = (f64::from(imports), imports + training);
        let mib = |second| 10.0 + 700.0 * ramp(second, 0.0..began);
        let tree = Script::of(Memory::Tree, 1500);
        for script in [tree.clone(), tree.stepping(began..f64::MAX, 0.25)] {
            assert_eq!(live([script.to_its_end(seconds, mib)]).ever_found, [], "{imports} s");
        }
    }
}

#[test]
fn a_model_that_is_read_through_a_buffer_is_no_leak() {
    let mib = |second: f64| {
        100.0 + 1000.0 * (second.min(120.0) / 3.0).floor() + 900.0 * f64::from(second % 3.0 >= 2.0)
    };
    for memory in [Memory::Tree, Memory::Device] {
        assert_eq!(live([Script::of(memory, 64_000).to_its_end(200, mib)]).ever_found, []);
    }
}

#[test]
fn a_model_that_does_not_fit_its_card_is_no_leak() {
    let rig = live([Script::of(Memory::Device, 24_000).to_an_oom(60, |second| 400.0 * second)]);
    assert!(!rig.ever_found.contains(&FindingKind::Leak));
}

#[test]
fn a_cache_that_fills_while_steps_repeat_is_no_leak() {
    for filling in [3.0, 20.0, 45.0, 150.0] {
        let script = Script::of(Memory::Tree, 2000).stepping(2.0..f64::MAX, 0.25);
        let events =
            script.to_its_end(3 * filling as u32, |second| 300.0 + 350.0 * ramp(second, 2.0..filling));
        assert_eq!(live([events]).ever_found, [], "{filling} s");
    }
}

#[test]
fn ranks_that_load_at_different_times_are_no_leak_and_no_imbalance() {
    for memory in [Memory::Tree, Memory::Device] {
        let rank = |rank| Script::of(memory, 4000).rank(rank).stepping(190.0..f64::MAX, 1.0);
        let load = |from: f64| move |second| 30.0 + 2000.0 * ramp(second, from..from + 60.0);
        let ranks = [0, 1, 2].map(|number| rank(number).to_its_end(260, load(60.0 * f64::from(number))));
        assert_eq!(live(ranks).ever_found, []);

        for seconds in [16, 50] {
            let cut_short = [
                rank(0).to_an_oom(seconds, load(0.0)),
                rank(1).to_its_end(seconds, load(10.0)),
                rank(2).to_its_end(seconds, load(60.0)),
            ];
            assert_eq!(live(cut_short).ever_found, [FindingKind::Oom]);
        }
    }
}

#[test]
fn a_rank_that_holds_more_while_it_trains_is_an_imbalance_and_one_that_did_so_to_load_is_not() {
    for (holds_until, found) in [(f64::MAX, vec![(FindingKind::Imbalance, 2)]), (25.0, vec![])] {
        let ranks = [0, 1, 2].map(|rank| {
            let script = Script::of(Memory::Device, 80_000).rank(rank).stepping(30.0..f64::MAX, 1.0);
            script.events(60, |second| if rank == 2 && second < holds_until { 30_000.0 } else { 20_000.0 })
        });
        assert_eq!(live(ranks).found(), found);
    }
}

#[test]
fn tensors_kept_in_each_step_are_told_within_half_a_minute_and_withdrawn_when_that_stops() {
    for (step_seconds, kept) in [(0.25, 60.0), (0.25, 2.0), (1.0, 10.0), (2.0, 100.0)] {
        let script = Script::of(Memory::Device, 80_000).stepping(10.0..f64::MAX, step_seconds);
        let steps = |second: f64| (60.0 * ramp(second, 10.0..70.0) / step_seconds).floor();
        let mib = |second| 4000.0 * ramp(second, 0.0..10.0) + kept * steps(second);
        let rig = live([script.events(40, mib)]);
        let rate = rig.finding(FindingKind::Leak).bytes_per_s.unwrap() / MIB;
        assert!((rate * step_seconds / kept - 1.0).abs() < 0.1, "{rate}");
        assert_eq!(live([script.events(100, mib)]).found(), []);
        assert_eq!(live([script.to_its_end(100, mib)]).found(), []);
    }
}

#[test]
fn a_rare_sample_with_the_gradients_freed_does_not_hide_a_leak() {
    let mib = |second: f64| 4000.0 + 8.0 * second - 500.0 * f64::from((second % 6.5 - 5.0).abs() < 0.1);
    let script = Script::of(Memory::Device, 80_000).stepping(0.0..f64::MAX, 0.25);
    assert_eq!(live([script.events(30, mib)]).found(), [(FindingKind::Leak, 0)]);
}

#[test]
fn steps_show_as_teeth_where_no_phase_is_marked() {
    let mib = |second: f64| 4000.0 + 30.0 * second.floor() + 2000.0 * second.fract();
    assert_eq!(live([Script::of(Memory::Device, 80_000).events(30, mib)]).found(), [(FindingKind::Leak, 0)]);
}

#[test]
fn steps_that_are_marked_on_one_card_count_for_the_process() {
    let first = Script::of(Memory::Device, 80_000);
    let device = Device { id: 1, ..Device::default() };
    let second =
        Script { origin: Arc::new(Origin { device, ..Origin::clone(&first.origin) }), ..first.clone() };
    let marked = first.stepping(1.0..f64::MAX, 0.5).events(30, |_| 100.0);
    let rig = live([marked, second.events(30, |second| 100.0 + 50.0 * second)]);
    assert_eq!(rig.finding(FindingKind::Leak).origin.device.id, 1);
}

#[test]
fn an_evaluation_that_keeps_its_results_is_no_leak() {
    for evaluation in [15, 60] {
        let script = Script::of(Memory::Tree, 1000).stepping(2.0..12.0, 0.25);
        let mib = |second: f64| {
            let kept = 450.0 * ramp(second, 12.0..f64::from(12 + evaluation));
            400.0 + kept + kept / 4.0 * second.fract()
        };
        assert!(!live([script.to_an_oom(12 + evaluation, mib)]).ever_found.contains(&FindingKind::Leak));
    }
}

#[test]
fn a_leak_is_not_forgotten_when_the_job_outlives_its_workers() {
    let tree = Script::of(Memory::Tree, 24_000);
    let mib = |second: f64| if second < 40.0 { 400.0 + 8.0 * second } else { 300.0 };
    for (script, outlives) in [(tree.clone(), 6), (tree.clone(), 25), (tree.stepping(1.0..40.0, 0.25), 120)] {
        let rig = live([script.to_its_end(40 + outlives, mib)]);
        assert!(rig.finding(FindingKind::Leak).message.contains("was leaking 8.0 MiB/s"), "{outlives} s");
    }
}

#[test]
fn a_leak_is_not_forgotten_while_the_job_saves_its_result() {
    let script = Script::of(Memory::Tree, 24_000).stepping(1.0..80.0, 0.25);
    let rig = live([script.to_its_end(140, |second| 400.0 + 4.0 * second.min(80.0))]);
    assert_eq!(rig.found(), [(FindingKind::Leak, 0)]);
}

#[test]
fn what_was_prepared_and_freed_before_training_is_no_leak() {
    let tree = Script::of(Memory::Tree, 24_000);
    let mib = |second: f64| if second < 40.0 { 400.0 + 8.0 * second } else { 300.0 };
    for (script, seconds) in [(tree.clone(), 120), (tree.stepping(42.0..f64::MAX, 0.25), 55)] {
        assert_eq!(live([script.to_its_end(seconds, mib)]).ever_found, []);
    }
}

#[test]
fn a_host_that_other_programs_fill_is_no_leak_of_the_job() {
    let (host, job) = (Script::of(Memory::Host, 10_000), Script::of(Memory::Tree, 10_000));
    let rising = |second| 3000.0 + 60.0 * second;
    let running = live([job.events(75, |_| 400.0), host.events(75, rising)]);
    assert_eq!(running.ever_found, [FindingKind::Pressure]);
    let message = &running.finding(FindingKind::Pressure).message;
    assert!(message.starts_with("host is filling at 60.0 MiB/s from outside the job: full in"), "{message}");
    assert!(running.alerts.iter().any(|(_, alert)| alert.message.contains("from outside the job")));
    assert_eq!(live([job.events(75, |_| 400.0), host.to_its_end(75, rising)]).found(), []);

    let alone = live([host.to_its_end(75, rising)]);
    assert_eq!(alone.finding(FindingKind::Leak).advice, ["The Processes view shows which process grows."]);
}

#[test]
fn the_sum_of_ranks_on_cards_tells_whose_the_growth_of_a_host_is() {
    let host = |ranks_mib: fn(f64) -> f64, others_rate: f64| {
        let mib = |second| 2000.0 + ranks_mib(second) + others_rate * second;
        let events = Script::of(Memory::Host, 10_000).to_its_end(75, mib);
        let with_sum = |event: Event| {
            let ranks_used = Some(Bytes((ranks_mib(event.time.since(at(0.0)).as_secs_f64()) * MIB) as u64));
            Event { extras: Some(Arc::new(Extras { ranks_used, ..Extras::default() })), ..event }
        };
        live([events.into_iter().map(with_sum).collect()])
    };
    let healthy = host(|second| 400.0 + 900.0 * ramp(second, 0.0..8.0), 60.0);
    assert_eq!((healthy.found(), healthy.ever_found), (vec![], vec![FindingKind::Pressure]));
    let leaking = host(|second| if second < 74.0 { 400.0 + 60.0 * second } else { 20.0 }, 0.0);
    assert_eq!(leaking.ever_found, [FindingKind::Leak]);
    assert_eq!(leaking.alerts_of(AlertKind::Leak).first(), Some(&Severity::Warning), "while it runs");
    assert_eq!(leaking.finding(FindingKind::Leak).severity, Severity::Warning);
}

#[test]
fn a_host_that_the_job_fills_leaks() {
    let (host, job) = (Script::of(Memory::Host, 10_000), Script::of(Memory::Tree, 10_000));
    let rig = live([
        job.events(75, |second| 400.0 + 60.0 * second),
        host.to_its_end(75, |second| 3000.0 + 60.0 * second),
    ]);
    let found: Vec<_> = rig.analysis.findings().iter().map(|found| (found.kind, found.severity)).collect();
    assert_eq!(found, [(FindingKind::Leak, Severity::Warning), (FindingKind::Leak, Severity::Info)]);
}

#[test]
fn a_short_training_is_no_spike_over_its_start_up_and_an_outsize_step_is_one() {
    let card = Script::of(Memory::Device, 24_000);
    let short = |second: f64| if (10.0..13.0).contains(&second) { 4000.0 } else { 500.0 };
    assert_eq!(live([card.clone().stepping(10.0..13.0, 0.25).to_its_end(16, short)]).ever_found, []);
    let outsize = |second: f64| match second as u32 {
        ..10 => 500.0,
        30 => 9000.0,
        _ => 4000.0,
    };
    assert_eq!(
        live([card.stepping(10.0..50.0, 0.25).to_its_end(50, outsize)]).found(),
        [(FindingKind::Spike, 0)]
    );
}

#[test]
fn memory_that_a_killed_worker_frees_is_no_spike() {
    let mib =
        |second: f64| if (30.0..36.0).contains(&second) { 200.0 + 100.0 * (second - 30.0) } else { 200.0 };
    let (tree, host) = (Script::of(Memory::Tree, 1000), Script::of(Memory::Host, 1000));
    assert_eq!(live([tree.to_its_end(50, mib)]).found(), [(FindingKind::Spike, 0)]);
    let killed = vec![oom(&tree.origin, 36.0, false)];
    assert_eq!(live([tree.to_its_end(50, mib), host.events(50, mib), killed]).ever_found, [FindingKind::Oom]);
}

#[test]
fn a_few_fast_steps_end_start_up_though_no_phase_comes_twice() {
    let script = Script::of(Memory::Tree, 24_000);
    let mib = |second: f64| 200.0 * ramp(second, 0.0..4.0) + 5.0 * second.min(28.0);
    let marks =
        [("step", 28.0), ("step group", 28.02)].into_iter().zip(0..).flat_map(|((path, start), id)| {
            let scope = phase(path, id);
            [scope.enter(at(start), &script.origin), scope.exit(0, at(start + 0.01), &script.origin)]
        });
    assert_eq!(live([script.to_its_end(30, mib), marks.collect()]).found(), []);
    assert_eq!(live([script.to_its_end(30, mib)]).found(), [(FindingKind::Leak, 0)]);
}
