//! `run`: starts a job under the probe and the recorder.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches};
use rustix::process::{Pid, getpgid, getpgrp};

use super::{Command, Exit, UsageError, dashboard, print};
use crate::collect::process::own_slurm_task;
use crate::config::{Group, Settings};
use crate::job::logger::{self, AS_LOGGER};
use crate::job::{
    AS_RECORDER, Recorder, Run, Streams, Subject, Unstartable, inherited, orphans, read_folder,
    run_unrecorded, tell_folder,
};
use crate::model::JobState;
use crate::output::postmortem;

/// How a detached recorder exits if it has not started the job, and its parent should.
const NOT_PREPARED: u8 = 75;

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
    refuses: &["pid"],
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
            .args([AS_RECORDER, AS_LOGGER].map(|name| switch(name).hide(true)))
    },
    run: |matches, settings| run(matches, &settings),
};

fn run(matches: &ArgMatches, settings: &Settings) -> anyhow::Result<Exit> {
    if matches.contains_id("pid") {
        let way_out = "to watch a process that already runs, use `stormlog-tui inspect PID`, or `stormlog-tui --pid PID` from outside";
        return Err(
            UsageError(format!("`run` starts a job of its own, so it takes no --pid\n  {way_out}")).into()
        );
    }
    let words: Vec<_> = matches.get_many::<OsString>("COMMAND").into_iter().flatten().cloned().collect();
    if matches.get_flag(AS_LOGGER) {
        logger::serve(Path::new(&words[0]))?;
        Ok(Exit::Done)
    } else if matches.get_flag(AS_RECORDER) {
        if let Err(error) = rustix::process::setsid() {
            return Ok(do_without(&format!("cannot leave the terminal: {error}"), &words, Streams::Logged));
        }
        match Recorder::prepare(settings, Subject::Command(words.clone(), Streams::Logged)) {
            Ok(recorder) => record(recorder, &words, settings, Streams::Logged),
            Err(why) => Ok(do_without(&why, &words, Streams::Logged)),
        }
    } else if matches.get_flag("headless") || !dashboard::has_terminal() {
        run_headless(&words, settings)
    } else {
        run_with_dashboard(&words, settings)
    }
}

fn run_headless(words: &[OsString], settings: &Settings) -> anyhow::Result<Exit> {
    match Recorder::prepare(settings, Subject::Command(words.to_vec(), Streams::Inherited)) {
        Ok(recorder) => record(recorder, words, settings, Streams::Inherited),
        Err(why) => Ok(do_without(&why, words, Streams::Inherited)),
    }
}

/// Gives up a recorder that cannot start its job. A detached one leaves the job to its parent.
fn do_without(why: &dyn std::fmt::Display, words: &[OsString], streams: Streams) -> Exit {
    if streams == Streams::Logged {
        print::note(&format!("there is no dashboard: {why}"));
        return Exit::Status(NOT_PREPARED);
    }
    print::note(&format!("the job runs unrecorded: {why}"));
    not_started(&run_unrecorded(words))
}

/// Runs this same command again with no terminal, as the recorder, and shows its run.
fn run_with_dashboard(words: &[OsString], settings: &Settings) -> anyhow::Result<Exit> {
    let mut recorder = match start_recorder() {
        Ok(recorder) => recorder,
        Err(error) => {
            print::note(&format!("there is no dashboard: cannot start the recorder: {error}"));
            return run_headless(words, settings);
        }
    };
    let (folder, said) = read_folder(&mut recorder)?;
    std::io::stderr().write_all(&said).ok();
    let Some(folder) = folder else {
        return match JobState::from(recorder.wait()?).exit_code().unwrap_or(1) {
            NOT_PREPARED => run_headless(words, settings),
            status => Ok(Exit::Status(status)),
        };
    };
    let recorder = std::thread::spawn(move || recorder.wait());
    let run = Run::open(&folder).map_err(anyhow::Error::from);
    let settings = Settings { quitting_ends_job: is_a_slurm_task(), ..settings.clone() };
    let shown = run.and_then(|run| super::attach::show(run, &settings));
    if orphans::is_init() && !recorder.is_finished() {
        print::note("waiting for the job, which would end with this process (pid 1)");
        recorder.join().ok();
    }
    shown
}

/// Whether Slurm waits for this process, or for a script that does. An interactive shell gives each
/// command a process group of its own, and stays when that ends.
fn is_a_slurm_task() -> bool {
    let task = own_slurm_task().and_then(|task| Pid::from_raw(task.pid?.try_into().ok()?));
    task.is_some_and(|task| getpgid(Some(task)) == Ok(getpgrp()))
}

fn start_recorder() -> std::io::Result<Child> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args([COMMAND.name, &format!("--{AS_RECORDER}")]).args(std::env::args_os().skip(2));
    inherited::pass_on(&mut command);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

fn record(
    mut recorder: Recorder,
    words: &[OsString],
    settings: &Settings,
    streams: Streams,
) -> anyhow::Result<Exit> {
    let session = Arc::clone(&recorder.session);
    let _server = super::record::serve_metrics(&session, settings)
        .inspect_err(|why| recorder.warn(format!("{why}. The job runs without metrics")));
    let job = match recorder.start() {
        Ok(job) => job,
        Err(error) => {
            drop(recorder);
            let shortage = error.shortage().map(ToString::to_string);
            return Ok(shortage.map_or_else(|| not_started(&error), |why| do_without(&why, words, streams)));
        }
    };
    recorder.notes.iter().for_each(|note| print::note(note));
    if streams == Streams::Logged {
        session.warnings().iter().for_each(|warning| print::note(warning));
        tell_folder(&recorder.run);
    }
    let_go_of(streams);
    let run = recorder.record(job, &print::note);

    let account = session.read(|tracked| {
        postmortem::text(&tracked.store, &tracked.analysis.every_finding(&tracked.store), settings.ascii)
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

fn not_started(error: &Unstartable) -> Exit {
    print::note(&error.to_string());
    Exit::Status(error.exit_code())
}

/// Whoever is at the other end of a pipe waits for all who hold it: a dashboard for its recorder,
/// or the next command for a job that has closed its output.
#[expect(clippy::disallowed_methods, reason = "/dev/null holds nothing")]
pub(super) fn let_go_of(streams: Streams) {
    let Ok(nowhere) = std::fs::File::options().read(true).write(true).open("/dev/null") else { return };
    rustix::stdio::dup2_stdin(&nowhere).ok();
    rustix::stdio::dup2_stdout(&nowhere).ok();
    if streams == Streams::Logged {
        rustix::stdio::dup2_stderr(&nowhere).ok();
    }
}
