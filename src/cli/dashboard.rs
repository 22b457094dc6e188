//! The program without a command: the dashboard.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches};

use super::{COMMANDS, Command, Exit, Usage, print};
use crate::config::{Group, Settings};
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
    ],
    arguments: |command| {
        let paths = Arg::new("PATH").num_args(1..).value_parser(clap::value_parser!(PathBuf));
        source_arguments(command.arg(paths.help("Recordings to open and follow, as with --follow")))
    },
    run,
};

/// Adds `--follow` and `--demo`.
pub(super) fn source_arguments(command: clap::Command) -> clap::Command {
    let follow = Arg::new("follow")
        .short('f')
        .long("follow")
        .value_name("PATH")
        .num_args(1..)
        .action(ArgAction::Append);
    let follow = follow.value_parser(clap::value_parser!(PathBuf));
    let demo = Arg::new("demo").long("demo").action(ArgAction::SetTrue);
    command
        .arg(follow.help("Load files, sinks or folders of them, then tail them; - is standard input"))
        .arg(demo.help("Show a simulated job that leaks and dies"))
}

/// Takes what [`source_arguments`] added. A source that is typed beats one in the config file.
pub(super) fn choose_source(matches: &ArgMatches, settings: &mut Settings) -> Result<(), Usage> {
    settings.follow.extend(matches.get_many::<PathBuf>("follow").into_iter().flatten().cloned());
    settings.demo = matches.get_flag("demo");
    let typed = |name: &str| matches.try_contains_id(name).unwrap_or(false);
    let sources = [
        ("--demo", settings.demo),
        ("--follow", !settings.follow.is_empty() && !typed("ssh")),
        ("--ssh", typed("ssh")),
        ("--prometheus", typed("prometheus")),
        ("--pid", typed("pid")),
    ];
    match sources.iter().filter(|(_, typed)| *typed).map(|(flag, _)| *flag).collect::<Vec<_>>()[..] {
        [] => {}
        [chosen] => {
            settings.ssh = settings.ssh.take().filter(|_| chosen == "--ssh");
            settings.prometheus = settings.prometheus.take().filter(|_| chosen == "--prometheus");
        }
        [first, second, ..] => {
            return Err(Usage(format!("{first} and {second} are different sources; give one of them")));
        }
    }
    Ok(())
}

/// Only a sampler picks devices. A `device` in the config file is meant for one, and is passed over.
fn unused_device(matches: &ArgMatches, settings: &Settings) -> Option<String> {
    let source = match settings {
        Settings { demo: true, .. } => "--demo",
        Settings { follow, .. } if !follow.is_empty() => "--follow",
        Settings { prometheus: Some(_), ssh: None, .. } => "--prometheus",
        _ => return None,
    };
    matches
        .contains_id("device")
        .then(|| format!("--device is ignored with {source}: every device is included"))
}

pub(super) fn note_unused_device(matches: &ArgMatches, settings: &Settings) {
    unused_device(matches, settings).inspect(|text| print::note(text));
}

/// Whether there is a screen to draw on.
pub(super) fn has_terminal() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Starts the session and shows it until the user quits or the terminal goes away.
pub(super) fn show(session: &Arc<TrackerSession>, settings: &Settings) -> anyhow::Result<()> {
    session.begin()?;
    crate::terminal::run(session, settings)
        .inspect(|()| session.hook_losses().iter().for_each(|loss| super::print::note(loss)))
        .context("the dashboard failed (`status` and `report` need no screen)")
}

fn run(matches: &ArgMatches, mut settings: Settings) -> anyhow::Result<Exit> {
    settings.follow = matches.get_many::<PathBuf>("PATH").into_iter().flatten().cloned().collect();
    if let Some(missing) = settings
        .follow
        .iter()
        .find(|path| *path != Path::new("-") && !path.exists() && !matches.contains_id("ssh"))
    {
        return Err(not_a_path(missing).into());
    }
    choose_source(matches, &mut settings)?;
    let follows_files = !settings.follow.is_empty() && settings.ssh.is_none();
    if !has_terminal() {
        note_unused_device(matches, &settings);
        return if follows_files {
            super::report::print_once(&settings)
        } else {
            super::status::print_once(&settings)
        };
    }
    let source = crate::source::choose(&settings).map_err(anyhow::Error::msg)?;
    let session = Arc::new(TrackerSession::new(&settings, super::run::with_jobs(source, &settings)));
    session.warn("unused --device", unused_device(matches, &settings));
    show(&session, &settings)?;
    Ok(Exit::Done)
}

fn not_a_path(path: &Path) -> Usage {
    let word = path.to_string_lossy();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let entries =
        std::fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten().flatten().take(10_000);
    let neighbours: Vec<_> =
        entries.map(|entry| path.with_file_name(entry.file_name()).to_string_lossy().into_owned()).collect();
    let commands = COMMANDS.iter().map(|command| command.name);
    let hint = match did_you_mean(&word, commands.chain(neighbours.iter().map(String::as_str))) {
        Some(near) if near == word => format!("to use the command, put it first: `stormlog-tui {near} ...`"),
        Some(near) => format!("did you mean `{near}`? To wait for the path, use `--follow {word}`"),
        None => format!("did you mean `--follow {word}`, which waits for it?"),
    };
    Usage(format!("`{word}` is neither a command nor a path that exists\n  {hint}"))
}
