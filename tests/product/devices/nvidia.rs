//! NVIDIA cards, healthy and sick.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::fixture::{GIB, MIB, Machine, each, fields};
use crate::support::Running;
use crate::support::sim::Sim;

#[test]
fn every_card_is_listed_with_its_sensors_and_processes() {
    let status = Machine::scenario("h100x8").status(&[]);
    assert_eq!(each(&status["devices"], "index"), json!([0, 1, 2, 3, 4, 5, 6, 7]));
    let (first, fullest) = (&status["devices"][0], &status["devices"][5]);
    assert_eq!(
        fields(first, "name backend health error used_bytes total_bytes pressure"),
        json!([
            "NVIDIA H100 80GB HBM3",
            "nvidia",
            "healthy",
            null,
            38 * GIB + 524 * MIB,
            81_559 * MIB,
            "low"
        ])
    );
    assert_eq!(
        fields(first, "utilization_percent temperature_celsius power_watts power_limit_watts"),
        json!([97, 58, 540, 700])
    );
    assert_eq!(each(&first["processes"], "used_bytes"), json!([38 * GIB, 520 * MIB]));
    assert_eq!(fields(&first["processes"][1], "pid name rank user"), json!([101, "python", 1, "root"]));
    assert_eq!(
        fields(fullest, "percent pressure peak_bytes"),
        json!([93.45, "critical", 74 * GIB + 4 * MIB])
    );
    assert_eq!(
        fields(&status["host"], "used_bytes limit_bytes limit_source"),
        json!([8 * GIB, 64 * GIB, "ram"])
    );
    assert_eq!(fields(&status, "schema tree warnings"), json!([1, null, []]));
}

#[test]
fn the_drivers_own_share_is_neither_used_nor_free_nor_reserved() {
    let status = Machine::cards("gpu 0 total=81559M reserved=469M base=4M").status(&[]);
    assert_eq!(
        fields(&status["devices"][0], "used_bytes limit_bytes total_bytes reserved_bytes allocated_bytes"),
        json!([4 * MIB, (81_559 - 469) * MIB, 81_559 * MIB, null, null])
    );
}

#[test]
fn a_gpu_that_shares_ram_is_shown_as_that_one_pool() {
    let machine = Machine::scenario("gb10-unified");
    let status = machine.status(&[]);
    let gpu = &status["devices"][0];
    assert_eq!(
        fields(gpu, "health unified approximate used_bytes total_bytes"),
        json!(["healthy", true, true, 8 * GIB, 64 * GIB])
    );
    assert_eq!(each(&gpu["processes"], "used_bytes"), json!([42 * GIB, 170 * MIB]));
    assert_eq!(status["host"]["limit_bytes"], 64 * GIB);
    let table = machine.run(&["status"]).stdout;
    assert!(
        table.contains("unified") && table.matches("64.0 GiB").count() == 1 && table.contains("≈8.0 GiB"),
        "{table}"
    );
}

#[test]
fn a_card_of_its_own_that_reports_no_memory_is_not_taken_for_unified() {
    for (card, health) in [
        ("name=\"NVIDIA RTX 4090\" cc=8.9 memory=NOT_SUPPORTED", "degraded"),
        ("name=\"NVIDIA GB10\" cc=12.1 memory=UNKNOWN", "unhealthy"),
    ] {
        let status = Machine::cards(&format!("gpu 0 {card}")).status(&[]);
        let gpu = &status["devices"][0];
        assert_eq!(
            fields(gpu, "health unified used_bytes total_bytes percent"),
            json!([health, false, null, null, null])
        );
        assert!(gpu["error"].is_string());
    }
}

#[test]
fn a_process_whose_memory_is_unavailable_has_none_rather_than_a_huge_one() {
    let status = Machine::scenario("wsl").status(&[]);
    assert_eq!(status["devices"][0]["used_bytes"], 17 * GIB + 1400 * MIB);
    assert_eq!(fields(&status["devices"][0]["processes"][0], "pid used_bytes"), json!([100, null]));
}

