//! Who measured what: the part of a record that repeats from line to line.

use std::sync::Arc;
use std::time::Duration;

use super::{Extras, Identity, LimitKind, Memory, Pool, SLURM_LIMIT, SessionSummary};

/// A series' place in the store: one memory, as one session saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesId(pub usize);

/// The id of one `run` command, as `runs` lists it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub Arc<str>);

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

/// One memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    /// The record's `device_id`: the driver's index for a card, and below zero for the host's memory.
    pub id: i32,
    pub memory: Memory,
    /// The job's own number for the card, where `CUDA_VISIBLE_DEVICES` or the like makes it differ.
    pub local_index: Option<u16>,
    /// `metadata.backend`: `cuda`, `rocm`, `xpu`, `tpu`, `mps`, `cpu` … Empty if unknown.
    pub backend: String,
    /// A short name that replaces `backend:id`, such as `mig:0.1`, `cgroup` or `pid 4242`.
    pub label: Option<String>,
    /// For a MIG slice, the index of its card.
    pub slice_of: Option<i32>,
    /// The product, such as `NVIDIA H100 80GB HBM3`.
    pub name: Option<String>,
    pub uuid: Option<String>,
    /// What sets the limit, where it is not the device's size: `cgroup`, `ram`, `slurm`.
    pub limit_source: Option<String>,
    /// It shares the host's RAM, so the two are never added up.
    pub unified: bool,
}

impl Device {
    /// Whether it is the host's own memory, or one of its limits, rather than an accelerator.
    pub fn is_host(&self) -> bool {
        self.memory != Memory::Device
    }

    /// Records and metrics give a slice's card only in its label, `mig:CARD.SLICE`.
    pub fn card_in_label(label: &str) -> Option<i32> {
        label.strip_prefix("mig:")?.split('.').next()?.parse().ok()
    }

    /// The index of the card that a MIG slice is part of; for any other device, its own.
    pub fn card(&self) -> i32 {
        self.slice_of.unwrap_or(self.id)
    }

    /// What sets the limit, as a sentence would say it.
    pub fn limit_name(&self, extras: &Extras) -> Option<String> {
        let source = self.limit_source.as_deref().map(|source| match source {
            "ram" => "RAM",
            SLURM_LIMIT => "Slurm",
            other => other,
        });
        let name = extras.limit_kind.and_then(LimitKind::name).or(source)?;
        let has_swap = self.memory == Memory::Tree && extras.swap_limit.is_some();
        Some(if has_swap { format!("{name} + swap") } else { name.to_owned() })
    }

    /// Whether its limit is what was asked of Slurm, and no cgroup's.
    pub fn has_slurm_limit(&self) -> bool {
        self.limit_source.as_deref() == Some(SLURM_LIMIT)
    }

    /// What holds the memory that is set aside on it.
    pub fn set_aside_for(&self) -> &'static str {
        if self.backend == "tpu" { "programs" } else { "private pools" }
    }

    /// What the job calls the card, where that is not its label.
    pub fn own_name(&self) -> Option<String> {
        Some(format!("the job's {}:{}", self.backend, self.local_index?))
    }

    /// The short name: `cuda:3`, `cpu`, `shm`.
    pub fn label(&self) -> String {
        match (&self.label, self.memory) {
            (Some(label), _) => label.clone(),
            (None, Memory::Host) => "host".to_owned(),
            (None, Memory::Shm) => "shm".to_owned(),
            (None, Memory::AddressSpace) => "address space".to_owned(),
            (None, Memory::Tree | Memory::Cpu) => "cpu".to_owned(),
            (None, Memory::Device) if self.backend.is_empty() => format!("device:{}", self.id),
            (None, Memory::Device) => format!("{}:{}", self.backend, self.id),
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
    /// The `run` command that recorded it. Other sources and the first release's records have none.
    pub run: Option<RunId>,
    pub device: Device,
    /// Ours begin with `stormlog_tui.`.
    pub collector: String,
    /// The configured time between samples; zero is unknown.
    pub interval: Duration,
}

impl Origin {
    /// A record names its framework only as part of its collector.
    pub fn is_from_jax(&self) -> bool {
        self.collector.contains("jax")
    }

    /// The origin of what `collector` measures on `device` during `session`.
    pub fn new(session: &SessionSummary, device: Device, collector: &str, interval: Duration) -> Self {
        Self {
            session: SessionId::Named(session.session_id.as_str().into()),
            host: session.host.clone(),
            pid: session.pid,
            identity: session.identity.clone(),
            run: None,
            device,
            collector: collector.to_owned(),
            interval,
        }
    }

    /// Whether this program made the records, rather than the Python package.
    pub fn is_ours(&self) -> bool {
        self.collector.starts_with("stormlog_tui.")
    }

    /// Whether the records were made from another tool's file.
    pub fn is_import(&self) -> bool {
        self.collector.starts_with("import.")
    }

    /// Whether the records were made from a job's log.
    pub fn is_log(&self) -> bool {
        self.collector == "import.log"
    }

    /// What tells its run from others. The recorders of one job share the job's id.
    pub fn run_name(&self) -> Option<&str> {
        self.identity.job_id.as_deref().or(self.run.as_ref().map(|run| &*run.0))
    }

    /// What sentences call the series: `rank 3` in a distributed job, else the device.
    pub fn subject(&self) -> String {
        match (self.identity.world_size, self.device.memory.pool()) {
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
