//! Google TPUs: the chips from sysfs, their memory from the metrics that libtpu serves inside a job.

pub(super) mod metrics;

use std::time::Instant;

use self::metrics::{MetricsClient, TpuError, TpuFigures};
use super::kernel::{self, Roots};
use super::process::openers::Openers;
use super::{Collector, CollectorError, DeviceHolder, Discovered, Measured, Vendor};
use crate::model::{Bytes, Device, Extras, Health};

pub const VENDOR: Vendor = Vendor { name: "tpu", title: "TPU", automatic: true, discover };

const GOOGLE: &str = "0x1ae0";
const DEFAULT_PORT: u16 = 8431;

/// One generation: its PCI id, a subsystem id where that is shared, its name, GiB for each
/// device, and devices for each chip.
type Model = (&'static str, Option<&'static str>, &'static str, u64, usize);

/// Its two cores each have a duty cycle. Those of v2 and v3 share their chip's.
const DUTY_BY_CORE: &str = "TPU7x";

const MODELS: [Model; 7] = [
    ("0x0027", Some("0x004e"), "TPU v2", 8, 2),
    ("0x0027", Some("0x004f"), "TPU v3", 16, 2),
    ("0x005e", None, "TPU v4", 32, 1),
    ("0x0063", None, "TPU v5e", 16, 1),
    ("0x0062", None, "TPU v5p", 95, 1),
    ("0x006f", None, "TPU v6e", 32, 1),
    ("0x0076", None, DUTY_BY_CORE, 96, 2),
];

fn discover(roots: &Roots) -> Discovered {
    let listed = std::env::var("TPU_RUNTIME_METRICS_PORTS").unwrap_or_default();
    let ports: Vec<_> = listed.split(',').filter_map(|port| port.trim().parse().ok()).collect();
    discover_with(roots, if ports.is_empty() { &[DEFAULT_PORT] } else { &ports })
}

/// Connects to nothing unless a chip is found.
pub fn discover_with(roots: &Roots, ports: &[u16]) -> Discovered {
    let bus = roots.sys.join("bus/pci/devices");
    let model_at = |address: String| {
        let id = |name| kernel::value::<String>(bus.join(&address).join(name));
        let device = id("vendor").filter(|vendor| vendor == GOOGLE).and_then(|_| id("device"))?;
        let fits = |model: &&Model| {
            model.0 == device && (model.1.is_none() || model.1 == id("subsystem_device").as_deref())
        };
        Some((address.clone(), *MODELS.iter().find(fits)?))
    };
    let mut functions: Vec<_> = kernel::names(&bus).filter_map(model_at).collect();
    functions.sort();
    // A chip may show each of its cores as a PCI function.
    let slot = |address: &str| address.split('.').next().map(str::to_owned);
    let mut cores = Vec::new();
    for (chip, functions) in functions.chunk_by(|a, b| slot(&a.0) == slot(&b.0)).enumerate() {
        let (_, _, name, gib, count) = functions[0].1;
        let group = |(address, _): &(String, Model)| {
            let link = std::fs::read_link(bus.join(address).join("iommu_group")).ok()?;
            Some(format!("vfio/{}", link.file_name()?.to_str()?))
        };
        for core in 0..count {
            let own = if functions.len() == count { &functions[core..=core] } else { functions };
            let files = own.iter().filter_map(group).chain([format!("accel{chip}")]).collect();
            let duty_index = if name == DUTY_BY_CORE { cores.len() } else { chip };
            let device = Device {
                id: cores.len() as i32,
                backend: "tpu".to_owned(),
                name: Some(name.to_owned()),
                ..Device::default()
            };
            cores.push(TpuCore { device, duty_index, size: Bytes::gib(gib), files });
        }
    }
    if cores.is_empty() {
        return Ok(Vec::new());
    }
    let client = MetricsClient::new(ports).map_err(TpuError::Setup)?;
    Ok(vec![Box::new(Tpus { cores, client, openers: Openers::new(roots, &["accel", "vfio/"]) })])
}

struct TpuCore {
    device: Device,
    /// Its place among the duty cycles.
    duty_index: usize,
    size: Bytes,
    /// The files below `/dev` that its owner has open. Opening one here would lock the job out.
    files: Vec<String>,
}

/// All of a host's TPUs, since one request answers for all.
struct Tpus {
    cores: Vec<TpuCore>,
    client: MetricsClient,
    openers: Openers,
}

impl Collector for Tpus {
    fn devices(&self) -> Vec<Device> {
        self.cores.iter().map(|core| core.device.clone()).collect()
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError> {
        let TpuFigures { memory, duty } = self.client.read()?;
        // On a slice of several hosts the ids are those of the whole slice, and keep their order.
        let is_local = memory.keys().all(|&id| usize::try_from(id).is_ok_and(|id| id < self.cores.len()));
        let measure = |(index, core): (usize, &TpuCore)| {
            let figures = if is_local { memory.get(&(index as i64)) } else { memory.values().nth(index) };
            let used = figures.map(|(used, _)| *used);
            let total = figures.and_then(|(_, total)| *total).unwrap_or(core.size);
            let busy = if is_local {
                duty.get(&(core.duty_index as i64))
            } else {
                duty.values().nth(core.duty_index)
            };
            // A chip has one owner. Its forked workers inherit the descriptor.
            let owner = self.openers.of(tick, &core.files).into_iter().map(|(pid, _)| pid).min();
            let why = "no job is serving metrics for this TPU; its memory shows once one starts";
            Measured {
                device: core.device.clone(),
                reading: super::used_of(used, Some(total)),
                extras: Extras { busy_percent: busy.copied(), ..Extras::default() },
                holders: owner
                    .map(|pid| DeviceHolder { pid, used, opens: &[], minor: None })
                    .into_iter()
                    .collect(),
                fault: used.is_none().then(|| (Health::Degraded, why.to_owned())),
            }
        };
        Ok(self.cores.iter().enumerate().map(measure).collect())
    }
}
