//! The limit that binds, and process trees.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use super::fixture::{GIB, MIB, Machine, each, fields};
use crate::support::{Running, wait_for};

const V1_MOUNT: &str = "40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";
const V2_MOUNT: &str = "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw";
const NEARLY_ALL: u64 = 1946 * MIB;

/// A Slurm job whose 2 GiB are set two levels above the task, and nearly all taken by `kind`.
fn slurm_job(version: u8, kind: &str) -> Machine {
    let machine = Machine::new();
    let (mount, line, folder, limit, usage, none, prefix) = match version {
        1 => (
            V1_MOUNT,
            "0::/\n4:memory:",
            "sys/fs/cgroup/memory",
            "limit_in_bytes",
            "usage_in_bytes",
            "9223372036854771712",
            "total_",
        ),
        _ => (V2_MOUNT, "0::", "sys/fs/cgroup", "max", "current", "max", ""),
    };
    machine.write("proc/self/mountinfo", mount);
    machine.write("proc/self/cgroup", format!("{line}/job_42/step_0/task_0"));
    machine.write(&format!("{folder}/job_42/step_0/task_0/memory.{limit}"), none);
    machine.write(&format!("{folder}/job_42/memory.{limit}"), 2 * GIB);
    machine.write(&format!("{folder}/job_42/memory.{usage}"), NEARLY_ALL + 10 * MIB);
    machine.write(
        &format!("{folder}/job_42/memory.stat"),
        format!("{prefix}shmem 0\n{prefix}{kind} {NEARLY_ALL}"),
    );
    machine
}

#[test]
fn without_an_accelerator_the_host_is_the_device_and_is_shown_once() {
    let machine = Machine::new();
    machine.process(100, 1, "python", "");
    let status = machine.status(&[]);
    assert_eq!(
        fields(&status["devices"][0], "index backend used_bytes reserved_bytes total_bytes percent"),
        json!([-1, "cpu", 8 * GIB, 16 * GIB, 64 * GIB, 12.5])
    );
    assert_eq!(each(&status["devices"][0]["processes"], "pid"), json!([100]));
    assert_eq!(status["host"]["limit_source"], "ram");
    assert_eq!(machine.run(&["status"]).stdout.matches("64.0 GiB").count(), 1);
}

#[test]
fn a_limit_on_an_ancestor_cgroup_binds_and_warns() {
    for version in [1, 2] {
        let machine = slurm_job(version, "anon");
        let status = machine.status(&[]);
        assert_eq!(
            fields(&status["host"], "used_bytes limit_bytes limit_source"),
            json!([NEARLY_ALL + 10 * MIB, 2 * GIB, "cgroup"])
        );
        assert_eq!(status["devices"][0]["pressure"], "critical");
        let _recorder = machine.record(&[]);
        machine.wait_for_events(1, |event| event["event_type"] == "critical");
    }
}

#[test]
fn page_cache_raises_no_alarm() {
    for (version, kind) in [(1, "inactive_file"), (2, "inactive_file"), (2, "active_file")] {
        let machine = slurm_job(version, kind);
        assert_eq!(
            fields(&machine.status(&[])["devices"][0], "used_bytes limit_bytes pressure"),
            json!([10 * MIB, 2 * GIB, "low"])
        );
        let _recorder = machine.record(&[]);
        let events = machine.wait_for_events(4, |event| event["event_type"] != "start");
        assert!(events.iter().all(|event| event["event_type"] == "sample"), "{events:?}");
    }
}

#[test]
fn ram_binds_when_it_has_less_room_than_the_cgroup() {
    let machine = slurm_job(2, "inactive_file");
    machine.write("proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 1024 kB\nMemAvailable: 1048576 kB");
    assert_eq!(fields(&machine.status(&[])["host"], "used_bytes limit_source"), json!([63 * GIB, "ram"]));
}

#[test]
fn with_a_pid_the_limit_is_that_of_its_cgroup() {
    let machine = slurm_job(2, "anon");
    machine.process(100, 1, "python", "");
    machine.write("proc/100/cgroup", "0::/kubepods.slice/pod1/train");
    for (file, text) in
        [("max", (6 * GIB).to_string()), ("current", GIB.to_string()), ("stat", "anon 1".to_owned())]
    {
        machine.write(&format!("sys/fs/cgroup/kubepods.slice/pod1/train/memory.{file}"), text);
    }
    let status = machine.status(&["--pid", "100"]);
    assert_eq!(fields(&status["host"], "used_bytes limit_bytes"), json!([GIB, 6 * GIB]));
    assert_eq!(status["devices"][0]["limit_bytes"], 6 * GIB);
}

