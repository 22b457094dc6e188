//! Processes as Linux's `/proc` shows them.

use std::os::unix::fs::DirEntryExt;
use std::time::Duration;

use super::{Details, Shares, Sizes, Stat, System, Ulimits};
use crate::collect::high_water::HighWaterMark;
use crate::collect::kernel::{self, Roots};
use crate::model::Bytes;

/// `PF_FORKNOEXEC`.
const FORKED: u64 = 0x40;
/// `PF_EXITING`, which a zombie keeps.
const EXITING: u64 = 0x4;

pub struct Procfs(pub Roots);

impl Procfs {
    fn text(&self, pid: u32, name: &str) -> Option<String> {
        kernel::text(self.0.process_file(pid, name))
    }
}

impl System for Procfs {
    fn list(&self) -> Vec<(u32, u64)> {
        let entries = std::fs::read_dir(&self.0.proc).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()))).collect()
    }

    fn newest_pid(&self) -> Option<u32> {
        // Sandboxes that do not keep this figure write 0.
        kernel::text(self.0.proc.join("loadavg"))?
            .split_ascii_whitespace()
            .nth(4)?
            .parse()
            .ok()
            .filter(|&pid| pid > 0)
    }

    fn stat(&self, pid: u32) -> Option<Stat> {
        parse_stat(&self.text(pid, "stat")?)
    }

    #[cfg(target_os = "linux")]
    fn age(&self, stat: &Stat) -> Option<Duration> {
        // A container's `/proc/uptime` can be its own, while start times count from the machine's boot.
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        Duration::try_from(now).ok()?.checked_sub(ticks(stat.started))
    }

    fn anonymous(&self, pid: u32) -> Option<Bytes> {
        let text = self.text(pid, "statm")?;
        let mut counts = text.split_ascii_whitespace().skip(1).map(|count| count.parse::<u64>().ok());
        let (resident, shared) = (counts.next()??, counts.next()??);
        // Without a memory map every figure is 0.
        (resident > 0).then(|| pages(resident.saturating_sub(shared)))
    }

    fn sizes(&self, pid: u32, stat: &Stat) -> Option<Sizes> {
        let status = self.text(pid, "status")?;
        let size = |key| kernel::size_field(&status, key);
        let resident = size("VmRSS")?;
        let mark = size("VmHWM").zip(size("RssAnon")).map(|(highest, own)| {
            // Only a peak that is past needs the faults that were made while this was read.
            let later = (highest > resident).then(|| self.stat(pid)).flatten();
            let faults = [stat.faults, later.map_or(stat.faults, |later| later.faults)];
            HighWaterMark { highest, own, files: resident.saturating_sub(own), faults }
        });
        Some(Sizes { mark, swapped: size("VmSwap").unwrap_or(Bytes(0)), data: size("VmData") })
    }

    fn ulimits(&self, pid: u32) -> Ulimits {
        let limits = self.text(pid, "limits").unwrap_or_default();
        let soft = |key| kernel::field(&limits, key)?.split(' ').next()?.parse().ok().map(Bytes);
        Ulimits { address_space: soft("Max address space"), data: soft("Max data size") }
    }

    fn details(&self, pid: u32) -> Details {
        let line = self.text(pid, "cmdline").unwrap_or_default();
        let arguments: Vec<_> = line.trim_end_matches('\0').split_terminator('\0').collect();
        let status = self.text(pid, "status").unwrap_or_default();
        let uid =
            kernel::field(&status, "Uid").and_then(|ids| ids.split_ascii_whitespace().next()?.parse().ok());
        Details::new(&arguments, uid, &self.text(pid, "environ").unwrap_or_default().split('\0'))
    }

    fn shares(&self, pid: u32) -> Option<Shares> {
        let mut shares = parse_shares(&self.text(pid, "smaps_rollup")?)?;
        // The rollup's own `Swap` counts shared memory too, so it cannot be compared with later figures.
        if shares.swap_pss.0 > 0 {
            shares.swapped = kernel::size_field(&self.text(pid, "status")?, "VmSwap")?;
        }
        Some(shares)
    }
}

fn ticks(count: u64) -> Duration {
    Duration::from_millis(count.saturating_mul(1000) / rustix::param::clock_ticks_per_second().max(1))
}

fn pages(count: u64) -> Bytes {
    Bytes(count.saturating_mul(rustix::param::page_size() as u64))
}

/// The name is in brackets and may hold anything, brackets too.
pub fn parse_stat(text: &str) -> Option<Stat> {
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_ascii_whitespace().collect();
    // Numbered as in proc(5).
    let field = |number: usize| fields.get(number - 3).copied();
    let count = |number: usize| field(number)?.parse::<u64>().ok();
    // Only a thread has no signal for its parent.
    if field(38) == Some("-1") {
        return None;
    }
    Some(Stat {
        parent: field(4)?.parse().ok()?,
        started: count(22)?,
        name: name.to_owned(),
        rss: pages(count(24)?),
        mapped: Bytes(count(23)?),
        faults: count(10)?.saturating_add(count(12)?),
        cpu: Some(ticks(count(14)?.saturating_add(count(15)?))),
        forked: count(9)? & FORKED != 0,
        has_ended: matches!(field(3)?, "Z" | "X") && count(20)? <= 1,
        is_exiting: count(9)? & EXITING != 0,
        status: field(52).and_then(|status| status.parse().ok()),
    })
}

pub fn parse_shares(text: &str) -> Option<Shares> {
    let size = |key| kernel::size_field(text, key);
    let (pss, anonymous) = (size("Pss")?, size("Anonymous")?);
    // Kernels before 5.3 do not split the figure.
    let unreclaimable =
        kernel::sum(["Pss_Anon", "Pss_Shmem"].into_iter().filter_map(size)).unwrap_or(anonymous);
    Some(Shares {
        pss,
        unreclaimable: unreclaimable.min(pss),
        private: size("Private_Dirty")?,
        anonymous,
        swap_pss: size("SwapPss").unwrap_or(Bytes(0)),
        swapped: Bytes(0),
    })
}
