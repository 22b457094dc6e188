//! `probe`.

use clap::ArgMatches;

use super::{Command, Exit};
use crate::config::Settings;

pub(super) const COMMAND: Command = Command {
    name: "probe",
    about: "Print the Python probe",
    groups: &[],
    arguments: |command| command,
    run,
};

fn run(_: &ArgMatches, _: Settings) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
