//! NVIDIA cards and their MIG slices, through NVML, which is loaded at run time.

mod calls;
mod error;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::error::NvmlError;

use self::calls::{Handle, ProcessList};
use self::error::NvidiaError;
use super::pace::{self, Pace};
use super::{Collector, CollectorError, DeviceHolder, Discovered, Measured, Roots, Vendor, host};
use crate::model::{Bytes, Device, Extras, Health};

pub const VENDOR: Vendor = Vendor { name: "nvidia", title: "NVIDIA", automatic: true, discover };

const WSL_LIBRARY: &str = "/usr/lib/wsl/lib/libnvidia-ml.so.1";
/// Slice `S` of card `C` has the id `FIRST_SLICE + 10 C + S`, which no whole device has.
const FIRST_SLICE: u32 = 1000;
/// Words in the names of GPUs that have no memory of their own, and their compute capabilities.
const INTEGRATED_NAMES: [&str; 6] = ["GB10", "Tegra", "Xavier", "Orin", "Thor", "nvgpu"];
const INTEGRATED_CAPABILITIES: [(i32, i32); 4] = [(7, 2), (8, 7), (11, 0), (12, 1)];
/// Temperature and power cost a call each, and move slowly.
const THERMALS: Duration = Duration::from_secs(4);

/// Once a reading has taken this long, what is not memory waits for the next one.
const TIME_FOR_DETAILS: Duration = Duration::from_millis(700);

fn discover(roots: &Roots) -> Discovered {
    // Never dropped: shutting NVML down calls the driver, which may hang.
    static LIBRARY: OnceLock<Nvml> = OnceLock::new();
    let nvml = match LIBRARY.get().map_or_else(|| load().map(|nvml| LIBRARY.get_or_init(|| nvml)), Ok) {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_)) if roots.dev.join("nvidiactl").exists() => {
            return Err(NvidiaError::NoLibrary.into());
        }
        Err(NvmlError::LibloadingError(_)) => return Ok(Vec::new()),
        Err(error) => return Err(NvidiaError::from(error).into()),
    };
    let count = nvml.device_count().map_err(NvidiaError::from)?;
    Ok((0..count).map(|index| Box::new(NvidiaCard::new(nvml, index, roots)) as _).collect())
}

fn load() -> Result<Nvml, NvmlError> {
    match Nvml::init() {
        Err(NvmlError::LibloadingError(_)) => Nvml::builder().lib_path(WSL_LIBRARY.as_ref()).init(),
        loaded => loaded,
    }
}

/// One memory: a whole card, or a slice.
struct Part {
    handle: Handle,
    device: Device,
    minor: Option<u32>,
    /// The latest answer to each of [`ProcessList::ALL`].
    lists: [Vec<DeviceHolder>; 3],
    /// What the memory held in all when they were read.
    used_when_listed: Option<Bytes>,
}

struct NvidiaCard {
    nvml: &'static Nvml,
    index: u32,
    roots: Roots,
    /// The card's own handle and what it is split into, or why that is not known.
    layout: Result<(Handle, Vec<Part>), NvidiaError>,
    /// What it last was, which outlives a failure.
    devices: Vec<Device>,
    extras: Extras,
    layout_pace: Pace,
    process_pace: Pace,
    busy_pace: Pace,
    thermal_pace: Pace,
    /// Whether the seldom used lists and the power limit are due.
    is_thorough: bool,
}

impl NvidiaCard {
    fn new(nvml: &'static Nvml, index: u32, roots: &Roots) -> Self {
        Self {
            nvml,
            index,
            roots: roots.clone(),
            layout: Err(NvidiaError::NotIdentified),
            devices: vec![Device { id: index as i32, backend: "cuda".to_owned(), ..Device::default() }],
            extras: Extras::default(),
            layout_pace: Pace::every(pace::LAYOUT),
            process_pace: Pace::every(pace::PROCESSES),
            busy_pace: Pace::every(pace::SENSORS),
            thermal_pace: Pace::every(THERMALS),
            is_thorough: true,
        }
    }

    fn find_layout(&self) -> Result<(Handle, Vec<Part>), NvidiaError> {
        let open = || self.nvml.device_by_index(self.index);
        let card = open()?;
        let minor = card.minor_number().ok();
        let part = |handle: Handle, id: u32, label: Option<String>| {
            let known = self.devices.iter().find(|known| known.id == id as i32);
            let device = Device {
                id: id as i32,
                backend: "cuda".to_owned(),
                slice_of: label.is_some().then_some(self.index as i32),
                label,
                name: handle.name().ok().or_else(|| known?.name.clone()),
                uuid: handle.uuid().ok().or_else(|| known?.uuid.clone()),
                ..Device::default()
            };
            Part { handle, device, minor, lists: Default::default(), used_when_listed: None }
        };
        // The count is of slots, of which any may be empty.
        let slots = match card.mig_mode() {
            Ok(mode) if mode.current == 1 => card.mig_device_count().unwrap_or(0).min(10),
            Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => return Err(error.into()),
            _ => 0,
        };
        let slice = |slot| {
            let label = format!("mig:{}.{slot}", self.index);
            Some(part(
                card.mig_device_by_index(slot).ok()?,
                FIRST_SLICE + 10 * self.index + slot,
                Some(label),
            ))
        };
        let mut parts: Vec<_> = (0..slots).filter_map(slice).collect();
        if parts.is_empty() {
            parts.push(part(open()?, self.index, None));
        }
        Ok((card, parts))
    }

