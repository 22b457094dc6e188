//! `attach`: the dashboard of a run, live or ended.

use std::sync::Arc;

use clap::{Arg, ArgMatches};

use super::inputs::{Extent, Inputs, job_named};
use super::{Command, Exit, dashboard, print};
use crate::config::{Group, Settings};
use crate::job::{JOB_PREFIX, Run, RunView, Runs, SlurmRuns, logger, settle};
use crate::model::text::clean;
use crate::model::{JobInput, JobState};
use crate::session::TrackerSession;

pub(super) const COMMAND: Command = Command {
    name: "attach",
    about: "Reopen a run, live or ended",
    groups: &[Group::Screen],
    refuses: &[],
    arguments: |command| {
        command.arg(
            Arg::new("RUN")
                .help("Its id, the start or end of that, or job:ID for a Slurm job [default: the latest live run, else the latest]"),
        )
    },
    run,
};

fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let name = matches.get_one::<String>("RUN").map(String::as_str);
    if let Some(job) = name.map(|name| job_named(name.as_ref())).transpose()?.flatten() {
        return show_job(job, &settings);
    }
    let mut run = Runs::of_user().and_then(|runs| runs.find(name))?;
    settle(std::slice::from_mut(&mut run));
    if !dashboard::has_terminal() {
        print::out(&heading(&run))?;
        return super::report::print_once(&Settings { follow: vec![run.sink()], ..settings });
    }
    show(run, &settings)
}

/// How this run stands, since the report of a sink that was used again tells of other runs too.
fn heading(run: &Run) -> String {
    let verdict = run.verdict.as_ref().map(|verdict| format!(" ({verdict})")).unwrap_or_default();
    let line = clean(&format!("Run {}: {}{verdict}", run.id, run.state)).to_string();
    let scope = run
        .shared_sink
        .as_ref()
        .map(|_| "The report below covers its whole sink, with any other runs in it.\n");
    let warnings = logger::LoggerState::read(&run.output())
        .and_then(|state| state.warning())
        .into_iter()
        .chain(run.warnings.clone());
    let lines: Vec<_> =
        [line].into_iter().chain(warnings.map(|warning| format!("! {}", clean(&warning)))).collect();
    format!("{}\n{}\n", lines.join("\n"), scope.unwrap_or_default())
}

/// Shows all runs of a Slurm job or array or, without a terminal, prints their report.
pub(super) fn show_job(job: SlurmRuns, settings: &Settings) -> anyhow::Result<Exit> {
    if !dashboard::has_terminal() {
        let mut inputs = Inputs::default();
        inputs.add_job(&job, Extent::WorstJobs);
        return super::report::print_report(settings, &inputs);
    }
    let settings =
        Settings { follow: vec![format!("{JOB_PREFIX}{}", job.name).into()], ..only_watching(settings) };
    let session = Arc::new(TrackerSession::new(&settings, vec![Box::new(RunView::of_job(job))]));
    dashboard::show(&session, &settings).map(|()| Exit::Done)
}

/// The sink, the hooks and the figures are the recorder's.
pub(super) fn only_watching(settings: &Settings) -> Settings {
    Settings {
        sink: None,
        on_alert: None,
        webhook: None,
        on_cleanup: None,
        ssh: None,
        prometheus: None,
        ..settings.clone()
    }
}

/// Shows the run until the user quits.
pub(super) fn watch(run: &Run, settings: &Settings) -> (Arc<TrackerSession>, anyhow::Result<()>) {
    let settings = only_watching(settings);
    let session = Arc::new(TrackerSession::new(&settings, vec![Box::new(RunView::of(run.clone()))]));
    let shown = dashboard::show(&session, &settings);
    (session, shown)
}

/// The same, and it says how to come back.
pub(super) fn show(run: Run, settings: &Settings) -> anyhow::Result<Exit> {
    let (session, shown) = watch(&run, settings);
    let run = run.refreshed();
    let (input, is_recording_off) =
        session.read(|tracked| tracked.job.as_ref().map(|job| (job.input, job.is_recording_off))).unzip();
    let state = match (&run.state, &run.verdict) {
        (JobState::Running, _) if settings.quitting_ends_job => {
            format!("Slurm now ends this step, and the job (pid {}) with it", run.job_pid)
        }
        (JobState::Running, _) if input == Some(JobInput::Awaited) => {
            format!("the job (pid {}) is waiting for input", run.job_pid)
        }
        (JobState::Running, _) if is_recording_off == Some(true) => {
            format!("the job goes on (pid {}), but its recording has stopped", run.job_pid)
        }
        (JobState::Lost, _) if !run.is_over() => {
            format!("the job goes on (pid {}) without a recorder", run.job_pid)
        }
        (JobState::Running, _) if run.slurm.is_some() && run.is_here() => {
            format!(
                "the job goes on (pid {}) for as long as its Slurm step does, so keep that open",
                run.job_pid
            )
        }
        (JobState::Running, _) => format!("the job goes on (pid {}), and so does its recording", run.job_pid),
        (_, Some(verdict)) => verdict.clone(),
        (state, None) => format!("run ended: {state}"),
    };
    let output =
        Some(run.output()).filter(|log| log.exists()).map(|log| format!("\n  its output: {}", log.display()));
    print::note(&format!(
        "{state}\n  to come back: stormlog-tui attach {}{}",
        run.handle(),
        output.unwrap_or_default()
    ));
    shown.map(|()| Exit::Done)
}
