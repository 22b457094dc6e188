//! What a back end for accelerators implements, and what it gives.

use std::time::Instant;

use super::kernel::Roots;
use crate::model::{Bytes, Device, Extras, Health, Reading};

/// A back end's own error. Its text names the cause and the way out.
pub type CollectorError = Box<dyn std::error::Error + Send + Sync>;

/// No collector if the machine has no such device; an error if it seems to have one that cannot be
/// reached.
pub type Discovered = Result<Vec<Box<dyn Collector>>, CollectorError>;

/// One back end.
pub struct Vendor {
    /// What `--backend` calls it.
    pub name: &'static str,
    /// What sentences call it.
    pub title: &'static str,
    /// Whether `--backend auto` looks for it.
    pub automatic: bool,
    /// May block.
    pub discover: fn(&Roots) -> Discovered,
}

/// Measures what hangs or fails as one: a card, with its slices. Each gets a thread of its own.
pub trait Collector: Send {
    /// Its devices as far as they are known, numbered from 0 within the vendor. Never blocks.
    fn devices(&self) -> Vec<Device>;

    /// Asks the driver what the devices are, if that is due, and says whether it did. This comes
    /// before each reading, so that a card whose readings hang still has its name.
    fn identify(&mut self, _tick: Instant) -> bool {
        false
    }

    /// Measures every device, or says why none can be measured.
    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError>;
}

/// One device at one moment.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub device: Device,
    pub reading: Reading,
    pub extras: Extras,
    pub holders: Vec<DeviceHolder>,
    /// Why the memory figure is missing, and how bad that is.
    pub fault: Option<(Health, String)>,
}

/// A process that a driver says holds memory on a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceHolder {
    pub pid: u32,
    pub used: Option<Bytes>,
    /// Empty if the pid was found in `/proc`. Otherwise it may be the host's number for the
    /// process, and the real holder has a file in `/dev` open whose name begins with one of these.
    pub opens: &'static [&'static str],
    /// The `N` of the card's `/dev/nvidiaN`.
    pub minor: Option<u32>,
}

/// A device's own figures, where all that is not used is free.
pub fn used_of(used: Option<Bytes>, total: Option<Bytes>) -> Reading {
    let free = total.zip(used).map(|(total, used)| total.saturating_sub(used));
    Reading { used, free, total, ..Reading::default() }
}
