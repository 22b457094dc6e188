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
    paths.help("JSONL files, sinks, folders of them, exports, bundles, or a run's id; - is standard input")
}

pub fn paths(matches: &ArgMatches) -> Vec<PathBuf> {
    let sink_of_run = |path: &Path| {
        let name = path.to_str().filter(|name| name.len() >= SHORTEST_ID && !path.exists())?;
        Some(Runs::of_user().ok()?.find(Some(name)).ok()?.sink())
    };
    let given = matches.get_many::<PathBuf>("PATH").into_iter().flatten();
    given.map(|path| sink_of_run(path).unwrap_or_else(|| path.clone())).collect()
}

/// What a report calls its inputs. A run's folder, or the sink in it, goes by the job's command.
pub fn title(paths: &[PathBuf]) -> String {
    let run = match paths {
        [path] => path.ancestors().take(2).find_map(|folder| Run::open(folder).ok()),
        _ => None,
    };
    run.map_or_else(|| follow::name_of(paths), |run| format!("{} (run {})", run.command, run.id))
}

/// Refuses an output that would take the place of an input, or of something that is no file.
pub fn protect(paths: &[PathBuf], output: &Path) -> anyhow::Result<()> {
    let name = output.display();
    anyhow::ensure!(
        !follow::is_input(paths, output),
        "{name} is among the inputs, which are never replaced; choose another name"
    );
    anyhow::ensure!(
        output.is_file() || !output.exists(),
        "{name} exists and is not a regular file; choose another name"
    );
    Ok(())
}

/// A bar on standard error, if that is a terminal. It goes when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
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