#[test]
fn each_mig_slice_is_a_device_with_its_own_total() {
    let machine = Machine::scenario("mig-a100");
    let devices = &machine.status(&[])["devices"];
    assert_eq!(each(devices, "label"), json!(["mig:0.0", "mig:0.1", "mig:0.2", "cuda:1"]));
    assert_eq!(each(devices, "index"), json!([1000, 1001, 1002, 1]));
    assert_eq!(each(devices, "total_bytes"), json!([19_968 * MIB, 9856 * MIB, 4864 * MIB, 40 * GIB]));
    assert_eq!(each(devices, "utilization_percent"), json!([null, null, null, 88]));
    assert_eq!(each(&devices[1]["processes"], "pid"), json!([101]));
    for (wanted, found) in [("0", json!([1000, 1001, 1002])), ("1001,1", json!([1001, 1]))] {
        assert_eq!(each(&machine.status(&["--device", wanted])["devices"], "index"), found);
    }
    let _recorder = machine.record(&[]);
    assert_eq!(machine.wait_for_events(1, |event| event["event_type"] == "warning")[0]["device_id"], 1001);
}

#[test]
fn a_mig_parent_that_refuses_is_no_failure() {
    let status = Machine::scenario("mig-a100-restricted").status(&[]);
    assert_eq!(each(&status["devices"], "health"), json!(["healthy"]));
    assert_eq!(
        (&status["devices"][0]["used_bytes"], &status["warnings"]),
        (&json!(14 * GIB + 37 * MIB), &json!([]))
    );
}

#[test]
fn a_hosts_pid_keeps_its_memory_and_borrows_no_strangers_name() {
    let machine = Machine::cards(
        "gpu 0\nproc gpu=0 pid=100 used=3G\nproc gpu=0 pid=101 used=2G\nproc gpu=0 pid=102 used=1G",
    );
    machine.enter_container();
    machine.write("dev/nvidiactl", "");
    machine.process(100, 1, "python", "");
    machine.open(100, 3, "/dev/nvidia0", "");
    machine.process(101, 1, "sshd", "");
    let processes = &machine.status(&[])["devices"][0]["processes"];
    assert_eq!(each(processes, "name"), json!(["python", null, null]));
    assert_eq!(each(processes, "used_bytes"), json!([3 * GIB, 2 * GIB, GIB]));
}

#[test]
fn a_process_on_several_lists_counts_once_and_a_long_list_is_read_whole() {
    let many: Vec<_> =
        (0..100).map(|index| format!("proc gpu=0 pid={} used=1M", 4_200_001 + index)).collect();
    let machine = Machine::cards(&format!(
        "gpu 0\nproc gpu=0 pid=7 used=2G type=both\nproc gpu=0 pid=8 used=1G type=mps\n{}",
        many.join("\n")
    ));
    let sizes = each(&machine.status(&[])["devices"][0]["processes"], "used_bytes");
    assert_eq!(sizes, json!([vec![2 * GIB, GIB], vec![MIB; 100]].concat()));
}

#[test]
fn a_card_that_is_lost_from_the_start_keeps_its_row() {
    let devices = &Machine::scenario("lost-gpu").status(&[])["devices"];
    assert_eq!(each(devices, "health"), json!(["healthy", "healthy", "unhealthy", "healthy"]));
    assert_eq!(fields(&devices[2], "index used_bytes percent pressure"), json!([2, null, null, null]));
    assert!(devices[2]["error"].as_str().unwrap().contains("lost"));
}

#[test]
fn a_card_that_is_lost_and_returns_leaves_a_gap_between_two_events() {
    let machine = Machine::cards("gpu 0 used=1G\ngpu 1 used=2G");
    let _recorder = machine.record(&[]);
    let is = |kind: &'static str, id: i32| {
        move |event: &Value| event["event_type"] == kind && event["device_id"] == id
    };
    machine.wait_for_events(1, is("sample", 1));
    machine.append("gpu 1 fault=lost");
    let lost_at = machine.wait_for_events(1, is("collector_degraded", 1))[0]["timestamp_ns"].as_i64();
    machine.wait_for_events(3, |event| is("sample", 0)(event) && event["timestamp_ns"].as_i64() > lost_at);
    machine.append("gpu 1 fault=none used=3G");
    machine.wait_for_events(1, |event| event["device_used_bytes"] == 3 * GIB);

    let events = machine.wait_for_events(1, |event| event["device_id"] == 1);
    let mut story: Vec<_> =
        events.iter().map(|event| fields(event, "event_type device_used_bytes")).collect();
    story.dedup();
    let expected = json!([
        ["sample", 2 * GIB],
        ["collector_degraded", null],
        ["collector_recovered", null],
        ["sample", 3 * GIB]
    ]);
    assert_eq!(json!(story), expected);
    assert_eq!(machine.wait_for_events(1, is("collector_degraded", 1)).len(), 1);
}

