//! One file, through appends, truncation, rewriting and replacement.

mod parsed;
mod read;

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use self::parsed::Parsed;
use super::names::{FileRole, existing_form, plain_path};
use super::outlet::Outlet;
use super::peek::{first_event, open_regular};
use super::position::Position;
use super::reader::{Age, Reader, Tally};
use crate::format::bundle::{Bundle, OomDump};
use crate::format::decode::Defaults;
use crate::model::Timestamp;

/// What tells that a file or a folder has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub identity: (u64, u64),
    length: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

pub struct Tail {
    pub path: PathBuf,
    pub role: FileRole,
    pub tally: Tally,
    /// Its length when it was found. What lies beyond that was appended after the start.
    pub length: u64,
    /// Whether it can only be read whole: an export, or compressed.
    pub whole: bool,
    /// Whether it has proved to be something other than telemetry.
    pub foreign: bool,
    /// Whether it has not been looked into yet.
    pub fresh: bool,
    pub position: Position,
    /// The position in the file that had this path before.
    pub previous: Option<Box<Position>>,
    /// What it holds from before this time is history, however late the file turned up.
    pub history_until: Timestamp,
    defaults: Defaults,
    failure: Option<Box<OomDump>>,
    /// Another tool's file, as far as it has been read.
    parsed: Option<Box<Parsed>>,
    /// How it was at the last look, while it is being compressed.
    unsettled: Option<Stamp>,
    begins: OnceCell<Timestamp>,
    stamp: Option<Stamp>,
    /// Kept open, so that it can be finished after it was renamed.
    held: Option<File>,
}

impl Tail {
    pub fn new(path: PathBuf, role: FileRole) -> Self {
        Self {
            role,
            tally: Tally::default(),
            length: path.metadata().map_or(0, |metadata| metadata.len()),
            whole: false,
            foreign: false,
            fresh: true,
            position: Position::default(),
            previous: None,
            history_until: Timestamp(i64::MIN),
            defaults: Defaults::new(&path.to_string_lossy()),
            failure: None,
            parsed: None,
            unsettled: None,
            begins: OnceCell::new(),
            stamp: None,
            held: None,
            path,
        }
    }

    pub fn of_bundle(bundle: Bundle, reader: &mut Reader) -> Self {
        if let Some((session, failure)) = bundle.defaults.session_id.as_ref().zip(bundle.failure.as_ref()) {
            reader.failures.add(session, failure.clone());
        }
        Self {
            defaults: bundle.defaults,
            failure: bundle.failure.map(Box::new),
            ..Self::new(bundle.events, FileRole::BundleEvents)
        }
    }

    /// When its first record was written, so that the parts of one session can be read in order.
    /// A file that has none yet comes last.
    pub fn begins(&self) -> Timestamp {
        let peek = || Some(first_event(&self.path)?.time);
        self.begins
            .get()
            .copied()
            .or_else(|| peek().map(|time| *self.begins.get_or_init(|| time)))
            .unwrap_or(Timestamp(i64::MAX))
    }

    /// How many records and bad lines it held when it was last read.
    pub fn records(&self) -> u64 {
        self.position.count.events + self.position.count.skipped
    }

    /// Whether this is the same file as `part`, compressed or unpacked, and holds all that `part` does.
    pub fn covers(&self, part: &Self) -> bool {
        let (own, other) = (self.position.count, part.position.count);
        self.tally.problem.is_none()
            && own.events >= other.events.max(1)
            && other.entry.is_none_or(|entry| own.entry == Some(entry))
            && plain_path(&self.path) == plain_path(&part.path)
    }

    /// Takes down its warning.
    pub fn clear_problem(&mut self, outlet: &mut Outlet) {
        self.tally.problem = None;
        outlet.problem(&self.defaults.path, None);
    }

    /// Goes on from the first of `positions` that was reached in this same file under another name.
    pub fn inherit<'a>(&mut self, mut positions: impl Iterator<Item = &'a Position>) {
        let Ok((file, stamp)) = self.open() else { return };
        if let Some(position) = positions.find(|position| position.identifies(&file, stamp.length)) {
            self.position = position.clone();
        }
    }

    /// Reads what is new, and says whether the file had changed.
    pub fn check(&mut self, reader: &mut Reader) -> bool {
        self.fresh = false;
        let (file, stamp) = match self.open() {
            Ok((_, stamp)) if self.stamp == Some(stamp) => return false,
            Ok(opened) => opened,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if reader.age != Age::Live && self.role != FileRole::BundleEvents {
                    return self.read_other_form(reader);
                }
                // Its writer may go on for a while under the new name.
                self.read_held(reader, false);
                return false;
            }
            Err(error) => {
                self.stamp = self.stamp.map(|stamp| Stamp { length: u64::MAX, ..stamp });
                self.conclude(Err(error), reader);
                return false;
            }
        };
        if reader.age == Age::Live && self.is_being_compressed(stamp) {
            self.fresh = true;
            return false;
        }
        if self.stamp.is_some_and(|before| before.identity != stamp.identity) {
            self.let_go(reader);
        }
        let length = if reader.age == Age::Live { stamp.length } else { stamp.length.min(self.length) };
        self.stamp = Some(Stamp { length, ..stamp });
        let outcome = self.read(&file, length, reader);
        self.conclude(outcome, reader);
        let may_be_renamed = !self.whole
            && self.parsed.is_none()
            && (self.role == FileRole::Named || self.role == FileRole::Found && self.tally.events > 0);
        if may_be_renamed && self.held.is_none() && reader.spare_descriptors > 0 {
            reader.spare_descriptors -= 1;
            self.held = Some(file);
        }
        true
    }

    /// Finishes the file that had this path, if it is still open.
    pub fn let_go(&mut self, reader: &mut Reader) {
        self.read_held(reader, true);
        reader.spare_descriptors += usize::from(self.held.take().is_some());
    }

    /// For a file that has gone since it was listed, as it does when `gzip` has finished with it.
    fn read_other_form(&mut self, reader: &mut Reader) -> bool {
        if let Some(path) = existing_form(&self.path) {
            (self.length, self.path) = (path.metadata().map_or(0, |metadata| metadata.len()), path);
            return self.check(reader);
        }
        if !matches!(self.role, FileRole::FoundExport | FileRole::FoundTool) {
            self.conclude(Ok(Some("it was deleted before it could be read".to_owned())), reader);
        }
        false
    }

    /// A compressed file can only be read from its start, which is wasted while it still grows.
    fn is_being_compressed(&mut self, stamp: Stamp) -> bool {
        let plain = plain_path(&self.path);
        plain != self.path && self.unsettled.replace(stamp) != Some(stamp) && plain.exists()
    }

    fn open(&self) -> io::Result<(File, Stamp)> {
        open_regular(&self.path).map(|(file, metadata)| (file, Stamp::from(&metadata)))
    }

    fn read_held(&mut self, reader: &mut Reader, finished: bool) {
        let Some(file) = self.held.take() else { return };
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        if !self.whole && length > self.position.offset && self.position.holds_in(&file, length) {
            self.read_lines(&file, length, finished, reader).ok();
        }
        self.held = Some(file);
    }

    fn conclude(&mut self, outcome: io::Result<Option<String>>, reader: &mut Reader) {
        // Most logs in a folder say nothing of memory.
        let is_unrelated = self.role == FileRole::FoundTool && self.tally.events == 0 && outcome.is_ok();
        self.tally.end(if is_unrelated { Ok(None) } else { outcome });
        if self.role != FileRole::Named {
            reader.outlet.problem(&self.defaults.path, self.tally.problem.as_deref());
        }
    }
}
