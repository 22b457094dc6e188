//! RAM, `/dev/shm` and a process tree, as this machine's kernel gives them.

use super::{Job, assert_near};
use crate::devices::fixture::MIB;
use crate::support::{Finished, Running, wait_for};

/// A size in one of the kernel's files of `Key: N kB` lines.
fn kernel(path: &str, key: &str) -> u64 {
    let text = std::fs::read_to_string(path).unwrap();
    let size =
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next());
    size.unwrap().parse::<u64>().unwrap() << 10
}

fn status(job: &Job, flags: &str) -> serde_json::Value {
    Finished::from(job.command(&format!("status --json {flags}")).output().unwrap()).json()
}

#[test]
fn ram_and_shared_memory_are_the_kernels_figures() {
    let job = Job::new("");
    // Other programs move both figures, so it waits for a calm moment.
    wait_for("figures that agree", || {
        let (status, shm) = (status(&job, ""), rustix::fs::statvfs("/dev/shm").unwrap());
        let [total, available] = ["MemTotal", "MemAvailable"].map(|key| kernel("/proc/meminfo", key));
        assert_eq!(status["host"]["limit_bytes"], total);
        assert_eq!(status["shm"]["limit_bytes"], shm.f_blocks * shm.f_frsize);
        let agrees = status["host"]["used_bytes"].as_u64()?.abs_diff(total - available) < 32 * MIB
            && status["shm"]["used_bytes"] == (shm.f_blocks - shm.f_bfree) * shm.f_frsize;
        agrees.then_some(())
    });
}

#[test]
fn a_tree_holds_its_anonymous_and_shared_pages_and_not_its_files() {
    let job = Job::new(
        "own, shared = b'x' * (40 * MIB), mmap.mmap(-1, 20 * MIB)
shared.write(own[:20 * MIB])
with open('data', 'w+b') as file:
    file.write(own); file.flush()
    mapped = mmap.mmap(file.fileno(), 0)
assert all(mapped[::mmap.PAGESIZE])
write('ready', 1); wait('never')",
    );
    let process = Running(job.alone().spawn().unwrap());
    job.number("ready");
    let tree = wait_for("an exact total", || {
        let mut status = status(&job, &format!("--backend cpu --pid {}", process.0.id()));
        Some(status["devices"][0].take()).filter(|tree| tree["approximate"] == false)
    });
    let pages = |key| kernel(&format!("/proc/{}/smaps_rollup", process.0.id()), key);
    assert!(pages("Pss_Shmem") >= 20 * MIB && pages("Pss") >= 100 * MIB);
    assert_near(&tree["allocated_bytes"], pages("Pss_Anon") + pages("Pss_Shmem") + pages("SwapPss"), 1);
    assert_near(&tree["reserved_bytes"], pages("Pss") + pages("SwapPss"), 8);
}
