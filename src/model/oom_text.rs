//! What the text of an error says about memory.

mod classify;
mod figures;
mod pattern;
#[cfg(test)]
mod tests;
mod xla;

pub use classify::{OomClass, classify, without_frames};
pub use figures::Figures;

use crate::model::OomLimit;

/// Libraries that ask the driver for memory themselves.
const LIBRARIES: [&str; 9] =
    ["cuBLAS", "cuDNN", "cuFFT", "cuSOLVER", "NCCL", "RCCL", "hipBLAS", "rocBLAS", "MIOpen"];
const DEVICE_WORDS: [&str; 9] =
    ["cuda", "gpu", "hip", "rocm", "tpu", "hbm", "vmem", "device", "not possible"];

/// An error's type and message, parsed.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct OomText {
    /// `None` if it is no OOM.
    pub class: Option<OomClass>,
    pub figures: Figures,
    /// The limit that its words name, where that is not simply the memory's size.
    pub limit: Option<OomLimit>,
    /// It tells of a process that was killed, and not of a request that was refused.
    pub is_kill: bool,
    pub is_xla: bool,
    /// XLA words some failures alike on a device and on the CPU.
    pub names_a_device: bool,
    /// It is a failure to map a file or shared memory.
    pub is_mmap: bool,
    pub library: Option<&'static str>,
    /// The setting that it offers against fragmentation. That follows PyTorch's version and back end.
    pub allocator_setting: Option<String>,
    pub has_expandable_segments: bool,
}

impl OomText {
    pub fn read(exception_type: &str, message: &str) -> Self {
        let text = classify::normalised(exception_type, message);
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let class = classify::class_of(exception_type, &text);
        let variable = ["PYTORCH_HIP_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
            .into_iter()
            .find(|variable| message.contains(variable));
        let option = if has(&["setting max_split_size_mb"]) {
            "max_split_size_mb:512"
        } else {
            "expandable_segments:True"
        };
        Self {
            class,
            figures: Figures::read(message),
            limit: classify::named_limit(&text),
            is_kill: class.is_some_and(|class| class.only_a_kill) || classify::is_oom_kill(&text),
            is_xla: has(&["resource_exhausted", "xlaruntimeerror", "jaxruntimeerror"]),
            names_a_device: has(&DEVICE_WORDS),
            is_mmap: has(&["unable to mmap", "mmap failed"]),
            library: LIBRARIES.into_iter().find(|name| text.contains(&name.to_lowercase())),
            allocator_setting: variable.map(|variable| format!("{variable}={option}")),
            has_expandable_segments: has(&["expandable_segments is enabled"]),
        }
    }
}
