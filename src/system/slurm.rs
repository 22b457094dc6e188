//! Asking Slurm about jobs and steps, through its commands and within a time limit.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::detached;
use crate::model::{Bytes, JobEnding, SlurmAnswer, SlurmJob, Timestamp};

/// The commands themselves try a silent controller for a minute or more.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// `scontrol` takes one job or array at a time. Past this many, the database alone is asked.
const MOST_CALLS: usize = 16;
const LONGEST_OUTPUT: u64 = 64 << 20;
/// How far a node's clock may be from the controller's.
const CLOCK_SLACK: Duration = Duration::from_mins(5);

/// What Slurm has on one job.
#[derive(Debug, Default, PartialEq)]
pub struct JobRecord {
    state: String,
    reason: String,
    /// The database does not say.
    restarts: Option<u32>,
    preempted: Option<Timestamp>,
    has_step_oom: bool,
    began: Option<Timestamp>,
    ended: Option<Timestamp>,
    /// The file with its standard error.
    pub errors: Option<PathBuf>,
}

impl JobRecord {
    /// What it says of the attempt in which a run `began`. `inside` is the time now, if that run asks.
    /// `None` if it is of another job with the same id, as on another cluster.
    pub fn answer(&self, job: &SlurmJob, began: Timestamp, inside: Option<Timestamp>) -> Option<SlurmAnswer> {
        let is_ending = self.state == "COMPLETING";
        let preempted = self.preempted.filter(|time| Some(*time) >= self.began);
        let ending = match self.state.as_str() {
            "COMPLETED" | "FAILED" if self.has_step_oom => JobEnding::Oom,
            // With a grace time the job gets SIGTERM while it still runs, and fails if that ends it.
            "RUNNING" if preempted.is_some() && inside.is_some() => JobEnding::Preempted,
            "FAILED" if preempted.is_some() => JobEnding::Preempted,
            "COMPLETED" => JobEnding::Completed,
            "FAILED" | "BOOT_FAIL" => JobEnding::Failed,
            "OUT_OF_MEMORY" => JobEnding::Oom,
            "TIMEOUT" | "DEADLINE" => JobEnding::Timeout,
            "CANCELLED" => JobEnding::Cancelled,
            "PREEMPTED" => JobEnding::Preempted,
            "NODE_FAIL" => JobEnding::NodeFailure,
            // This state hides the one that the job will end in.
            _ if is_ending && self.reason == "TimeLimit" => JobEnding::Timeout,
            _ if is_ending && preempted.is_some() => JobEnding::Preempted,
            _ if is_ending && inside.is_some() => JobEnding::Cancelled,
            _ => JobEnding::Running,
        };
        let is_in_queue = ending == JobEnding::Running;
        let began_later = self.began.is_some_and(|start| start.since(began) > CLOCK_SLACK);
        let is_requeued = self.restarts.map_or(self.state == "PENDING", |restarts| restarts > job.restarts);
        if is_requeued {
            let is_cancelled = self.state == "CANCELLED";
            let ending = if is_cancelled { ending } else { JobEnding::Requeued };
            let is_in_queue = inside.is_none() && is_in_queue;
            return Some(SlurmAnswer { ending, is_over: !is_ending, stopped_at: inside, is_in_queue });
        }
        if began_later || !is_in_queue && self.ended.is_some_and(|end| began.since(end) > CLOCK_SLACK) {
            return None;
        }
        Some(SlurmAnswer {
            ending,
            is_over: !is_in_queue && !is_ending,
            stopped_at: ending.stop().and(preempted.or(self.ended).or(inside)),
            is_in_queue: is_in_queue && inside.is_none(),
        })
    }
}

/// What the controller has on a job or an array, by `SLURM_JOB_ID`.
pub fn ask_controller(id: &str, deadline: Instant) -> HashMap<String, JobRecord> {
    output("scontrol", &["show", "job", id], deadline).map(|text| read_scontrol(&text)).unwrap_or_default()
}

