//! The command line: arguments in, an exit code out. Each command has a file.

mod attach;
mod compare;
mod dashboard;
mod default;
mod diagnose;
mod export;
mod inputs;
mod inspect;
mod manual;
mod outputs;
mod print;
mod probe;
mod program;
mod record;
mod report;
mod run;
mod runs;
mod sources;
mod status;

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches};

pub use self::program::main;
use crate::config::{self, Group, KEYS, LEVEL_KEYS, Setting, Settings};

/// One command of the program.
struct Command {
    name: &'static str,
    about: &'static str,
    /// The shared flags that it takes. With none, it reads no config file either.
    groups: &'static [Group],
    /// Flags of those groups that it refuses with a reason, and leaves out of its help.
    refuses: &'static [&'static str],
    /// Adds its own arguments.
    arguments: fn(clap::Command) -> clap::Command,
    run: fn(&ArgMatches, Settings) -> anyhow::Result<Exit>,
}

/// How a command that did not fail has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done,
    /// A memory risk was found.
    Risk,
    /// A job's own status, passed on.
    Status(u8),
}

/// An error in how the program was called, rather than in what it met.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

impl Command {
    fn definition(&self) -> clap::Command {
        let command =
            (self.arguments)(clap::Command::new(self.name).args_override_self(true)).about(self.about);
        if self.groups.is_empty() {
            return command;
        }
        let config =
            Arg::new("config").long("config").value_name("FILE").value_parser(clap::value_parser!(PathBuf));
        command.arg(config.help("Read this config file in place of the user's own")).args(self.flags())
    }

    fn flags(&self) -> impl Iterator<Item = Arg> {
        fn of_group<T>(keys: &[Setting<T>], group: Group) -> impl Iterator<Item = Arg> {
            keys.iter().filter(move |key| key.group == group).map(|key| {
                let flag =
                    Arg::new(key.name).long(key.name).help(key.help()).help_heading(key.group.heading());
                match key.value {
                    "" => flag.action(ArgAction::SetTrue),
                    value => flag.value_name(value).allow_negative_numbers(true),
                }
            })
        }
        let all =
            self.groups.iter().flat_map(|&group| of_group(LEVEL_KEYS, group).chain(of_group(KEYS, group)));
        all.map(|flag| {
            let is_refused = self.refuses.contains(&flag.get_id().as_str());
            flag.hide(is_refused)
        })
    }

    fn settings(&self, matches: &ArgMatches) -> anyhow::Result<Settings> {
        if self.groups.is_empty() {
            return Ok(Settings::default());
        }
        let flags: Vec<_> = self.flags().collect();
        let given = flags.iter().map(|flag| flag.get_id().as_str()).filter_map(|name| {
            let typed = matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine);
            Some((name, matches.get_raw(name).filter(|_| typed)?.next_back()?.to_string_lossy().into_owned()))
        });
        let (file, given) = (matches.get_one::<PathBuf>("config"), given.collect::<Vec<_>>());
        let mut settings = match config::load(file.map(PathBuf::as_path), &given) {
            // A command that needs next to nothing from the user's file is not stopped by a fault in it.
            Err(fault) if file.is_none() && self.groups == [Group::Files] => {
                config::load(Some(Path::new("/dev/null")), &given)
                    .inspect(|_| print::note(&fault.to_string()))?
            }
            loaded => loaded?,
        };
        settings.ascii |= !print::locale_is_utf8();
        Ok(settings)
    }
}
