//! Who measured what: the part of a record that repeats from line to line.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Identity, SessionSummary};

/// A series' place in the store: one memory, as one session saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesId(pub usize);

/// Which session a record belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SessionId {
    Named(Arc<str>),
    /// Records with no id form one session for each file, whose path this is.
    Unnamed(Arc<str>),
}

impl SessionId {
    /// The id that the records gave, if any.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named(id) => Some(id),
            Self::Unnamed(_) => None,
        }
    }
}

/// What a series is to the user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    /// What is being tracked: an accelerator, or the CPU fallback. Recorded as `sample`.
    #[default]
    Device,
    /// The tighter of cgroup and RAM, watched beside the devices. Recorded as `limit_sample`.
    Host,
    /// `/dev/shm`, likewise.
    Shm,
}

/// One memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    /// The record's `device_id`: an index, or -1 for the CPU and the host's other limits.
    pub id: i32,
    pub pool: Pool,
    /// `metadata.backend`: `cuda`, `rocm`, `xpu`, `tpu`, `mps`, `cpu` … Empty if unknown.
    pub backend: String,
    /// A short name that replaces `backend:id`, such as `mig:0.1`, `cgroup` or `pid 4242`.
    pub label: Option<String>,
    /// The product, such as `NVIDIA H100 80GB HBM3`.
    pub name: Option<String>,
    pub uuid: Option<String>,
    /// What sets the limit, where it is not the device's size: `cgroup`, `ram`.
    pub limit_source: Option<String>,
    /// It shares the host's RAM, so the two are never added up.
    pub unified: bool,
}

impl Device {
    /// Whether it is the host's own memory, or one of its limits, rather than an accelerator.
    pub fn is_host(&self) -> bool {
        self.id < 0
    }

    /// The index of the card that a MIG slice is part of; for any other device, its own.
    pub fn card(&self) -> i32 {
        let card = self
            .label
            .as_deref()
            .and_then(|label| label.strip_prefix("mig:")?.split('.').next()?.parse().ok());
        card.unwrap_or(self.id)
    }

    /// What sets the limit, as a sentence would say it.
    pub fn limit_name(&self) -> Option<&str> {
        self.limit_source.as_deref().map(|source| if source == "ram" { "RAM" } else { source })
    }

    /// The short name: `cuda:3`, `cpu`, `shm`.
    pub fn label(&self) -> String {
        match (&self.label, self.pool) {
            (Some(label), _) => label.clone(),
            (None, Pool::Host) => "host".to_owned(),
            (None, Pool::Shm) => "shm".to_owned(),
            (None, Pool::Device) if self.is_host() => "cpu".to_owned(),
            (None, Pool::Device) if self.backend.is_empty() => format!("device:{}", self.id),
            (None, Pool::Device) => format!("{}:{}", self.backend, self.id),
        }
    }
}

/// The source of a run of events. Shared through an `Arc`: the store finds a series by its address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub session: SessionId,
    /// `unknown` where the record does not say.
    pub host: String,
    /// -1 where the record does not say.
    pub pid: i64,
    pub identity: Identity,
    pub device: Device,
    /// Ours begin with `stormlog_tui.`.
    pub collector: String,
    /// The configured time between samples; zero is unknown.
    pub interval: Duration,
}

impl Origin {
    /// The origin of what `collector` measures on `device` during `session`.
    pub fn new(session: &SessionSummary, device: Device, collector: &str, interval: Duration) -> Self {
        Self {
            session: SessionId::Named(session.session_id.as_str().into()),
            host: session.host.clone(),
            pid: session.pid,
            identity: session.identity.clone(),
            device,
            collector: collector.to_owned(),
            interval,
        }
    }

    /// Whether this program made the records, rather than the Python package.
    pub fn is_ours(&self) -> bool {
        self.collector.starts_with("stormlog_tui.")
    }

    /// What sentences call the series: `rank 3` in a distributed job, else the device.
    pub fn subject(&self) -> String {
        match (self.identity.world_size, self.device.pool) {
            (..=1, _) => self.device.label(),
            (_, Pool::Device) => format!("rank {}", self.identity.rank),
            _ => format!("{} on {}", self.device.label(), self.host),
        }
    }

    /// The name under which the device's own levels are kept: `HOST/RANK/DEVICE`.
    pub fn threshold_key(&self) -> String {
        format!("{}/{}/{}", self.host, self.identity.rank, self.device.label())
    }
}
