//! `export`: recordings to one CSV, JSON or JSONL file.

mod existing;
mod filter;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use clap::{Arg, ArgMatches};

use self::existing::ExistingOutput;
use self::filter::EventFilter;
use super::inputs::{self, Extent, Inputs, ReadProgress};
use super::{Command, Exit, UsageError, print};
use crate::config::{Group, Settings};
use crate::format::decode::Detail;
use crate::format::sessions::UnfinishedSessions;
use crate::format::tools::ImportOptions;
use crate::job::{Run, only_runs};
use crate::model::text::{count, grouped};
use crate::model::{Event, Identity, SessionSummary, SkippedLine, SourceState, Timestamp};
use crate::output::export::{self, ExportError, ExportFormat, Exporter};
use crate::source::{Feed, Update, follow};

pub(super) const COMMAND: Command = Command {
    name: "export",
    about: "Convert recordings to one CSV, JSON or JSONL file of v4 records",
    groups: &[Group::Files],
    refuses: &[],
    arguments: |command| {
        let output = Arg::new("output").short('o').long("output").value_name("FILE").required(true);
        let output = output.value_parser(clap::value_parser!(PathBuf));
        let output = output.help("The file to write; .csv, .json or .jsonl chooses the format");
        command.arg(inputs::argument()).arg(output).args(EventFilter::arguments())
    },
    run,
};

/// What the inputs held.
#[derive(Default)]
struct InputSummary {
    events: u64,
    /// The file at the output, until the inputs prove to hold its records.
    unproven: Option<ExistingOutput>,
    skipped: u64,
    first_skipped: Option<SkippedLine>,
    warnings: BTreeMap<String, Option<String>>,
    /// A few of each, to show when the filters keep nothing.
    ranks: BTreeSet<u32>,
    devices: BTreeSet<String>,
    types: BTreeSet<String>,
}

impl InputSummary {
    const EXAMPLES: usize = 16;

    fn note(&mut self, event: &Event) {
        fn add<T: Ord>(examples: &mut BTreeSet<T>, example: T) {
            examples.insert(example);
            if examples.len() > InputSummary::EXAMPLES {
                examples.pop_last();
            }
        }
        add(&mut self.ranks, event.origin.identity.rank);
        add(&mut self.devices, event.origin.device.label());
        add(&mut self.types, event.kind.name().to_owned());
    }

    /// Whether what was written should take the output's place.
    fn check(&self, written: u64, output: &Path) -> anyhow::Result<()> {
        anyhow::ensure!(written > 0, self.nothing_kept());
        anyhow::ensure!(self.unproven.is_none(), ExistingOutput::refusal(output));
        Ok(())
    }

    fn nothing_kept(&self) -> String {
        fn list<T: ToString>(examples: &BTreeSet<T>) -> String {
            let more = if examples.len() == InputSummary::EXAMPLES { " ..." } else { "" };
            examples.iter().map(T::to_string).collect::<Vec<_>>().join(", ") + more
        }
        if self.events == 0 {
            return "the inputs hold no events, so nothing was written".to_owned();
        }
        format!(
            "the filters keep none of the {}, so nothing was written; they have\n  ranks: {}\n  devices: {}\n  event types: {}",
            count(self.events, "event"),
            list(&self.ranks),
            list(&self.devices),
            list(&self.types)
        )
    }
}

fn run(matches: &ArgMatches, settings: Settings) -> anyhow::Result<Exit> {
    let Inputs { paths, runs, .. } = Inputs::named(matches, "PATH", Extent::Everything)?;
    let output = matches.get_one::<PathBuf>("output").cloned().unwrap_or_default();
    let format = ExportFormat::of(&output).map_err(|error| UsageError(error.to_string()))?;
    let mut filter = EventFilter::new(matches)?;
    super::outputs::protect(&paths, &output, "export", export::may_replace)?;

    let mut seen =
        InputSummary { unproven: ExistingOutput::in_doubt(matches, &output), ..InputSummary::default() };
    let mut refusal = None;
    let written = export::write(&output, format, |exporter| {
        let read = convert((paths, settings.import), runs, &mut filter, exporter, &mut seen)?;
        refusal = read.and_then(|()| seen.check(exporter.written, &output)).err();
        refusal.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::InvalidData.into()))
    });
    let written = written.map_err(|cause| {
        refusal.unwrap_or_else(|| ExportError::Unwritable { path: output.clone(), cause }.into())
    })?;

    seen.warnings.values().flatten().for_each(|warning| print::note(warning));
    if let Some(first) = seen.first_skipped {
        print::note(&format!("{} skipped, first {first}", count(seen.skipped, "line")));
    }
    let share = if written == seen.events { String::new() } else { format!("{} of ", grouped(written)) };
    print::note(&format!("wrote {share}{} to {}", count(seen.events, "event"), output.display()));
    Ok(Exit::Done)
}

/// Encodes on this thread while others read. The inner error is about the inputs.
fn convert(
    (paths, options): (Vec<PathBuf>, ImportOptions),
    runs: Vec<Run>,
    filter: &mut EventFilter,
    exporter: &mut Exporter<'_>,
    seen: &mut InputSummary,
) -> io::Result<anyhow::Result<()>> {
    let (sender, updates) = mpsc::sync_channel(4);
    let reading = std::thread::spawn(move || {
        let nobody = SessionSummary::begin("unknown", -1, Identity::default(), Timestamp::now());
        let feed = Feed::new(nobody, move |updates| drop(sender.send(updates)));
        follow::read(&paths, &options, &only_runs(feed, &runs), Detail::Whole)
    });
    let (progress, mut sessions) = (ReadProgress::new(), UnfinishedSessions::default());
    for update in updates.into_iter().flatten() {
        match update {
            Update::Events { events, .. } => {
                let now = Timestamp::now();
                seen.events += events.len() as u64;
                seen.unproven.take_if(|existing| events.iter().any(|event| existing.begins_with(event)));
                events
                    .iter()
                    .filter(|event| filter.passes(event))
                    .try_for_each(|event| exporter.write(&sessions.attach(event, now)))?;
                if exporter.written == 0 {
                    for event in &events {
                        seen.note(event);
                    }
                }
            }
            Update::Session(summary) => sessions.note(summary),
            Update::Skipped { count, examples } => {
                seen.skipped += count;
                seen.first_skipped = seen.first_skipped.take().or(examples.into_iter().next());
            }
            Update::Warning { topic, text } => drop(seen.warnings.insert(topic, text)),
            Update::Status(status) => {
                if let SourceState::Loading { done, total } = status.state {
                    progress.show(done, total);
                }
            }
            _ => {}
        }
    }
    Ok(reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(anyhow::Error::from))
}
