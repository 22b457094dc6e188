//! `report`.

use clap::ArgMatches;

use super::{Command, Exit};
use crate::config::Settings;

pub(super) const COMMAND: Command = Command {
    name: "report",
    about: "Summarise a recording",
    groups: &[],
    arguments: |command| command,
    run,
};

fn run(_: &ArgMatches, _: Settings) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}

/// Prints the text report of `settings.follow`.
pub(super) fn print_once(_: &Settings) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
