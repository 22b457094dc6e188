//! `report`: the summary and findings of a recording, as text, JSON or a page.

use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};

use super::inputs::{self, Progress};
use super::{Command, Exit, print};
use crate::config::{Group, Settings};
use crate::model::{Bytes, EventKind, Finding, Severity, SourceState};
use crate::output::grid::Look;
use crate::output::report::Report;
use crate::session::{Tracked, TrackerSession};
use crate::source::follow::Follow;
use crate::system::atomic;

/// Enough for the page's charts. Every figure is exact whatever this is.
const HISTORY: Bytes = Bytes::mib(16);
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub(super) const COMMAND: Command = Command {
    name: "report",
    about: "Summarise a recording, and say what went wrong in it",
    groups: &[Group::Levels],
    arguments: |command| {
        let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
        let html =
            Arg::new("html").long("html").value_name("FILE").value_parser(clap::value_parser!(PathBuf));
        command
            .arg(inputs::argument())
            .arg(switch("json").help("Print one JSON object in place of the text"))
            .arg(html.help("Also write one self-contained page with charts"))
            .arg(switch("check").help("Exit with 2 if any finding is a warning or critical"))
            .arg(switch("ascii").help("Print ASCII only"))
    },
    run,
};

fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let ascii = settings.ascii || matches.get_flag("ascii");
    let settings = Settings { follow: inputs::paths(matches), ascii, ..settings };
    let page = matches.get_one::<PathBuf>("html").map(PathBuf::as_path);
    let verdict = produce(&settings, matches.get_flag("json"), page)?;
    if matches.get_flag("check") { verdict.exit() } else { Ok(Exit::Done) }
}

/// What `--check` goes by.
struct Verdict {
    risky: bool,
    measured: usize,
    /// How many of the measured series have a level that is a share, and no limit.
    unjudged: usize,
}

impl Verdict {
    fn of(tracked: &Tracked, findings: &[Finding]) -> Self {
        let measured = tracked.store.all().iter().filter_map(|series| Some((series, series.latest?.limit)));
        let unjudged = measured.clone().filter(|(series, limit)| {
            let levels = tracked.thresholds.of(&series.origin);
            levels.warn.resolve(*limit).or(levels.critical.resolve(*limit)).is_none()
        });
        Self {
            risky: findings.iter().any(|finding| finding.severity >= Severity::Warning),
            unjudged: unjudged.count(),
            measured: measured.count(),
        }
    }

    fn exit(&self) -> anyhow::Result<Exit> {
        if self.unjudged > 0 {
            print::note(&format!(
                "no limit is known for {} of {} series, so levels in percent were not checked there; give a size, such as --warn 20GiB",
                self.unjudged, self.measured
            ));
        }
        anyhow::ensure!(
            self.risky || self.measured > 0,
            "nothing could be checked: the recording holds no measured memory"
        );
        Ok(if self.risky { Exit::Risk } else { Exit::Done })
    }
}

/// Prints the text report of `settings.follow`.
pub(super) fn print_once(settings: &Settings) -> anyhow::Result<Exit> {
    produce(settings, false, None).map(|_| Exit::Done)
}

fn produce(settings: &Settings, json: bool, page: Option<&Path>) -> anyhow::Result<Verdict> {
    if let Some(page) = page {
        inputs::protect(&settings.follow, page)?;
        let is_page = page
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
        let holds_something = page.metadata().is_ok_and(|metadata| metadata.len() > 0);
        anyhow::ensure!(
            is_page || !holds_something,
            "{} exists and is not a page; give --html a name that ends in .html",
            page.display()
        );
    }
    let width = print::columns().map_or(100, |columns| columns.clamp(40, 120));
    let look = Look { ascii: settings.ascii, colour: print::has_colour(), width };
    let (printed, html, verdict) = load(settings)?.read(|tracked| {
        let findings = tracked.analyst.retrospect(&tracked.store);
        let report = Report {
            name: inputs::title(&settings.follow),
            store: &tracked.store,
            thresholds: &tracked.thresholds,
            findings: &findings,
            analyst: &tracked.analyst,
            skipped_lines: tracked.skipped_lines,
            skipped: &tracked.skipped,
            warnings: tracked.warnings().into_iter().chain(tracked.analyst.phase_warning()).collect(),
            exit_status: exit_status(tracked),
            zone: jiff::tz::TimeZone::system(),
        };
        (
            if json { report.json(settings.ascii) } else { report.text(look) },
            page.map(|_| report.html()),
            Verdict::of(tracked, &findings),
        )
    });
    if let Some((page, html)) = page.zip(html.transpose()?) {
        let written = atomic::write(page, |out| out.write_all(html.as_bytes()));
        written.map_err(|error| anyhow::Error::msg(atomic::cannot_write(page, &error)))?;
    }
    print::out(&printed)?;
    Ok(verdict)
}

/// Reads the paths into a session that takes nothing from the settings but their levels.
fn load(settings: &Settings) -> anyhow::Result<TrackerSession> {
    let mut quiet = Settings { history: HISTORY, event_capacity: 1, ..Settings::default() };
    quiet.thresholds.levels = settings.thresholds.levels;
    quiet.thresholds.devices.clone_from(&settings.thresholds.devices);
    let (source, end) = Follow::once(settings.follow.clone());
    let session = TrackerSession::new(&quiet, vec![Box::new(source)]);
    session.begin()?;
    let progress = Progress::new();
    while end.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout)
        || !session.wait_until(PROGRESS_EVERY, Tracked::is_settled)
    {
        if let Some((done, total)) = session.read(Tracked::loading) {
            progress.show(done, total);
        }
    }
    if let Some(SourceState::Failed(why)) =
        session.read(|tracked| Some(tracked.sources.values().next()?.state.clone()))
    {
        anyhow::bail!(why);
    }
    session.review();
    Ok(session)
}

/// A failure of any run in the recording counts before a success.
fn exit_status(tracked: &Tracked) -> Option<i64> {
    let stops = tracked.log.notable().iter().filter(|logged| logged.event.kind == EventKind::Stop);
    let statuses = stops.filter_map(|logged| logged.event.metadata.parse().get("exit_status")?.as_i64());
    statuses.max_by_key(|status| *status != 0)
}
