//! A Slurm job: what its variables say of it, and what Slurm says of its end.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Bytes, Timestamp};

/// The `limit_source` of the memory that was asked of Slurm.
pub const SLURM_LIMIT: &str = "slurm";
/// The step of a batch script.
const BATCH: &str = "batch";
/// In a step of more tasks than this, not each of them asks the controller.
const FEW_TASKS: u64 = 64;
/// Slurm gives whole seconds, by its controller's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// The part of a Slurm job that one run recorded. Stored in `run.json` and in `slurm_job` events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlurmJob {
    /// As `squeue` shows it: `4242`, or `4242_7` for a task of an array.
    pub name: String,
    /// `SLURM_JOB_ID`. Each task of an array has its own.
    pub id: String,
    pub cluster: Option<String>,
    /// A number, or `batch`.
    pub step: String,
    /// How often the job had been requeued.
    pub restarts: u32,
    /// What the job asked for on this node.
    pub memory: Option<Bytes>,
    pub answer: Option<SlurmAnswer>,
    /// The line of the job's output in which Slurm says that it killed this step for memory.
    pub memory_kill: Option<String>,
}

impl SlurmJob {
    /// The id of its array, or else its own.
    pub fn array(&self) -> &str {
        self.name.split('_').next().unwrap_or_default()
    }
}

/// How one attempt of a job stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobEnding {
    Running,
    Completed,
    Failed,
    Oom,
    Timeout,
    Cancelled,
    Preempted,
    Requeued,
    NodeFailure,
    #[default]
    #[serde(other)]
    Unknown,
}

impl JobEnding {
    pub fn label(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Oom => "out of memory",
            Self::Timeout => "time limit",
            Self::Cancelled => "cancelled",
            Self::Preempted => "pre-empted",
            Self::Requeued => "requeued",
            Self::NodeFailure => "node failure",
            Self::Unknown => "unknown",
        }
    }

    /// What follows "the job", if Slurm stopped it for a reason other than memory.
    pub fn stop(self) -> Option<&'static str> {
        match self {
            Self::Timeout => Some("reached its time limit"),
            Self::Cancelled => Some("was cancelled"),
            Self::Preempted => Some("was pre-empted"),
            Self::Requeued => Some("was requeued"),
            Self::NodeFailure => Some("lost a node"),
            _ => None,
        }
    }
}

/// What Slurm said of one attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlurmAnswer {
    pub ending: JobEnding,
    /// The attempt has no process left.
    pub is_over: bool,
    /// When Slurm began to stop it, if it did and the time is known.
    #[serde(rename = "stopped_at_ns")]
    pub stopped_at: Option<Timestamp>,
    /// The job runs or is queued now. That is not stored, since it goes out of date.
    #[serde(skip)]
    pub is_in_queue: bool,
}

impl SlurmAnswer {
    /// Whether Slurm's stop explains the end of a process at `time`.
    pub fn explains(&self, time: Timestamp) -> bool {
        self.stopped_at.map_or(self.ending.stop().is_some(), |stopped| stopped.since(time) <= CLOCK_SLACK)
    }

    /// Combines it with another answer about the same attempt, keeping what tells more.
    #[must_use]
    pub fn merged(self, later: Self) -> Self {
        let weight = |it: &Self| (it.is_over, it.ending.stop().is_some(), it.is_in_queue);
        let (kept, other) = if weight(&later) >= weight(&self) { (later, self) } else { (self, later) };
        // The database has a job as failed if the SIGTERM of its grace time ended it.
        let was_preempted = (kept.ending, other.ending) == (JobEnding::Failed, JobEnding::Preempted);
        let ending = if was_preempted { other.ending } else { kept.ending };
        Self { ending, stopped_at: kept.stopped_at.or(other.stopped_at), ..kept }
    }
}

/// A process's place in a Slurm job.
#[derive(Clone, Debug, PartialEq)]
pub struct SlurmTask {
    pub job: SlurmJob,
    /// False in the shell of `salloc` on a login node, where the job's limits do not hold.
    pub is_on_a_node: bool,
    /// What its step has on this node, unless `srun` was given a size of its own.
    pub step_memory: Option<Bytes>,
    /// How many nodes its step has, if each has as many tasks as the others.
    pub equal_nodes: Option<u64>,
    pub is_first: bool,
    /// Whether it may ask the controller, which a large step must not do all at once.
    pub may_ask: bool,
    /// The process that Slurm started for the task.
    pub pid: Option<u32>,
}

