//! `status`.

use clap::ArgMatches;

use super::{Command, Exit};
use crate::config::Settings;

pub(super) const COMMAND: Command = Command {
    name: "status",
    about: "Print every device's state once",
    groups: &[],
    arguments: |command| command,
    run,
};

fn run(_: &ArgMatches, _: Settings) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}

/// Prints the table once, for whichever source the settings name.
pub(super) fn print_once(_: &Settings) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