/// The same for many jobs. The controller forgets one after minutes, so the database is asked next.
pub fn ask_about<'a>(jobs: &(impl Iterator<Item = &'a SlurmJob> + Clone)) -> HashMap<String, JobRecord> {
    let arrays = |jobs: &mut dyn Iterator<Item = &'a SlurmJob>| {
        // The names come from files, and must not pass for options.
        let numbers = jobs.filter_map(|job| job.array().parse::<u64>().ok());
        let numbers: std::collections::BTreeSet<_> = numbers.collect();
        numbers.iter().rev().map(u64::to_string).collect::<Vec<_>>()
    };
    let deadline = Instant::now() + TIMEOUT;
    let latest = arrays(&mut jobs.clone()).into_iter().take(MOST_CALLS);
    let mut records: HashMap<_, _> = latest.flat_map(|id| ask_controller(&id, deadline)).collect();
    let forgotten = arrays(&mut jobs.clone().filter(|job| !records.contains_key(&job.id))).join(",");
    if !forgotten.is_empty() {
        let arguments =
            ["--noheader", "--parsable2", "--format=JobIDRaw,State,Start,End", "--jobs", &forgotten];
        let text = output("sacct", &arguments, Instant::now() + TIMEOUT).unwrap_or_default();
        for (id, record) in read_sacct(&text) {
            records.entry(id).or_insert(record);
        }
    }
    records
}

/// The memory of a step on all its nodes together.
pub fn step_memory(job: &SlurmJob) -> Option<Bytes> {
    let step = format!("{}.{}", job.id, job.step);
    let text = output("scontrol", &["show", "step", &step], Instant::now() + TIMEOUT)?;
    let resources = text.lines().find_map(|line| line.trim().strip_prefix("TRES="))?;
    let size = resources.split(',').find_map(|pair| pair.strip_prefix("mem="))?.parse::<Bytes>();
    size.ok().filter(|size| size.0 > 0)
}

