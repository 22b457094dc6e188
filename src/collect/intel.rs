//! Intel cards under the `i915` and `xe` drivers: a query for the totals, `fdinfo` for the rest.

pub(super) mod query;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use self::query::{Driver, Local};
use super::drm::power::{Power, PowerState};
use super::drm::{self, DrmClient};
use super::kernel::{self, Roots};
use super::pace::{self, Pace};
use super::process::openers::Openers;
use super::{Collector, CollectorError, DeviceHolder, Discovered, Measured, Vendor, host};
use crate::model::{Bytes, Device, Extras, Health};

pub const VENDOR: Vendor = Vendor { name: "intel", title: "Intel", automatic: true, discover };

/// Where every processor's own graphics sit.
const INTEGRATED_ADDRESS: &str = "0000:00:02.0";

/// Gives the driver's list of memory regions.
pub type Ask = Box<dyn FnMut() -> Option<Vec<u8>> + Send>;

#[derive(Debug, thiserror::Error)]
#[error("the card at {0} has gone; see dmesg")]
struct CardGone(String);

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

pub fn discover_with(
    roots: &Roots,
    connect: impl Fn(&drm::DrmCard, Driver) -> Ask,
) -> Vec<Box<dyn Collector>> {
    let openers = Openers::new(roots, drm::DEVICE_FILES);
    let collector = |(index, card): (usize, drm::DrmCard)| {
        let driver = if card.driver == "xe" { Driver::Xe } else { Driver::I915 };
        let device = Device {
            id: index as i32,
            backend: "xpu".to_owned(),
            name: Some(card.generic_name("Intel GPU")),
            unified: card.address == INTEGRATED_ADDRESS,
            ..Device::default()
        };
        Box::new(IntelGpu {
            ask: connect(&card, driver),
            card,
            driver,
            device,
            roots: roots.clone(),
            openers: openers.clone(),
            sensors: Pace::every(pace::SENSORS),
            power: Power::default(),
            earlier: None,
            last: None,
            extras: Extras::default(),
        }) as _
    };
    drm::cards(roots, &["i915", "xe"]).into_iter().enumerate().map(collector).collect()
}

/// The counters from which rates are worked out.
struct BusyCounters {
    tick: Instant,
    clients: BTreeMap<u64, (u32, DrmClient)>,
    microjoules: Option<u64>,
    used: Option<Bytes>,
}

struct IntelGpu {
    card: drm::DrmCard,
    driver: Driver,
    device: Device,
    roots: Roots,
    openers: Openers,
    ask: Ask,
    sensors: Pace,
    power: Power,
    earlier: Option<BusyCounters>,
    /// What the driver said when it was last asked.
    last: Option<Measured>,
    extras: Extras,
}

impl IntelGpu {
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

    fn read_sensors(&mut self, state: PowerState, mut now: BusyCounters) {
        let tick = now.tick;
        match state {
            PowerState::Awake => {
                self.extras = self.card.thermals();
                now.microjoules = self.card.sensor(&["energy1_input"]);
            }
            PowerState::Idle => {}
            PowerState::Asleep => self.extras = Extras::default(),
        }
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
            let is_idle = self.extras.busy_percent.unwrap_or(0) == 0 && now.used == earlier.used;
            if state == PowerState::Awake || !is_idle {
                self.power.note(&self.card, tick, is_idle);
            }
        }
        self.earlier = Some(now);
    }

    /// What is known of a card that is not to be asked: its last figures, and who has it open.
    fn without_asking(&self, tick: Instant, state: PowerState) -> Measured {
        let mut pids: Vec<_> =
            self.openers.of(tick, &self.card.files).into_iter().map(|(pid, _)| pid).collect();
        pids.dedup();
        let Some(mut measured) = self.last.clone() else {
            let why = "the card is asleep, and is not woken to be measured";
            return Measured {
                device: self.device.clone(),
                reading: super::used_of(None, self.total_in_sysfs()),
                extras: Extras::default(),
                holders: pids
                    .into_iter()
                    .map(|pid| DeviceHolder { pid, used: None, opens: &[], minor: None })
                    .collect(),
                fault: Some((Health::Degraded, why.to_owned())),
            };
        };
        measured.holders.retain(|holder| pids.contains(&holder.pid));
        let sensors = if state == PowerState::Asleep { Extras::default() } else { measured.extras };
        Measured { extras: Extras { approximate: true, ..sensors }, ..measured }
    }
}

impl Collector for IntelGpu {
    fn devices(&self) -> Vec<Device> {
        vec![self.device.clone()]
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError> {
        if !self.card.file("uevent").exists() {
            return Err(CardGone(self.card.address.clone()).into());
        }
        let state = self.power.state(&self.card, tick);
        // i915 answers the query and `fdinfo` in its sleep. xe wakes the card for both.
        if self.driver == Driver::Xe && state != PowerState::Awake {
            return Ok(vec![self.without_asking(tick, state)]);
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
            self.read_sensors(state, BusyCounters { tick, clients, microjoules: None, used });
        }
        let why = if holders.is_empty() {
            "no visible process uses the card, and the driver does not say what others hold"
        } else {
            "this kernel does not report the card's memory; it takes Linux 6.8, or CAP_PERFMON"
        };
        let measured = Measured {
            device: self.device.clone(),
            reading,
            extras: Extras { approximate: told.is_none(), ..self.extras },
            holders,
            fault: used.is_none().then(|| (Health::Degraded, why.to_owned())),
        };
        Ok(vec![self.last.insert(measured).clone()])
    }
}
