//! `runs`: lists this user's runs.

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::json;

use super::{Command, Exit, print};
use crate::config::Settings;
use crate::format::escape;
use crate::job::{Run, Runs};
use crate::model::text::{self, UNKNOWN, clean, span};
use crate::model::{Bytes, JobState, Timestamp, Verdict};

const LONGEST_COMMAND: usize = 100;
/// How much of the recordings of runs with no stored verdict is read, so that the list comes at once.
const MOST_READ: Bytes = Bytes::mib(256);

pub(super) const COMMAND: Command = Command {
    name: "runs",
    about: "List your runs, live and ended",
    groups: &[],
    arguments: |command| {
        command.arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print one JSON object"))
    },
    run,
};

#[expect(clippy::needless_pass_by_value, reason = "every command has this signature")]
fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let (mut runs, faults) = Runs::of_user()?.list();
    for fault in &faults {
        print::note(&fault.to_string());
    }
    assess(&mut runs, &settings);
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
fn assess(runs: &mut [Run], settings: &Settings) {
    let mut room = MOST_READ.0;
    for run in runs.iter_mut().rev().filter(|run| run.assessment.is_none()) {
        let files = std::fs::read_dir(run.sink()).into_iter().flatten().flatten();
        let size = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        if let Some(left) = room.checked_sub(size) {
            (run.assessment, room) = (Some(super::report::verdict_on(run, settings)), left);
        }
    }
}

fn as_json(run: &Run) -> serde_json::Value {
    json!({
        "id": run.id,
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
        [&run.id, &run.host, &time, &run.state.to_string(), assessment, &command, verdict]
            .map(|cell| clean(cell).into_owned())
    };
    let heading = ["RUN", "HOST", "TIME", "STATE", "MEMORY", "COMMAND", ""].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(heading).chain(runs.iter().map(row)).collect();
    let widths =
        [0, 1, 2, 3, 4].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|[id, host, time, state, assessment, command, verdict]| {
        let [ids, hosts, times, states, assessments] = widths;
        let below = if verdict.is_empty() { String::new() } else { format!("  {verdict}\n") };
        [format!("{id:ids$}  {host:hosts$}  {time:>times$}  {state:states$}  {assessment:assessments$}  {command}\n"), below]
    });
    lines.flatten().collect()
}
