//! The kinds of memory that a series can measure, and how records store them.

use serde::{Deserialize, Serialize};

/// What a series measures. `docs/numbers.md` defines each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    /// An accelerator's memory.
    #[default]
    Device,
    /// What a process and its descendants hold in RAM.
    Tree,
    /// The host's memory, tracked in place of an accelerator where there is none.
    Cpu,
    /// The tighter of cgroup and RAM, watched beside the devices.
    Host,
    /// What a process has mapped, against its `ulimit -v`.
    AddressSpace,
    /// `/dev/shm`.
    Shm,
}

/// The `pool` of records, JSON and metrics. The first release refuses other values, so it has no more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    /// Recorded as `sample`.
    #[default]
    Device,
    /// Recorded as `limit_sample`.
    Host,
    /// Recorded as `limit_sample`.
    Shm,
}

impl Memory {
    /// The memory that a record means by its `pool`, `device_id` and `name`.
    pub fn from_stored(pool: Pool, device_id: i32, name: Option<&str>) -> Self {
        match pool {
            Pool::Shm => Self::Shm,
            Pool::Host if device_id == Self::AddressSpace.device_id() => Self::AddressSpace,
            Pool::Host => Self::Host,
            Pool::Device if device_id >= 0 => Self::Device,
            Pool::Device if matches!(name, Some("RAM" | "cgroup" | "Slurm job")) => Self::Cpu,
            Pool::Device => Self::Tree,
        }
    }

    pub fn pool(self) -> Pool {
        match self {
            Self::Device | Self::Tree | Self::Cpu => Pool::Device,
            Self::Host | Self::AddressSpace => Pool::Host,
            Self::Shm => Pool::Shm,
        }
    }

    /// The `device_id` of its records. An accelerator has its index instead.
    pub fn device_id(self) -> i32 {
        match self {
            Self::Device => 0,
            Self::Tree | Self::Cpu | Self::Host | Self::Shm => -1,
            Self::AddressSpace => -2,
        }
    }

    /// Whether it is what the user asked to track: an accelerator, a process tree or the CPU fallback.
    pub fn is_tracked(self) -> bool {
        self.pool() == Pool::Device
    }

    /// Whether it is one of the host's limits, watched beside what is tracked.
    pub fn is_limit(self) -> bool {
        !self.is_tracked()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_memory_is_read_back_from_its_stored_form() {
        use Memory::{AddressSpace, Cpu, Device, Host, Shm, Tree};
        for memory in [Device, Tree, Cpu, Host, AddressSpace, Shm] {
            let name = (memory == Cpu).then_some("cgroup");
            assert_eq!(Memory::from_stored(memory.pool(), memory.device_id(), name), memory);
        }
    }
}
