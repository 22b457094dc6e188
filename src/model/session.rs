//! One start-to-stop run of one tracker, and its place in a distributed job.

use serde::{Deserialize, Serialize};

use super::Timestamp;

const OUR_SOURCE: &str = "stormlog_tui";

/// A process's place in a distributed job.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Identity {
    /// The launcher's id for the whole job.
    pub job_id: Option<String>,
    /// The process's number in the job.
    pub rank: u32,
    /// Its number on its own host.
    pub local_rank: u32,
    /// How many processes the job has.
    pub world_size: u32,
}

impl Default for Identity {
    fn default() -> Self {
        Self { job_id: None, rank: 0, local_rank: 0, world_size: 1 }
    }
}

impl Identity {
    /// Each launcher's variables for the rank, the local rank and the world size.
    pub(crate) const LAUNCHERS: [[&str; 3]; 3] = [
        ["RANK", "LOCAL_RANK", "WORLD_SIZE"],
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"],
        ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"],
    ];

    /// What torchrun, Open MPI or Slurm, in that order, put in a process's environment.
    pub(crate) fn from_launcher(variable: impl Fn(&str) -> Option<String>) -> Self {
        let text =
            |name: &str| variable(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let number = |name: &str| text(name)?.parse::<u32>().ok();
        // `none` is torchrun's default.
        let job_id = text("TORCHELASTIC_RUN_ID").filter(|id| id != "none").or_else(|| text("SLURM_JOB_ID"));
        // A batch script has the variables of task 0, but only `srun` starts tasks, and numbers a step.
        let is_batch_script = number("SLURM_PROCID") == Some(0)
            && text("SLURM_JOB_ID").is_some()
            && text("SLURM_STEP_ID").or_else(|| text("SLURM_STEPID")).is_none();
        let mut launchers =
            Self::LAUNCHERS.iter().filter(|[rank, ..]| !is_batch_script || *rank != "SLURM_PROCID");
        let ranks = launchers.find_map(|[rank, local_rank, world_size]| {
            let (rank, world_size) = (number(rank)?, number(world_size)?);
            let local_rank = number(local_rank).filter(|&local| local < world_size).unwrap_or(rank);
            (rank < world_size).then_some((rank, local_rank, world_size))
        });
        let (rank, local_rank, world_size) = ranks.unwrap_or((0, 0, 1));
        Self { job_id, rank, local_rank, world_size }
    }
}

/// How a session ended, as stormlog's manifests say it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SessionStatus {
    /// Not closed. Its process may be long dead.
    Running,
    /// The tracker was stopped.
    Completed,
    /// It was still running when a later writer opened its sink.
    Interrupted,
    /// Its sink failed, or nothing says that it stopped.
    Incomplete,
}

impl SessionStatus {
    /// The word that manifests use.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Interrupted => "interrupted",
            Self::Incomplete => "incomplete",
        }
    }
}

/// A session, with the fields and names of stormlog's manifests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionSummary {
    /// Opaque; in practice a UUID.
    pub session_id: String,
    /// Whether and how it ended.
    pub status: SessionStatus,
    /// When it began.
    #[serde(rename = "started_at_ns")]
    pub started_at: Timestamp,
    /// When it ended, if it has.
    #[serde(rename = "ended_at_ns", default)]
    pub ended_at: Option<Timestamp>,
    /// The machine that it ran on.
    pub host: String,
    /// The tracker's process; -1 is unknown.
    #[serde(default = "unknown_pid")]
    pub pid: i64,
    /// Job id and ranks.
    #[serde(flatten)]
    pub identity: Identity,
    /// The program that wrote it.
    pub source: String,
}

fn unknown_pid() -> i64 {
    -1
}

impl SessionSummary {
    /// A running session of this program, with a new id.
    pub(crate) fn begin(host: &str, pid: i64, identity: Identity, at: Timestamp) -> Self {
        Self {
            session_id: uuid::Uuid::new_v4().to_string(),
            status: SessionStatus::Running,
            started_at: at,
            ended_at: None,
            host: host.to_owned(),
            pid,
            identity,
            source: OUR_SOURCE.to_owned(),
        }
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.source == OUR_SOURCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(variables: &str) -> (Option<String>, [u32; 3]) {
        let found = Identity::from_launcher(|name| {
            variables
                .split(' ')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .map(str::to_owned)
        });
        (found.job_id, [found.rank, found.local_rank, found.world_size])
    }

    #[test]
    fn the_first_complete_launcher_gives_the_ranks() {
        let slurm = "SLURM_JOB_ID=42 SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NTASKS=8";
        assert_eq!(identity(slurm), (Some("42".into()), [5, 1, 8]));
        let torchrun = format!("{slurm} TORCHELASTIC_RUN_ID=run RANK=2 LOCAL_RANK= WORLD_SIZE=4");
        assert_eq!(identity(&torchrun), (Some("run".into()), [2, 2, 4]));
        assert_eq!(identity("RANK=1 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=6"), (None, [3, 3, 6]));
        assert_eq!(identity("RANK=4 WORLD_SIZE=4"), (None, [0, 0, 1]));
    }
}
