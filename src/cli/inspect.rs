//! `inspect`: puts the probe into a job that is already running.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};

use super::inputs::Inputs;
use super::record::{Waiter, serve_metrics};
use super::{Command, Exit, UsageError, attach, dashboard, print, report, run};
use crate::config::{Group, Settings};
use crate::job::{
    AS_RECORDER, Inspection, Recorder, Run, RunView, RunningJob, Streams, Subject, tell_folder,
};
use crate::model::text::{clean, span};
use crate::model::{JobState, WHAT_INSPECTING_DOES, parse_duration};
use crate::session::TrackerSession;

/// With no dashboard, how long a job that cannot be entered is watched.
const OUTSIDE_LOOK: Duration = Duration::from_secs(2);
/// The shared flags that need a job's start.
const ONLY_FOR_RUN: [&str; 3] = ["pid", "trace-allocations", "profile-on-stop"];

pub(super) const COMMAND: Command = Command {
    name: "inspect",
    about: "Put the probe into a Python job that is already running, and show what `run` would",
    groups: &[
        Group::Job,
        Group::Devices,
        Group::Levels,
        Group::Actions,
        Group::Recording,
        Group::Serving,
        Group::Screen,
    ],
    refuses: &ONLY_FOR_RUN,
    arguments: |command| {
        let switch = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
        let pid = Arg::new("PID").required(true).value_parser(clap::value_parser!(u32).range(1..));
        let duration = Arg::new("duration").long("duration").value_name("T").value_parser(parse_duration);
        command
            .arg(pid.help("The job's process, or its launcher's"))
            .arg(switch("yes").short('y').help("Do not ask first"))
            .arg(switch("headless").help("No dashboard: print the report at the end"))
            .arg(duration.allow_negative_numbers(true).help("Leave after this long [default: when you quit]"))
            .arg(switch(AS_RECORDER).hide(true))
    },
    run: |matches, settings| inspect(matches, &settings),
};

fn inspect(matches: &ArgMatches, settings: &Settings) -> anyhow::Result<Exit> {
    let is_typed = |flag: &&str| matches.value_source(flag) == Some(clap::parser::ValueSource::CommandLine);
    if let Some(flag) = ONLY_FOR_RUN.into_iter().find(is_typed) {
        let way_out =
            if flag == "pid" { "give the pid alone" } else { "start the job under `stormlog-tui run`" };
        return Err(UsageError(format!("`inspect` takes no --{flag}\n  {way_out}")).into());
    }
    let job = RunningJob::find(matches.get_one("PID").copied().unwrap_or_default())?;
    let duration = matches.get_one::<Duration>("duration").copied();
    if matches.get_flag(AS_RECORDER) {
        return record(job, settings, duration, true).map(|_| Exit::Done);
    }
    let is_headless = matches.get_flag("headless") || !dashboard::has_terminal();
    if let Some(run) = job.run() {
        print::note(&format!(
            "pid {} has a probe already, so its run {} is joined",
            job.identity.pid, run.id
        ));
        return if is_headless { join(run, settings, duration) } else { attach::show(run, settings) };
    }
    if let Ok(pythons) = &job.pythons
        && !(matches.get_flag("yes") || settings.no_probe)
    {
        anyhow::ensure!(agrees(&job, pythons.len())?, "nothing was done");
    }
    if is_headless {
        let duration = duration.or(job.pythons.is_err().then_some(OUTSIDE_LOOK));
        return print_report(&record(job, settings, duration, false)?, settings);
    }
    let inspection = Inspection::start(std::env::args_os().skip(2))?;
    let (run, shown) = (inspection.run.clone(), attach::watch(&inspection.run, settings).1);
    drop(inspection);
    let run = run.refreshed();
    run.warnings.iter().for_each(|warning| print::note(warning));
    tell_the_end(&run);
    shown.map(|()| Exit::Done)
}

fn agrees(job: &RunningJob, pythons: usize) -> anyhow::Result<bool> {
    let pid = job.identity.pid;
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        let what = "`inspect` runs code inside the job, and has no terminal to ask on";
        return Err(UsageError(format!("{what}\n  to agree: stormlog-tui inspect {pid} --yes")).into());
    }
    let which = if pythons > 1 { format!(" ({pythons} Python processes)") } else { String::new() };
    let what = textwrap::fill(WHAT_INSPECTING_DOES, print::columns().map_or(80, |columns| columns.min(80)));
    write!(io::stderr(), "pid {pid}: {}{which}\n\n{what}\n\nInspect it? [y/N] ", clean(&job.command))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// For a dashboard, it tells that the run's folder, and leaves when its input closes.
fn record(
    job: RunningJob,
    settings: &Settings,
    duration: Option<Duration>,
    for_dashboard: bool,
) -> anyhow::Result<Run> {
    let pid = job.identity.pid;
    let settings = Settings { trace_allocations: false, profile_on_stop: false, ..settings.clone() };
    let mut recorder = Recorder::prepare(&settings, Subject::Running(job))?;
    let session = Arc::clone(&recorder.session);
    let _server = serve_metrics(&session, &settings)
        .inspect_err(|why| recorder.warn(format!("{why}. The job is inspected without metrics")));
    let job = recorder.start()?;
    if let Some(duration) = duration {
        let leave = recorder.leaver();
        std::thread::spawn(move || (std::thread::sleep(duration), leave()));
    }
    if for_dashboard {
        tell_folder(&recorder.run);
        let (mut input, leave) = (std::fs::File::from(rustix::io::dup(io::stdin())?), recorder.leaver());
        std::thread::spawn(move || (io::copy(&mut input, &mut io::sink()), leave()));
        run::let_go_of(Streams::Logged);
    } else {
        print::note(&format!("watching pid {pid} {}", how_long(duration)));
    }
    Ok(recorder.record(job, &print::note))
}

fn how_long(duration: Option<Duration>) -> String {
    duration
        .map_or_else(|| "until it ends, or Ctrl-C".to_owned(), |duration| format!("for {}", span(duration)))
}

/// Waits while another recorder does the work.
fn join(run: Run, settings: &Settings, duration: Option<Duration>) -> anyhow::Result<Exit> {
    let view = Box::new(RunView::of(run.clone()));
    let session = Arc::new(TrackerSession::new(&attach::only_watching(settings), vec![view]));
    let mut waiter = Waiter::new(&session)?;
    session.begin()?;
    print::note(&format!("watching it {}", how_long(duration)));
    waiter.until(duration, || {
        session.read(|tracked| tracked.job.as_ref().is_some_and(|job| job.state != JobState::Running))
    });
    print_report(&run.refreshed(), settings)
}

fn print_report(run: &Run, settings: &Settings) -> anyhow::Result<Exit> {
    let exit = report::print_report(&attach::only_watching(settings), &Inputs::of_run(run.clone()))?;
    tell_the_end(run);
    Ok(exit)
}

fn tell_the_end(run: &Run) {
    let state = match (&run.state, &run.verdict) {
        (JobState::Inspected, _) => {
            format!("the inspection is over, and the job (pid {}) goes on", run.job_pid)
        }
        (JobState::Running | JobState::Lost, _) => format!("the job (pid {}) goes on", run.job_pid),
        (_, Some(verdict)) => verdict.clone(),
        (JobState::Ended, None) => "the job has ended".to_owned(),
        (state, None) => format!("the job has ended: {state}"),
    };
    print::note(&format!("{state}\n  to see the run: stormlog-tui attach {}", run.handle()));
}
