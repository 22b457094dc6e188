//! Events as CSV, JSON or JSONL files.

use std::io::{self, Write};
use std::path::Path;

use crate::format::encode::{self, COLUMNS, Cell};
use crate::format::table::defuse;
use crate::model::Event;
use crate::system::atomic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Jsonl,
}

impl Format {
    /// The format that the path's extension names.
    pub fn of(path: &Path) -> Result<Self, String> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Ok(Self::Csv),
            Some("json") => Ok(Self::Json),
            Some("jsonl") => Ok(Self::Jsonl),
            _ => Err(format!(
                "cannot tell the format of {}; end its name in .csv, .json or .jsonl",
                path.display()
            )),
        }
    }
}

/// Writes events as they come.
pub struct Exporter<'a> {
    output: Output<'a>,
    record: Vec<u8>,
    pub written: u64,
}

enum Output<'a> {
    Csv(Box<csv::Writer<&'a mut dyn Write>>),
    Json(&'a mut dyn Write),
    Jsonl(&'a mut dyn Write),
}

impl Exporter<'_> {
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.record.clear();
        match &mut self.output {
            Output::Csv(table) => encode::with_cells(event, |cells| {
                for cell in cells {
                    match cell {
                        Cell::Null => table.write_field(""),
                        Cell::Number(number) => table.write_field(number.to_string()),
                        Cell::Text(text) => table.write_field(defuse(text).as_bytes()),
                        Cell::Json(json) => table.write_field(json),
                    }?;
                }
                table.write_record(None::<&[u8]>)
            })?,
            Output::Json(out) => {
                self.record.extend_from_slice(if self.written == 0 { b"\n" } else { b",\n" });
                encode::write_record(event, &mut self.record);
                out.write_all(&self.record)?;
            }
            Output::Jsonl(out) => {
                encode::write_record(event, &mut self.record);
                self.record.push(b'\n');
                out.write_all(&self.record)?;
            }
        }
        self.written += 1;
        Ok(())
    }
}

/// Writes what `fill` gives to `path`, which appears whole or not at all. Says how many events.
pub fn write(
    path: &Path,
    format: Format,
    fill: impl FnOnce(&mut Exporter<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    let mut written = 0;
    atomic::write(path, |out| {
        let output = match format {
            Format::Csv => {
                let mut table = csv::Writer::from_writer(out);
                table.write_record(COLUMNS)?;
                Output::Csv(Box::new(table))
            }
            Format::Json => out.write_all(b"[").map(|()| Output::Json(out))?,
            Format::Jsonl => Output::Jsonl(out),
        };
        let mut exporter = Exporter { output, record: Vec::new(), written: 0 };
        fill(&mut exporter)?;
        written = exporter.written;
        match exporter.output {
            Output::Csv(mut table) => table.flush(),
            Output::Json(out) => out.write_all(b"\n]\n"),
            Output::Jsonl(_) => Ok(()),
        }
    })?;
    Ok(written)
}

/// Writes `events` to `path` atomically, in the format that its extension names.
pub fn write_all(path: &Path, events: &[Event]) -> Result<(), String> {
    let written =
        write(path, Format::of(path)?, |exporter| events.iter().try_for_each(|event| exporter.write(event)));
    written.map(drop).map_err(|error| atomic::cannot_write(path, &error))
}
