//! The back ends that an embedding program can ask for.

/// Which collectors to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Every accelerator that is found, else the CPU.
    #[default]
    Auto,
    /// NVIDIA cards, through NVML.
    Nvidia,
    /// AMD cards, through sysfs.
    Amd,
    /// Intel cards, through the i915 and xe drivers.
    Intel,
    /// Google TPUs, through libtpu's metrics.
    Tpu,
    /// Apple silicon.
    Apple,
    /// Host memory alone.
    Cpu,
}

impl Backend {
    /// What `--backend` calls it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Auto => crate::collect::AUTO,
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
            Self::Intel => "intel",
            Self::Tpu => "tpu",
            Self::Apple => "apple",
            Self::Cpu => crate::collect::CPU,
        }
    }
}

#[test]
fn each_names_a_back_end() {
    use Backend::{Amd, Apple, Auto, Cpu, Intel, Nvidia, Tpu};
    for backend in [Auto, Nvidia, Amd, Intel, Tpu, Apple, Cpu] {
        assert!(crate::collect::backends().any(|name| name == backend.name()), "{backend:?}");
    }
}
