//! What the name of a file in a folder says about it.

use std::cmp::Reverse;
use std::path::Path;

use super::tail::Role;
use crate::format::input::unpacked_name;
use crate::format::manifest;

/// `None` for a name that a search passes over.
pub fn role_of(name: &str) -> Option<Role> {
    let name = unpacked_name(name);
    let (stem, extension) = rotation(name).map_or(name, |(base, _)| base).rsplit_once('.')?;
    match extension.to_ascii_lowercase().as_str() {
        "jsonl" if stem.starts_with("segment-") => Some(Role::Segment),
        "jsonl" | "ndjson" => Some(Role::Found),
        "json" | "csv" | "tsv" => Some(Role::FoundExport),
        _ => None,
    }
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

/// Numbers in names count as numbers, and a rotated file comes before its successor.
pub fn reading_order(path: &Path) -> impl Ord + use<> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (base, age) = rotation(unpacked_name(&name)).unwrap_or((unpacked_name(&name), 0));
    let runs = base.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
        let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
        (if run[0].is_ascii_digit() { digits.len() } else { usize::MAX }, digits.to_vec())
    });
    (runs.collect::<Vec<_>>(), Reverse(age))
}