#[test]
fn a_version_1_container_has_its_limit_at_the_mount_point_or_above() {
    let machine = Machine::new();
    machine.write("proc/self/mountinfo", V1_MOUNT.replace(" / ", " /docker/abc "));
    machine.write("proc/self/cgroup", "4:memory:/docker/abc");
    machine.write("sys/fs/cgroup/memory/memory.limit_in_bytes", 9_223_372_036_854_771_712_u64);
    machine.write("sys/fs/cgroup/memory/memory.usage_in_bytes", GIB);
    machine.write("sys/fs/cgroup/memory/memory.stat", format!("hierarchical_memory_limit {}", 4 * GIB));
    assert_eq!(fields(&machine.status(&[])["host"], "limit_bytes percent"), json!([4 * GIB, 25.0]));
}

#[test]
fn shared_memory_is_a_limit_of_its_own_beside_the_cards() {
    let machine = Machine::cards("gpu 0 used=1G");
    machine.write("dev/shm", format!("{} {}", 63 * MIB, 64 * MIB));
    assert_eq!(fields(&machine.status(&[])["shm"], "used_bytes limit_bytes"), json!([63 * MIB, 64 * MIB]));
    let _recorder = machine.record(&[]);
    let alert = &machine.wait_for_events(1, |event| event["event_type"] == "critical")[0];
    assert!(alert["context"].as_str().unwrap().contains("shm"), "{alert}");
    machine.write("dev/shm", format!("0 {}", 64 * MIB));
    machine
        .wait_for_events(1, |event| event["event_type"] == "limit_sample" && event["device_used_bytes"] == 0);
}

/// Touches 200 MiB and forks four workers. The first rewrites the block when it reads a line.
const LOADER: &str = "
import os, sys
block = bytearray(b'x') * (200 << 20)
done, held = os.pipe()
for worker in range(4):
    if os.fork() == 0:
        os.close(held)
        if worker == 0 and sys.stdin.readline():
            block[::4096] = b'y' * (len(block) // 4096)
            print('rewritten', flush=True)
        os.read(done, 1)
        os._exit(0)
print('forked', flush=True)
os.wait()
";

#[test]
fn a_tree_is_totalled_by_pss_so_shared_pages_count_once() {
    let mut job = Running(
        Command::new("python3")
            .args(["-c", LOADER])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut said = BufReader::new(job.0.stdout.take().unwrap()).lines();
    let (machine, pid) = (Machine::new().with_real_processes(), job.0.id().to_string());
    let mib = || {
        let tree = wait_for("an exact total", || {
            Some(machine.status(&["--pid", &pid])["tree"].take()).filter(|tree| tree["approximate"] == false)
        });
        assert_eq!(fields(&tree, "pid processes"), json!([job.0.id(), 5]));
        tree["pss_bytes"].as_u64().unwrap() / MIB
    };
    said.next();
    assert!((200..260).contains(&mib()), "{}", mib());
    job.0.stdin.as_ref().unwrap().write_all(b"go\n").unwrap();
    said.next();
    assert!((400..460).contains(&mib()), "{}", mib());
}

#[test]
fn a_total_without_pss_is_marked_as_approximate() {
    let machine = Machine::new();
    machine.process(100, 1, "python", "");
    assert_eq!(machine.status(&["--pid", "100"])["tree"]["approximate"], true);
    assert!(machine.run(&["status", "--pid", "100"]).stdout.contains('≈'));
}

#[test]
fn sampling_ends_with_the_process_that_it_follows() {
    let machine = Machine::new();
    machine.process(100, 1, "python", "");
    let mut recorder = machine.record(&["--pid", "100"]);
    machine.wait_for_events(1, |event| event["event_type"] == "sample");
    std::fs::remove_dir_all(machine.home.path("proc/100")).unwrap();
    assert!(wait_for("the recorder to end", || recorder.0.try_wait().unwrap()).success());
}
