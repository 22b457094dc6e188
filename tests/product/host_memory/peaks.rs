//! Peaks that no sample meets, against the kernel's high-water mark of the same process.

use std::process::Stdio;

use super::{Job, assert_near};
use crate::devices::fixture::MIB;
use crate::support::{Running, wait_for};

/// Takes 300 MiB for a moment, and notes the kernel's peak of its anonymous memory.
const SPIKE: &str = "def spike():
    staged = b'x' * (300 * MIB)
    del staged
    write('peak', kernel('VmHWM') - kernel('RssFile'))
";

fn assert_peak(job: &Job, others_mib: u64) {
    let report = job.report();
    for counter in ["peak_allocated", "peak_device_used"] {
        assert_near(&report["devices"][0][counter], job.number("peak") + others_mib * MIB, 16);
    }
}

#[test]
fn a_spike_between_samples_counts_and_the_jobs_own_mark_stays() {
    let job = Job::new(&format!(
        "{SPIKE}samples(2); spike(); samples(2)
write('later', kernel('VmHWM') - kernel('RssFile'))"
    ));
    assert_eq!(job.run("1.5").code, Some(0));
    assert_peak(&job, 0);
    assert_near(&job.number("later").into(), job.number("peak"), 2);
}

#[test]
fn a_workers_spike_counts_on_top_of_the_rest() {
    let job = Job::new(&format!(
        "{SPIKE}if os.fork() == 0:
    samples(2); spike(); samples(2); os._exit(0)
held = b'x' * (100 * MIB)
os.wait()"
    ));
    assert_eq!(job.run("1.5").code, Some(0));
    assert_peak(&job, 100);
}

#[test]
fn a_spike_just_before_the_end_counts() {
    for ending in ["", "os.kill(os.getpid(), 9)"] {
        let job = Job::new(&format!("{SPIKE}samples(2); spike(); {ending}"));
        job.run("2");
        assert_peak(&job, 0);
    }
}

#[test]
fn a_child_that_no_sample_meets_counts() {
    let job = Job::new(&format!(
        "{SPIKE}samples(2)
if os.fork() == 0:
    spike(); os._exit(0)
os.wait(); samples(1)"
    ));
    assert_eq!(job.run("2").code, Some(0));
    assert_peak(&job, 0);
}

#[test]
fn with_a_pid_only_spikes_since_the_start_of_watching_count() {
    for (script, counts) in
        [("write('ready', 1); samples(2); spike()", true), ("spike(); write('ready', 1)", false)]
    {
        let job = Job::new(&format!("{SPIKE}{script}; samples(2)"));
        let mut process = Running(job.alone().spawn().unwrap());
        job.number("ready");
        let words = format!("record --pid {} --sink sink --interval 1.5", process.0.id());
        let mut recorder = Running(job.command(&words).stderr(Stdio::null()).spawn().unwrap());
        assert!(process.0.wait().unwrap().success());
        wait_for("the recorder to end", || recorder.0.try_wait().unwrap());
        assert_near(
            &job.report()["devices"][0]["peak_allocated"],
            if counts { job.number("peak") } else { 0 },
            24,
        );
    }
}

#[test]
fn files_that_are_read_on_the_way_out_are_no_peak() {
    // The child's page faults would explain the rise of the mark.
    let job = Job::new(
        "with open('library', 'w+b') as file:
    for _ in range(160): file.write(b'x' * MIB)
    file.flush()
    library = memoryview(mmap.mmap(file.fileno(), 0))
assert all(library[:100 * MIB:mmap.PAGESIZE])
samples(2)
if os.fork() == 0:
    for _ in range(20): mmap.mmap(-1, 4 * MIB).write(bytes(4 * MIB))
    os._exit(0)
os.wait()
assert all(library[::mmap.PAGESIZE])",
    );
    assert_eq!(job.run("1.5").code, Some(0));
    assert_near(&job.report()["devices"][0]["peak_allocated"], 0, 40);
}
