//! AMD cards, through the `amdgpu` driver's files: sysfs for the card, KFD and `fdinfo` for processes.

mod apu;

use std::time::Instant;

use super::drm::power::{Power, PowerState};
use super::kernel::{self, Roots};
use super::pace::{self, Pace};
use super::process::openers::{self, Openers};
use super::{Collector, CollectorError, DeviceHolder, Discovered, Measured, Vendor, drm, host};
use crate::model::{Bytes, Device, Extras, Reading};

pub const VENDOR: Vendor = Vendor { name: "amd", title: "AMD", automatic: true, discover };

/// KFD's compute nodes, below `/sys`.
const NODES: &str = "class/kfd/kfd/topology/nodes";

#[derive(Debug, thiserror::Error)]
#[error("amdgpu does not report the memory of {0}; it may be resetting, so see dmesg")]
struct NoFigures(String);

#[expect(clippy::unnecessary_wraps, reason = "every vendor's function has this type")]
fn discover(roots: &Roots) -> Discovered {
    let with_nodes = |card: drm::DrmCard| (compute_nodes(roots, &card), card);
    let mut cards: Vec<_> = drm::cards(roots, &["amdgpu"]).into_iter().map(with_nodes).collect();
    // ROCm numbers cards in the order of their compute nodes.
    cards.sort_by_key(|(nodes, _)| nodes.iter().map(|(node, _)| *node).min().unwrap_or(u32::MAX));
    let openers = Openers::new(roots, drm::DEVICE_FILES);
    let collector = |(index, (nodes, card)): (usize, (Vec<(u32, u64)>, drm::DrmCard))| {
        let first_node = nodes.first().map(|(node, _)| roots.sys.join(NODES).join(node.to_string()));
        let device = Device {
            id: index as i32,
            backend: "rocm".to_owned(),
            name: kernel::value(card.file("product_name")).or_else(|| Some(card.generic_name("AMD GPU"))),
            uuid: kernel::value::<String>(card.file("unique_id")).map(|id| format!("GPU-{id}")),
            unified: apu::computes_in_ram(&card, first_node.as_deref()),
            ..Device::default()
        };
        Box::new(AmdGpu {
            may_be_apu: !apu::is_discrete(&card),
            card,
            device,
            node_ids: nodes.into_iter().map(|(_, id)| id).collect(),
            roots: roots.clone(),
            openers: openers.clone(),
            details: Pace::every(pace::PROCESSES),
            power: Power::default(),
            extras: Extras::default(),
            holders: Vec::new(),
        }) as _
    };
    Ok(cards.into_iter().enumerate().map(collector).collect())
}

/// The number and `gpu_id` of each KFD node of the card. A partitioned one has several, which
/// differ in the function bits of their location.
fn compute_nodes(roots: &Roots, card: &drm::DrmCard) -> Vec<(u32, u64)> {
    let folder = roots.sys.join(NODES);
    let node = |name: String| {
        let id = kernel::value(folder.join(&name).join("gpu_id")).filter(|&id: &u64| id != 0)?;
        let properties = kernel::text(folder.join(&name).join("properties"))?;
        let number = |key| kernel::field(&properties, key)?.parse::<u32>().ok();
        let by_node = number("drm_render_minor")
            .is_some_and(|minor| card.files.contains(&format!("dri/renderD{minor}")));
        let by_location = number("location_id").is_some_and(|at| {
            card.address.starts_with(&format!(
                "{:04x}:{:02x}:{:02x}.",
                number("domain").unwrap_or(0),
                at >> 8,
                at >> 3 & 0x1f
            ))
        });
        Some((name.parse().ok()?, id)).filter(|_| by_node || by_location)
    };
    kernel::names(&folder).filter_map(node).collect()
}

struct AmdGpu {
    card: drm::DrmCard,
    device: Device,
    may_be_apu: bool,
    /// The `gpu_id` of each of its KFD nodes.
    node_ids: Vec<u64>,
    roots: Roots,
    openers: Openers,
    details: Pace,
    power: Power,
    extras: Extras,
    holders: Vec<DeviceHolder>,
}

impl AmdGpu {
    fn regions(&self) -> &'static [&'static str] {
        if self.device.unified { &["vram", "gtt"] } else { &["vram"] }
    }

    fn measure(&mut self) -> Option<Reading> {
        let region = |name: &str| {
            let size = |figure| kernel::size(self.card.file(&format!("mem_info_{name}_{figure}")));
            size("used").zip(size("total"))
        };
        let vram = region("vram");
        let gtt = self.may_be_apu.then(|| region("gtt")).flatten();
        // Where sysfs does not say what the GPU is, its use does: this much is no staging buffer.
        self.device.unified |=
            gtt.zip(vram).is_some_and(|((in_ram, _), (_, vram_total))| in_ram > vram_total);
        if !self.device.unified {
            return vram.map(|(used, total)| super::used_of(Some(used), Some(total)));
        }
        let ((used, total), (vram_used, vram_total)) = (gtt?, vram.unwrap_or((Bytes(0), Bytes(0))));
        // What is free of the VRAM is no room for a job, since ROCm does not use it.
        let free = host::within_ram(&self.roots, Some(used), Some(total)).free;
        let (used, total) = (used.saturating_add(vram_used), total.saturating_add(vram_total));
        Some(Reading { free, ..super::used_of(Some(used), Some(total)) })
    }

    fn read_sensors(&mut self, tick: Instant) {
        match self.power.state(&self.card, tick) {
            PowerState::Asleep => self.extras = Extras::default(),
            PowerState::Idle => {}
            PowerState::Awake => {
                let busy_percent =
                    kernel::value(self.card.file("gpu_busy_percent")).filter(|&busy: &u32| busy <= 100);
                self.extras = Extras { busy_percent, ..self.card.thermals() };
                self.power.note(&self.card, tick, busy_percent == Some(0));
            }
        }
    }

    /// ROCm allocates through KFD, which `fdinfo` can miss or repeat, so the two are never added.
    fn find_holders(&self, tick: Instant) -> Vec<DeviceHolder> {
        let folder = self.roots.sys.join("class/kfd/kfd/proc");
        let compute = |name: String| {
            let sizes = self
                .node_ids
                .iter()
                .filter_map(|id| kernel::size(folder.join(&name).join(format!("vram_{id}"))));
            let used = kernel::sum(sizes).filter(|used| used.0 > 0)?;
            Some(DeviceHolder { pid: name.parse().ok()?, used: Some(used), opens: &["kfd"], minor: None })
        };
        let mut holders: Vec<_> = kernel::names(&folder).filter_map(compute).collect();
        // In a container KFD has other pids than `/proc`, so one process would be listed twice.
        if holders.is_empty() || openers::is_host_namespace(&self.roots) {
            holders
                .extend(drm::holders(&self.card.clients(&self.roots, &self.openers, tick), self.regions()));
        }
        holders.sort_by_key(|holder| holder.pid);
        holders.dedup_by_key(|holder| holder.pid);
        holders
    }
}

impl Collector for AmdGpu {
    fn devices(&self) -> Vec<Device> {
        vec![self.device.clone()]
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError> {
        let reading = self.measure().ok_or_else(|| NoFigures(self.card.address.clone()))?;
        if self.details.is_due(tick) {
            self.read_sensors(tick);
            self.holders = self.find_holders(tick);
        }
        let (device, holders) = (self.device.clone(), self.holders.clone());
        Ok(vec![Measured { device, reading, extras: self.extras, holders, fault: None }])
    }
}
