//! One file, through appends, truncation, rewriting and replacement.

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::outlet::Outlet;
use super::position::{Position, Repeats};
use super::reader::{Age, Reader, Tally};
use crate::format::bundle::{Bundle, Failure};
use crate::format::decode::{Batch, Decoder, Defaults};
use crate::format::input::{self, Counted};
use crate::format::lines::{Block, Lines};
use crate::model::Timestamp;
use crate::source::Update;

/// An OOM bundle's events are held back, up to this many, so that the last OOM can be told.
const BUNDLE_EVENTS: usize = 1 << 14;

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

/// Why a file is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The user gave its path.
    Named,
    Segment,
    /// JSONL in a folder, which may be anything.
    Found,
    /// JSON or CSV in a folder, which may be anything, or a copy of what a sink holds.
    FoundExport,
    BundleEvents,
}

pub struct Tail {
    pub path: PathBuf,
    pub role: Role,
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
    defaults: Defaults,
    failure: Option<Box<Failure>>,
    repeats: Repeats,
    begins: OnceCell<Timestamp>,
    stamp: Option<Stamp>,
    /// Kept open, so that it can be finished after it was renamed.
    held: Option<File>,
}

impl Tail {
    pub fn new(path: PathBuf, role: Role) -> Self {
        Self {
            role,
            tally: Tally::default(),
            length: path.metadata().map_or(0, |metadata| metadata.len()),
            whole: false,
            foreign: false,
            fresh: true,
            position: Position::default(),
            previous: None,
            defaults: Defaults::new(&path.to_string_lossy()),
            failure: None,
            repeats: Repeats::default(),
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
            ..Self::new(bundle.events, Role::BundleEvents)
        }
    }

    /// When its first record was written, so that the parts of one session can be read in order.
    /// A file that has none yet comes last.
    pub fn begins(&self) -> Timestamp {
        let peek = || {
            let head = self.open().ok()?.0.take(input::HEAD as u64);
            let (mut lines, mut block) =
                (input::open(Box::new(head), &self.defaults.path).ok()?, Block::default());
            lines.fill(&mut block).ok();
            let mut decoder = Decoder::plain();
            let mut records = block.lines().split(|&byte| byte == b'\n');
            records.find_map(|line| Some(decoder.decode(line, &self.defaults).events.first()?.time))
        };
        self.begins
            .get()
            .copied()
            .or_else(|| peek().map(|time| *self.begins.get_or_init(|| time)))
            .unwrap_or(Timestamp(i64::MAX))
    }

