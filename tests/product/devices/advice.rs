//! Who or what holds a memory that is nearly full.

use serde_json::{Value, json};

use super::fixture::{GIB, Machine, fields};

/// What `diagnose` suggests, a line each.
fn suggestions(machine: &Machine) -> String {
    let finished = machine.run(&["diagnose", "--duration", "0.3", "--interval", "50ms"]);
    let path = machine.home.path(finished.stdout.trim()).join("diagnostic_summary.json");
    let summary: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let lines = summary["suggestions"].as_array().unwrap().iter();
    lines.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

#[test]
fn ranks_that_also_hold_the_first_card_are_the_advice_live_and_in_a_recording() {
    let card = |rank: u32| format!("gpu {rank} total=16G\nproc gpu={rank} pid=10{rank} used=11G\n");
    let stray = |rank: u32| format!("proc gpu=0 pid=10{rank} used=1500M\n");
    let machine = Machine::cards(&(0..4).map(card).chain((1..4).map(stray)).collect::<String>());
    for rank in 0..4 {
        machine.process(100 + rank, 1, "python train_jax.py", &format!("RANK={rank}"));
    }
    let live = suggestions(&machine);
    let recording = machine.record(&[]);
    machine.wait_for_events(3, |event| event["metadata"]["stormlog_tui"]["other_ranks"].is_u64());
    drop(recording);
    let report = machine.run(&["report", "--json", "sink"]).json();
    let pressure = report["findings"].as_array().unwrap().iter().find(|found| found["kind"] == "pressure");
    for advice in [live, pressure.unwrap()["advice"].to_string()] {
        assert!(
            advice.contains("Other ranks hold 4.4 GiB of cuda:0: load checkpoints with map_location"),
            "{advice}"
        );
        assert!(!advice.contains("JAX") && !advice.contains("batch"), "{advice}");
    }
}

#[test]
fn processes_that_share_a_card_are_named() {
    let machine = Machine::cards("gpu 0 total=10G\nproc gpu=0 pid=100 used=6G\nproc gpu=0 pid=101 used=3G");
    machine.process(100, 1, "python train.py", "");
    machine.process(101, 1, "ollama serve", "");
    let advice = suggestions(&machine);
    assert!(advice.contains("python (pid 100) 6.0 GiB, ollama (pid 101) 3.0 GiB"), "{advice}");
}

#[test]
fn what_fills_a_host_that_its_processes_do_not_is_named() {
    let gib = |count: u64| format!("{} kB", count << 20);
    for (line, cached, what) in [
        (format!("Shmem: {}", gib(58)), 58, "files in a tmpfs"),
        (format!("Hugetlb: {}", gib(58)), 0, "reserved huge pages"),
        (format!("Slab: {0}\nSUnreclaim: {0}", gib(58)), 0, "the kernel's own tables"),
        (String::new(), 0, "taken by drivers"),
    ] {
        let machine = Machine::new();
        let [all, free, anonymous, cached] = [64, 2, 4, cached].map(gib);
        machine.write(
            "proc/meminfo",
            format!("MemTotal: {all}\nMemFree: {free}\nMemAvailable: {free}\nAnonPages: {anonymous}\nCached: {cached}\n{line}"),
        );
        let advice = suggestions(&machine);
        assert!(advice.contains(&format!("58.0 GiB of the 62.0 GiB in use is {what}")), "{advice}");
        assert!(!advice.contains("workers"), "{advice}");
        if line.is_empty() {
            machine
                .write("proc/spl/kstat/zfs/arcstats", format!("name type data\nsize    4    {}", 50 * GIB));
            assert!(suggestions(&machine).contains("50.0 GiB of the 62.0 GiB in use is ZFS's cache"));
        }
    }
}

#[test]
fn the_orphan_that_keeps_a_dead_rank_s_memory_is_named() {
    let machine = Machine::cards("gpu 0\ngpu 1\nproc gpu=0 pid=90 used=9G\nproc gpu=1 pid=100 used=1G");
    for (pid, parent, command, file) in [
        (91, 1, "pt_data_worker", "/dev/nvidia0"),
        (92, 1, "nvidia-persistenced", "/dev/nvidia0"),
        (93, 1, "elsewhere", "/dev/nvidia1"),
        (100, 1, "python", "/dev/nvidia0"),
        (101, 100, "living_worker", "/dev/nvidia0"),
    ] {
        machine.process(pid, parent, command, "");
        machine.open(pid, 3, file, "");
    }
    let status = machine.status(&[]);
    let holders = status["devices"][0]["processes"].as_array().unwrap().iter();
    assert_eq!(
        holders
            .map(|holder| json!([fields(holder, "pid name used_bytes"), holder["kept_by"]]))
            .collect::<Vec<_>>(),
        [json!([[90, null, 9 * GIB], [91]]), json!([[91, "pt_data_worker", null], null])]
    );
    let table = machine.run(&["status"]).stdout;
    assert!(table.contains("gone; kept by pid 91") && !table.contains("not visible"), "{table}");
}
