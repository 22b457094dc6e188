//! `status`.

use std::time::{Duration, Instant};

use clap::{Arg, ArgAction, ArgMatches};

use super::{Command, Exit, print, sources};
use crate::config::{Group, Settings};
use crate::model::{SourceState, parse_duration};
use crate::output::grid::Look;
use crate::output::status::Status;
use crate::session::{Tracked, TrackerSession};
use crate::source::Source;

/// The sampler reports a hung driver after 2 s, so this is only a backstop.
const LOCAL_TIMEOUT: Duration = Duration::from_millis(2700);
const REMOTE_TIMEOUT: Duration = Duration::from_secs(20);
/// The width of a table that goes to a file or a pipe.
const PAGE: usize = 160;

pub(super) const COMMAND: Command = Command {
    name: "status",
    about: "Print every device's state once",
    groups: &[
        Group::Devices,
        Group::Ssh,
        Group::Prometheus,
        Group::Levels,
        Group::Screen,
        Group::Identity,
        Group::Files,
    ],
    refuses: &[],
    arguments: |command| {
        let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
        let watch = Arg::new("watch").long("watch").value_name("T").allow_negative_numbers(true);
        let period = |text: &str| {
            let period = parse_duration(text)?;
            anyhow::ensure!(period >= Duration::from_millis(10), "the shortest is 10ms");
            Ok(period)
        };
        sources::source_arguments(command)
            .arg(json.help("Print one JSON object; with --watch, one on each line"))
            .arg(watch.value_parser(period).help("Repeat at this interval, as lines for a log"))
    },
    run,
};

fn run(matches: &ArgMatches, mut settings: Settings) -> anyhow::Result<Exit> {
    sources::choose_source(matches, &mut settings)?;
    sources::note_unused_device(matches, &settings);
    let json = matches.get_flag("json");
    match matches.get_one::<Duration>("watch") {
        Some(&period) => {
            watch(&Settings { interval: settings.interval.min(period), ..settings }, period, json)
        }
        None if json => {
            print::out(&status_of(&observe(&settings, |source| vec![source])?).json()).map(|_| Exit::Done)
        }
        None => print_once(&settings),
    }
}

/// Prints the table once, for whichever source the settings name.
pub(super) fn print_once(settings: &Settings) -> anyhow::Result<Exit> {
    print::out(&status_of(&observe(settings, |source| vec![source])?).table(look(settings)))
        .map(|_| Exit::Done)
}

/// Starts a session that only looks: it has no sink, hook or watchdog, whatever the config file
/// says. It returns once there are figures. `widen` may add to the settings' own source.
pub(super) fn observe(
    settings: &Settings,
    widen: impl FnOnce(Box<dyn Source>) -> Vec<Box<dyn Source>>,
) -> anyhow::Result<TrackerSession> {
    let mut settings = Settings {
        sink: None,
        metrics: None,
        on_alert: None,
        webhook: None,
        on_cleanup: None,
        ..settings.clone()
    };
    settings.thresholds.auto_cleanup = false;
    let source = crate::source::choose(&settings).map_err(anyhow::Error::msg)?;
    let is_local = source.is_local();
    let session = TrackerSession::new(&settings, widen(source));
    session.begin()?;
    let timeout = if is_local { LOCAL_TIMEOUT } else { REMOTE_TIMEOUT };
    // A file is read to its end however long that takes.
    while !session.wait_until(timeout, Tracked::is_settled)
        && !is_local
        && session.read(Tracked::loading).is_some()
    {}
    if settings.follow.iter().any(|path| path.as_os_str() == "-") {
        // The other end of a pipe may be slow to begin.
        session.wait_until(timeout, |tracked| tracked.has_ended() || !tracked.fullest_first().is_empty());
    }
    match session.read(|tracked| why_nothing(tracked, is_local)) {
        Some(why) => anyhow::bail!(why),
        None => Ok(session),
    }
}

/// One remote host may fail among many; this machine's sampler fails only as a whole.
fn why_nothing(tracked: &Tracked, is_local: bool) -> Option<String> {
    let mut states = tracked.sources.values().map(|source| &source.state);
    if let Some(SourceState::Failed(why)) =
        states.clone().find(|state| is_local && matches!(state, SourceState::Failed(_)))
    {
        return Some(why.clone());
    }
    if !tracked.fullest_first().is_empty() || is_local && !tracked.is_settled() {
        return None;
    }
    let awaited = states.find_map(|state| match state {
        SourceState::Waiting(what) => Some(what.clone()),
        _ => None,
    });
    let reasons: Vec<_> = ["there are no figures to show".to_owned()]
        .into_iter()
        .chain(awaited)
        .chain(tracked.warnings())
        .collect();
    Some(reasons.join("\n  "))
}

fn status_of(session: &TrackerSession) -> Status {
    session.review();
    session.read(Tracked::status)
}

fn watch(settings: &Settings, period: Duration, json: bool) -> anyhow::Result<Exit> {
    let session = observe(settings, |source| vec![source])?;
    // A little after each tick, so that a line does not race the sample that it should show.
    let (mut due, mut previous) = (Instant::now() + settings.interval / 4, None);
    loop {
        let (has_ended, status) = (session.read(Tracked::has_ended), status_of(&session));
        let text = if json { status.json() } else { status.log_lines(previous.as_ref(), look(settings)) };
        if !print::out(&text)? || has_ended {
            return Ok(Exit::Done);
        }
        (due, previous) = ((due + period).max(Instant::now()), Some(status));
        session.wait_until(due.saturating_duration_since(Instant::now()), Tracked::has_ended);
    }
}

fn look(settings: &Settings) -> Look {
    Look { ascii: settings.ascii, colour: print::has_colour(), width: print::columns().unwrap_or(PAGE) }
}
