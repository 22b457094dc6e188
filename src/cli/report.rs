//! `report`: the summary and findings of a recording, as text, JSON or a page.

use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};

use super::inputs::{self, ReadProgress};
use super::{Command, Exit, print};
use crate::config::{Group, Settings};
use crate::job::{OnlyRuns, Run};
use crate::model::{Bytes, SourceState, Verdict};
use crate::output::authorship::is_report_page;
use crate::output::grid::Look;
use crate::output::report::Report;
use crate::session::{Tracked, TrackerSession};
use crate::source::follow::Follow;
use crate::store::Series;
use crate::system::owned;

/// Enough for the page's charts. Every figure is exact whatever this is.
const HISTORY: Bytes = Bytes::mib(16);
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub(super) const COMMAND: Command = Command {
    name: "report",
    about: "Summarise a recording, and say what went wrong in it",
    groups: &[Group::Levels, Group::Files],
    arguments: |command| {
        let check = "Exit with 2 on a memory risk: a finding that is a warning or critical";
        with_output_flags(command.arg(inputs::argument()), check)
    },
    run,
};

/// `check` is the help of `--check`.
pub(super) fn with_output_flags(command: clap::Command, check: &'static str) -> clap::Command {
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let html = Arg::new("html").long("html").value_name("FILE").value_parser(clap::value_parser!(PathBuf));
    command
        .arg(switch("json").help("Print one JSON object in place of the text"))
        .arg(html.help("Also write one self-contained page with charts"))
        .arg(switch("check").help(check))
        .arg(switch("ascii").help("Print ASCII only"))
}

fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let ascii = settings.ascii || matches.get_flag("ascii");
    let settings = Settings { follow: inputs::paths(matches, "PATH"), ascii, ..settings };
    let page = matches.get_one::<PathBuf>("html").map(PathBuf::as_path);
    let check =
        produce(&settings, &inputs::runs_in_shared_sinks(matches, "PATH"), matches.get_flag("json"), page)?;
    if matches.get_flag("check") { check.exit() } else { Ok(Exit::Done) }
}

/// What `--check` goes by.
struct Check {
    verdict: Verdict,
    measured: usize,
    /// How many of the measured series have a level that is a share, and no limit.
    unjudged: usize,
    /// Whether a log has told how the job ended.
    has_log: bool,
}

impl Check {
    fn of(tracked: &Tracked, verdict: Verdict) -> Self {
        let measured = tracked.store.all().iter().filter_map(|series| Some((series, series.latest?.limit)));
        let unjudged = measured.clone().filter(|(series, limit)| {
            let levels = tracked.thresholds.of(&series.origin);
            levels.warn.resolve(*limit).or(levels.critical.resolve(*limit)).is_none()
        });
        let has_log = tracked.store.all().iter().any(Series::is_only_a_failure);
        Self { verdict, unjudged: unjudged.count(), measured: measured.count(), has_log }
    }

    fn exit(&self) -> anyhow::Result<Exit> {
        if self.unjudged > 0 {
            print::note(&format!(
                "no limit is known for {} of {} series, so levels in percent were not checked there; give a size, such as --warn 20GiB",
                self.unjudged, self.measured
            ));
        }
        let is_risk = self.verdict == Verdict::Risk;
        anyhow::ensure!(
            is_risk || self.measured > 0 || self.has_log,
            "nothing could be checked: the recording holds no measured memory"
        );
        Ok(if is_risk { Exit::Risk } else { Exit::Done })
    }
}

/// Prints the text report of `settings.follow`.
pub(super) fn print_once(settings: &Settings) -> anyhow::Result<Exit> {
    produce(settings, &[], false, None).map(|_| Exit::Done)
}

fn produce(settings: &Settings, runs: &[Run], json: bool, page: Option<&Path>) -> anyhow::Result<Check> {
    if let Some(page) = page {
        super::outputs::protect(&settings.follow, page, "report", is_report_page)?;
    }
    let (printed, html, check) = with_report(settings, runs, |report, tracked| {
        (
            if json { report.json(settings.ascii) } else { report.text(look(settings)) },
            page.map(|_| report.html()),
            Check::of(tracked, report.assessment.verdict()),
        )
    })?;
    write_page(page.zip(html.transpose()?))?;
    print::out(&printed)?;
    Ok(check)
}

pub(super) fn look(settings: &Settings) -> Look {
    let width = print::columns().map_or(100, |columns| columns.clamp(40, 120));
    Look { ascii: settings.ascii, colour: print::has_colour(), width }
}

pub(super) fn write_page(page: Option<(&Path, String)>) -> anyhow::Result<()> {
    let Some((page, html)) = page else { return Ok(()) };
    let written = owned::replace(page, is_report_page, |out| out.write_all(html.as_bytes()));
    written.map_err(|error| anyhow::Error::msg(owned::cannot_write(page, &error)))
}

/// Reads `settings.follow`, and gives its report to `take`.
pub(super) fn with_report<T>(
    settings: &Settings,
    runs: &[Run],
    take: impl FnOnce(&Report, &Tracked) -> T,
) -> anyhow::Result<T> {
    Ok(load(settings, runs)?.read(|tracked| {
        let findings = tracked.analysis.every_finding(&tracked.store);
        let assessment = tracked.assess(&findings, |_| true);
        let report = Report {
            name: inputs::title(&settings.follow, runs),
            store: &tracked.store,
            thresholds: &tracked.thresholds,
            findings: &findings,
            assessment: &assessment,
            analysis: &tracked.analysis,
            skipped_lines: tracked.skipped_lines,
            skipped: &tracked.skipped,
            warnings: tracked.warnings().into_iter().chain(tracked.analysis.phase_warning()).collect(),
            zone: jiff::tz::TimeZone::system(),
        };
        take(&report, tracked)
    }))
}

/// The verdict that a report on the run would give.
pub(super) fn verdict_on(run: &Run, settings: &Settings) -> Verdict {
    let settings = Settings { follow: vec![run.sink()], ..settings.clone() };
    let sharing = Vec::from_iter(run.shared_sink.is_some().then(|| run.clone()));
    let read = |session: TrackerSession| session.read(|tracked| tracked.assessment().verdict());
    load(&settings, &sharing).map_or(Verdict::Unknown, read)
}

/// Reads the paths into a session that takes nothing from the settings but their levels.
fn load(settings: &Settings, runs: &[Run]) -> anyhow::Result<TrackerSession> {
    let follow = settings.follow.clone();
    let mut quiet = Settings { follow, history: HISTORY, event_capacity: 1, ..Settings::default() };
    quiet.thresholds.levels = settings.thresholds.levels;
    quiet.thresholds.devices.clone_from(&settings.thresholds.devices);
    let (source, end) = Follow::once(settings.follow.clone(), settings.import.clone());
    let session = TrackerSession::new(&quiet, vec![Box::new(OnlyRuns(source, runs.to_vec()))]);
    session.begin()?;
    let progress = ReadProgress::new();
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
