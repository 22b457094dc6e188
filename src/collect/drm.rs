//! What AMD and Intel cards share: their folders in sysfs, their sensors, and their clients' `fdinfo`.

pub mod power;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use super::DeviceHolder;
use super::kernel::{self, Roots};
use super::process::openers::Openers;
use crate::model::{Bytes, Extras};

/// The files in `/dev` through which a card is used.
pub const DEVICE_FILES: &[&str] = &["dri/"];

/// A `/sys/class/drm/card<N>`.
#[derive(Clone, Debug)]
pub struct DrmCard {
    pub folder: PathBuf,
    pub driver: String,
    /// As in `0000:03:00.0`.
    pub address: String,
    /// Its files below `/dev`, the render node last.
    pub files: Vec<String>,
}

/// The cards of these drivers, by PCI address. A container sees all of the host's in sysfs, so
/// those without a file in `/dev` are left out.
pub fn cards(roots: &Roots, drivers: &[&str]) -> Vec<DrmCard> {
    let class = roots.sys.join("class/drm");
    let is_numbered =
        |name: &str, prefix| name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    let describe = |name: &str| {
        let uevent = kernel::text(class.join(name).join("device/uevent"))?;
        let driver = kernel::field(&uevent, "DRIVER").filter(|driver| drivers.contains(driver))?;
        Some((driver.to_owned(), kernel::field(&uevent, "PCI_SLOT_NAME")?.to_owned()))
    };
    let card = |name: String| {
        let (driver, address) = describe(&name)?;
        let is_its_own = |node: &String| describe(node).is_some_and(|(_, other)| other == address);
        let render = kernel::names(&class).filter(|node| is_numbered(node, "renderD")).filter(is_its_own);
        let files: Vec<_> =
            [name.clone()].into_iter().chain(render).map(|node| format!("dri/{node}")).collect();
        let is_usable = files.iter().any(|file| roots.dev.join(file).exists());
        is_usable.then(|| DrmCard { folder: class.join(name), driver, address, files })
    };
    let mut cards: Vec<_> =
        kernel::names(&class).filter(|name| is_numbered(name, "card")).filter_map(card).collect();
    cards.sort_by(|a, b| a.address.cmp(&b.address));
    cards
}

impl DrmCard {
    /// A file of its PCI device.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join("device").join(name)
    }

    /// `product`, with the PCI id that tells which one it is.
    pub fn generic_name(&self, product: &str) -> String {
        match kernel::value::<String>(self.file("device")) {
            Some(id) => format!("{product} {}", id.trim_start_matches("0x")),
            None => product.to_owned(),
        }
    }

    /// Whether its `hwmon` has this file. The card is not asked.
    pub fn has_sensor(&self, name: &str) -> bool {
        let folder = self.file("hwmon");
        kernel::names(&folder).any(|chip| folder.join(chip).join(name).exists())
    }

    /// The first of `names` that its `hwmon` has.
    pub fn sensor(&self, names: &[&str]) -> Option<u64> {
        let folder = self.file("hwmon");
        kernel::names(&folder)
            .find_map(|chip| names.iter().find_map(|name| kernel::value(folder.join(&chip).join(name))))
    }

    /// Temperature and power.
    pub fn thermals(&self) -> Extras {
        let scaled =
            |names, unit: u64| u32::try_from(self.sensor(names)?.saturating_add(unit / 2) / unit).ok();
        Extras {
            celsius: scaled(&["temp1_input", "temp2_input"], 1000),
            watts: scaled(&["power1_average", "power1_input"], 1_000_000),
            watts_limit: scaled(&["power1_cap", "power1_max"], 1_000_000).filter(|&watts| watts > 0),
            ..Extras::default()
        }
    }

    /// Its clients by id. Duplicated and inherited descriptors repeat one; the lowest pid gets it.
    pub fn clients(
        &self,
        roots: &Roots,
        openers: &Openers,
        tick: Instant,
    ) -> BTreeMap<u64, (u32, DrmClient)> {
        let mut clients = BTreeMap::new();
        for (pid, descriptor) in openers.of(tick, &self.files) {
            let text =
                kernel::text(roots.process_file(pid, &format!("fdinfo/{descriptor}"))).unwrap_or_default();
            if let Some(client) = DrmClient::parse(&text).filter(|client| client.is_of(self)) {
                clients.entry(client.id).or_insert((pid, client));
            }
        }
        clients
    }
}