    fn measure(&mut self, tick: Instant) -> Result<Vec<Measured>, NvidiaError> {
        let began = Instant::now();
        let (card, parts) = self.layout.as_mut().map_err(|why| why.clone())?;
        let read: Vec<_> = parts.iter().map(|part| part.memory(&self.roots)).collect();
        if let Err(error) = &read[0]
            && read.iter().all(Result::is_err)
        {
            return Err(error.clone());
        }
        let measured = |(part, read): (&Part, Result<Measured, NvidiaError>)| {
            read.unwrap_or_else(|error| Measured {
                device: part.device.clone(),
                fault: Some((Health::Unhealthy, error.to_string())),
                ..Measured::default()
            })
        };
        let mut all: Vec<_> = parts.iter().zip(read).map(measured).collect();
        let has_time = || began.elapsed() < TIME_FOR_DETAILS;
        if !has_time() {
            self.extras = Extras::default();
        }
        let is_thorough = has_time() && std::mem::take(&mut self.is_thorough);
        if self.process_pace.is_due(tick) || is_thorough {
            for (part, measured) in parts.iter_mut().zip(&all) {
                part.list_processes(is_thorough);
                part.used_when_listed = measured.reading.used;
            }
        }
        let watts = |milliwatts: u32| milliwatts.saturating_add(500) / 1000;
        if is_thorough {
            self.extras.watts_limit = card.enforced_power_limit().ok().map(watts);
        }
        if has_time() && self.busy_pace.is_due(tick) {
            self.extras.busy_percent =
                card.utilization_rates().ok().map(|rates| rates.gpu).filter(|&busy| busy <= 100);
        }
        if has_time() && self.thermal_pace.is_due(tick) {
            self.extras.celsius = card.temperature(TemperatureSensor::Gpu).ok();
            self.extras.watts = card.power_usage().ok().map(watts);
        }
        for (part, measured) in parts.iter().zip(&mut all) {
            measured.holders = part.holders(measured);
            measured.extras = Extras { approximate: measured.extras.approximate, ..self.extras };
        }
        Ok(all)
    }
}

fn has_failed(measured: &Measured) -> bool {
    matches!(measured.fault, Some((Health::Unhealthy, _)))
}

impl Collector for NvidiaCard {
    fn devices(&self) -> Vec<Device> {
        self.devices.clone()
    }

    fn identify(&mut self, tick: Instant) -> bool {
        if !self.layout_pace.is_due(tick) {
            return false;
        }
        (self.layout, self.is_thorough) = (self.find_layout(), true);
        if let Ok((_, parts)) = &self.layout {
            self.devices = parts.iter().map(|part| part.device.clone()).collect();
        }
        true
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError> {
        let measured = self.measure(tick);
        // Handles go stale when a card is reset or sliced anew.
        if measured.as_ref().map_or(true, |all| all.iter().any(has_failed)) {
            self.layout_pace.make_due();
        }
        Ok(measured?)
    }
}

impl Part {
    fn memory(&self, roots: &Roots) -> Result<Measured, NvidiaError> {
        let mut measured = Measured { device: self.device.clone(), ..Measured::default() };
        let missing = |why: &str| Some((Health::Degraded, why.to_owned()));
        match calls::memory(&self.handle) {
            Ok((reading, approximate)) => {
                (measured.reading, measured.extras.approximate) = (reading, approximate);
            }
            Err(NvmlError::NotSupported) => match host::ram(roots).filter(|_| self.is_integrated()) {
                Some(ram) => {
                    measured.reading = super::used_of(Some(ram.used), Some(ram.limit));
                    measured.extras.approximate = true;
                    (measured.device.unified, measured.device.limit_source) =
                        (true, Some(ram.source.to_owned()));
                }
                None => measured.fault = missing("the driver does not report this card's memory"),
            },
            Err(NvmlError::NoPermission) => {
                measured.fault =
                    missing("the driver gives this user no permission to read this card's memory");
            }
            Err(error) => return Err(error.into()),
        }
        Ok(measured)
    }

    fn is_integrated(&self) -> bool {
        let mut words = self.device.name.iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
        let is_listed = |major, minor| INTEGRATED_CAPABILITIES.contains(&(major, minor));
        words.any(|word| INTEGRATED_NAMES.contains(&word))
            || self.handle.cuda_compute_capability().is_ok_and(|found| is_listed(found.major, found.minor))
    }

    /// Lists that are usually empty are asked for only now and then.
    fn list_processes(&mut self, is_thorough: bool) {
        for (list, holders) in ProcessList::ALL.into_iter().zip(&mut self.lists) {
            if is_thorough || list == ProcessList::Compute || !holders.is_empty() {
                *holders = calls::processes(&self.handle, list).unwrap_or_default();
            }
        }
    }

    /// A process that is on several lists has one figure, and none holds more than the card has.
    fn holders(&self, measured: &Measured) -> Vec<DeviceHolder> {
        let mut holders: Vec<_> = self.lists.iter().flatten().copied().collect();
        let size = measured.reading.total.filter(|_| !measured.device.unified);
        for holder in &mut holders {
            holder.minor = self.minor;
            holder.used = holder.used.filter(|&used| size.is_none_or(|total| used <= total));
            // The list is older than the reading. If the card has emptied since, so has its holder.
            if size.is_some() && holder.used <= self.used_when_listed {
                holder.used = holder.used.min(measured.reading.used);
            }
        }
        holders.sort_by_key(|holder| (holder.pid, std::cmp::Reverse(holder.used)));
        holders.dedup_by_key(|holder| holder.pid);
        holders
    }
}
