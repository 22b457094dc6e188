//! `record`: the tracker session with no screen.

mod ending;
mod printer;

use std::sync::Arc;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};

use self::ending::Ending;
pub(super) use self::ending::Waiter;
use self::printer::AlertPrinter;
use super::{Command, Exit, print, sources};
use crate::config::{Group, Settings};
use crate::job::AttachedSource;
use crate::model::{SourceState, parse_duration};
use crate::output::metrics::{self, SeriesMetrics};
use crate::output::stream::StdoutRecording;
use crate::session::{Tracked, TrackerSession};

/// How long a signal waits for a slow disk or reader.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long any other ending does, unless a signal cuts it short.
const LONG_TIMEOUT: Duration = Duration::from_hours(24);

pub(super) const COMMAND: Command = Command {
    name: "record",
    about: "Track without a screen: to a sink, standard output, Prometheus or hooks",
    groups: &[
        Group::Devices,
        Group::Ssh,
        Group::Prometheus,
        Group::Levels,
        Group::Actions,
        Group::Recording,
        Group::Serving,
        Group::Identity,
        Group::Files,
    ],
    refuses: &[],
    arguments: |command| {
        let switch = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
        let duration = Arg::new("duration").long("duration").value_name("T").value_parser(parse_duration);
        sources::source_arguments(command)
            .arg(switch("stdout").help("Write each record to standard output, as a line of JSON"))
            .arg(switch("relay").requires("stdout").hide(true))
            .arg(
                duration
                    .allow_negative_numbers(true)
                    .help("Stop after this long [default: when interrupted]"),
            )
    },
    run,
};

fn run(matches: &ArgMatches, mut settings: Settings) -> anyhow::Result<Exit> {
    sources::choose_source(matches, &mut settings)?;
    if matches.get_flag("relay") {
        return relay(&Settings { ssh: None, prometheus: None, ..settings });
    }
    sources::note_unused_device(matches, &settings);
    let source = crate::source::choose(&settings).map_err(anyhow::Error::msg)?;
    let session = Arc::new(TrackerSession::new(&settings, vec![AttachedSource::around(source, &settings)]));
    let mut waiter = Waiter::new(&session)?;
    let _server = serve_metrics(&session, &settings)?;
    if matches.get_flag("stdout") {
        session.record_to(Box::new(StdoutRecording::new(waiter.on_closed_pipe())));
    } else if settings.sink.is_none() && settings.metrics.is_none() {
        print::note(
            "only watching for alerts; to keep the samples, add --sink DIR, --stdout or --metrics PORT",
        );
    }
    session.begin()?;

    let mut printer = AlertPrinter::new(&settings);
    let ending = waiter.until(matches.get_one("duration").copied(), || {
        printer.print_new(&session);
        session.read(Tracked::has_ended)
    });
    if ending == Ending::TimeUp {
        // However short the time, a recording holds its first figures.
        session.wait_until(SHORT_TIMEOUT, |tracked| tracked.is_settled() || tracked.store.events() > 0);
    }
    session.review();
    let closing = Arc::clone(&session);
    waiter.finish(move || closing.close(if ending == Ending::Signal { SHORT_TIMEOUT } else { LONG_TIMEOUT }));
    printer.print_new(&session);
    session.read(outcome)
}

/// What `--ssh` runs on each host: the sources that a dashboard there would show.
fn relay(settings: &Settings) -> anyhow::Result<Exit> {
    let sources =
        crate::job::with_jobs(crate::source::choose(settings).map_err(anyhow::Error::msg)?, settings);
    crate::source::ssh::relay::run(crate::source::local_session(settings), sources);
    Ok(Exit::Done)
}

pub(super) fn serve_metrics(
    session: &Arc<TrackerSession>,
    settings: &Settings,
) -> anyhow::Result<Option<impl Sized>> {
    let Some(address) = settings.metrics else { return Ok(None) };
    let session = Arc::clone(session);
    let figures = |tracked: &Tracked| {
        SeriesMetrics::of(&tracked.store, |id| {
            (tracked.analysis.outlook(id), tracked.analysis.alert_state(id))
        })
    };
    let server = metrics::serve(address, move || session.read(figures)).map_err(anyhow::Error::msg)?;
    print::note(&format!("serving http://{}/metrics", server.address));
    Ok(Some(server))
}

/// The causes have been told by now, as warnings.
fn outcome(tracked: &Tracked) -> anyhow::Result<Exit> {
    let failed = tracked.sources.values().any(|source| matches!(source.state, SourceState::Failed(_)));
    anyhow::ensure!(!tracked.sink.failed, "the recording is incomplete");
    anyhow::ensure!(!failed || tracked.store.events() > 0, "nothing was recorded");
    Ok(Exit::Done)
}
