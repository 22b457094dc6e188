//! Processes as Linux's `/proc` shows them.

use std::os::unix::fs::DirEntryExt;

use super::{Details, Shares, Stat, System};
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

    fn anonymous(&self, pid: u32) -> Option<Bytes> {
        let text = self.text(pid, "statm")?;
        let mut counts = text.split_ascii_whitespace().skip(1).map(|count| count.parse::<u64>().ok());
        let (resident, shared) = (counts.next()??, counts.next()??);
        // Without a memory map every figure is 0.
        (resident > 0).then(|| pages(resident.saturating_sub(shared)))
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
        parse_shares(&self.text(pid, "smaps_rollup")?)
    }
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
    Some(Shares { pss, unreclaimable: unreclaimable.min(pss), private: size("Private_Dirty")?, anonymous })
}
