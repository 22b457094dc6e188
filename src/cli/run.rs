//! `run`.

use clap::ArgMatches;

use super::{Command, Exit};
use crate::config::Settings;

pub(super) const COMMAND: Command = Command {
    name: "run",
    about: "Start a job under the probe and the recorder",
    groups: &[],
    arguments: |command| command,
    run,
};

fn run(_: &ArgMatches, _: Settings) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}

/// The source that shows this user's live runs in a plain dashboard.
pub(super) fn live_runs(_: &Settings) -> Option<Box<dyn crate::source::Source>> {
    None
}

/// With `--pid`: writes an OOM bundle if that process is OOM-killed, for as long as the session lives.
pub(super) fn guard_pid(_: &std::sync::Arc<crate::session::TrackerSession>, _: &Settings) {}
