//! What NVML's errors mean for the user.

use nvml_wrapper::error::NvmlError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NvidiaError {
    #[error(
        "this machine has an NVIDIA driver, but libnvidia-ml.so.1 cannot be loaded; install the driver's \
         utilities, or add `utility` to the container's NVIDIA_DRIVER_CAPABILITIES"
    )]
    NoLibrary,
    #[error("NVIDIA driver/library version mismatch, as after an upgrade; reload the driver or reboot")]
    VersionMismatch,
    #[error("the NVIDIA driver is not loaded; load it (modprobe nvidia) or reboot")]
    DriverNotLoaded,
    #[error("the GPU is lost: it has fallen off the bus; see dmesg, then reset it or reboot")]
    GpuLost,
    #[error("the GPU needs a reset; stop its jobs and run nvidia-smi --gpu-reset")]
    ResetRequired,
    #[error("the NVIDIA driver gives this user no permission; check the rights on /dev/nvidia*")]
    NoPermission,
    #[error("the system blocks access to the GPU; check that this job or container was given it")]
    Blocked,
    #[error("the card has not been looked at")]
    NotIdentified,
    #[error("the NVIDIA driver reports an error: {0}")]
    Other(std::sync::Arc<NvmlError>),
}

impl From<NvmlError> for NvidiaError {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::LibRmVersionMismatch => Self::VersionMismatch,
            NvmlError::DriverNotLoaded => Self::DriverNotLoaded,
            NvmlError::GpuLost => Self::GpuLost,
            NvmlError::ResetRequired => Self::ResetRequired,
            NvmlError::NoPermission => Self::NoPermission,
            NvmlError::OperatingSystem => Self::Blocked,
            other => Self::Other(other.into()),
        }
    }
}
