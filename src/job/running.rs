//! A running process that is to be inspected, and its descendants.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::control::{self, ControlRequest, RecorderStatus};
use super::folder::{Run, Runs};
use super::socket::QUICK_TIMEOUT;
use crate::collect::process::{Stat, System, real_system};
use crate::model::{JobState, ProcessIdentity};
use crate::probe::entry::{self, EntryError};

/// What can be learnt of a running job without touching it.
pub struct RunningJob {
    pub identity: ProcessIdentity,
    /// With its secrets masked.
    pub command: String,
    /// Those of its processes that can be entered, or why none can.
    pub pythons: Result<Vec<u32>, EntryError>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no process {0}; `stormlog-tui status` lists those that hold memory")]
pub struct NoSuchProcess(u32);

impl RunningJob {
    pub fn find(pid: u32) -> Result<Self, NoSuchProcess> {
        let system = real_system();
        let stat = system.stat(pid).filter(|stat| !stat.has_ended).ok_or(NoSuchProcess(pid))?;
        let (mut pythons, mut refusal) = (Vec::new(), EntryError::NotPython);
        for (member, _) in Descendants::of(pid).now() {
            match entry::examine(member) {
                Ok(_) => pythons.push(member),
                Err(EntryError::NotPython | EntryError::Ended) => {}
                Err(why) if matches!(refusal, EntryError::NotPython) => refusal = why,
                Err(_) => {}
            }
        }
        Ok(Self {
            identity: ProcessIdentity { pid, started: stat.started },
            command: system.details(pid).command.unwrap_or(stat.name),
            pythons: if pythons.is_empty() { Err(refusal) } else { Ok(pythons) },
        })
    }

    /// The live run whose probe is in this job already.
    pub fn run(&self) -> Option<Run> {
        let first = self.pythons.as_ref().map_or(self.identity.pid, |pythons| pythons[0]);
        let line: Vec<_> = ancestry(first).collect();
        Runs::of_user().ok()?.list().0.into_iter().rfind(|run| {
            let has_probe = || {
                let status = control::ask::<RecorderStatus>(run, &ControlRequest::Status, QUICK_TIMEOUT);
                status.is_ok_and(|status| status.unreachable.is_none())
            };
            run.state == JobState::Running && line.contains(&run.job_pid) && has_probe()
        })
    }
}

/// A process, its parent, and so on.
pub(super) fn ancestry(pid: u32) -> impl Iterator<Item = u32> {
    let system = real_system();
    std::iter::successors(Some(pid), move |pid| Some(system.stat(*pid)?.parent)).take(256)
}

/// A process and its descendants. One stays among them when its parent ends.
pub struct Descendants {
    system: Arc<dyn System>,
    members: Vec<u32>,
    /// Every process that has been placed, as the system lists it.
    seen: HashSet<(u32, u64)>,
}

impl Descendants {
    pub fn of(pid: u32) -> Self {
        Self { system: real_system(), members: vec![pid], seen: HashSet::new() }
    }

    /// Parents come before their children.
    pub fn now(&mut self) -> Vec<(u32, Stat)> {
        let listed: HashSet<_> = self.system.list().into_iter().collect();
        let parent = |(pid, _): &(u32, u64)| Some((*pid, self.system.stat(*pid)?.parent));
        let mut new: BTreeMap<_, _> = listed.difference(&self.seen).filter_map(parent).collect();
        // A pid that has changed hands is placed anew.
        self.members.retain(|pid| self.seen.is_empty() || !new.contains_key(pid));
        self.seen = listed;
        let mut found = Vec::new();
        while let Some(&pid) = self.members.get(found.len()) {
            self.members.extend(new.extract_if(.., |_, parent| *parent == pid).map(|(child, _)| child));
            found.push(self.system.stat(pid).filter(|stat| !stat.has_ended).map(|stat| (pid, stat)));
        }
        let found: Vec<_> = found.into_iter().flatten().collect();
        self.members = found.iter().map(|(pid, _)| *pid).collect();
        found
    }
}
