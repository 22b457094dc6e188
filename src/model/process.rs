//! A process that holds memory.

mod secrets;

use serde::{Deserialize, Serialize};

use super::Bytes;

/// A pid together with its start time, which tells it from a later process with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: u32,
    pub started: u64,
}

/// What a process holds on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceUse {
    pub device_id: i32,
    pub label: String,
    pub used: Option<Bytes>,
}

/// A row of the Processes view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent: Option<u32>,
    /// `None` if a driver lists the pid and it is not visible from here.
    pub name: Option<String>,
    pub command: Option<String>,
    pub user: Option<String>,
    pub rank: Option<u32>,
    pub devices: Vec<DeviceUse>,
    pub rss: Option<Bytes>,
    pub pss: Option<Bytes>,
    /// Bytes a second lately: of device memory if it has any, else of host memory.
    pub growth: Option<f64>,
    /// Who a signal would reach, or why none may be sent.
    pub identity: Result<ProcessIdentity, String>,
}

impl Process {
    /// The sum over its devices, leaving out those that give no figure.
    pub fn device_memory(&self) -> Option<Bytes> {
        self.devices.iter().filter_map(|device| device.used).reduce(Bytes::saturating_add)
    }
}