/// One open connection to a card.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrmClient {
    pub id: u64,
    /// Its `drm-` lines, without that prefix.
    lines: BTreeMap<String, String>,
}

impl DrmClient {
    pub fn parse(fdinfo: &str) -> Option<Self> {
        let pairs = fdinfo.lines().filter_map(|line| line.strip_prefix("drm-")?.split_once(':'));
        let lines: BTreeMap<_, _> =
            pairs.map(|(key, value)| (key.to_owned(), value.trim().to_owned())).collect();
        Some(Self { id: lines.get("client-id")?.parse().ok()?, lines })
    }

    /// A descriptor's number may have been used again for another card.
    fn is_of(&self, card: &DrmCard) -> bool {
        self.lines.get("pdev").is_none_or(|address| *address == card.address)
    }

    /// What it holds in the regions whose names begin with one of `regions`.
    pub fn memory(&self, regions: &[&str]) -> Option<Bytes> {
        // Best first: what is resident, the older name for that, then what was asked for.
        ["resident-", "memory-", "total-"].into_iter().find_map(|kind| {
            let wanted =
                self.named(kind).filter(|(region, _)| regions.iter().any(|name| region.starts_with(name)));
            kernel::sum(wanted.filter_map(|(_, value)| kernel::parse_size(value)))
        })
    }

    /// The share of each engine's time that it took since `earlier`, which was `elapsed_ns` ago.
    pub fn load<'a>(&'a self, earlier: &'a Self, elapsed_ns: u64) -> impl Iterator<Item = (&'a str, f64)> {
        let rise = move |key: String| self.count(&key)?.checked_sub(earlier.count(&key)?);
        let timed = self.named("engine-").filter(|(engine, _)| !engine.starts_with("capacity-"));
        let timed = timed
            .filter_map(move |(engine, _)| Some((engine, rise(format!("engine-{engine}"))?, elapsed_ns)));
        let counted = self.named("cycles-").filter_map(move |(engine, _)| {
            Some((engine, rise(format!("cycles-{engine}"))?, rise(format!("total-cycles-{engine}"))?))
        });
        timed.chain(counted).filter(|(_, _, whole)| *whole > 0).map(|(engine, busy, whole)| {
            let capacity = self.count(&format!("engine-capacity-{engine}")).unwrap_or(1).max(1);
            (engine, busy as f64 / whole as f64 / capacity as f64)
        })
    }

    fn named(&self, prefix: &'static str) -> impl Iterator<Item = (&str, &str)> {
        self.lines.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    fn count(&self, key: &str) -> Option<u64> {
        self.lines.get(key)?.split(' ').next()?.parse().ok()
    }
}

/// The processes that hold something in `regions`, or that do not say.
pub fn holders(clients: &BTreeMap<u64, (u32, DrmClient)>, regions: &[&str]) -> Vec<DeviceHolder> {
    let mut by_pid = BTreeMap::<u32, Option<Bytes>>::new();
    for (pid, client) in clients.values() {
        let used = by_pid.entry(*pid).or_default();
        *used = kernel::sum(used.iter().copied().chain(client.memory(regions)));
    }
    let holding = by_pid.into_iter().filter(|(_, used)| *used != Some(Bytes(0)));
    holding.map(|(pid, used)| DeviceHolder { pid, used, opens: &[], minor: None }).collect()
}
