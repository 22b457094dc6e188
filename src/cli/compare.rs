//! `compare`: what changed from one run to another, and a gate against regressions.

use std::path::PathBuf;

use clap::{Arg, ArgMatches};

use super::inputs::{Extent, Inputs};
use super::report::{look, with_output_flags, with_report, write_page};
use super::{Command, Exit, UsageError, outputs, print};
use crate::config::{Group, Settings};
use crate::output::authorship::is_report_page;
use crate::output::report::Comparison;

pub(super) const COMMAND: Command = Command {
    name: "compare",
    about: "Say what changed in memory from run A to run B",
    groups: &[Group::Comparison, Group::Files],
    refuses: &[],
    arguments: |command| {
        let side =
            |name: &'static str| Arg::new(name).required(true).value_parser(clap::value_parser!(PathBuf));
        let command = command
            .arg(side("A").help("The baseline: a run's id, or anything that report reads"))
            .arg(side("B").help("The run to judge"));
        with_output_flags(
            command,
            "Exit with 2 if B's peak is over the tolerance, or B has a new leak or OOM",
        )
    },
    run,
};

fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let settings = Settings { ascii: settings.ascii || matches.get_flag("ascii"), ..settings };
    let [a, b] = ["A", "B"].map(|side| Inputs::named(matches, side, Extent::Everything));
    let (a, b) = (a?, b?);
    if a.paths == b.paths && a.paths[0].as_os_str() == "-" {
        return Err(UsageError("only one of A and B can be standard input".to_owned()).into());
    }
    let page = matches.get_one::<PathBuf>("html").map(PathBuf::as_path);
    if let Some(page) = page {
        outputs::protect(&[&a.paths[..], &b.paths].concat(), page, "report", is_report_page)?;
    }
    let (printed, html, has_regressed, early_end) = with_report(&settings, &a, |before, _| {
        with_report(&settings, &b, |after, _| {
            let comparison = Comparison::new([before, after], settings.tolerance)
                .map_err(|why| anyhow::anyhow!("the runs cannot be compared: {why}"))?;
            let printed = if matches.get_flag("json") {
                comparison.json(settings.ascii)
            } else {
                comparison.text(look(&settings))
            };
            let html = page.map(|_| comparison.html()).transpose()?;
            anyhow::Ok((printed, html, comparison.has_regressed(), comparison.early_end()))
        })
    })???;
    write_page(page.zip(html))?;
    print::out(&printed)?;
    match early_end {
        _ if !matches.get_flag("check") => Ok(Exit::Done),
        _ if has_regressed => Ok(Exit::Risk),
        Some(status) => anyhow::bail!(
            "B failed with status {status}, so it may not have reached its peak; mend that and run it again"
        ),
        None => Ok(Exit::Done),
    }
}
