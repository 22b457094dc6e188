//! Files, child processes and HTTP, as several modules need them.

pub mod atomic;
pub mod detached;
pub mod http;

use std::fs;
use std::path::Path;

/// The bytes in a folder's files, without following links.
pub fn size_on_disk(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_on_disk(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
