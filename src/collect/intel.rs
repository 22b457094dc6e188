//! Intel cards under the `i915` and `xe` drivers: a query for the totals, `fdinfo` for the rest.

pub(super) mod query;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use self::query::{Driver, Local};
use super::drm::{self, Client};
use super::kernel::{self, Roots};
use super::pace::{self, Pace};
use super::process::openers::Openers;
use super::{Collector, Discovered, Measured, Vendor, host};
use crate::model::{Bytes, Device, Extras, Health};

pub const VENDOR: Vendor = Vendor { name: "intel", title: "Intel", automatic: true, discover };

/// Where every processor's own graphics sit.
const INTEGRATED_ADDRESS: &str = "0000:00:02.0";

/// Gives the driver's list of memory regions.
pub type Ask = Box<dyn FnMut() -> Option<Vec<u8>> + Send>;

#[expect(clippy::unnecessary_wraps, reason = "every vendor's function has this type")]
fn discover(roots: &Roots) -> Discovered {
    Ok(discover_with(roots, |card, driver| {
        let (path, mut node) = (card.files.last().map(|file| roots.dev.join(file)), None);
        Box::new(move || {
            // Kept open, since each opening sets up a client in the driver.
            node = node.take().or_else(|| std::fs::File::open(path.as_ref()?).ok());
            query::regions(node.as_ref()?, driver)
        })
    }))
}

pub fn discover_with(roots: &Roots, connect: impl Fn(&drm::Card, Driver) -> Ask) -> Vec<Box<dyn Collector>> {
    let openers = Openers::new(roots, drm::DEVICE_FILES);
    let collector = |(index, card): (usize, drm::Card)| {
        let driver = if card.driver == "xe" { Driver::Xe } else { Driver::I915 };
        let device = Device {
            id: index as i32,
            backend: "xpu".to_owned(),
            name: Some(card.generic_name("Intel GPU")),
            unified: card.address == INTEGRATED_ADDRESS,
            ..Device::default()
        };
        Box::new(Gpu {
            ask: connect(&card, driver),
            card,
            driver,
            device,
            roots: roots.clone(),
            openers: openers.clone(),
            sensors: Pace::every(pace::SENSORS),
            earlier: None,
            extras: Extras::default(),
        }) as _
    };
    drm::cards(roots, &["i915", "xe"]).into_iter().enumerate().map(collector).collect()
}

/// The counters from which rates are worked out.
struct Counters {
    tick: Instant,
    clients: BTreeMap<u64, (u32, Client)>,
    microjoules: Option<u64>,
}

struct Gpu {
    card: drm::Card,
    driver: Driver,
    device: Device,
    roots: Roots,
    openers: Openers,
    ask: Ask,
    sensors: Pace,
    earlier: Option<Counters>,
    extras: Extras,
}

impl Gpu {
    /// Where some kernels put the size.
    fn total_in_sysfs(&self) -> Option<Bytes> {
        let of_tile = |tile: String| {
            let read = |name| kernel::value::<String>(self.card.file(&format!("{tile}/{name}")));
            let text =
                read("physical_vram_size_bytes").or_else(|| read("memory/physical_vram_size_bytes"))?;
            text.strip_prefix("0x")
                .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
                .ok()
                .map(Bytes)
        };
        let tiles = kernel::names(self.card.file("")).filter(|name| name.starts_with("tile"));
        kernel::size(self.card.folder.join("lmem_total_bytes"))
            .or_else(|| kernel::sum(tiles.filter_map(of_tile)))
    }

    fn read_sensors(&mut self, tick: Instant, clients: BTreeMap<u64, (u32, Client)>) {
        let is_awake = !self.card.is_asleep();
        self.extras = if is_awake { self.card.thermals() } else { Extras::default() };
        let now = Counters {
            tick,
            clients,
            microjoules: is_awake.then(|| self.card.sensor(&["energy1_input"])).flatten(),
        };
        if let Some(earlier) = &self.earlier {
            let elapsed = tick.duration_since(earlier.tick);
            let mut engines = HashMap::<&str, f64>::new();
            for (id, (_, client)) in &now.clients {
                let loads =
                    earlier.clients.get(id).map(|(_, before)| client.load(before, elapsed.as_nanos() as u64));
                for (engine, share) in loads.into_iter().flatten() {
                    *engines.entry(engine).or_default() += share;
                }
            }
            self.extras.busy_percent =
                engines.into_values().map(|share| (share.min(1.0) * 100.0).round() as u32).max();
            let spent =
                now.microjoules.zip(earlier.microjoules).and_then(|(now, before)| now.checked_sub(before));
            let watts = spent.map(|spent| (spent as f64 / 1e6 / elapsed.as_secs_f64()).round() as u32);
            self.extras.watts = self.extras.watts.or(watts);
        }
        self.earlier = Some(now);
    }
}

impl Collector for Gpu {
    fn devices(&self) -> Vec<Device> {
        vec![self.device.clone()]
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, String> {
        if !self.card.file("uevent").exists() {
            return Err(format!("the card at {} has gone; see dmesg", self.card.address));
        }
        let answer = (self.ask)().and_then(|reply| query::local_memory(&reply, self.driver));
        self.device.unified = answer.map_or(self.device.unified, |local| local == Local::None);
        let (told, total) = match answer {
            Some(Local::Some { used, total }) => (used, Some(total)),
            _ => (None, self.total_in_sysfs()),
        };
        let clients = self.card.clients(&self.roots, &self.openers, tick);
        let holders =
            drm::holders(&clients, if self.device.unified { &["system", "gtt"] } else { &["local", "vram"] });
        // Other users' clients cannot be seen, so their sum is only a lower bound.
        let seen = kernel::sum(holders.iter().filter_map(|holder| holder.used));
        let used = told.or(seen);
        let reading = if self.device.unified {
            host::within_ram(&self.roots, used, None)
        } else {
            super::used_of(used, total)
        };
        if self.sensors.is_due(tick) {
            self.read_sensors(tick, clients);
        }
        let why = if holders.is_empty() {
            "no process in sight uses the card, and the driver does not say what others hold"
        } else {
            "this kernel does not report the card's memory; it takes Linux 6.8, or CAP_PERFMON"
        };
        Ok(vec![Measured {
            device: self.device.clone(),
            reading,
            extras: Extras { approximate: told.is_none(), ..self.extras },
            holders,
            fault: used.is_none().then(|| (Health::Degraded, why.to_owned())),
        }])
    }
}
