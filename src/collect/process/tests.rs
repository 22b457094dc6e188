//! The process table, on a fixture tree and with made-up ticks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::census::Census;
use super::growth::Growth;
use super::portable::Portable;
use super::procfs::Procfs;
use super::{Details, Focus, Held, ProcessTable, Stat, System};
use crate::collect::DeviceHolder;
use crate::collect::tests::Tree;
use crate::model::{Bytes, ProcessIdentity};

const ROOT: Focus = Focus::Tree(ProcessIdentity { pid: 10, started: 10 });

fn shares(tree: &Tree, pid: u32, [pss, private, anonymous]: [u64; 3]) {
    let text = format!(
        "Pss: {pss} MiB\nPss_Anon: {pss} MiB\nPrivate_Dirty: {private} MiB\nAnonymous: {anonymous} MiB"
    );
    tree.write(&format!("proc/{pid}/smaps_rollup"), &text);
}

fn end(tree: &Tree, pid: u32) {
    std::fs::remove_dir_all(tree.place(&format!("proc/{pid}"))).unwrap();
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

fn pids(table: &mut ProcessTable, tick: Instant, held: &[Held]) -> Vec<u32> {
    table.update(tick, held, soon()).unwrap().iter().map(|process| process.pid).collect()
}

#[test]
fn between_readings_of_pss_the_total_follows_growth_and_ignores_forks() {
    let (tree, tick) = (Tree::new(), Instant::now());
    for (pid, parent) in [(10, 1), (11, 10)] {
        tree.process(pid, parent, 200, pid == 11);
        shares(&tree, pid, [100, 0, 200]);
    }
    // The tick stands still, so the rest after the first reading never ends.
    let mut table = ProcessTable::new(&tree.roots(), ROOT);
    let mut total = || {
        table.update(tick, &[], soon());
        table.total(tick).map(|total| (total.unreclaimable.0 >> 20, total.approximate))
    };
    assert_eq!(total(), Some((200, false)));
    tree.process(10, 1, 250, false);
    shares(&tree, 10, [999, 999, 999]);
    assert_eq!(total(), Some((250, false)), "growth shows with no new reading");
    tree.process(12, 10, 250, true);
    assert_eq!(total(), Some((250, true)), "a fork shares its parent's pages");
    end(&tree, 11);
    assert_eq!(total(), Some((250, true)), "what a worker shared stays");
    end(&tree, 10);
    assert!(total().is_some(), "an orphan still counts");
    end(&tree, 12);
    assert_eq!(total(), None);
}

#[test]
fn workers_that_come_or_go_during_a_reading_take_nothing_from_the_total() {
    for seen_workers in 0..=2 {
        let (tree, tick) = (Tree::new(), Instant::now());
        tree.process(10, 1, 900, false);
        shares(&tree, 10, [300, 0, 900]);
        (0..seen_workers).for_each(|worker| tree.process(11 + worker, 10, 900, true));
        let mut table = ProcessTable::new(&tree.roots(), ROOT);
        table.update(tick, &[], soon());
        let total = table.total(tick).unwrap();
        assert_eq!(
            (total.unreclaimable, total.whole, total.approximate),
            (Bytes::mib(900), Bytes::mib(900), true)
        );
    }
}

#[test]
fn a_process_that_is_exiting_has_no_reading() {
    // The second is a main thread that has gone before the others.
    for (state, threads) in [("R", 1), ("Z", 3)] {
        let (tree, tick) = (Tree::new(), Instant::now());
        tree.process(10, 1, 200, false);
        let mut table = ProcessTable::new(&tree.roots(), ROOT);
        table.update(tick, &[], soon());
        assert!(table.total(tick).is_some());
        tree.write(
            "proc/10/stat",
            &format!("10 (a) {state} 1 0 0 0 -1 4 0 0 0 0 0 0 0 0 20 0 {threads} 0 10 0 0"),
        );
        tree.write("proc/10/statm", "0 0 0");
        let rows = table.update(tick + Duration::from_secs(5), &[], soon()).unwrap();
        assert_eq!((table.total(tick).is_none(), rows[0].rss, table.is_empty()), (true, None, false));
    }
}

#[test]
fn a_job_is_its_holders_with_their_launcher_and_workers() {
    let (tree, began) = (Tree::new(), Instant::now());
    for (pid, parent) in [(5, 1), (10, 5), (11, 10), (12, 11), (13, 10), (6, 11)] {
        tree.process(pid, parent, 1, false);
    }
    tree.write("proc/11/environ", "LOCAL_RANK=1\0RANK=3\0");
    let held = [Held {
        holder: DeviceHolder { pid: 11, used: None, opens: &[], minor: None },
        device_id: 0,
        label: "cuda:0".to_owned(),
    }];
    let mut table = ProcessTable::new(&tree.roots(), Focus::Holders);
    assert_eq!(pids(&mut table, began, &held), [10, 11, 12], "6 is older than its supposed parent");
    end(&tree, 11);
    assert!(
        pids(&mut table, began + Duration::from_secs(2), &held).is_empty(),
        "the driver's list lags behind"
    );
}

#[test]
fn a_small_process_that_grows_joins_the_largest() {
    let (tree, began) = (Tree::new(), Instant::now());
    (10..200).for_each(|pid| tree.process(pid, 1, pid.into(), false));
    let mut table = ProcessTable::new(&tree.roots(), Focus::Largest);
    assert_eq!(pids(&mut table, began, &[]), (170..200).collect::<Vec<_>>());
    tree.process(120, 1, 5000, false);
    assert_eq!(pids(&mut table, began + Duration::from_secs(2), &[])[..2], [120, 171]);
}

/// Counts the processes that are read, and the lists that are made.
struct Counted(Procfs, [AtomicUsize; 2]);

impl System for Counted {
    fn list(&self) -> Vec<(u32, u64)> {
        self.1[1].fetch_add(1, Ordering::Relaxed);
        self.0.list()
    }

    fn newest_pid(&self) -> Option<u32> {
        self.0.newest_pid()
    }

    fn stat(&self, pid: u32) -> Option<Stat> {
        self.1[0].fetch_add(1, Ordering::Relaxed);
        self.0.stat(pid)
    }

    fn anonymous(&self, pid: u32) -> Option<Bytes> {
        self.0.anonymous(pid)
    }

    fn details(&self, pid: u32) -> Details {
        self.0.details(pid)
    }
}

#[test]
fn after_the_first_count_only_new_processes_are_read() {
    let (tree, tick) = (Tree::new(), Instant::now());
    (10..109).for_each(|pid| tree.process(pid, 1, 1, false));
    let system = Arc::new(Counted(Procfs(tree.roots()), Default::default()));
    let mut census = Census::new(Arc::clone(&system) as _);
    let mut work_when = |newest: u32| {
        tree.process(newest, 1, 1, false);
        tree.write("proc/loadavg", &format!("0.1 0.1 0.1 1/130 {newest}"));
        census.update(tick);
        assert!(census.entries().contains_key(&newest));
        system.1.each_ref().map(|count| count.swap(0, Ordering::Relaxed))
    };
    assert_eq!(work_when(109), [100, 1]);
    assert_eq!(work_when(111), [3, 0]);
    assert_eq!(work_when(5), [2, 1], "the pids have wrapped around");
}

#[test]
fn growth_is_a_trend_and_not_a_swing() {
    let rate = |size: fn(f64) -> f64, points: u32| {
        let (mut growth, began) = (Growth::default(), Instant::now());
        for seconds in (0..points).map(|point| f64::from(2 * point)) {
            growth.note(began + Duration::from_secs_f64(seconds), Bytes((size(seconds) * 1e6) as u64), true);
        }
        growth.rate().map(|rate| (rate / 1e6).round())
    };
    assert_eq!(rate(|seconds| 20.0 * seconds, 3), None);
    assert_eq!(rate(|seconds| 20.0 * seconds, 100), Some(20.0));
    assert_eq!(rate(|seconds| 5000.0 + 1000.0 * seconds.sin(), 100), Some(0.0));
}

#[test]
fn the_portable_reader_sees_this_process() {
    let (system, pid) = (Portable::new(), std::process::id());
    assert!(system.list().iter().any(|(listed, _)| *listed == pid));
    assert_eq!(system.stat(pid).unwrap().parent, std::os::unix::process::parent_id());
    assert!(system.anonymous(pid) > Some(Bytes::mib(1)));
    assert!(system.details(pid).command.unwrap().contains("stormlog_tui"));
}
