//! Apple silicon, through `ioreg`, which needs no root. The GPU's memory is a share of RAM.

use std::process::{Command, Stdio};
use std::time::Instant;

use super::pace::{self, Pace};
use super::{Collector, CollectorError, DeviceHolder, Discovered, Measured, Roots, Vendor, host};
use crate::model::{Bytes, Device, Extras};

pub const VENDOR: Vendor = Vendor {
    name: "apple",
    title: "Apple",
    automatic: cfg!(all(target_os = "macos", target_arch = "aarch64")),
    discover,
};

const ACCELERATORS: &[&str] = &["-r", "-d", "1", "-w", "0", "-c", "IOAccelerator"];
const CLIENTS: &[&str] = &["-r", "-d", "1", "-w", "0", "-c", "AGXDeviceUserClient"];

#[derive(Debug, thiserror::Error)]
enum IoregError {
    #[error("ioreg failed")]
    Failed,
    #[error("ioreg no longer lists the GPU's memory")]
    NoFigures,
}

#[expect(clippy::unnecessary_wraps, reason = "every vendor's function has this type")]
fn discover(roots: &Roots) -> Discovered {
    let Some(gpu) = run("ioreg", ACCELERATORS).as_deref().and_then(IoregStatistics::parse) else {
        return Ok(Vec::new());
    };
    let device = Device { backend: "mps".to_owned(), name: gpu.model, unified: true, ..Device::default() };
    Ok(vec![Box::new(AppleGpu {
        device,
        roots: roots.clone(),
        details: Pace::every(pace::LAYOUT),
        cap: None,
        holders: Vec::new(),
    })])
}

/// What a system program prints, if it succeeds.
fn run(program: &str, arguments: &[&str]) -> Option<String> {
    let start = |program: &str| Command::new(program).args(arguments).stdin(Stdio::null()).output();
    // cron and some ssh servers leave /usr/sbin off the path.
    let output = start(program).or_else(|_| start(&format!("/usr/sbin/{program}"))).ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[derive(Debug, PartialEq)]
pub struct IoregStatistics {
    pub model: Option<String>,
    pub allocated: Bytes,
    pub busy_percent: Option<u32>,
}

impl IoregStatistics {
    pub fn parse(listing: &str) -> Option<Self> {
        // With its quotes a key does not match its twin that ends in "(driver)".
        let value = |key: &str| {
            Some(listing.split_once(&format!("\"{key}\""))?.1.trim_start().strip_prefix('=')?.trim_start())
        };
        let number = |key| leading_number(value(key)?);
        Some(Self {
            model: value("model").and_then(|rest| rest.split('"').nth(1)).map(str::to_owned),
            allocated: Bytes(number("Alloc system memory").or_else(|| number("In use system memory"))?),
            busy_percent: number("Device Utilization %").filter(|&busy| busy <= 100).map(|busy| busy as u32),
        })
    }
}

fn leading_number(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The processes that have the GPU open. What each holds is not told.
pub fn clients(listing: &str) -> Vec<DeviceHolder> {
    let pid =
        |line: &str| leading_number(line.split_once("\"IOUserClientCreator\" = \"pid ")?.1)?.try_into().ok();
    let pids: std::collections::BTreeSet<u32> = listing.lines().filter_map(pid).collect();
    pids.into_iter().map(|pid| DeviceHolder { pid, used: None, opens: &[], minor: None }).collect()
}

struct AppleGpu {
    device: Device,
    roots: Roots,
    details: Pace,
    /// How much RAM the GPU may take, if the owner has set that.
    cap: Option<Bytes>,
    holders: Vec<DeviceHolder>,
}

impl Collector for AppleGpu {
    fn devices(&self) -> Vec<Device> {
        vec![self.device.clone()]
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError> {
        let listing = run("ioreg", ACCELERATORS).ok_or(IoregError::Failed)?;
        let statistics = IoregStatistics::parse(&listing).ok_or(IoregError::NoFigures)?;
        if self.details.is_due(tick) {
            let cap = run("sysctl", &["-n", "iogpu.wired_limit_mb"]).and_then(|text| leading_number(&text));
            self.cap = cap.filter(|&mib| mib > 0).map(Bytes::mib);
            self.holders = clients(&run("ioreg", CLIENTS).unwrap_or_default());
        }
        Ok(vec![Measured {
            device: self.device.clone(),
            reading: host::within_ram(&self.roots, Some(statistics.allocated), self.cap),
            extras: Extras { busy_percent: statistics.busy_percent, approximate: true, ..Extras::default() },
            holders: self.holders.clone(),
            fault: None,
        }])
    }
}
