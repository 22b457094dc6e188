//! `export`: recordings to one CSV, JSON or JSONL file.

mod filter;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::mpsc;

use clap::{Arg, ArgMatches};

use self::filter::Filter;
use super::inputs::{self, Progress};
use super::{Command, Exit, Usage, print};
use crate::config::Settings;
use crate::format::decode::Detail;
use crate::model::text::{count, grouped};
use crate::model::{Event, Identity, SessionSummary, SkippedLine, SourceState, Timestamp};
use crate::output::export::{self, Exporter, Format};
use crate::source::{Feed, Update, follow};
use crate::system::atomic;

pub(super) const COMMAND: Command = Command {
    name: "export",
    about: "Convert recordings to one CSV, JSON or JSONL file of v4 records",
    groups: &[],
    arguments: |command| {
        let output = Arg::new("output").short('o').long("output").value_name("FILE").required(true);
        let output = output.value_parser(clap::value_parser!(PathBuf));
        let output = output.help("The file to write; .csv, .json or .jsonl chooses the format");
        command.arg(inputs::argument()).arg(output).args(Filter::arguments())
    },
    run,
};

/// What the inputs held.
#[derive(Default)]
struct Seen {
    events: u64,
    skipped: u64,
    first_skipped: Option<SkippedLine>,
    warnings: BTreeMap<String, Option<String>>,
    /// A few of each, to show when the filters keep nothing.
    ranks: BTreeSet<u32>,
    devices: BTreeSet<String>,
    types: BTreeSet<String>,
}

impl Seen {
    const EXAMPLES: usize = 16;

    fn note(&mut self, event: &Event) {
        fn add<T: Ord>(examples: &mut BTreeSet<T>, example: T) {
            examples.insert(example);
            if examples.len() > Seen::EXAMPLES {
                examples.pop_last();
            }
        }
        add(&mut self.ranks, event.origin.identity.rank);
        add(&mut self.devices, event.origin.device.label());
        add(&mut self.types, event.kind.name().to_owned());
    }

    fn nothing_kept(&self) -> String {
        fn list<T: ToString>(examples: &BTreeSet<T>) -> String {
            let more = if examples.len() == Seen::EXAMPLES { " ..." } else { "" };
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

fn run(matches: &ArgMatches, _: Settings) -> anyhow::Result<Exit> {
    let paths = inputs::paths(matches);
    let output = matches.get_one::<PathBuf>("output").cloned().unwrap_or_default();
    let format = Format::of(&output).map_err(Usage)?;
    let mut filter = Filter::new(matches)?;
    inputs::protect(&paths, &output)?;

    let (mut seen, mut unreadable) = (Seen::default(), None);
    let written = export::write(&output, format, |exporter| {
        unreadable = convert(paths, &mut filter, exporter, &mut seen)?.err();
        unreadable = unreadable.take().or_else(|| (exporter.written == 0).then(|| seen.nothing_kept()));
        unreadable.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::InvalidData.into()))
    });
    let written = written.map_err(|error| {
        anyhow::Error::msg(unreadable.unwrap_or_else(|| atomic::cannot_write(&output, &error)))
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
    paths: Vec<PathBuf>,
    filter: &mut Filter,
    exporter: &mut Exporter<'_>,
    seen: &mut Seen,
) -> io::Result<Result<(), String>> {
    let (sender, updates) = mpsc::sync_channel(4);
    let reading = std::thread::spawn(move || {
        let nobody = SessionSummary::begin("unknown", -1, Identity::default(), Timestamp::now());
        follow::read(&paths, &Feed::new(nobody, move |updates| drop(sender.send(updates))), Detail::Whole)
    });
    let progress = Progress::new();
    for update in updates.into_iter().flatten() {
        match update {
            Update::Events { events, .. } => {
                seen.events += events.len() as u64;
                events
                    .iter()
                    .filter(|event| filter.passes(event))
                    .try_for_each(|event| exporter.write(event))?;
                if exporter.written == 0 {
                    for event in &events {
                        seen.note(event);
                    }
                }
            }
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
    Ok(reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
