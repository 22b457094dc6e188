//! `memory.high` and swap, in the layouts that the VM does not have.

use serde_json::{Value, json};

use crate::devices::fixture::{GIB, MIB, Machine, fields};

/// Process 100 in the cgroup `job/task` of version 2, with these `FILE=VALUE` pairs. Sizes are in MiB.
fn in_a_cgroup(files: &str) -> Machine {
    let machine = Machine::new();
    machine.process(100, 1, "python", "");
    machine.write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
    machine.write("proc/100/cgroup", "0::/job/task");
    for group in ["job", "job/task"] {
        machine.write(&format!("sys/fs/cgroup/{group}/memory.stat"), "anon 1");
        machine.write(&format!("sys/fs/cgroup/{group}/memory.current"), 900 * MIB);
    }
    for (file, value) in files.split(' ').filter_map(|pair| pair.split_once('=')) {
        let value = value.parse::<u64>().map_or(value.to_owned(), |mib| (mib * MIB).to_string());
        machine.write(&format!("sys/fs/cgroup/job/{file}"), value);
    }
    machine
}

/// Gives the machine 8 GiB of swap, of which 2 GiB are free.
fn add_swap(machine: &Machine) {
    let ram = "MemTotal: 67108864 kB\nMemAvailable: 58720256 kB";
    machine.write("proc/meminfo", format!("{ram}\nSwapTotal: 8388608 kB\nSwapFree: 2097152 kB"));
}

fn mib(sizes: &Value) -> Value {
    sizes.as_array().unwrap().iter().map(|size| json!(size.as_u64().map(|size| size / MIB))).collect()
}

#[test]
fn memory_high_binds_where_it_is_the_lower_limit() {
    for (files, limit, kind) in [
        ("memory.max=max memory.high=1000", 1000, json!("memory_high")),
        ("memory.max=4000 task/memory.high=1000", 1000, json!("memory_high")),
        ("memory.max=2000 memory.high=1000", 1000, json!("memory_high")),
        ("memory.max=1000 memory.high=2000", 1000, Value::Null),
        ("memory.max=1000 memory.high=max", 1000, Value::Null),
    ] {
        let status = in_a_cgroup(files).status(&["--pid", "100"]);
        assert_eq!(
            fields(&status["host"], "percent limit_bytes limit_source limit_kind"),
            json!([90.0, limit * MIB, "cgroup", kind]),
            "{files}"
        );
        assert_eq!(status["devices"][0]["limit_bytes"], limit * MIB);
    }
}

#[test]
fn a_job_that_is_stalled_at_memory_high_is_told_so() {
    let machine = in_a_cgroup("memory.high=890");
    let _recorder = machine.record(&["--pid", "100"]);
    machine.wait_for_events(1, |event| event["event_type"] == "critical");
    let report = machine.run(&["report", "--json", "sink"]).json();
    let pressure = super::finding(&report, "pressure");
    assert!(pressure["evidence"].to_string().contains("above memory.high the kernel stalls"), "{pressure:#}");
    assert!(pressure["advice"].to_string().contains("Raise the cgroup's memory.high"), "{pressure:#}");
}

#[test]
fn a_tree_can_reach_the_swap_that_the_cgroups_and_the_machine_leave_it() {
    for (files, swapped_and_limit, reach) in [
        ("memory.swap.current=100 memory.swap.max=max", json!([100, 2148]), 3148),
        ("memory.swap.current=100 memory.swap.max=500", json!([100, 500]), 1500),
        ("memory.swap.current=100 memory.swap.high=300", json!([100, 300]), 1300),
        ("memory.swap.current=0 memory.swap.max=0", json!([null, null]), 1000),
        (
            "memory.swap.current=0 task/memory.swap.current=0 task/memory.swap.max=0",
            json!([null, null]),
            1000,
        ),
    ] {
        let machine = in_a_cgroup(&format!("memory.max=1000 {files}"));
        add_swap(&machine);
        let status = machine.status(&["--pid", "100"]);
        assert_eq!(
            mib(&fields(&status["host"], "swapped_bytes swap_limit_bytes")),
            swapped_and_limit,
            "{files}"
        );
        assert_eq!(status["host"]["limit_bytes"], 1000 * MIB);
        assert_eq!(status["devices"][0]["limit_bytes"], reach * MIB, "{files}");
    }
}

#[test]
fn without_swappiness_only_the_whole_machine_swaps() {
    for (files, reach) in [("memory.max=1000 memory.swap.current=0", 1000 * MIB), ("", 72 * GIB)] {
        let machine = in_a_cgroup(files);
        add_swap(&machine);
        machine.write("proc/sys/vm/swappiness", 0);
        assert_eq!(machine.status(&["--pid", "100"])["devices"][0]["limit_bytes"], reach);
    }
}
