//! Runs and jobs in brief, for the table of a sweep.

use serde::{Deserialize, Serialize};

use super::{Bytes, JobEnding, RunId, Severity, SlurmJob};

/// What a message calls a job of one rank.
const THE_JOB: &str = "the job";

/// The most that a memory held, and its limit then.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeakUse {
    pub peak: Bytes,
    pub limit: Option<Bytes>,
}

impl PeakUse {
    pub fn share(self) -> Option<f64> {
        self.peak.share_of(self.limit?)
    }

    #[must_use]
    pub fn fuller(self, other: Self) -> Self {
        if (other.share(), other.peak) > (self.share(), self.peak) { other } else { self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BriefFinding {
    pub severity: Severity,
    pub kind: String,
    pub message: String,
}

/// What a run's recording comes to. `run.json` keeps it, so that a table of many needs no sink read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFigures {
    /// The whole job's, on the run's host.
    pub host: Option<PeakUse>,
    /// The fullest accelerator's.
    pub device: Option<PeakUse>,
    pub worst: Option<BriefFinding>,
    pub has_leak: bool,
    /// One that a process died of.
    pub has_oom: bool,
    /// Something that could hide a risk was not seen.
    pub is_partial: bool,
}

/// One run's part in a job.
#[derive(Clone, Debug, PartialEq)]
pub struct RunSummary {
    pub job: String,
    /// `None` for records that no `run` wrote.
    pub run: Option<RunId>,
    pub slurm: Option<SlurmJob>,
    pub is_running: bool,
    pub exit_status: Option<i64>,
    pub figures: RunFigures,
}

/// One job: all its ranks, steps and attempts.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRow {
    pub job: String,
    pub ending: JobEnding,
    /// Whether it runs, or waits to run again.
    pub is_in_queue: bool,
    pub attempts: u32,
    pub is_slurm: bool,
    pub host: Option<PeakUse>,
    pub device: Option<PeakUse>,
    /// Of its last attempt.
    pub worst: Option<BriefFinding>,
    pub is_partial: bool,
    /// The host memory to ask for on each node, where the run supports a figure.
    pub suggested: Option<Bytes>,
}

impl JobRow {
    /// The ending as `report --json` names it, in fewer cases.
    pub fn outcome(&self) -> JobEnding {
        match self.ending {
            _ if self.is_in_queue => JobEnding::Running,
            JobEnding::Preempted => JobEnding::Cancelled,
            JobEnding::NodeFailure => JobEnding::Failed,
            JobEnding::Requeued => JobEnding::Unknown,
            ending => ending,
        }
    }

    /// That of its worst finding, if that is a risk.
    pub fn risk(&self) -> Option<Severity> {
        self.worst.as_ref().map(|worst| worst.severity).filter(|severity| *severity > Severity::Info)
    }

    /// `out of memory`, or `completed (attempt 2)`.
    pub fn ending_label(&self) -> String {
        match self.attempts {
            ..=1 => self.ending.label().to_owned(),
            attempts => format!("{} (attempt {attempts})", self.ending.label()),
        }
    }

    /// The message of its worst finding, as if it were the only job.
    pub fn worst_message(&self) -> Option<String> {
        let message = &self.worst.as_ref()?.message;
        let rest = message.strip_prefix("job ").and_then(|rest| rest.strip_prefix(&self.job));
        Some(match rest {
            Some(rest) => rest.strip_prefix(": ").map_or_else(|| format!("{THE_JOB}{rest}"), str::to_owned),
            None => message.clone(),
        })
    }

    /// The same for a cell in its row.
    pub fn worst_label(&self) -> Option<String> {
        let message = self.worst_message()?;
        Some(message.strip_prefix(THE_JOB).unwrap_or(&message).trim_start().to_owned())
    }

    /// `1,000 jobs: 970 completed, 30 out of memory`.
    pub fn tally(rows: &[Self]) -> String {
        let mut counts = Vec::<(JobEnding, u64)>::new();
        for row in rows {
            match counts.iter_mut().find(|(ending, _)| *ending == row.ending) {
                Some((_, count)) => *count += 1,
                None => counts.push((row.ending, 1)),
            }
        }
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let part = |(ending, count): &(JobEnding, u64)| {
            format!("{} {}", super::text::grouped(*count), ending.label())
        };
        let parts: Vec<_> = counts.iter().map(part).collect();
        format!("{}: {}", super::text::count(rows.len() as u64, "job"), parts.join(", "))
    }
}

/// A finding's message where there are several jobs.
pub fn about_job(job: &str, message: &str) -> String {
    match message.strip_prefix(THE_JOB).filter(|rest| rest.starts_with(' ')) {
        Some(rest) => format!("job {job}{rest}"),
        None => format!("job {job}: {message}"),
    }
}

/// A size as `--mem` takes it: `800M` or `12G`.
pub fn as_mem_flag(size: Bytes) -> String {
    match size.0 >> 20 {
        mib if mib.is_multiple_of(1024) => format!("{}G", mib / 1024),
        mib => format!("{mib}M"),
    }
}
