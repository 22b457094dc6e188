//! Counting a record once, though its file is rewritten, moved, compressed or unpacked again.
//!
//! A file is known by its first record, which none of these changes.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::names::{FileRole, MAX_PLACES, existing_form, plain_path};
use super::peek::first_event;
use crate::format::decode::Batch;
use crate::model::{Event, Timestamp};

/// How far one reading of a file has come, from its start.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub events: u64,
    pub skipped: u64,
    /// The file's entry in [`Repeats`], once it has given a record.
    pub entry: Option<(u64, usize)>,
}

/// The furthest that any reading of a file has come.
struct Progress {
    /// Without the suffix of a compression.
    path: PathBuf,
    role: FileRole,
    events: u64,
    skipped: u64,
    latest: Timestamp,
}

/// By the hash of the first record, each file that began with it.
#[derive(Default)]
pub struct Repeats(HashMap<u64, Vec<Progress>>);

impl Repeats {
    /// Drops what an earlier reading has given from `batch`, which follows `count` in its file.
    /// `is_late` says that the file has turned up after the start.
    pub fn drop_from(
        &mut self,
        batch: &mut Batch,
        count: &mut Count,
        path: &Path,
        role: FileRole,
        is_late: bool,
    ) {
        let before = *count;
        (count.events, count.skipped) =
            (before.events + batch.events.len() as u64, before.skipped + batch.skipped);
        if let (None, Some(first)) = (count.entry, batch.events.first()) {
            count.entry = Some(self.entry(first, plain_path(path), role, is_late));
        }
        let Some(read) = count.entry.and_then(|(first, index)| self.0.get_mut(&first)?.get_mut(index)) else {
            return;
        };
        // A file that was cut back and then written on has later records in the same places.
        let known = batch.events.iter().take(read.events.saturating_sub(before.events) as usize);
        let repeated = known.take_while(|event| event.time <= read.latest).count();
        batch.events.drain(..repeated);
        batch.skipped = batch.skipped.min(count.skipped.saturating_sub(read.skipped));
        batch.examples.drain(..batch.examples.len().saturating_sub(batch.skipped as usize));
        read.skipped = read.skipped.max(count.skipped);
        if let Some(latest) = batch.events.iter().map(|event| event.time).max() {
            (read.events, read.skipped, read.latest) = (count.events, count.skipped, read.latest.max(latest));
        }
    }

    /// Two exports can begin alike and then differ, so a file under another name is the same file
    /// only if that name has lost it, or both are segments.
    fn entry(&mut self, first: &Event, path: PathBuf, role: FileRole, is_late: bool) -> (u64, usize) {
        self.forget_the_oldest();
        let key = hash(first, role);
        let files = self.0.entry(key).or_default();
        let has_moved = |file: &Progress| {
            let begins = existing_form(&file.path).and_then(|path| first_event(&path));
            begins.is_none_or(|event| hash(&event, file.role) != key)
        };
        let is_same = |file: &Progress| [file.role, role] == [FileRole::Segment; 2] || has_moved(file);
        let index = files.iter().position(|file| file.path == path);
        let index =
            index.or_else(|| files.iter().position(|file| is_late && is_same(file))).unwrap_or_else(|| {
                files.reserve_exact(1);
                files.push(Progress { path, role, events: 0, skipped: 0, latest: first.time });
                files.len() - 1
            });
        (key, index)
    }

    /// A sink that is followed for months goes through any number of segments.
    fn forget_the_oldest(&mut self) {
        if self.0.len() >= 2 * MAX_PLACES {
            let latest = |files: &[Progress]| files.iter().map(|file| file.latest).max();
            let mut times: Vec<_> = self.0.values().map(|files| latest(files)).collect();
            let median = *times.select_nth_unstable(MAX_PLACES).1;
            self.0.retain(|_, files| latest(files) > median);
        }
    }
}

/// A bundle begins as its sink does, but what it repeats is left out later, and so was never given.
fn hash(event: &Event, role: FileRole) -> u64 {
    let origin = &event.origin;
    let source = (origin.session.name(), &origin.host, origin.pid, origin.identity.rank, origin.device.id);
    let figures = (event.reading.allocated.map(|bytes| bytes.0), event.reading.used.map(|bytes| bytes.0));
    foldhash::quality::FixedState::default().hash_one((
        event.time.0,
        &event.kind,
        source,
        figures,
        role.is_copy(),
    ))
}
