//! Which rank of which job a process is.

use crate::model::{Identity, SessionSummary};

/// `own` comes from the process's variables, and `inherited` from the recorder's.
pub fn identity_in_job(own: &Identity, job: &SessionSummary, inherited: &Identity) -> Identity {
    // A launcher within the job can give a rank the very numbers that Slurm gave the job.
    let is_inherited = (own.rank, own.world_size) == (inherited.rank, inherited.world_size)
        && (own.world_size == 1 || own.job_id == inherited.job_id);
    if is_inherited {
        return job.identity.clone();
    }
    let typed_id = job.identity.job_id.clone().filter(|id| Some(id) != inherited.job_id.as_ref());
    // Ranks are known as one job by their id.
    let made_up = || Some(format!("{}-{}", job.host, job.pid));
    Identity { job_id: typed_id.or(own.job_id.clone()).or_else(made_up), ..own.clone() }
}