impl SlurmTask {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let text = |name: &str| variable(name).filter(|text| !text.is_empty());
        let number = |name: &str| text(name)?.parse::<u64>().ok();
        let id = number("SLURM_JOB_ID")?.to_string();
        let in_array = number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID"));
        let step = number("SLURM_STEP_ID").or_else(|| number("SLURM_STEPID"));

        let on_node = [number("SLURM_GPUS_ON_NODE"), number("SLURM_CPUS_ON_NODE")];
        // Within a step those two count the step's share.
        let cards = text("SLURM_JOB_GPUS").map(|list| list.split(',').count() as u64);
        let job_cpus = text("SLURM_JOB_CPUS_PER_NODE").and_then(|list| same_on_each_node(&list));
        let memory = |[gpus, cpus]: [Option<u64>; 2]| {
            let each = |name: &str, count: Option<u64>| Some(number(name)?.saturating_mul(count?));
            let mib = number("SLURM_MEM_PER_NODE")
                .or_else(|| each("SLURM_MEM_PER_GPU", gpus))
                .or_else(|| each("SLURM_MEM_PER_CPU", cpus));
            // `--mem=0` asks for the whole node.
            mib.filter(|mib| *mib > 0).map(Bytes::mib)
        };
        let is_even = text("SLURM_STEP_TASKS_PER_NODE").and_then(|list| same_on_each_node(&list)).is_some();
        let is_first = number("SLURM_PROCID").unwrap_or(0) == 0;
        Some(Self {
            job: SlurmJob {
                name: in_array.map_or_else(|| id.clone(), |(array, task)| format!("{array}_{task}")),
                id,
                cluster: text("SLURM_CLUSTER_NAME"),
                step: step.map_or_else(|| BATCH.to_owned(), |step| step.to_string()),
                restarts: number("SLURM_RESTART_COUNT").and_then(|count| count.try_into().ok()).unwrap_or(0),
                memory: memory([cards.max(on_node[0]), job_cpus.or(on_node[1])]),
                ..SlurmJob::default()
            },
            is_on_a_node: text("SLURMD_NODENAME").is_some() || text("SLURM_JOB_NODELIST").is_none(),
            step_memory: step.and(memory(on_node)),
            equal_nodes: number("SLURM_STEP_NUM_NODES").filter(|nodes| is_even && *nodes > 0),
            is_first,
            may_ask: is_first || number("SLURM_STEP_NUM_TASKS").is_none_or(|tasks| tasks <= FEW_TASKS),
            pid: number("SLURM_TASK_PID").and_then(|pid| pid.try_into().ok()),
        })
    }

    pub fn is_in_a_step(&self) -> bool {
        self.job.step != BATCH
    }
}

/// Reads `8` or `8(x4)`. A list such as `8(x3),4` has no one figure.
fn same_on_each_node(list: &str) -> Option<u64> {
    list.split('(').next().filter(|_| !list.contains(','))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(variables: &str) -> Option<SlurmTask> {
        SlurmTask::from_variables(|name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| key.strip_prefix("_") == name.strip_prefix("SLURM_")).map(|it| it.1.into())
        })
    }

    #[test]
    fn the_job_and_its_step_each_have_their_share_of_a_node() {
        for (variables, job, step) in [
            ("_MEM_PER_NODE=600", Some(600), None),
            ("_MEM_PER_NODE=0 _STEP_ID=0", None, None),
            ("_MEM_PER_CPU=100 _JOB_CPUS_PER_NODE=4(x2) _CPUS_ON_NODE=1 _STEP_ID=1", Some(400), Some(100)),
            ("_MEM_PER_CPU=100 _JOB_CPUS_PER_NODE=4(x2),2 _CPUS_ON_NODE=2 _STEP_ID=1", Some(200), Some(200)),
            ("_MEM_PER_GPU=300 _JOB_GPUS=0,1 _GPUS_ON_NODE=1 _STEP_ID=2", Some(600), Some(300)),
            ("_MEM_PER_GPU=300 _STEP_ID=2", None, None),
        ] {
            let found = task(&format!("_JOB_ID=7 {variables}")).unwrap();
            assert_eq!((found.job.memory, found.step_memory), (job.map(Bytes::mib), step.map(Bytes::mib)));
        }
    }

    #[test]
    fn only_numbers_make_a_name() {
        assert_eq!(task("_JOB_ID=7 _ARRAY_JOB_ID=5 _ARRAY_TASK_ID=0").unwrap().job.name, "5_0");
        assert_eq!(task("_JOB_ID=../7"), None);
    }
}
