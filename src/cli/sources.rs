//! The flags that choose a source.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches};

use super::{UsageError, print};
use crate::config::Settings;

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
pub(super) fn choose_source(matches: &ArgMatches, settings: &mut Settings) -> Result<(), UsageError> {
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
            return Err(UsageError(format!("{first} and {second} are different sources; give one of them")));
        }
    }
    if settings.demo {
        // Made-up figures must not push real runs out of a sink, or page anyone.
        settings.sink.take_if(|_| !typed("sink"));
        settings.metrics.take_if(|_| !typed("metrics"));
        settings.on_alert.take_if(|_| !typed("on-alert"));
        settings.webhook.take_if(|_| !typed("webhook"));
        settings.on_cleanup.take_if(|_| !typed("on-cleanup"));
    }
    Ok(())
}

/// Only a sampler picks devices. A `device` in the config file is meant for one, and is passed over.
pub(super) fn unused_device(matches: &ArgMatches, settings: &Settings) -> Option<String> {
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
