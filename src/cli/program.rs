//! The list of commands, and the way from the arguments to an exit code.

use std::process::ExitCode;

use clap::{Arg, ArgMatches};
use clap_complete::Shell;

use super::{
    Command, Exit, UsageError, attach, compare, default, diagnose, export, inspect, manual, print, probe,
    record, report, run, runs, status,
};
use crate::config::ConfigError;

const COMMANDS: &[Command] = &[
    run::COMMAND,
    inspect::COMMAND,
    runs::COMMAND,
    attach::COMMAND,
    status::COMMAND,
    record::COMMAND,
    report::COMMAND,
    compare::COMMAND,
    export::COMMAND,
    diagnose::COMMAND,
    probe::COMMAND,
    COMPLETIONS,
    MAN,
];

const COMPLETIONS: Command = Command {
    name: "completions",
    about: "Print completions for a shell",
    groups: &[],
    refuses: &[],
    arguments: |command| {
        command.arg(Arg::new("SHELL").required(true).value_parser(clap::value_parser!(Shell)))
    },
    run: |matches, _| manual::completions(matches, definition()),
};

const MAN: Command = Command {
    name: "man",
    about: "Print the manual page",
    groups: &[],
    refuses: &[],
    arguments: |command| command,
    run: |_, _| manual::man(&definition(), COMMANDS),
};

/// Not clap's 2, which here means a risk.
const WRONG_USAGE: u8 = 64;

/// Runs the program with this process's arguments.
#[must_use]
pub fn main() -> ExitCode {
    crate::job::inherited::adjust();
    crate::job::orphans::collect_during(run_command)
}

fn run_command() -> ExitCode {
    let matches = match definition().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => {
            error.print().ok();
            return ExitCode::from(if error.use_stderr() { WRONG_USAGE } else { 0 });
        }
    };
    ExitCode::from(match dispatch(&matches) {
        Ok(Exit::Done) => 0,
        Ok(Exit::Risk) => 2,
        Ok(Exit::Status(status)) => status,
        Err(error) => {
            print::note(&format!("{error:#}"));
            if error.is::<UsageError>() || matches!(error.downcast_ref(), Some(ConfigError::Flag { .. })) {
                WRONG_USAGE
            } else {
                1
            }
        }
    })
}

fn dispatch(matches: &ArgMatches) -> anyhow::Result<Exit> {
    for command in COMMANDS {
        if let Some(matches) = matches.subcommand_matches(command.name) {
            return (command.run)(matches, command.settings(matches)?);
        }
    }
    let settings = default::COMMAND.settings(matches)?;
    default::check_paths(matches, COMMANDS)?;
    (default::COMMAND.run)(matches, settings)
}

fn definition() -> clap::Command {
    default::COMMAND
        .definition()
        .version(env!("CARGO_PKG_VERSION"))
        .max_term_width(110)
        .args_conflicts_with_subcommands(true)
        .subcommands(COMMANDS.iter().map(Command::definition))
}
