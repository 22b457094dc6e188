//! What to run when no rule has the figures that it needs.

use super::evidence::{Evidence, Topic};
use crate::model::Bytes;

pub fn what_to_run(evidence: &Evidence) -> Option<String> {
    let is_under_run = evidence.series.origin.run.is_some();
    let has_allocator = evidence.sample.is_some_and(|sample| sample.allocated.is_some());
    Some(match evidence.topic {
        Topic::Error => return None,
        // As a search for a batch size does, it may have met the limit on purpose.
        _ if evidence.was_survived() => return None,
        Topic::Death => "Read the end of the job's output for the error.".to_owned(),
        Topic::DeviceOom if has_allocator => after_a_low_sample(evidence)?,
        Topic::DeviceOom if is_under_run => {
            "The figures do not show what filled the device. Watch it with `stormlog-tui` while the job \
             runs: the Processes view shows who holds it."
                .to_owned()
        }
        Topic::DeviceOom => {
            "The figures do not show what filled the device: start the job with `stormlog-tui run` to see \
             its tensors, its cache and other processes."
                .to_owned()
        }
        Topic::DeviceFull if !has_allocator => {
            let way = if is_under_run {
                "To see live tensors, follow the sink of the job's own tracker."
            } else if evidence.series.origin.is_import() {
                "To see live tensors, use `stormlog-tui run`."
            } else {
                "`stormlog-tui inspect PID` shows live tensors."
            };
            format!("The {} includes cache. {way}", evidence.sample?.used?)
        }
        Topic::DeviceFull | Topic::Fragmented | Topic::Outside => {
            "Start the job with `stormlog-tui run --trace-allocations` to see which lines hold the memory."
                .to_owned()
        }
        Topic::HostOom if is_under_run => {
            "The samples do not show what filled it: run it again with `--interval 0.1`. After a kill, \
             `dmesg` lists every process's size."
                .to_owned()
        }
        Topic::HostOom => {
            "The figures do not show which limit it met: start the job with `stormlog-tui run`, which \
             records each process and the limits."
                .to_owned()
        }
        Topic::HostFull | Topic::Shm => {
            "The Processes view, or `ps aux --sort=-rss`, shows who holds it.".to_owned()
        }
    })
}

fn after_a_low_sample(evidence: &Evidence) -> Option<String> {
    let free = evidence.free().filter(|free| *free > Bytes::gib(1) && evidence.requested().is_none());
    Some(match (free, evidence.text.library) {
        (Some(free), Some(library)) => format!(
            "{library} failed with {free} free at the last sample, as it also does after a kernel has \
             crashed: run with CUDA_LAUNCH_BLOCKING=1 to see the first error."
        ),
        _ => format!(
            "Live tensors took {} at the last sample, which does not explain it: start the job with \
             `stormlog-tui run --trace-allocations --interval 0.1`.",
            evidence.live()?
        ),
    })
}
