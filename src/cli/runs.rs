//! `runs`: lists this user's runs.

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::json;

use super::{Command, Exit, print};
use crate::config::Settings;
use crate::format::escape;
use crate::job::{Run, Runs, assess, settle};
use crate::model::text::{self, UNKNOWN, clean, span};
use crate::model::{Bytes, JobEnding, JobState, Timestamp, Verdict};

const LONGEST_COMMAND: usize = 100;
/// How much of the recordings of runs with no stored verdict is read, so that the list comes at once.
const MOST_READ: Bytes = Bytes::mib(256);

pub(super) const COMMAND: Command = Command {
    name: "runs",
    about: "List your runs, live and ended",
    groups: &[],
    refuses: &[],
    arguments: |command| {
        command.arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print one JSON object"))
    },
    run,
};

#[expect(clippy::needless_pass_by_value, reason = "every command has this signature")]
fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let (runs, faults) = Runs::of_user()?.list();
    for fault in &faults {
        print::note(&fault.to_string());
    }
    // Slurm has nothing to add to a run that finished.
    let (mut others, finished): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| run.state != JobState::Exited(0));
    settle(&mut others);
    let mut runs = [others, finished].concat();
    runs.sort_by_key(|run| run.started);
    assess_the_rest(&mut runs);
    let text = if matches.get_flag("json") {
        let document = json!({ "schema": 1, "runs": runs.iter().map(as_json).collect::<Vec<_>>() });
        escape::for_a_terminal(&document.to_string(), settings.ascii) + "\n"
    } else if runs.is_empty() {
        "No runs yet. Start one with: stormlog-tui run -- python train.py\n".to_owned()
    } else if print::locale_is_utf8() {
        table(&runs)
    } else {
        text::ascii(&table(&runs)).into()
    };
    print::out(&text)?;
    Ok(Exit::Done)
}

/// A recorder stores its verdict when it ends. One that still runs, or was killed, has stored none.
fn assess_the_rest(runs: &mut [Run]) {
    let mut room = MOST_READ.0;
    for run in runs.iter_mut().rev().filter(|run| run.assessment.is_none()) {
        if let Some(left) = room.checked_sub(run.sink_size()) {
            assess(run);
            run.assessment.get_or_insert(Verdict::Unknown);
            room = left;
        }
    }
}

fn as_json(run: &Run) -> serde_json::Value {
    json!({
        "id": run.id,
        "job": run.slurm.as_ref().map(|job| &job.name),
        "step": run.slurm.as_ref().map(|job| &job.step),
        "attempt": run.slurm.as_ref().map(|job| job.restarts + 1),
        "command": run.command,
        "host": run.host,
        "state": match run.state {
            JobState::Running => "running",
            JobState::Lost => "lost",
            _ => "ended",
        },
        "exit_status": run.state.exit_code(),
        "assessment": run.assessment,
        "verdict": run.verdict,
        "inspected": run.is_inspection,
        "job_pid": run.job_pid,
        "recorder_pid": run.recorder_pid,
        "started_at_ns": run.started,
        "ended_at_ns": run.ended,
        "folder": run.folder.display().to_string(),
        "sink": run.sink().display().to_string(),
    })
}

/// The newest comes last, next to the prompt.
fn table(runs: &[Run]) -> String {
    let row = |run: &Run| {
        let until = run.ended.or((run.state == JobState::Running).then(Timestamp::now));
        let time = until.map_or_else(|| UNKNOWN.to_owned(), |until| span(until.since(run.started)));
        let command = match run.command.char_indices().nth(LONGEST_COMMAND) {
            Some((end, _)) => format!("{}...", &run.command[..end]),
            None => run.command.clone(),
        };
        let verdict = run.verdict.as_deref().unwrap_or_default();
        let assessment = run.assessment.map_or(UNKNOWN, Verdict::name);
        let job = run.slurm.as_ref().map(|job| job.name.as_str()).unwrap_or_default();
        [&run.id, job, &run.host, &time, &state(run), assessment, &command, verdict]
            .map(|cell| clean(cell).into_owned())
    };
    let jobs = if runs.iter().any(|run| run.slurm.is_some()) { "JOB" } else { "" };
    let heading = ["RUN", jobs, "HOST", "TIME", "STATE", "MEMORY", "COMMAND", ""].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(heading).chain(runs.iter().map(row)).collect();
    let widths = [0, 1, 2, 3, 4, 5]
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|[id, job, host, time, state, assessment, command, verdict]| {
        let [ids, jobs, hosts, times, states, assessments] = widths;
        let job = if jobs == 0 { String::new() } else { format!("{job:jobs$}  ") };
        let below = if verdict.is_empty() { String::new() } else { format!("  {verdict}\n") };
        [format!("{id:ids$}  {job}{host:hosts$}  {time:>times$}  {state:states$}  {assessment:assessments$}  {command}\n"), below]
    });
    lines.flatten().collect()
}

/// What Slurm did to it says more than the signal.
fn state(run: &Run) -> String {
    let ending = run.slurm.as_ref().and_then(|job| match job.answer {
        _ if job.memory_kill.is_some() => Some(JobEnding::Oom),
        answer => Some(answer?).filter(|it| run.ended.is_none_or(|end| it.explains(end))).map(|it| it.ending),
    });
    let ending = ending.filter(|ending| *ending == JobEnding::Oom || ending.stop().is_some());
    ending.map_or_else(|| run.state.to_string(), |ending| ending.label().to_owned())
}
