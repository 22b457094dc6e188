//! `environment.json`: the machine, and the settings that bear on memory.

use serde_json::{Map, Value, json};

use crate::model::Process;

/// Bundles are attached to public bug reports, so no variable but these goes in.
const VARIABLES: [&str; 27] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_MODULE_LOADING",
    "NVIDIA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "TPU_VISIBLE_CHIPS",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "PYTORCH_MPS_HIGH_WATERMARK_RATIO",
    "JAX_PLATFORMS",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_GPU_ALLOCATOR",
    "MALLOC_ARENA_MAX",
    "OMP_NUM_THREADS",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "SLURM_MEM_PER_NODE",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
];

/// Adds this machine to what was `seen` of the devices, which may be those of another `host`.
pub fn around(mut seen: Value, host: &str) -> Value {
    let system = rustix::system::uname();
    let driver = |module: &str| {
        Some(std::fs::read_to_string(format!("/sys/module/{module}/version")).ok()?.trim().to_owned())
    };
    let variable =
        |name: &&str| Some(((*name).to_owned(), Process::mask_secrets(&std::env::var(name).ok()?).into()));
    seen["system"] = json!({
        "platform": system.sysname().to_string_lossy(),
        "release": system.release().to_string_lossy(),
        "architecture": system.machine().to_string_lossy(),
        "cpu_count": std::thread::available_parallelism().ok(),
        "nvidia_driver": driver("nvidia"),
        "amdgpu_driver": driver("amdgpu"),
        "stormlog_tui_version": env!("CARGO_PKG_VERSION"),
        "is_the_measured_host": system.nodename().to_string_lossy() == host,
    });
    seen["variables"] = VARIABLES.iter().filter_map(variable).collect::<Map<_, _>>().into();
    seen
}
