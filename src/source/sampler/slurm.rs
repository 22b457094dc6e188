//! The memory that was asked of Slurm, as a limit beside the kernel's.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::collect::Roots;
use crate::collect::host::{Host, HostLimit};
use crate::collect::process::{JobProcesses, JobUse, slurm_task};
use crate::collect::worker::Worker;
use crate::model::{Bytes, SlurmTask};
use crate::system::slurm;

/// How long a sample waits for the job's processes to be counted, and the first for the controller.
const WAIT: Duration = Duration::from_millis(100);
const FIRST_WAIT: Duration = Duration::from_millis(400);

/// Every sampler of a process watches the same step, and the controller is asked once.
static STEP_MEMORY: OnceLock<Option<Bytes>> = OnceLock::new();

pub struct RequestedMemory {
    task: SlurmTask,
    processes: Worker<Instant, Option<JobUse>>,
    /// The last count, which stands while a process keeps the next one waiting.
    used: Option<JobUse>,
    has_asked: bool,
}

impl RequestedMemory {
    /// For `pid` or this process, if it is in a Slurm job.
    pub fn of(roots: &Roots, pid: Option<u32>) -> Option<Self> {
        let task = slurm_task(roots, pid)?;
        let mut processes = JobProcesses::new(roots, task.job.clone());
        let processes = Worker::spawn("slurm job", move |tick| processes.measure(tick));
        Some(Self { task, processes, used: None, has_asked: false })
    }

    /// What the job holds on this node, and the limits on that which no cgroup enforces.
    pub fn read(&mut self, host: &mut Host, tick: Instant) -> (Option<Bytes>, Vec<HostLimit>) {
        if let Some(used) = host.slurm_job_use(tick) {
            return (Some(used), Vec::new());
        }
        let is_first = !std::mem::replace(&mut self.has_asked, true);
        let deadline = Instant::now() + if is_first { FIRST_WAIT } else { WAIT };
        self.used = self.processes.answer(tick).unwrap_or(self.used);
        self.processes.ask(tick);
        if is_first {
            self.ask_for_step(deadline);
        }
        self.used = self.processes.answer(deadline).unwrap_or(self.used);
        let Some(JobUse { job, step }) = self.used else { return (None, Vec::new()) };
        let step_memory = STEP_MEMORY.get().copied().flatten().or(self.task.step_memory);
        let limits = [(job, self.task.job.memory), (step, step_memory)];
        (
            Some(job),
            limits.iter().filter_map(|(used, limit)| Some(HostLimit::of_slurm(*used, (*limit)?))).collect(),
        )
    }

    /// No variable tells of a size that was given to `srun`.
    fn ask_for_step(&self, deadline: Instant) {
        let task = &self.task;
        let Some(nodes) = task.equal_nodes.filter(|_| task.is_in_a_step() && task.may_ask) else { return };
        let job = task.job.clone();
        let ask = move |()| _ = STEP_MEMORY.get_or_init(|| Some(Bytes(slurm::step_memory(&job)?.0 / nodes)));
        let asker = Worker::spawn("slurm step", ask);
        asker.ask(());
        asker.answer(deadline);
    }
}
