//! Advice that findings and `diagnose` both give.

pub const SMALLER_BATCH: &str = "Use a smaller batch with gradient accumulation, or shorter sequences.";
pub const LOWER_PEAK: &str = "Activation checkpointing, mixed precision and sharding lower the peak too.";
pub const LESS_HOST_MEMORY: &str = "Use fewer data-loader workers or less prefetch, or ask for more memory.";
pub const LARGER_SHM: &str = "Enlarge /dev/shm (Docker's `--shm-size`), or use fewer workers.";

/// What prevents fragmentation: in JAX's pool if it is measured `by_largest_block`, else in PyTorch's.
pub fn against_fragmentation(by_largest_block: bool) -> [&'static str; 2] {
    let setting = if by_largest_block {
        "Keep XLA's preallocation on, and donate the buffers that a step replaces."
    } else {
        "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    };
    [setting, "Use fewer distinct shapes: pad or bucket the batches."]
}
