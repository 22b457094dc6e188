//! Adding what is known of jobs to a source of this machine.

use super::client::RunView;
use super::endings::WithEndings;
use super::folder::Runs;
use super::record::AttachedSource;
use crate::config::Settings;
use crate::source::Source;

/// A driver sees no OOM and no fragmentation. This adds what does: the kernel's counts for `--pid`, or else
/// this machine's live runs. Recordings get Slurm's word on their jobs.
pub fn with_jobs(source: Box<dyn Source>, settings: &Settings) -> Vec<Box<dyn Source>> {
    if !settings.follow.is_empty() && settings.ssh.is_none() {
        return vec![WithEndings::around(source)];
    }
    let runs = source.is_local().then(Runs::of_user).and_then(Result::ok);
    let view = if settings.pid.is_some() { RunView::own_inspections } else { RunView::live };
    let runs = runs.map(|runs| Box::new(view(runs)) as Box<dyn Source>);
    [AttachedSource::around(source, settings)].into_iter().chain(runs).collect()
}
