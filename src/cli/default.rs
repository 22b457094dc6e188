//! The program without a command: the dashboard or, with no terminal, one table or report.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Arg, ArgMatches};

use super::dashboard::{has_terminal, show};
use super::inputs::job_named;
use super::sources::{choose_source, note_unused_device, source_arguments, unused_device};
use super::{Command, Exit, UsageError};
use crate::config::{Group, Settings};
use crate::job::JOB_PREFIX;
use crate::model::text::did_you_mean;
use crate::session::TrackerSession;

pub(super) const COMMAND: Command = Command {
    name: "stormlog-tui",
    about: "A dashboard for the memory of ML training jobs: how full it is, where it is heading, why it died and what to do",
    groups: &[
        Group::Devices,
        Group::Ssh,
        Group::Prometheus,
        Group::Levels,
        Group::Actions,
        Group::Recording,
        Group::Screen,
        Group::Identity,
        Group::Files,
    ],
    refuses: &[],
    arguments: |command| {
        let paths = Arg::new("PATH").num_args(1..).value_parser(clap::value_parser!(PathBuf));
        source_arguments(command.arg(paths.help("Recordings to open and follow, as with --follow")))
    },
    run,
};

fn run(matches: &ArgMatches, mut settings: Settings) -> anyhow::Result<Exit> {
    settings.follow = matches.get_many::<PathBuf>("PATH").into_iter().flatten().cloned().collect();
    choose_source(matches, &mut settings)?;
    if let [word] = &settings.follow[..]
        && is_a_job(word)
        && let Some(job) = job_named(word)?
    {
        return super::attach::show_job(job, &settings);
    }
    // A copy of what is only being looked at would push the user's own runs out of their sink.
    settings.sink.take_if(|_| !settings.follow.is_empty() && !matches.contains_id("sink"));
    let follows_files = !settings.follow.is_empty() && settings.ssh.is_none();
    if !has_terminal() {
        note_unused_device(matches, &settings);
        return if follows_files {
            super::report::print_once(&settings)
        } else {
            super::status::print_once(&settings)
        };
    }
    let source = crate::source::choose(&settings)?;
    let session = Arc::new(TrackerSession::new(&settings, crate::job::with_jobs(source, &settings)));
    session.warn("unused --device", unused_device(matches, &settings));
    show(&session, &settings)?;
    Ok(Exit::Done)
}

/// A path that does not exist is more likely a mistyped command than a recording to wait for.
pub(super) fn check_paths(matches: &ArgMatches, commands: &[Command]) -> Result<(), UsageError> {
    let mut paths = matches.get_many::<PathBuf>("PATH").into_iter().flatten();
    let missing = paths.find(|path| {
        *path != Path::new("-") && !path.exists() && !is_a_job(path) && !matches.contains_id("ssh")
    });
    missing.map_or(Ok(()), |path| Err(not_a_path(path, commands)))
}

fn is_a_job(word: &Path) -> bool {
    word.to_string_lossy().starts_with(JOB_PREFIX)
}

fn not_a_path(path: &Path, commands: &[Command]) -> UsageError {
    let word = path.to_string_lossy();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let entries =
        std::fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten().flatten().take(10_000);
    let neighbours: Vec<_> =
        entries.map(|entry| path.with_file_name(entry.file_name()).to_string_lossy().into_owned()).collect();
    let commands = commands.iter().map(|command| command.name);
    let hint = match did_you_mean(&word, commands.chain(neighbours.iter().map(String::as_str))) {
        Some(near) if near == word => format!("to use the command, put it first: `stormlog-tui {near} ...`"),
        Some(near) => format!("did you mean `{near}`? To wait for the path, use `--follow {word}`"),
        None => format!("did you mean `--follow {word}`, which waits for it?"),
    };
    UsageError(format!("`{word}` is neither a command nor a path that exists\n  {hint}"))
}
