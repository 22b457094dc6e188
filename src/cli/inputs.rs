//! What the commands that read recordings once have in common.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgMatches};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::job::{JOB_PREFIX, Run, Runs, SlurmRuns};
use crate::model::RunSummary;
use crate::model::text::count;
use crate::source::follow;

/// Work that ends sooner shows no progress.
const QUIET: Duration = Duration::from_millis(400);
/// The random end of a run's id. Anything shorter is more likely a mistyped path.
const SHORTEST_ID: usize = 4;

pub fn argument() -> Arg {
    let paths = Arg::new("PATH").num_args(1..).required(true).value_parser(clap::value_parser!(PathBuf));
    paths.help("Sinks, exports, bundles, logs, snapshots, W&B or TensorBoard files, folders of them, a run's id, or job:ID for a Slurm job; - is standard input")
}

/// What the words on a command line stand for.
#[derive(Default)]
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    /// The runs whose sinks those are, if every word names runs. Only their sessions are wanted then.
    pub runs: Vec<Run>,
    /// Every run of the Slurm jobs that were named, whether its sink is read or not.
    pub listed: Vec<RunSummary>,
    /// Says which jobs are only listed.
    pub left_out: Option<String>,
    job_title: Option<String>,
}

/// How much of a Slurm array is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    WorstJobs,
    Everything,
}

impl Inputs {
    pub fn of_paths(paths: Vec<PathBuf>) -> Self {
        Self { paths, ..Self::default() }
    }

    pub fn of_run(run: Run) -> Self {
        Self { paths: vec![run.sink()], runs: vec![run], ..Self::default() }
    }

    pub fn named(matches: &ArgMatches, argument: &str, extent: Extent) -> anyhow::Result<Self> {
        let given: Vec<_> = matches.get_many::<PathBuf>(argument).into_iter().flatten().collect();
        let (mut inputs, mut has_other_paths) = (Self::default(), false);
        for path in &given {
            if let Some(job) = job_named(path)? {
                inputs.add_job(&job, extent);
            } else if let Some(run) = run_named(path) {
                inputs.add_run(run);
            } else {
                inputs.paths.push(path.into());
                has_other_paths = true;
            }
        }
        inputs.paths.dedup();
        inputs.job_title.take_if(|_| given.len() > 1);
        if has_other_paths {
            inputs.runs.clear();
        }
        Ok(inputs)
    }

    pub fn add_job(&mut self, job: &SlurmRuns, extent: Extent) {
        let (worst, all) = (job.worst_jobs(), job.job_count());
        let is_whole = extent == Extent::Everything || worst.len() == all;
        let runs = if is_whole { job.runs.clone() } else { job.runs_of(&worst) };
        for run in runs {
            self.add_run(run);
        }
        self.listed.extend(job.summaries());
        self.job_title = job.runs.last().map(|run| match all {
            1 => format!("{} (job {})", run.command, job.name),
            _ => format!("array {}", job.name),
        });
        if !is_whole {
            self.left_out = Some(format!(
                "Only this table covers all {}. The rest is about the {} most at risk; for another, give {JOB_PREFIX}{}_N.",
                count(all as u64, "job"),
                worst.len(),
                job.name
            ));
        }
    }

    fn add_run(&mut self, run: Run) {
        self.paths.push(run.sink());
        self.runs.push(run);
    }

    /// What a report calls them. A run's folder, or the sink in it, goes by the job's command.
    pub fn title(&self) -> String {
        let run = match (&self.paths[..], &self.runs[..]) {
            (_, [run]) => Some(run.clone()),
            ([path], _) => path.ancestors().take(2).find_map(|folder| Run::open(folder).ok()),
            _ => None,
        };
        let of_run = run.map(|run| format!("{} (run {})", run.command, run.id));
        self.job_title.clone().or(of_run).unwrap_or_else(|| follow::name_of(&self.paths))
    }
}

/// A path that exists is never taken for a job.
pub fn job_named(path: &Path) -> anyhow::Result<Option<SlurmRuns>> {
    let word = path.to_str().filter(|_| !path.exists()).zip(Runs::of_user().ok());
    Ok(word.and_then(|(word, runs)| SlurmRuns::named(&runs, word)).transpose()?)
}

fn run_named(path: &Path) -> Option<Run> {
    let name = path.to_str().filter(|name| name.len() >= SHORTEST_ID && !path.exists())?;
    Runs::of_user().ok()?.find(Some(name)).ok()
}

/// A bar on standard error, if that is a terminal. It goes when this is dropped.
pub struct ReadProgress(ProgressBar);

impl ReadProgress {
    pub fn new() -> Self {
        Self(ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, done: u64, total: Option<u64>) {
        if self.0.elapsed() < QUIET {
            return;
        }
        let known = total.filter(|total| *total > done);
        let layout = known.map_or("reading {bytes}", |_| "reading [{bar:30}] {bytes} of {total_bytes}");
        if let Ok(style) = ProgressStyle::with_template(layout) {
            self.0.set_style(style.progress_chars("=> "));
        }
        self.0.update(|state| {
            state.set_len(known.unwrap_or(done));
            state.set_pos(done);
        });
    }
}
