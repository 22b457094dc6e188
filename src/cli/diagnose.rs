//! `diagnose`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Arg, ArgMatches};

use super::{Command, Exit, dashboard, print, sources, status};
use crate::config::{Group, Settings};
use crate::model::text::{clean, span};
use crate::model::{Verdict, parse_duration};
use crate::output::diagnose;
use crate::session::Tracked;
use crate::store::Series;

const DEFAULT_DURATION: Duration = Duration::from_secs(5);

pub(super) const COMMAND: Command = Command {
    name: "diagnose",
    about: "Write a diagnostic bundle and print its path; exit with 2 if it shows a memory risk",
    groups: &[Group::Devices, Group::Ssh, Group::Prometheus, Group::Levels, Group::Identity],
    refuses: &[],
    arguments: |command| {
        let output = Arg::new("output")
            .short('o')
            .long("output")
            .value_name("DIR")
            .value_parser(clap::value_parser!(PathBuf));
        let duration = Arg::new("duration").long("duration").value_name("T").allow_negative_numbers(true);
        sources::source_arguments(command)
            .arg(output.help("The bundle's folder or, if that exists, the folder to put it in [default: .]"))
            .arg(duration.value_parser(parse_duration).help("How long to watch [default: 5s]"))
    },
    run,
};

fn run(matches: &ArgMatches, mut settings: Settings) -> anyhow::Result<Exit> {
    sources::choose_source(matches, &mut settings)?;
    let output = matches.get_one::<PathBuf>("output").map(PathBuf::as_path);
    let duration = matches.get_one("duration").copied().unwrap_or(DEFAULT_DURATION);
    diagnose::check_output(output)?;

    let began = Instant::now();
    let session = status::observe(&settings, |source| crate::job::with_jobs(source, &settings))?;
    let left = duration.saturating_sub(began.elapsed());
    if dashboard::has_terminal() && left > Duration::from_secs(1) {
        print::note(&format!("watching for {}", span(duration)));
    }
    session.wait_until(left, Tracked::has_ended);
    session.review();
    let diagnosis = session.read(|tracked| {
        let is_chosen = |series: &&Series| {
            let device = &series.origin.device;
            settings.devices.iter().any(|&index| index == device.id || index == device.card())
        };
        let chosen = tracked.fullest_first().into_iter().filter(is_chosen);
        let focus = chosen.min_by_key(|series| series.current().point.is_none()).map(|series| series.id);
        (focus.is_some() || settings.devices.is_empty()).then(|| tracked.diagnosis(focus))
    });
    let diagnosis = diagnosis.context("there is no such device here; `status` lists those that there are")?;
    let bundle = diagnosis.write(output)?;
    print::out(&format!("{}\n", clean(&bundle.to_string_lossy())))?;
    let troubles = session.read(|tracked| {
        let failing = tracked
            .store
            .current()
            .filter_map(|series| Some(format!("{}: {}", series.origin.subject(), series.error.as_ref()?)));
        let warnings =
            tracked.warnings().into_iter().filter(|warning| Some(warning.as_str()) != tracked.fallback());
        warnings.chain(failing).collect::<Vec<_>>()
    });
    for line in &troubles {
        print::note(line);
    }
    if let Some(why) = &diagnosis.failure {
        anyhow::bail!(
            "nothing could be judged: {why}\n  check the device with its vendor's tool, and `dmesg`"
        );
    }
    print::note(&diagnosis.conclusion());
    Ok(if diagnosis.verdict == Verdict::Risk { Exit::Risk } else { Exit::Done })
}