#[test]
fn status_ends_within_three_seconds_whatever_hangs() {
    let whole_card = Machine::scenario("hanging-gpu");
    whole_card.append("gpu 2 fault_on=all");
    let machines = [Machine::scenario("hanging-gpu"), whole_card, Machine::cards("system init=hang")];
    let timed = |machine: &Machine| {
        let began = Instant::now();
        let status = machine.status(&[]);
        assert!(began.elapsed() < Duration::from_secs(3));
        status
    };
    let [readings, handle, driver] = std::thread::scope(|scope| {
        machines.each_ref().map(|machine| scope.spawn(move || timed(machine))).map(|run| run.join().unwrap())
    });
    for status in [&readings, &handle] {
        assert_eq!(each(&status["devices"], "health"), json!(["healthy", "healthy", "unhealthy", "healthy"]));
        assert_eq!(status["devices"][2]["used_bytes"], Value::Null);
    }
    assert_eq!(readings["devices"][2]["name"], "NVIDIA H100 80GB HBM3");
    assert_eq!(each(&driver["devices"], "backend"), json!(["cpu"]));
    assert!(driver["warnings"][0].as_str().unwrap().contains("does not answer"));
}

#[test]
fn a_slow_card_is_not_taken_for_a_hung_one() {
    let status = Machine::cards("gpu 0 used=1G delay=0.7 util=50 temp=50 power=50").status(&[]);
    assert_eq!(fields(&status["devices"][0], "health used_bytes"), json!(["healthy", GIB]));
    assert_eq!(status["host"]["used_bytes"], 8 * GIB);
}

#[test]
fn a_process_never_holds_more_than_a_card_that_has_emptied() {
    let machine = Machine::cards("gpu 0\nproc gpu=0 pid=4200001 used=8G");
    let mut command = machine.command(&["status", "--json", "--watch", "50ms"]);
    let mut watcher = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().take(1000);
    let mut cards =
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["devices"][0].take());
    cards.next();
    machine.append("proc gpu=0 pid=4200001 used=1G");
    assert_eq!(cards.find(|card| card["used_bytes"] == GIB).unwrap()["processes"][0]["used_bytes"], GIB);
}

#[test]
fn a_broken_driver_falls_back_to_the_cpu_and_names_the_cure() {
    for (scenario, cause) in [("driver-mismatch", "mismatch"), ("driver-not-loaded", "not loaded")] {
        let status = Machine::scenario(scenario).status(&[]);
        assert_eq!(each(&status["devices"], "backend"), json!(["cpu"]));
        let warning = status["warnings"][0].as_str().unwrap();
        assert!(warning.contains(cause) && warning.contains("reboot"), "{warning}");
    }
}

#[test]
fn cards_appear_when_their_driver_is_loaded_later() {
    let machine = Machine::scenario("driver-not-loaded");
    let _recorder = machine.record(&[]);
    machine.wait_for_events(1, |event| event["event_type"] == "sample");
    machine.append("system init=OK\ngpu 0 used=1G");
    assert_eq!(machine.wait_for_events(1, |event| event["device_id"] == 0)[0]["device_used_bytes"], GIB);
}

#[test]
fn an_old_driver_is_read_through_its_older_calls() {
    let mut machine = Machine::cards("gpu 0 total=16G temp=50\nproc gpu=0 pid=4200001 used=3G");
    machine.sim = machine.sim.map(Sim::with_old_driver);
    let gpu = &machine.status(&[])["devices"][0];
    assert_eq!(
        fields(gpu, "health used_bytes temperature_celsius approximate"),
        json!(["healthy", 3 * GIB, 50, false])
    );
    assert_eq!(each(&gpu["processes"], "used_bytes"), json!([3 * GIB]));

    let refusing = Machine::cards("gpu 0 used=3G reserved=400M memory_v2=NOT_SUPPORTED").status(&[]);
    assert_eq!(fields(&refusing["devices"][0], "used_bytes approximate"), json!([3 * GIB + 400 * MIB, true]));
}

#[test]
fn with_a_pid_the_cards_stay_and_only_its_tree_is_listed() {
    let machine = Machine::scenario("h100x8");
    machine.process(200, 101, "worker", "");
    let status = machine.status(&["--pid", "101"]);
    assert_eq!(status["devices"].as_array().unwrap().len(), 8);
    assert_eq!(each(&status["devices"][0]["processes"], "pid"), json!([101]));
    assert_eq!(fields(&status["tree"], "pid processes"), json!([101, 2]));
}
