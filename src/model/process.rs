//! A process that holds memory.

mod secrets;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Bytes, Timestamp};

/// A pid together with its start time, which tells it from a later process with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: u32,
    pub started: u64,
}

/// Why a pid cannot be tied to a process of this machine. It is stored and sent as its text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum NoIdentity {
    #[error("this process is simulated")]
    Simulated,
    #[error(
        "in a container the driver may mean another process by pid {0}, and this one cannot be seen to use the device"
    )]
    Unverified(u32),
    #[error("process {0} is not visible from here: it runs on the host or in another container")]
    NotVisible(u32),
    #[error("process {pid} is gone: end pid {orphan}, an orphan that has its device open")]
    Gone { pid: u32, orphan: u32 },
    /// In the words of the recorder that sent it.
    #[error("{0}")]
    Reported(String),
}

impl From<String> for NoIdentity {
    fn from(text: String) -> Self {
        Self::Reported(text)
    }
}

impl From<NoIdentity> for String {
    fn from(reason: NoIdentity) -> Self {
        reason.to_string()
    }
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
    /// Its share of one core lately, in percent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_percent: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// For a pid that is gone: the orphans that have its device open, and so keep its memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_by: Vec<u32>,
    /// Who a signal would reach, or why none may be sent.
    pub identity: Result<ProcessIdentity, NoIdentity>,
}

impl Process {
    /// The sum over its devices, leaving out those that give no figure.
    pub fn device_memory(&self) -> Option<Bytes> {
        self.devices.iter().filter_map(|device| device.used).reduce(Bytes::saturating_add)
    }

    /// What stands in place of the command of a pid that only a driver knows.
    pub fn why_unnamed(&self) -> String {
        match self.kept_by[..] {
            [] => "not visible from here".to_owned(),
            [orphan] => format!("gone; kept by pid {orphan}"),
            [orphan, ..] => format!("gone; kept by pid {orphan} and {} more", self.kept_by.len() - 1),
        }
    }

    /// For each card that has a process of its own, what it holds for processes which have at
    /// least twice as much on another card. `uses` gives a pid, a card and a size.
    pub fn held_from_other_cards(
        uses: impl Iterator<Item = (u32, i32, Bytes)> + Clone,
    ) -> BTreeMap<i32, Bytes> {
        let mut largest = BTreeMap::new();
        for (pid, card, bytes) in uses.clone() {
            let known = largest.entry(pid).or_insert((bytes, card));
            *known = (bytes, card).max(*known);
        }
        let mut held = BTreeMap::new();
        for (pid, card, bytes) in uses {
            let (most, home) = largest[&pid];
            if home != card && bytes.0 <= most.0 / 2 && largest.values().any(|(_, home)| *home == card) {
                let sum = held.entry(card).or_insert(Bytes(0));
                *sum = bytes.saturating_add(*sum);
            }
        }
        held
    }
}
