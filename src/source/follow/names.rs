//! What the name of a file in a folder says about it.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use crate::format::input::{self, unpacked_name};
use crate::format::manifest;

/// How many files and folders a search takes in.
pub const MAX_PLACES: usize = 200_000;

/// Why a file is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    /// The user gave its path.
    Named,
    Segment,
    /// JSONL in a folder, which may be anything.
    Found,
    /// JSON or CSV in a folder, which may be anything, or a copy of what a sink holds.
    FoundExport,
    /// A log, a pickle or a tracker's file in a folder, which may be about anything.
    FoundTool,
    BundleEvents,
}

impl FileRole {
    /// Whether it may repeat what JSONL files hold, and so is read after them.
    pub fn is_copy(self) -> bool {
        matches!(self, Self::FoundExport | Self::FoundTool | Self::BundleEvents)
    }
}

/// What messages call a path.
pub fn display(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

/// `None` for a name that a search passes over.
pub fn role_of(name: &str) -> Option<FileRole> {
    let name = unpacked_name(name);
    if name.contains(".tfevents.") {
        return Some(FileRole::FoundTool);
    }
    let (stem, extension) = rotation(name).map_or(name, |(base, _)| base).rsplit_once('.')?;
    match extension.to_ascii_lowercase().as_str() {
        "jsonl" if stem.starts_with("segment-") => Some(FileRole::Segment),
        "jsonl" | "ndjson" => Some(FileRole::Found),
        "json" | "csv" | "tsv" => Some(FileRole::FoundExport),
        // W&B's own logs repeat what its run file holds.
        "log" if ["debug", "debug-internal", "debug-core"].contains(&stem) => None,
        "log" | "out" | "err" | "txt" | "pickle" | "pkl" | "wandb" => Some(FileRole::FoundTool),
        _ => None,
    }
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    plain_path(path).extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// Whether it is one of the JSON files that the package writes beside its records.
pub fn is_companion(name: &str) -> bool {
    [manifest::NAME, "rollups.json", "report.json"].contains(&unpacked_name(name))
}

/// `log.jsonl.2` is `log.jsonl`, two rotations ago.
pub fn rotation(name: &str) -> Option<(&str, u64)> {
    let (base, number) = name.rsplit_once('.')?;
    Some((base, number.parse().ok()?)).filter(|_| base.contains('.'))
}

/// The path of a file before it was compressed.
pub fn plain_path(path: &Path) -> PathBuf {
    let name = path.file_name().and_then(|name| name.to_str());
    name.map_or_else(|| path.to_owned(), |name| path.with_file_name(unpacked_name(name)))
}

/// The file at `path` as it is now: plain, or else compressed.
pub fn existing_form(path: &Path) -> Option<PathBuf> {
    input::find(path.parent()?, unpacked_name(path.file_name()?.to_str()?))
}

/// The number of a segment, compressed or not.
pub fn segment_index(path: &Path) -> Option<u64> {
    manifest::segment_index(unpacked_name(path.file_name()?.to_str()?))
}

/// Numbers in names count as numbers. A rotated file comes before its successor, and a compressed
/// one before the plain one of its name, which may still grow.
pub fn reading_order(path: &Path) -> impl Ord + use<> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (base, age) = rotation(unpacked_name(&name)).unwrap_or((unpacked_name(&name), 0));
    let runs = base.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
        let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
        (if run[0].is_ascii_digit() { digits.len() } else { usize::MAX }, digits.to_vec())
    });
    (runs.collect::<Vec<_>>(), Reverse(age), unpacked_name(&name) == name)
}
