//! `report`: the summary and findings of a recording, as text, JSON or a page.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches};

use super::inputs::{self, Extent, Inputs, ReadProgress};
use super::{Command, Exit, print};
use crate::config::{Group, Settings};
use crate::job::read_once;
use crate::model::Verdict;
use crate::output::authorship::is_report_page;
use crate::output::grid::Look;
use crate::output::report::Report;
use crate::session::Tracked;
use crate::store::Series;
use crate::system::owned;

pub(super) const COMMAND: Command = Command {
    name: "report",
    about: "Summarise a recording, and say what went wrong in it",
    groups: &[Group::Levels, Group::Files],
    refuses: &[],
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
    let (settings, inputs) =
        (Settings { ascii, ..settings }, Inputs::named(matches, "PATH", Extent::WorstJobs)?);
    let page = matches.get_one::<PathBuf>("html").map(PathBuf::as_path);
    let check = produce(&settings, &inputs, matches.get_flag("json"), page)?;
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
    print_report(settings, &Inputs::of_paths(settings.follow.clone()))
}

pub(super) fn print_report(settings: &Settings, inputs: &Inputs) -> anyhow::Result<Exit> {
    produce(settings, inputs, false, None).map(|_| Exit::Done)
}

fn produce(settings: &Settings, inputs: &Inputs, json: bool, page: Option<&Path>) -> anyhow::Result<Check> {
    if let Some(page) = page {
        super::outputs::protect(&inputs.paths, page, "report", is_report_page)?;
    }
    let (printed, html, check) = with_report(settings, inputs, |report, tracked| {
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

/// Reads the inputs, and gives their report to `take`.
pub(super) fn with_report<T>(
    settings: &Settings,
    inputs: &Inputs,
    take: impl FnOnce(&Report, &Tracked) -> T,
) -> anyhow::Result<T> {
    let (settings, progress) =
        (Settings { follow: inputs.paths.clone(), ..settings.clone() }, ReadProgress::new());
    let session =
        read_once(&settings, &inputs.runs, inputs.listed.clone(), &|done, total| progress.show(done, total))?;
    drop(progress);
    Ok(session.read(|tracked| {
        let findings = tracked.analysis.every_finding(&tracked.store);
        let assessment = tracked.assess(&findings, |_| true);
        let report = Report {
            name: inputs.title(),
            jobs: &tracked.jobs,
            left_out: inputs.left_out.as_deref(),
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
