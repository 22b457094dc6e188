//! `run`: starts a job under the probe and the recorder.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches};

use super::{Command, Exit, Usage, dashboard, print};
use crate::config::{Group, Settings};
use crate::job::{Guard, Recorder, Run, RunView, Runs, Streams};
use crate::model::{JobState, Thresholds};
use crate::output::postmortem;
use crate::source::Source;

/// The hidden flag with which this program starts itself as a detached recorder.
const AS_RECORDER: &str = "as-recorder";

pub(super) const COMMAND: Command = Command {
    name: "run",
    about: "Start a job under the probe and the recorder, and open the dashboard on it",
    groups: &[
        Group::Job,
        Group::Devices,
        Group::Levels,
        Group::Actions,
        Group::Recording,
        Group::Serving,
        Group::Screen,
        Group::Identity,
    ],
    arguments: |command| {
        let switch = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
        let words = Arg::new("COMMAND").required(true).num_args(1..).trailing_var_arg(true);
        command
            .arg(
                words
                    .value_parser(clap::value_parser!(OsString))
                    .help("The job, as in: run -- python train.py"),
            )
            .arg(
                switch("headless")
                    .help("No dashboard: the job keeps its streams, and its exit status is passed on"),
            )
            .arg(switch(AS_RECORDER).hide(true))
    },
    run: |matches, settings| run(matches, &settings),
};

fn run(matches: &ArgMatches, settings: &Settings) -> anyhow::Result<Exit> {
    if matches.contains_id("pid") {
        let way_out = "to watch a process that already runs, use `stormlog-tui --pid PID`";
        return Err(Usage(format!("`run` starts a job of its own, so it takes no --pid\n  {way_out}")).into());
    }
    let words = matches.get_many::<OsString>("COMMAND").into_iter().flatten().cloned().collect();
    if matches.get_flag(AS_RECORDER) {
        rustix::process::setsid().context("cannot leave the terminal's session")?;
        record(settings, words, Streams::Logged)
    } else if matches.get_flag("headless") || !dashboard::has_terminal() {
        record(settings, words, Streams::Inherited)
    } else {
        start_recorder()?
            .map_or_else(|status| Ok(Exit::Status(status)), |run| super::attach::show(run, settings))
    }
}

fn record(settings: &Settings, words: Vec<OsString>, streams: Streams) -> anyhow::Result<Exit> {
    let mut recorder = Recorder::prepare(settings, words).map_err(anyhow::Error::msg)?;
    let session = Arc::clone(&recorder.session);
    let _server = super::record::serve_metrics(&session, settings).inspect_err(|_| recorder.abandon())?;
    let job = match recorder.start(streams) {
        Ok(job) => job,
        Err(error) => {
            print::note(&error.to_string());
            return Ok(Exit::Status(error.exit_code()));
        }
    };
    recorder.notes.iter().for_each(|note| print::note(note));
    if streams == Streams::Logged {
        hand_over(&recorder.run);
    }
    let run = recorder.watch(job, &print::note);

    let account = session.read(|tracked| {
        postmortem::text(&tracked.store, &tracked.analyst.every_finding(&tracked.store), settings.ascii)
    });
    let where_to_look = format!("to see the run: stormlog-tui attach {}", run.handle());
    match (account, &run.verdict) {
        (Some(account), Some(_)) if run.state != JobState::Exited(0) => {
            write!(std::io::stderr(), "\n{account}\n").ok();
            print::note(&where_to_look);
        }
        (_, Some(verdict)) => print::note(&format!("{verdict}\n  {where_to_look}")),
        _ => {}
    }
    Ok(Exit::Status(run.state.exit_code().context("the job's exit status was lost")?))
}

/// Tells the dashboard where the run is, and lets go of its pipes.
fn hand_over(run: &Run) {
    let mut stdout = std::io::stdout();
    stdout.write_all(run.folder.as_os_str().as_bytes()).and_then(|()| stdout.flush()).ok();
    if let Ok(nowhere) = std::fs::File::options().write(true).open("/dev/null") {
        rustix::stdio::dup2_stdout(&nowhere).ok();
        rustix::stdio::dup2_stderr(&nowhere).ok();
    }
}

/// Runs this same command again with no terminal. Gives its run, or the status with which it
/// failed after saying why.
fn start_recorder() -> anyhow::Result<Result<Run, u8>> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args([COMMAND.name, &format!("--{AS_RECORDER}")]).args(std::env::args_os().skip(2));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut recorder = command.spawn().context("cannot start the recorder")?;
    let (mut folder, mut said) = (Vec::new(), Vec::new());
    if let Some((mut stdout, mut stderr)) = recorder.stdout.take().zip(recorder.stderr.take()) {
        stderr.read_to_end(&mut said)?;
        stdout.read_to_end(&mut folder)?;
    }
    std::io::stderr().write_all(&said).ok();
    if folder.is_empty() {
        return Ok(Err(JobState::from(recorder.wait()?).exit_code().unwrap_or(1)));
    }
    std::thread::spawn(move || recorder.wait());
    Run::open(Path::new(OsStr::from_bytes(&folder))).map(Ok).map_err(anyhow::Error::msg)
}

/// The source that shows this user's live runs in a plain dashboard.
fn live_runs(settings: &Settings) -> Option<Box<dyn Source>> {
    // Levels that the user chose for this dashboard stand.
    Some(Box::new(RunView::live(Runs::of_user().ok()?, settings.thresholds == Thresholds::default())))
}

/// A driver sees no OOM and no fragmentation. This adds what does: a guard for `--pid`, or else
/// this machine's live runs.
pub(super) fn with_jobs(source: Box<dyn Source>, settings: &Settings) -> Vec<Box<dyn Source>> {
    let runs = (source.is_local() && settings.pid.is_none()).then(|| live_runs(settings));
    [Guard::around(source, settings)].into_iter().chain(runs.flatten()).collect()
}
