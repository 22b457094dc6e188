//! AMD cards, through the `amdgpu` driver's files: sysfs for the card, KFD and `fdinfo` for processes.

use std::time::Instant;

use super::kernel::{self, Roots};
use super::pace::{self, Pace};
use super::process::openers::{self, Openers};
use super::{Collector, Discovered, Holder, Measured, Vendor, drm, host};
use crate::model::{Bytes, Device, Extras};

pub const VENDOR: Vendor = Vendor { name: "amd", title: "AMD", automatic: true, discover };

/// An APU's "VRAM" is a small part of RAM that the firmware sets aside.
const LARGEST_CARVE_OUT: Bytes = Bytes::gib(2);

#[expect(clippy::unnecessary_wraps, reason = "every vendor's function has this type")]
fn discover(roots: &Roots) -> Discovered {
    let with_nodes = |card: drm::Card| (compute_nodes(roots, &card), card);
    let mut cards: Vec<_> = drm::cards(roots, &["amdgpu"]).into_iter().map(with_nodes).collect();
    // ROCm numbers cards in the order of their compute nodes.
    cards.sort_by_key(|(nodes, _)| nodes.iter().map(|(node, _)| *node).min().unwrap_or(u32::MAX));
    let openers = Openers::new(roots, drm::DEVICE_FILES);
    let collector = |(index, (nodes, card)): (usize, (Vec<(u32, u64)>, drm::Card))| {
        let (vram, gtt) =
            (kernel::size(card.file("mem_info_vram_total")), kernel::size(card.file("mem_info_gtt_total")));
        let device = Device {
            id: index as i32,
            backend: "rocm".to_owned(),
            name: kernel::value(card.file("product_name")).or_else(|| Some(card.generic_name("AMD GPU"))),
            uuid: kernel::value::<String>(card.file("unique_id")).map(|id| format!("GPU-{id}")),
            unified: vram < gtt && vram.is_none_or(|vram| vram <= LARGEST_CARVE_OUT),
            ..Device::default()
        };
        Box::new(Gpu {
            card,
            device,
            node_ids: nodes.into_iter().map(|(_, id)| id).collect(),
            roots: roots.clone(),
            openers: openers.clone(),
            details: Pace::every(pace::PROCESSES),
            extras: Extras::default(),
            holders: Vec::new(),
        }) as _
    };
    Ok(cards.into_iter().enumerate().map(collector).collect())
}

/// The number and `gpu_id` of each KFD node of the card. A partitioned one has several, which
/// differ in the function bits of their location.
fn compute_nodes(roots: &Roots, card: &drm::Card) -> Vec<(u32, u64)> {
    let folder = roots.sys.join("class/kfd/kfd/topology/nodes");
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

struct Gpu {
    card: drm::Card,
    device: Device,
    /// The `gpu_id` of each of its KFD nodes.
    node_ids: Vec<u64>,
    roots: Roots,
    openers: Openers,
    details: Pace,
    extras: Extras,
    holders: Vec<Holder>,
}

impl Gpu {
    fn regions(&self) -> &'static [&'static str] {
        if self.device.unified { &["vram", "gtt"] } else { &["vram"] }
    }

    /// ROCm allocates through KFD, which `fdinfo` can miss or repeat, so the two are never added.
    fn find_holders(&self, tick: Instant) -> Vec<Holder> {
        let folder = self.roots.sys.join("class/kfd/kfd/proc");
        let compute = |name: String| {
            let sizes = self
                .node_ids
                .iter()
                .filter_map(|id| kernel::size(folder.join(&name).join(format!("vram_{id}"))));
            let used = kernel::sum(sizes).filter(|used| used.0 > 0)?;
            Some(Holder { pid: name.parse().ok()?, used: Some(used), opens: &["kfd"] })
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

impl Collector for Gpu {
    fn devices(&self) -> Vec<Device> {
        vec![self.device.clone()]
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, String> {
        let region = |name: &&str| {
            let size = |figure| kernel::size(self.card.file(&format!("mem_info_{name}_{figure}")));
            size("used").zip(size("total"))
        };
        let add = |a: (Bytes, Bytes), b: (Bytes, Bytes)| (a.0.saturating_add(b.0), a.1.saturating_add(b.1));
        let (used, total) = self.regions().iter().filter_map(region).reduce(add).ok_or_else(|| {
            format!(
                "amdgpu does not report the memory of {}; it may be resetting, so see dmesg",
                self.card.address
            )
        })?;
        let measure = if self.device.unified {
            host::within_ram
        } else {
            |_: &Roots, used, total| super::used_of(used, total)
        };
        let reading = measure(&self.roots, Some(used), Some(total));
        if self.details.is_due(tick) {
            let busy_percent =
                || kernel::value(self.card.file("gpu_busy_percent")).filter(|&busy: &u32| busy <= 100);
            self.extras = if self.card.is_asleep() {
                Extras::default()
            } else {
                Extras { busy_percent: busy_percent(), ..self.card.thermals() }
            };
            self.holders = self.find_holders(tick);
        }
        let (device, holders) = (self.device.clone(), self.holders.clone());
        Ok(vec![Measured { device, reading, extras: self.extras, holders, fault: None }])
    }
}
