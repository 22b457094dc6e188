//! The processes of a Slurm job on this node, and their memory as Slurm counts it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::census::Census;
use super::{Stat, System};
use crate::collect::kernel::{self, Roots};
use crate::model::{Bytes, SlurmJob, SlurmTask};

/// This process's place in a Slurm job.
pub fn own_slurm_task() -> Option<SlurmTask> {
    SlurmTask::from_variables(|name| std::env::var(name).ok())
}

/// The place of `pid`, or of this process. A child of ours is in our job, whatever its variables.
pub fn slurm_task(roots: &Roots, pid: Option<u32>) -> Option<SlurmTask> {
    let is_child = |pid| super::system(roots).stat(pid).is_some_and(|stat| stat.parent == std::process::id());
    let task = pid.filter(|pid| !is_child(*pid)).map_or_else(own_slurm_task, |pid| task_of(roots, pid));
    task.filter(|task| task.is_on_a_node)
}

fn task_of(roots: &Roots, pid: u32) -> Option<SlurmTask> {
    let environment = kernel::text(roots.process_file(pid, "environ"))?;
    SlurmTask::from_variables(|name| {
        environment.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
    })
}

/// The sum of RSS. A page that processes share counts for each of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobUse {
    pub job: Bytes,
    pub step: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
enum Membership {
    OwnStep,
    OtherStep,
    Outside,
}

pub struct JobProcesses {
    roots: Roots,
    job: SlurmJob,
    system: Arc<dyn System>,
    census: Census,
    /// By pid, each with its start time.
    known: BTreeMap<u32, (u64, Membership)>,
}

impl JobProcesses {
    pub fn new(roots: &Roots, job: SlurmJob) -> Self {
        let system = super::system(roots);
        Self {
            roots: roots.clone(),
            job,
            census: Census::new(Arc::clone(&system)),
            system,
            known: BTreeMap::new(),
        }
    }

    /// It can block, since a process's variables are read from its memory.
    pub fn measure(&mut self, tick: Instant) -> Option<JobUse> {
        self.census.update(tick);
        let entries = self.census.entries();
        self.known
            .retain(|pid, (started, _)| entries.get(pid).is_some_and(|entry| entry.started == *started));
        let is_outside = |pid: &u32| self.known.get(pid).is_some_and(|(_, it)| *it == Membership::Outside);
        let mut candidates: Vec<_> = entries
            .iter()
            .filter(|(pid, _)| !is_outside(pid))
            .map(|(pid, entry)| (entry.started, *pid))
            .collect();
        // Parents come before their children.
        candidates.sort_unstable();
        let (mut job, mut step) = (Bytes(0), Bytes(0));
        for (started, pid) in candidates {
            let Some(stat) = self.system.stat(pid).filter(|stat| stat.started == started) else { continue };
            let Some(membership) = self.classify(pid, &stat) else { continue };
            self.known.insert(pid, (started, membership));
            if membership != Membership::Outside {
                job = job.saturating_add(stat.rss);
            }
            if membership == Membership::OwnStep {
                step = step.saturating_add(stat.rss);
            }
        }
        (job.0 > 0).then_some(JobUse { job, step })
    }

    /// `None` for what may yet become a task.
    fn classify(&self, pid: u32, stat: &Stat) -> Option<Membership> {
        let known = |pid| self.known.get(&pid).map(|(_, membership)| *membership);
        // A process that has renamed itself may have overwritten its variables.
        let inherited = known(stat.parent).filter(|it| *it != Membership::Outside);
        if let Some(membership) = known(pid).or(inherited) {
            return Some(membership);
        }
        if stat.name.starts_with("slurmstepd") || stat.rss.0 == 0 && stat.parent > 2 {
            return None;
        }
        Some(match task_of(&self.roots, pid).filter(|task| task.is_on_a_node && task.job.id == self.job.id) {
            Some(task) if task.job.step == self.job.step => Membership::OwnStep,
            Some(_) => Membership::OtherStep,
            None => Membership::Outside,
        })
    }
}
