//! Processes: who holds each device, the tree of a job, and what they take of host memory.

mod census;
mod growth;
pub(super) mod openers;
mod orphans;
mod peaks;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
#[cfg(any(test, target_os = "linux"))]
pub(super) mod procfs;
mod rows;
mod slurm;
mod system;
mod table;
#[cfg(test)]
mod tests;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

pub use peaks::Baseline;
pub use rows::AddressSpace;
pub use slurm::{JobProcesses, JobUse, own_slurm_task, slurm_task};
pub use system::{Details, Shares, Sizes, Stat, System, Ulimits};
pub use table::{Focus, Held, ProcessTable, TreeMemory};

use super::Roots;
use crate::model::{Bytes, JobState, ProcessIdentity};

#[cfg(target_os = "linux")]
pub fn system(roots: &Roots) -> Arc<dyn System> {
    Arc::new(procfs::Procfs(roots.clone()))
}

#[cfg(not(target_os = "linux"))]
pub fn system(_: &Roots) -> Arc<dyn System> {
    Arc::new(portable::Portable::new())
}

/// The process that has `pid` now.
pub fn identify(roots: &Roots, pid: u32) -> Option<ProcessIdentity> {
    Some(ProcessIdentity { pid, started: system(roots).stat(pid)?.started })
}

/// Whether a process runs, or how it ended. `None` once its parent has collected that.
pub fn process_state(pid: u32) -> Option<JobState> {
    if !cfg!(target_os = "linux") {
        let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
        return (rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
            .then_some(JobState::Running);
    }
    let stat = real_system().stat(pid)?;
    if stat.is_exiting || stat.has_ended {
        return Some(ExitStatus::from_raw(stat.status?).into());
    }
    Some(JobState::Running)
}

/// A process's anonymous memory as the probe inside it reads that, which it does on Linux alone.
pub fn anonymous(pid: u32) -> Option<Bytes> {
    cfg!(target_os = "linux").then(real_system)?.anonymous(pid)
}

/// For pids that come from the kernel itself, which no other `/proc` knows.
pub fn real_system() -> Arc<dyn System> {
    system(&Roots { proc: "/proc".into(), sys: "/sys".into(), dev: "/dev".into(), cgroup: None })
}
