//! Samples of the host's side: the limit that binds, `/dev/shm`, and a process tree with its
//! address space.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::channel::{Channel, SampleContext};
use super::slurm::RequestedMemory;
use crate::collect::cpu::CpuLoad;
use crate::collect::high_water::{self, Share};
use crate::collect::host::{self, Host, HostLimit};
use crate::collect::process::{AddressSpace, Baseline, TreeMemory};
use crate::collect::{Measured, Roots};
use crate::model::{Bytes, Device, Event, Extras, Memory, Reading, SLURM_LIMIT, Timestamp};

pub struct HostSampler {
    roots: Roots,
    host: Host,
    requested: Option<RequestedMemory>,
    cpu: CpuLoad,
    /// The limit that binds, as last read.
    limit: Option<HostLimit>,
    /// The tree's part in that at the previous sample.
    share: Option<Share>,
    /// The sample of that limit, if it was shown.
    sample: Option<Event>,
    last: LastSample,
    of_limit: Channel,
    of_shm: Channel,
    of_tree: Channel,
    of_address_space: Channel,
}

impl HostSampler {
    pub fn new(roots: &Roots, pid: Option<u32>, last: LastSample) -> Self {
        let [of_limit, of_shm, of_tree, of_address_space] = Default::default();
        Self {
            roots: roots.clone(),
            host: Host::new(roots, pid),
            requested: RequestedMemory::of(roots, pid),
            cpu: CpuLoad::new(roots),
            limit: None,
            share: None,
            sample: None,
            last,
            of_limit,
            of_shm,
            of_tree,
            of_address_space,
        }
    }

    /// Samples the limit that binds as `memory`, unless that is RAM and `hides_ram`; and `/dev/shm`.
    pub fn limits(
        &mut self,
        (tick, context): (Instant, &SampleContext),
        (memory, hides_ram): (Memory, bool),
        tree: Option<&TreeMemory>,
        events: &mut Vec<Event>,
    ) {
        let requested = self.requested.as_mut().map(|requested| requested.read(&mut self.host, tick));
        let (job_used, requested) = requested.unwrap_or_default();
        let before = std::mem::replace(&mut self.limit, self.host.limit(tick, &requested));
        if before.map(|limit| limit.source) != self.limit.map(|limit| limit.source) {
            self.share = None;
        }
        self.sample = None;
        match self.limit {
            Some(limit) if limit.source == host::RAM && hides_ram => {}
            Some(limit) => {
                let share = tree.map(|tree| Share { total: limit.used, part: tree.unreclaimable });
                let before = std::mem::replace(&mut self.share, share).or(share);
                let with_tree = || high_water::total_at(tree?.peak?, before?, share?);
                let name = match limit.source {
                    host::RAM => "RAM",
                    SLURM_LIMIT => "Slurm job",
                    _ => "cgroup",
                };
                let measured = Measured {
                    extras: Extras {
                        interval_peak: within(limit.peak.max(with_tree()), &limit.reading()),
                        busy_percent: self.cpu.percent(tick),
                        job_used,
                        ..limit.extras()
                    },
                    ..of_host(memory, name, Some(limit), limit.reading())
                };
                self.of_limit.deliver(context, Timestamp::now(), &measured, events);
                self.sample = events.last().cloned();
            }
            None => {
                let why = format!("cannot read {}", self.roots.proc.join("meminfo").display());
                let device = of_host(memory, "RAM", None, Reading::default()).device;
                self.of_limit.fail(context, &device, &why, None, events);
            }
        }
        if let Some(reading) = host::shm(&self.roots) {
            let measured = of_host(Memory::Shm, "/dev/shm", None, reading);
            self.of_shm.deliver(context, Timestamp::now(), &measured, events);
        }
    }

    pub fn tree(&mut self, context: &SampleContext, pid: u32, tree: TreeMemory, events: &mut Vec<Event>) {
        let mut measured = of_host(Memory::Tree, "process tree", self.limit, tree.reading(self.limit));
        measured.device.label = Some(format!("pid {pid}"));
        measured.extras = Extras {
            approximate: tree.approximate,
            interval_peak: tree.peak,
            swapped: Some(tree.swapped).filter(|swapped| swapped.0 > 0),
            ..self.limit.map(|limit| limit.extras()).unwrap_or_default()
        };
        self.of_tree.deliver(context, Timestamp::now(), &measured, events);
        if let Some((baseline, tree)) = tree.baseline.zip(events.last().cloned()) {
            *self.last.0.lock() = Some(Last { baseline, tree, host: self.sample.clone() });
        }
        if let Some(AddressSpace { process, kind, mapped, limit }) = tree.address_space {
            let reading = Reading { used: Some(mapped), total: Some(limit), ..Reading::default() };
            let mut measured = of_host(Memory::AddressSpace, &process, None, reading);
            measured.extras.limit_kind = Some(kind);
            self.of_address_space.deliver(context, Timestamp::now(), &measured, events);
        }
    }
}

/// The last sample of a job that this program started: of its tree, and of the host beside it.
#[derive(Clone, Default)]
pub struct LastSample(Arc<Mutex<Option<Last>>>);

struct Last {
    baseline: Baseline,
    tree: Event,
    host: Option<Event>,
}

impl LastSample {
    /// Those samples again, with the peak that the job reached after them, if it did. The job must
    /// have been reaped.
    pub fn with_final_peak(&self, was_killed: bool) -> Vec<Event> {
        let Some(Last { baseline, tree, host }) = self.0.lock().take() else { return Vec::new() };
        let Some((peak, part)) = baseline.final_peak(was_killed).zip(tree.reading.allocated) else {
            return Vec::new();
        };
        let host = host.and_then(|host| {
            let share = Share { total: host.reading.allocated?, part };
            let peak = within(high_water::total_at(peak, share, share), &host.reading)?;
            Some(with_peak(host, peak))
        });
        host.into_iter().chain([with_peak(tree, peak)]).collect()
    }
}

fn with_peak(sample: Event, peak: Bytes) -> Event {
    let extras =
        Extras { interval_peak: Some(peak), ..sample.extras.as_deref().copied().unwrap_or_default() };
    Event { change: Some(0), extras: Some(Arc::new(extras)), ..sample }
}

/// What a peak had beyond the limit was in swap.
fn within(peak: Option<Bytes>, reading: &Reading) -> Option<Bytes> {
    Some(peak?.min(reading.total?)).filter(|&peak| Some(peak) > reading.allocated)
}

fn of_host(memory: Memory, name: &str, limit: Option<HostLimit>, reading: Reading) -> Measured {
    let device = Device {
        id: memory.device_id(),
        memory,
        backend: "cpu".to_owned(),
        name: Some(name.to_owned()),
        limit_source: limit.map(|limit| limit.source.to_owned()),
        ..Device::default()
    };
    Measured { device, reading, ..Measured::default() }
}
