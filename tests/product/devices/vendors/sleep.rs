//! Cards that sleep when idle. A pipe stands for each file whose reading would wake one.

use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use serde_json::{Value, json};

use super::{card, client};
use crate::devices::fixture::{GIB, Machine, each, fields};
use crate::support::wait_for;

const DEVICE: &str = "sys/class/drm/card0/device";

/// Makes `path` a pipe that gives `text`, and counts how often it is opened.
fn count_reads(path: PathBuf, text: &'static str) -> Arc<AtomicUsize> {
    std::fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let reads = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&reads);
    std::thread::spawn(move || {
        while Arc::strong_count(&counter) > 1 {
            // This fails unless a reader is there.
            let pipe =
                std::fs::File::options().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path);
            if let Ok(mut pipe) = pipe {
                counter.fetch_add(1, Ordering::Relaxed);
                // The next reader gets a new pipe, so that this one sees an end.
                let next = path.with_extension("next");
                mkfifoat(CWD, &next, Mode::RWXU).and_then(|()| rustix::fs::rename(&next, &path)).ok();
                std::io::Write::write_all(&mut pipe, text.as_bytes()).ok();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    reads
}

/// A card that suspends an hour after its last use.
fn machine(driver: &str, files: &[(&str, u64)], status: &str) -> Machine {
    let machine = Machine::new();
    card(&machine, 0, driver, "0000:03:00.0", files);
    machine.write(&format!("{DEVICE}/power/control"), "auto");
    machine.write(&format!("{DEVICE}/power/autosuspend_delay_ms"), 3_600_000);
    machine.write(&format!("{DEVICE}/power/runtime_status"), status);
    machine
}

/// An `xe` card with one client that holds 2 GiB and computes nothing.
fn xe(status: &str) -> (Machine, Arc<AtomicUsize>) {
    let machine = machine("xe", &[("tile0/physical_vram_size_bytes", 16 * GIB)], status);
    client(&machine, 100, 5, 7, "");
    let fdinfo = count_reads(
        machine.home.path("proc/100/fdinfo/5"),
        "drm-client-id:\t7\ndrm-resident-vram0:\t2 GiB\n",
    );
    (machine, fdinfo)
}

fn is_sample(event: &Value) -> bool {
    event["event_type"] == "sample"
}

/// Waits until `ticks` samples go by in which `reads` stands still.
#[track_caller]
fn wait_until_left_alone(machine: &Machine, reads: &AtomicUsize, ticks: usize) -> Vec<Value> {
    wait_for("the card to be left alone", || {
        let (before, count) = (reads.load(Ordering::Relaxed), machine.wait_for_events(1, is_sample).len());
        Some(machine.wait_for_events(count + ticks, is_sample))
            .filter(|_| reads.load(Ordering::Relaxed) == before)
    })
}

#[test]
fn a_sleeping_xe_card_is_listed_without_being_woken() {
    let (machine, fdinfo) = xe("suspended");
    let node = count_reads(machine.home.path("dev/dri/renderD128"), "");
    let gpu = &machine.status(&[])["devices"][0];
    assert_eq!([node, fdinfo].map(|reads| reads.load(Ordering::Relaxed)), [0, 0]);
    assert_eq!(fields(gpu, "health used_bytes total_bytes"), json!(["degraded", null, 16 * GIB]));
    assert!(gpu["error"].as_str().unwrap().contains("asleep"));
    assert_eq!(each(&gpu["processes"], "pid"), json!([100]));
}

#[test]
fn an_xe_card_is_measured_once_it_wakes_and_keeps_its_figure_in_its_sleep() {
    let (machine, fdinfo) = xe("suspended");
    machine.write(&format!("{DEVICE}/power/autosuspend_delay_ms"), -1);
    let _recorder = machine.record(&[]);
    assert!(machine.wait_for_events(3, is_sample).iter().all(|event| event["device_used_bytes"].is_null()));
    machine.write(&format!("{DEVICE}/power/runtime_status"), "active");
    machine.wait_for_events(1, |event| event["device_used_bytes"] == 2 * GIB);
    machine.write(&format!("{DEVICE}/power/runtime_status"), "suspended");
    let last = wait_until_left_alone(&machine, &fdinfo, 5).pop().unwrap();
    assert_eq!(
        [&last["device_used_bytes"], &last["metadata"]["stormlog_tui"]["approximate"]],
        [&json!(2 * GIB), &json!(true)]
    );
}

#[test]
fn an_idle_xe_card_gets_the_time_to_fall_asleep() {
    let (machine, fdinfo) = xe("active");
    let _recorder = machine.record(&[]);
    assert_eq!(wait_until_left_alone(&machine, &fdinfo, 5).pop().unwrap()["device_used_bytes"], 2 * GIB);
}

#[test]
fn an_amd_cards_sensors_are_left_alone_only_while_it_is_idle() {
    let files = [("mem_info_vram_total", 16 * GIB), ("mem_info_vram_used", GIB), ("gpu_busy_percent", 0)];
    let [(idle, idle_reads), (busy, busy_reads)] = ["0\n", "40\n"].map(|percent| {
        let machine = machine("amdgpu", &files, "active");
        let reads = count_reads(machine.home.path(&format!("{DEVICE}/gpu_busy_percent")), percent);
        (machine, reads)
    });
    let _recorders = [idle.record(&[]), busy.record(&[])];
    // Sensors are due every 40 samples.
    idle.wait_for_events(50, is_sample);
    assert_eq!(idle_reads.load(Ordering::Relaxed), 1);
    wait_for("a second reading", || (busy_reads.load(Ordering::Relaxed) > 1).then_some(()));
}
