//! Whether an exception is an OOM, and of which memory.

use crate::model::OomCause;

/// These quote names and paths, which may say anything.
const NEVER: [&str; 9] = [
    "KeyError",
    "AttributeError",
    "NameError",
    "TypeError",
    "SyntaxError",
    "ImportError",
    "ModuleNotFoundError",
    "FileNotFoundError",
    "PermissionError",
];

/// Each rule is a list of phrases that must all occur.
type Rules = &'static [&'static [&'static str]];

const SHM: Rules = &[
    &["unable to allocate shared memory"],
    &["out of shared memory"],
    &["insufficient shared memory"],
    &["failed to extend /dev/shm"],
    &["no space left on device", "/dev/shm"],
    &["no space left on device", "</torch_"],
    &["unable to write to file </torch_"],
    &["while creating shared memory segment /dev/shm"],
];
const HOST: Rules = &[
    &["defaultcpuallocator"],
    &["std::bad_alloc"],
    &["cannot allocate memory"],
    &["caught memoryerror"],
    &["\nmemoryerror"],
    &["out_of_host_memory"],
    &["out of host memory"],
    &["unable to allocate", "for an array"],
    &["resource_exhausted: out of memory allocating"],
    &["oom when allocating", "device:cpu"],
    &["node running low on memory"],
    &["memory allocation of", "bytes failed"],
    &["malloc of size", "failed"],
];
const DEVICE: Rules = &[
    &["out of memory"],
    &["out_of_memory"],
    &["outofmemory"],
    &["out_of_device_memory"],
    &["oom when allocating"],
    &["_status_alloc_failed"],
    &["cudnn_status", "device_allocation_failed"],
    &["cufft_alloc_failed"],
    &["cudaerrormemoryallocation"],
    &["failed to cuda calloc"],
    &["attempting to allocate", "that was not possible"],
    &["attempting to reserve", "that was not possible"],
    &["failed to allocate", "resource_exhausted"],
    &["failed to allocate", "resource exhausted"],
    &["failed to allocate", "resourceexhausted"],
    &["failed to allocate memory for requested buffer"],
];
/// A launcher's word that its child got SIGKILL, as the kernel's OOM killer sends.
const KILLED: Rules = &[&["killed by signal: killed"], &["terminated with signal sigkill"]];

/// What an exception says about memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub cause: OomCause,
    /// It reports only a child's SIGKILL, so the kernel's counters must decide.
    pub only_a_kill: bool,
}

/// Which memory ran out, if this exception is an OOM. The type may be a dotted path.
pub fn classify(exception_type: &str, message: &str) -> Option<Verdict> {
    let name = exception_type.rsplit('.').next().unwrap_or_default().trim();
    if NEVER.contains(&name) {
        return None;
    }
    // The type takes part, as in `OutOfMemoryError` and `ResourceExhaustedError`.
    let text = format!("{name}: {}", without_frames(message)).to_lowercase();
    let matches = |rules: Rules| rules.iter().any(|rule| rule.iter().all(|phrase| text.contains(phrase)));
    let cause = match name {
        _ if matches(SHM) => OomCause::Shm,
        "MemoryError" | "_ArrayMemoryError" | "ArrowMemoryError" if !text.contains("cuda") => OomCause::Host,
        _ if matches(HOST) => OomCause::Host,
        _ if matches(DEVICE) => OomCause::Device,
        "MemoryError" => OomCause::Host,
        _ => return matches(KILLED).then_some(Verdict { cause: OomCause::Host, only_a_kill: true }),
    };
    Some(Verdict { cause, only_a_kill: false })
}

/// Leaves out each quoted `File "…"` line and the source under it, which may mention anything.
pub(super) fn without_frames(message: &str) -> String {
    let mut frame_indent = None;
    let kept = message.lines().filter(|line| {
        let indent = line.len() - line.trim_start().len();
        if line.trim_start().starts_with("File \"") {
            frame_indent = Some(indent);
        } else if frame_indent.is_some_and(|frame| indent <= frame) {
            frame_indent = None;
        }
        frame_indent.is_none()
    });
    kept.collect::<Vec<_>>().join("\n")
}
