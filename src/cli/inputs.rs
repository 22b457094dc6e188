//! What the commands that read recordings once have in common.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgMatches};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::job::{Run, Runs};
use crate::source::follow;

/// Work that ends sooner shows no progress.
const QUIET: Duration = Duration::from_millis(400);
/// The random end of a run's id. Anything shorter is more likely a mistyped path.
const SHORTEST_ID: usize = 4;

pub fn argument() -> Arg {
    let paths = Arg::new("PATH").num_args(1..).required(true).value_parser(clap::value_parser!(PathBuf));
    paths.help("Sinks, exports, bundles, logs, snapshots, W&B or TensorBoard files, folders of them, or a run's id; - is standard input")
}

pub fn paths(matches: &ArgMatches, argument: &str) -> Vec<PathBuf> {
    let given = matches.get_many::<PathBuf>(argument).into_iter().flatten();
    let mut paths: Vec<_> =
        given.map(|path| run_named(path).map_or_else(|| path.clone(), |run| run.sink())).collect();
    paths.dedup();
    paths
}

/// The runs that were named by id, if all inputs are such runs and all are in a sink that others
/// may share. Only their sessions are wanted then.
pub fn runs_in_shared_sinks(matches: &ArgMatches, argument: &str) -> Vec<Run> {
    let given = matches.get_many::<PathBuf>(argument).into_iter().flatten();
    let runs = given.map(|path| run_named(path).filter(|run| run.shared_sink.is_some()));
    runs.collect::<Option<_>>().unwrap_or_default()
}

fn run_named(path: &Path) -> Option<Run> {
    let name = path.to_str().filter(|name| name.len() >= SHORTEST_ID && !path.exists())?;
    Runs::of_user().ok()?.find(Some(name)).ok()
}

/// What a report calls its inputs. A run's folder, or the sink in it, goes by the job's command.
pub fn title(paths: &[PathBuf], runs: &[Run]) -> String {
    let run = match (paths, runs) {
        (_, [run]) => Some(run.clone()),
        ([path], _) => path.ancestors().take(2).find_map(|folder| Run::open(folder).ok()),
        _ => None,
    };
    run.map_or_else(|| follow::name_of(paths), |run| format!("{} (run {})", run.command, run.id))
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