fn output(program: &str, arguments: &[&str], deadline: Instant) -> Option<String> {
    // When Slurm ends a step it sends SIGTERM to every process there, and so to this command too.
    let mut attempts = std::iter::from_fn(|| attempt(program, arguments, deadline));
    let (bytes, _) = attempts.find(|(_, signal)| *signal != Some(libc::SIGTERM))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// What the command printed, and the signal that ended it.
fn attempt(program: &str, arguments: &[&str], deadline: Instant) -> Option<(Vec<u8>, Option<i32>)> {
    let timeout = deadline.checked_duration_since(Instant::now())?;
    let mut command = detached::command(program);
    command.args(arguments).env("SLURM_TIME_FORMAT", "%s");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (pipe, (sender, answer)) = (child.stdout.take()?, mpsc::channel());
    let read = move || {
        let mut bytes = Vec::new();
        sender.send(pipe.take(LONGEST_OUTPUT).read_to_end(&mut bytes).map(|_| bytes)).ok();
    };
    std::thread::Builder::new().spawn(read).ok();
    let bytes = answer.recv_timeout(timeout);
    let status = detached::kill(&mut child);
    Some((bytes.ok()?.ok()?, status.and_then(|status| status.signal())))
}

fn time(seconds: &str) -> Option<Timestamp> {
    seconds.parse::<i64>().ok()?.checked_mul(1_000_000_000).map(Timestamp)
}

fn read_scontrol(text: &str) -> HashMap<String, JobRecord> {
    let record = |block: &str| {
        // The first line ends in the job's own name, which may hold anything.
        let (first, rest) = block.trim_start_matches("JobId=").split_once('\n')?;
        let field = |key: &str| rest.split_ascii_whitespace().find_map(|word| word.strip_prefix(key));
        let record = JobRecord {
            state: field("JobState=")?.to_owned(),
            reason: field("Reason=").unwrap_or_default().to_owned(),
            restarts: field("Restarts=").and_then(|count| count.parse().ok()),
            preempted: field("PreemptTime=").and_then(time),
            has_step_oom: false,
            began: field("StartTime=").and_then(time),
            ended: field("EndTime=").and_then(time),
            errors: rest
                .lines()
                .find_map(|line| line.trim_start().strip_prefix("StdErr="))
                .map(PathBuf::from),
        };
        Some((first.split(' ').next()?.to_owned(), record))
    };
    text.split("\nJobId=").filter_map(record).collect()
}

fn read_sacct(text: &str) -> HashMap<String, JobRecord> {
    let mut records = HashMap::<_, JobRecord>::new();
    for line in text.lines() {
        let [id, state, began, ended] = line.split('|').collect::<Vec<_>>()[..] else { continue };
        // As in `CANCELLED by 1000`.
        let state = state.split(' ').next().unwrap_or_default().to_owned();
        if let Some((job, _)) = id.split_once('.') {
            records.get_mut(job).into_iter().for_each(|job| job.has_step_oom |= state == "OUT_OF_MEMORY");
        } else {
            let record = JobRecord { state, began: time(began), ended: time(ended), ..JobRecord::default() };
            records.insert(id.to_owned(), record);
        }
    }
    records
}

#[cfg(test)]
mod tests {
    use super::*;
    use JobEnding::{Cancelled, Completed, Oom, Preempted, Requeued};

    const BEGAN: Timestamp = Timestamp(1_798_680_647_000_000_000);

    fn ending(records: &HashMap<String, JobRecord>, id: &str, began: Timestamp) -> Option<JobEnding> {
        Some(records[id].answer(&SlurmJob::default(), began, None)?.ending)
    }

    /// The states are as Slurm 22.05 wrote them, except that of a kill by a cgroup.
    #[test]
    fn the_database_tells_of_jobs_that_the_controller_has_forgotten() {
        let records = read_sacct(
            "3|COMPLETED|1798680646|1798680646\n3.batch|COMPLETED|1798680646|1798680646\n\
             6|PREEMPTED|1798680647|1798680651\n6.batch|CANCELLED|1798680647|1798680651\n\
             5|PENDING|Unknown|Unknown\n8|CANCELLED by 0|1798680647|1798680651\n\
             9|FAILED|1798680647|1798680651\n9.0|OUT_OF_MEMORY|1798680647|1798680651\n",
        );
        let endings = ["3", "6", "5", "8", "9"].map(|id| ending(&records, id, BEGAN).unwrap());
        assert_eq!(endings, [Completed, Preempted, Requeued, Cancelled, Oom]);
        for another_day in [-86_400, 86_400] {
            assert_eq!(ending(&records, "3", Timestamp(BEGAN.0 + another_day * 1_000_000_000)), None);
        }
    }

    #[test]
    fn a_preemption_that_the_recorder_saw_outlasts_the_database_s_failed() {
        let text = "JobId=6 JobName=a\n JobState=RUNNING StartTime=1798680647 EndTime=1798681050 \
            PreemptTime=1798680650\n";
        let (job, signalled) = (SlurmJob::default(), Timestamp(BEGAN.0 + 3_000_000_000));
        let inside = read_scontrol(text)["6"].answer(&job, BEGAN, Some(signalled)).unwrap();
        let later = read_sacct("6|FAILED|1798680647|1798680651\n")["6"].answer(&job, BEGAN, None).unwrap();
        for merged in [inside.merged(later), later.merged(inside)] {
            assert!(merged.ending == Preempted && merged.is_over && merged.explains(signalled));
        }
        assert_eq!(ending(&read_scontrol(text), "6", BEGAN), Some(JobEnding::Running));
    }

    #[test]
    fn a_command_that_sigterm_ends_is_run_again() {
        let folder = tempfile::tempdir().unwrap();
        let script = "[ -e $0/ran ] && echo whole && exit; touch $0/ran; echo part; kill $$";
        let arguments = ["-c", script, folder.path().to_str().unwrap()];
        let answer = output("sh", &arguments, Instant::now() + Duration::from_mins(1));
        assert_eq!(answer.as_deref(), Some("whole\n"));
    }

    #[test]
    fn a_job_s_name_cannot_pass_for_its_state() {
        let text = "JobId=6 JobName=a JobState=TIMEOUT\n   JobState=COMPLETED Reason=None\n   StdErr=/a b\n";
        let records = read_scontrol(text);
        assert_eq!(ending(&records, "6", BEGAN), Some(JobEnding::Completed));
        assert_eq!(records["6"].errors, Some("/a b".into()));
    }
}
