//! What the commands that read recordings once have in common.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgMatches};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::source::follow;

/// Work that ends sooner shows no progress.
const QUIET: Duration = Duration::from_millis(400);

pub fn argument() -> Arg {
    let paths = Arg::new("PATH").num_args(1..).required(true).value_parser(clap::value_parser!(PathBuf));
    paths.help("JSONL files, sinks, folders of them, exports or bundles; - is standard input")
}

pub fn paths(matches: &ArgMatches) -> Vec<PathBuf> {
    matches.get_many("PATH").into_iter().flatten().cloned().collect()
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
