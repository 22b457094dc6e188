//! `runs`: lists this user's runs.

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::json;

use super::{Command, Exit, print};
use crate::config::Settings;
use crate::job::{Run, Runs};
use crate::model::text::{self, UNKNOWN, clean, span};
use crate::model::{JobState, Timestamp};

const LONGEST_COMMAND: usize = 100;

pub(super) const COMMAND: Command = Command {
    name: "runs",
    about: "List your runs, live and ended",
    groups: &[],
    arguments: |command| {
        command.arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print one JSON object"))
    },
    run,
};

fn run(matches: &ArgMatches, _: Settings) -> anyhow::Result<Exit> {
    let (runs, faults) = Runs::of_user().map_err(anyhow::Error::msg)?.list();
    for fault in &faults {
        print::note(fault);
    }
    let text = if matches.get_flag("json") {
        format!("{}\n", json!({ "schema": 1, "runs": runs.iter().map(as_json).collect::<Vec<_>>() }))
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
        [&run.id, &run.host, &time, &run.state.to_string(), &command, verdict]
            .map(|cell| clean(cell).into_owned())
    };
    let heading = ["RUN", "HOST", "TIME", "STATE", "COMMAND", ""].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(heading).chain(runs.iter().map(row)).collect();
    let [a, b, c, d] =
        [0, 1, 2, 3].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|[id, host, time, state, command, verdict]| {
        let below = if verdict.is_empty() { String::new() } else { format!("  {verdict}\n") };
        [format!("{id:a$}  {host:b$}  {time:>c$}  {state:d$}  {command}\n"), below]
    });
    lines.flatten().collect()
}
