//! Reads memory figures from drivers and the operating system.

mod amd;
mod apple;
mod cgroup;
mod collector;
pub mod cpu;
mod drm;
pub mod high_water;
pub mod host;
mod intel;
pub mod kernel;
mod non_process;
mod nvidia;
pub mod oom_kills;
mod pace;
pub mod process;
pub mod signal;
mod tpu;
pub mod worker;

use collector::used_of;
pub use collector::{Collector, CollectorError, DeviceHolder, Discovered, Measured, Vendor};
pub use kernel::Roots;

/// Every kind of accelerator, in the order in which their devices are numbered.
pub const VENDORS: &[Vendor] = &[nvidia::VENDOR, amd::VENDOR, intel::VENDOR, tpu::VENDOR, apple::VENDOR];

/// The back end that is every accelerator found, else the host; and the one that is the host alone.
pub const AUTO: &str = "auto";
pub const CPU: &str = "cpu";

/// What `--backend` takes.
pub fn backends() -> impl Iterator<Item = &'static str> {
    [AUTO].into_iter().chain(VENDORS.iter().map(|vendor| vendor.name)).chain([CPU])
}

#[cfg(test)]
mod tests;
