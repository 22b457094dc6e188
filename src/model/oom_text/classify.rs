//! Whether an exception is an OOM, and of which memory.

use crate::model::{OomCause, OomLimit};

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

/// Each wording is a list of phrases that must all occur.
type Wordings = &'static [&'static [&'static str]];

/// PyTorch's own allocator. Whatever other lines of output come with this do not change it.
const ALLOCATOR: Wordings = &[&["out of memory. tried to allocate"]];
const SHM: Wordings = &[
    &["unable to allocate shared memory"],
    &["out of shared memory"],
    &["insufficient shared memory"],
    &["failed to extend /dev/shm"],
    &["no space left on device", "/dev/shm"],
    &["no space left on device", "</torch_"],
    &["unable to write to file </torch_"],
    &["while creating shared memory segment /dev/shm"],
];
const HOST: Wordings = &[
    &["defaultcpuallocator"],
    &["std::bad_alloc"],
    &["cannot allocate memory"],
    &["caught memoryerror"],
    &["\nmemoryerror"],
    &["out_of_host_memory"],
    &["out of host memory"],
    &["unable to allocate", "for an array"],
    &["resource_exhausted: out of memory allocating"],
    &["jaxruntimeerror", "out of memory allocating"],
    &["xlaruntimeerror", "out of memory allocating"],
    &["llvm error: out of memory"],
    &["unable to allocate section memory"],
    &["openblas", "memory allocation still failed"],
    &["not enough memory: you tried to allocate"],
    &["oom when allocating", "device:cpu"],
    &["node running low on memory"],
    &["memory allocation of", "bytes failed"],
    &["malloc of size", "failed"],
];
const DEVICE: Wordings = &[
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
    &["failed to cuda malloc"],
    &["rocblas_status_memory_error"],
    &["miopenstatusallocfailed"],
    &["invalid buffer size: "],
    &["command buffer execution failed", "insufficient memory"],
    &["[malloc] unable to allocate"],
    &["malloc] attempting to allocate"],
    &["on startup is less than desired gpu memory"],
    &["no available memory for the cache blocks"],
    &["kv cache is needed", "larger than the available kv cache memory"],
    &["exceeded scoped vmem limit"],
    &["attempting to allocate", "that was not possible"],
    &["attempting to reserve", "that was not possible"],
    &["failed to allocate", "resource_exhausted"],
    &["failed to allocate", "resource exhausted"],
    &["failed to allocate", "resourceexhausted"],
    &["failed to allocate memory for requested buffer"],
];
/// The word of Slurm, Kubernetes or the kernel that the OOM killer ended a process.
const OOM_KILL: Wordings = &[
    &["srun: ", ": out of memory"],
    &["detected", "oom_kill event"],
    &["detected", "oom-kill event"],
    &["exceeded job memory limit"],
    &["exceeded memory limit", "being killed"],
    &["oomkilled"],
    &["out of memory: kill"],
];
const LOCKED: Wordings = &[
    &["ibv_reg_mr", "cannot allocate memory"],
    &["ibv_create_", "cannot allocate memory"],
    &["mlock", "cannot allocate memory"],
    &["rlimit_memlock", "fail"],
];
/// CUDA reports a lack of pinned host memory with the same error as one of device memory.
const PINNED: Wordings = &[
    &["in pin memory thread", "error: out of memory"],
    &["cudahostalloc", "out of memory"],
    &["cudahostregister", "out of memory"],
    &["cudamallochost", "out of memory"],
    &["hiphostmalloc", "out of memory"],
    &["failed to cuda host alloc"],
    &["could not allocate pinned host"],
];
/// One kernel's shared memory, registers or threads. No allocation was refused, so it is no OOM.
const KERNEL_RESOURCES: Wordings = &[&["out of resource: "], &["too many resources requested for launch"]];
const KERNEL_SCRATCH: Wordings = &[&["memory space vmem"], &["memory space smem"], &["scoped vmem limit"]];
/// After a kernel has failed an assertion, every call fails, and cuBLAS calls that a failed allocation.
const AFTER_ASSERTION: Wordings =
    &[&["_alloc_failed", "assertion `"], &["_alloc_failed", "device-side assert triggered"]];
/// A launcher's word that its child got SIGKILL, as the kernel's OOM killer sends.
const KILLED: Wordings = &[&["killed by signal: killed"], &["terminated with signal sigkill"]];

/// What an exception says about memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OomClass {
    pub cause: OomCause,
    /// It reports only a child's SIGKILL, so the kernel's counters must decide.
    pub only_a_kill: bool,
}

/// Which memory ran out, if this exception is an OOM. The type may be a dotted path.
pub fn classify(exception_type: &str, message: &str) -> Option<OomClass> {
    class_of(exception_type, &normalised(exception_type, message))
}

/// The text that wordings are looked for in. The type takes part, as in `OutOfMemoryError`.
pub fn normalised(exception_type: &str, message: &str) -> String {
    format!("{}: {}", short_name(exception_type), without_frames(message)).to_lowercase()
}

pub fn class_of(exception_type: &str, text: &str) -> Option<OomClass> {
    let name = short_name(exception_type);
    let says = |wordings| has_any(text, wordings);
    let cause = match name {
        _ if NEVER.contains(&name) => return None,
        _ if says(ALLOCATOR) => OomCause::Device,
        _ if says(KERNEL_RESOURCES) || says(AFTER_ASSERTION) => return None,
        _ if says(SHM) => OomCause::Shm,
        "MemoryError" | "_ArrayMemoryError" | "ArrowMemoryError" if !text.contains("cuda") => OomCause::Host,
        _ if [HOST, LOCKED, PINNED].into_iter().any(says) || is_oom_kill(text) => OomCause::Host,
        _ if says(DEVICE) => OomCause::Device,
        "MemoryError" => OomCause::Host,
        _ => return says(KILLED).then_some(OomClass { cause: OomCause::Host, only_a_kill: true }),
    };
    Some(OomClass { cause, only_a_kill: false })
}

pub fn named_limit(text: &str) -> Option<OomLimit> {
    let limits: [(Wordings, OomLimit); 5] = [
        (KERNEL_RESOURCES, OomLimit::KernelResources),
        (KERNEL_SCRATCH, OomLimit::KernelResources),
        (LOCKED, OomLimit::LockedMemory),
        (PINNED, OomLimit::PinnedMemory),
        (&[&["max_map_count"]], OomLimit::Mappings),
    ];
    let named = limits.into_iter().find(|(wordings, _)| has_any(text, wordings));
    named.map(|(_, limit)| limit).filter(|_| !has_any(text, ALLOCATOR))
}

pub fn is_oom_kill(text: &str) -> bool {
    text.lines().any(|line| has_any(line, OOM_KILL))
}

fn has_any(text: &str, wordings: Wordings) -> bool {
    wordings.iter().any(|phrases| phrases.iter().all(|phrase| text.contains(phrase)))
}

fn short_name(exception_type: &str) -> &str {
    exception_type.rsplit('.').next().unwrap_or_default().trim()
}

/// Leaves out each quoted `File "…"` line and the source under it, which may mention anything.
pub fn without_frames(message: &str) -> String {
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