    /// Whether it may repeat what JSONL files hold, and so is read after them.
    pub fn is_copy(&self) -> bool {
        matches!(self.role, Role::FoundExport | Role::BundleEvents)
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
        if self.stamp.is_some_and(|before| before.identity != stamp.identity) {
            self.let_go(reader);
        }
        let length = if reader.age == Age::Live { stamp.length } else { stamp.length.min(self.length) };
        self.stamp = Some(Stamp { length, ..stamp });
        let outcome = self.read(&file, length, reader);
        self.conclude(outcome, reader);
        let may_be_renamed =
            !self.whole && (self.role == Role::Named || self.role == Role::Found && self.tally.events > 0);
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

    /// Opening, unlike `stat`, makes NFS ask its server.
    fn open(&self) -> io::Result<(File, Stamp)> {
        let no_waiting = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let file = File::options().read(true).custom_flags(no_waiting).open(&self.path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            Ok((file, Stamp::from(&metadata)))
        } else {
            Err(io::Error::other("it is not a regular file"))
        }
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
        self.tally.end(outcome);
        if self.role != Role::Named {
            reader.outlet.problem(&self.defaults.path, self.tally.problem.as_deref());
        }
    }

    /// Gives what the user should know about the file.
    fn read(&mut self, mut file: &File, length: u64, reader: &mut Reader) -> io::Result<Option<String>> {
        if !self.position.holds_in(file, length) {
            let found = self.position.find_in(file, length);
            if found.is_none() {
                self.repeats.restart();
            }
            self.previous = Some(Box::new(std::mem::replace(&mut self.position, found.unwrap_or_default())));
        }
        if self.position.offset == 0 || self.tally.events == 0 {
            let mut head = vec![0; length.min(input::HEAD as u64) as usize];
            file.read_exact_at(&mut head, 0)?;
            self.whole = self.is_copy() || !input::can_be_tailed(&head, &self.defaults.path);
            if matches!(self.role, Role::Found | Role::FoundExport) {
                file.rewind()?;
                if !input::looks_like_telemetry(Box::new(file)) {
                    self.foreign = head.len() == input::HEAD;
                    reader.outlet.done.fetch_add(length, Ordering::Relaxed);
                    return Ok(None);
                }
            }
        }
        if self.whole {
            self.read_whole(file, reader)
        } else {
            self.read_lines(file, length, reader.age != Age::Live, reader)
        }
    }

    /// With `to_the_end`, a last record that is whole is taken without its line end.
    fn read_lines(
        &mut self,
        file: &File,
        length: u64,
        to_the_end: bool,
        reader: &mut Reader,
    ) -> io::Result<Option<String>> {
        let (mut number, live) = (self.position.lines, reader.age == Age::Live);
        let mut lines = self.position.lines_of(file, length, Arc::clone(&reader.outlet.done))?;
        let mut pass_on = |mut batch: Batch, outlet: &mut Outlet| {
            batch.place_after(&mut number);
            self.repeats.drop_from(&mut batch);
            self.tally.count(&batch);
            reader.overlaps.check(&batch.events, &self.defaults.path, self.role == Role::Segment, outlet);
            reader.failures.explain(&mut batch.events);
            outlet.batch(batch, live)
        };
        let outcome =
            reader.pump.run(&mut lines, &self.defaults, &mut |batch| pass_on(batch, &mut reader.outlet));
        let (mut caveat, mut taken) = (None, 0);
        if to_the_end && outcome.is_ok() {
            match reader.pump.last_line(&lines, &self.defaults) {
                Ok(batch) if reader.age == Age::Final || batch.skipped == 0 && !batch.events.is_empty() => {
                    pass_on(batch, &mut reader.outlet);
                    taken = lines.unfinished().len() as u64;
                }
                Err(torn) if reader.age == Age::Final => caveat = Some(torn),
                _ => {}
            }
        }
        (self.position.offset, self.position.lines) = (self.position.offset + taken, number);
        outcome.map(|()| caveat)
    }

    fn read_whole(&mut self, mut file: &File, reader: &mut Reader) -> io::Result<Option<String>> {
        file.rewind()?;
        self.repeats.restart();
        let counted = Counted { inner: file, count: Arc::clone(&reader.outlet.done) };
        let mut lines = input::open(Box::new(counted), &self.defaults.path)?;
        let earlier = self.is_copy().then(|| reader.copies.so_far(&reader.pump));
        if let Some(session) = self.defaults.session.as_deref()
            && !earlier.as_ref().is_some_and(|read| read.has_session(&session.session_id))
        {
            reader.outlet.update(Update::Session(session.clone()));
        }
        let (mut number, mut held_back, live) = (0, Batch::default(), reader.age == Age::Live);
        let outcome = reader.pump.run_to_the_end(lines.as_mut(), &self.defaults, &mut |mut batch| {
            batch.place_after(&mut number);
            self.repeats.drop_from(&mut batch);
            self.tally.count(&batch);
            if let Some(earlier) = &earlier {
                reader.copies.keep_new(&mut batch.events, earlier);
            } else {
                reader.overlaps.check(
                    &batch.events,
                    &self.defaults.path,
                    self.role == Role::Segment,
                    &mut reader.outlet,
                );
            }
            if self.failure.is_some() {
                held_back.events.append(&mut batch.events);
                batch
                    .events
                    .extend(held_back.events.drain(..held_back.events.len().saturating_sub(BUNDLE_EVENTS)));
            }
            reader.failures.explain(&mut batch.events);
            reader.outlet.batch(batch, live)
        });
        if let Some((failure, oom)) =
            self.failure.as_ref().zip(held_back.events.iter_mut().rfind(|event| event.is_oom()))
        {
            failure.explain(oom);
        }
        reader.outlet.batch(held_back, live);
        outcome
    }
}
