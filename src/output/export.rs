//! Events as CSV, JSON or JSONL files.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::authorship::{self, EXPORT_LINE_END};
use crate::format::encode::{self, COLUMNS, RecordValue};
use crate::format::table::defuse;
use crate::model::Event;
use crate::system::owned;

/// The name that the dashboard offers for an export, as a pattern for the time.
pub const OFFERED_NAME: &str = "stormlog-%Y%m%d-%H%M%S";

/// Why nothing was exported.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("cannot tell the format of {0}; end its name in .csv, .json or .jsonl")]
    UnknownFormat(PathBuf),
    #[error("{0} exists and was left alone; choose another name")]
    Exists(PathBuf),
    #[error("{}", owned::cannot_write(path, cause))]
    Unwritable { path: PathBuf, cause: io::Error },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    Csv,
    Json,
    Jsonl,
}

impl ExportFormat {
    /// The format that the path's extension names.
    pub fn of(path: &Path) -> Result<Self, ExportError> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Ok(Self::Csv),
            Some("json") => Ok(Self::Json),
            Some("jsonl") => Ok(Self::Jsonl),
            _ => Err(ExportError::UnknownFormat(path.into())),
        }
    }
}

/// Writes events as they come.
pub struct Exporter<'a> {
    output: ExportWriter<'a>,
    record: Vec<u8>,
    pub written: u64,
}

enum ExportWriter<'a> {
    Csv(Box<csv::Writer<&'a mut dyn Write>>),
    Json(&'a mut dyn Write),
    Jsonl(&'a mut dyn Write),
}

impl Exporter<'_> {
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.record.clear();
        match &mut self.output {
            ExportWriter::Csv(table) => encode::with_cells(event, |cells| {
                for cell in cells {
                    match cell {
                        RecordValue::Null => table.write_field(""),
                        RecordValue::Number(number) => table.write_field(number.to_string()),
                        RecordValue::Text(text) => table.write_field(defuse(text).as_bytes()),
                        RecordValue::Json(json) => table.write_field(json),
                    }?;
                }
                table.write_record(None::<&[u8]>)
            })?,
            ExportWriter::Json(out) => {
                self.record.extend_from_slice(if self.written == 0 { b"\n" } else { b",\n" });
                encode::write_record(event, &mut self.record);
                out.write_all(&self.record)?;
            }
            ExportWriter::Jsonl(out) => {
                self.record.extend_from_slice(match self.written {
                    0 => b"",
                    1 => EXPORT_LINE_END,
                    _ => b"\n",
                });
                encode::write_record(event, &mut self.record);
                out.write_all(&self.record)?;
            }
        }
        self.written += 1;
        Ok(())
    }
}

/// Whether an export may take this file's place. The first release did not mark its JSONL exports.
pub fn may_replace(file: &File) -> bool {
    authorship::is_export(file) || authorship::is_our_jsonl(file)
}

/// Writes what `fill` gives to `path`, which appears whole or not at all. Says how many events.
pub fn write(
    path: &Path,
    format: ExportFormat,
    fill: impl FnOnce(&mut Exporter<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    check_is_no_recording(path)?;
    let mut written = 0;
    owned::replace(path, may_replace, |out| encode_to(out, format, fill).map(|count| written = count))?;
    Ok(written)
}

/// Writes `events` to `path` atomically, in the format that its extension names.
pub fn write_all(path: &Path, events: &[Event]) -> Result<(), ExportError> {
    let written = write(path, ExportFormat::of(path)?, |exporter| {
        events.iter().try_for_each(|event| exporter.write(event))
    });
    written.map(drop).map_err(|cause| ExportError::Unwritable { path: path.into(), cause })
}

/// Like [`write_all`], but replaces nothing, and gives the path that it wrote. Two dashboards offer
/// the same name within a second, so an offered name that is taken gets a number.
pub fn write_new(path: &Path, events: &[Event]) -> Result<PathBuf, ExportError> {
    let format = ExportFormat::of(path)?;
    let [stem, extension] =
        [path.file_stem(), path.extension()].map(|part| part.unwrap_or_default().to_string_lossy());
    let is_offered = jiff::fmt::strtime::parse(OFFERED_NAME, &*stem).is_ok();
    let numbered = (2..100)
        .filter(|_| is_offered)
        .map(|number| path.with_file_name(format!("{stem}-{number}.{extension}")));
    for candidate in std::iter::once(path.to_owned()).chain(numbered) {
        let fill = |exporter: &mut Exporter<'_>| events.iter().try_for_each(|event| exporter.write(event));
        match owned::create(&candidate, |out| encode_to(out, format, fill).map(drop)) {
            Ok(()) => return Ok(candidate),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(cause) => return Err(ExportError::Unwritable { path: candidate, cause }),
        }
    }
    Err(ExportError::Exists(path.into()))
}

/// A sink's segment and a bundle's events are written as an export is, so only their place tells.
fn check_is_no_recording(path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_segment = name.starts_with("segment-") && owned::check(path, authorship::is_export).is_err();
    let is_in_bundle = name == "events.json" && path.with_file_name("manifest.json").exists();
    if path.is_file() && (is_segment || is_in_bundle) {
        return Err(owned::refusal("it is part of a recording"));
    }
    Ok(())
}

fn encode_to(
    out: &mut dyn Write,
    format: ExportFormat,
    fill: impl FnOnce(&mut Exporter<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    let output = match format {
        ExportFormat::Csv => {
            let mut table = csv::Writer::from_writer(out);
            table.write_record(COLUMNS)?;
            ExportWriter::Csv(Box::new(table))
        }
        ExportFormat::Json => out.write_all(b"[").map(|()| ExportWriter::Json(out))?,
        ExportFormat::Jsonl => ExportWriter::Jsonl(out),
    };
    let mut exporter = Exporter { output, record: Vec::new(), written: 0 };
    fill(&mut exporter)?;
    match exporter.output {
        ExportWriter::Csv(mut table) => table.flush()?,
        ExportWriter::Json(out) => out.write_all(b"\n]\n")?,
        ExportWriter::Jsonl(out) if exporter.written > 0 => out.write_all(EXPORT_LINE_END)?,
        ExportWriter::Jsonl(_) => {}
    }
    Ok(exporter.written)
}
