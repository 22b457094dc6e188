//! Processes where there is no `/proc`, through `sysinfo`. There is no PSS here.

use parking_lot::Mutex;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, UpdateKind};

use super::{Details, Stat, System};
use crate::model::Bytes;

pub struct Portable(Mutex<Option<sysinfo::System>>);

impl Portable {
    pub fn new() -> Self {
        Self(Mutex::new(sysinfo::System::new().ok()))
    }

    fn look<T>(
        &self,
        pid: u32,
        kind: ProcessRefreshKind,
        read: impl FnOnce(&sysinfo::Process) -> T,
    ) -> Option<T> {
        let mut system = self.0.lock();
        let (system, pid) = (system.as_mut()?, Pid::from_u32(pid));
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, kind);
        system.process(pid).map(read)
    }
}

/// `sysinfo` lists threads as processes unless it is told not to.
fn nothing() -> ProcessRefreshKind {
    ProcessRefreshKind::nothing().without_tasks()
}

impl System for Portable {
    fn list(&self) -> Vec<(u32, u64)> {
        let mut system = self.0.lock();
        let Some(system) = system.as_mut() else { return Vec::new() };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, nothing());
        system.processes().iter().map(|(pid, process)| (pid.as_u32(), process.start_time())).collect()
    }

    fn stat(&self, pid: u32) -> Option<Stat> {
        self.look(pid, nothing().with_memory(), |process| Stat {
            parent: process.parent().map_or(0, Pid::as_u32),
            started: process.start_time(),
            name: process.name().to_string_lossy().into_owned(),
            rss: Bytes(process.memory()),
            mapped: Bytes(process.virtual_memory()),
            faults: 0,
            cpu: None,
            forked: false,
            has_ended: process.status() == ProcessStatus::Zombie,
            is_exiting: process.status() == ProcessStatus::Zombie,
            status: None,
        })
    }

    fn anonymous(&self, pid: u32) -> Option<Bytes> {
        Some(self.stat(pid)?.rss)
    }

    fn details(&self, pid: u32) -> Details {
        let always = UpdateKind::Always;
        let read = |process: &sysinfo::Process| {
            let arguments: Vec<_> = process.cmd().iter().map(|word| word.to_string_lossy()).collect();
            let environment = process.environ().iter().filter_map(|pair| pair.to_str());
            Details::new(&arguments, process.user_id().map(|uid| **uid), &environment)
        };
        self.look(pid, nothing().with_cmd(always).with_environ(always).with_user(always), read)
            .unwrap_or_default()
    }
}
