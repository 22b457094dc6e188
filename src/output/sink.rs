//! Writing stormlog's append-only sink: segments, a manifest, rollover and retention by size.

mod error;
mod folder;
mod manifest;
mod segment;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

pub use error::SinkError;
pub use folder::{check_apart, is_locked, is_own_file};

use self::manifest::ManifestWriter;
use self::segment::{Segment, SegmentEntry, Syncer};
use super::Recording;
use crate::format::encode::write_record;
use crate::model::{Bytes, Event, SessionStatus, SessionSummary, Timestamp};
use crate::system::owned;

/// The package's own segment size.
const LARGEST_SEGMENT: Bytes = Bytes::mib(64);
/// Pruning gives up at most this part of a small sink at a time.
const LEAST_SEGMENTS: u64 = 8;
/// A manifest with more sessions than this is rewritten at most once in [`MANIFEST_PAUSE`].
const FEW_SESSIONS: usize = 64;
const MANIFEST_PAUSE: Duration = Duration::from_secs(1);
/// Room that is held for the last events, so that a job's end is recorded on a disk that has filled.
const RESERVE: usize = 128 << 10;

/// Opens a sink in `template`, with its placeholders filled in.
pub fn open(template: &Path, max: Bytes, session: &SessionSummary) -> Result<Box<dyn Recording>, SinkError> {
    let shown = folder::expand(template, session)?;
    match Sink::open(&shown, max, session) {
        Ok(sink) => Ok(Box::new(sink)),
        Err(cause) => Err(SinkError::Open { sink: shown, cause }),
    }
}

struct Sink {
    name: String,
    folder: PathBuf,
    max: u64,
    opened_at: Timestamp,
    /// Its segments are the closed ones.
    manifest: ManifestWriter,
    saved_at: Instant,
    unsaved: bool,
    current: Segment,
    /// Whole lines on their way to the current segment.
    lines: Vec<u8>,
    syncer: Syncer,
    rollovers: u64,
    prunings: u64,
    written: u64,
    reserve: Option<File>,
    _lock: folder::Lock,
}

impl Sink {
    fn open(shown: &Path, max: Bytes, session: &SessionSummary) -> io::Result<Self> {
        let folder = std::path::absolute(shown)?;
        // Before the lock's file is made, so that a folder that is refused stays as it was.
        folder::check_is_sink(&folder)?;
        let lock = folder::Lock::take(&folder, &session.host)?;
        let (mut manifest, next_index) = ManifestWriter::read(&folder, &session.host)?;
        // The package refuses a manifest with no segment beside it, so the segment comes first.
        let current = Segment::create(&folder, next_index)?;
        manifest.end_running(SessionStatus::Interrupted, |_| true);
        let reserve = reserve_room(&folder);
        let mut sink = Self {
            name: shown.display().to_string(),
            folder,
            max: max.0,
            opened_at: session.started_at,
            manifest,
            saved_at: Instant::now(),
            unsaved: false,
            current,
            lines: Vec::new(),
            syncer: Syncer::spawn(),
            rollovers: 0,
            prunings: 0,
            written: 0,
            reserve,
            _lock: lock,
        };
        sink.prune()?;
        sink.save()?;
        Ok(sink)
    }

    fn segment_size(&self) -> u64 {
        (self.max / LEAST_SEGMENTS).min(LARGEST_SEGMENT.0)
    }

    /// Writes the first `length` bytes of the waiting lines.
    fn write(&mut self, length: usize) -> io::Result<()> {
        if length > 0 {
            let before = self.current.entry.event_count;
            let appended = self.current.append(&self.lines[..length]);
            self.written += self.current.entry.event_count - before;
            appended?;
            self.lines.drain(..length);
            self.syncer.request(&self.current)?;
        }
        Ok(())
    }

    fn roll_over(&mut self) -> io::Result<()> {
        let next = Segment::create(&self.folder, self.current.index + 1)?;
        let full = std::mem::replace(&mut self.current, next);
        self.manifest.segments.push_back(SegmentEntry { closed: true, ours: true, ..full.entry });
        self.rollovers += 1;
        self.prune()?;
        self.save()
    }

    /// Makes room for the whole of the current segment, so that our segments never outgrow the size.
    fn prune(&mut self) -> io::Result<()> {
        let room = self.max - self.segment_size();
        let segments = &mut self.manifest.segments;
        let mut held: u64 = segments.iter().filter(|entry| entry.ours).map(|entry| entry.size_bytes).sum();
        while held > room
            && let Some(oldest) = segments.iter().position(|entry| entry.ours)
        {
            held -= segments[oldest].size_bytes;
            match owned::remove(&self.folder.join(&segments[oldest].filename), segment::is_ours) {
                Ok(()) => {
                    segments.remove(oldest);
                    self.prunings += 1;
                }
                // The user has replaced it, linked it or made it read-only since.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => segments[oldest].ours = false,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn save(&mut self) -> io::Result<()> {
        let saved = self.manifest.save(&self.folder, &self.current.entry);
        (self.saved_at, self.unsaved) = (Instant::now(), saved.is_err());
        saved
    }

    fn save_if_due(&mut self) -> io::Result<()> {
        let due = self.manifest.session_count() <= FEW_SESSIONS || self.saved_at.elapsed() >= MANIFEST_PAUSE;
        if self.unsaved && due { self.save() } else { Ok(()) }
    }
}

/// A file with no name, so it goes with the process. A disk with little room is spared.
fn reserve_room(folder: &Path) -> Option<File> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let has_room = disk.f_bavail.saturating_mul(disk.f_frsize) >= 16 * RESERVE as u64;
    let may_write = getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= RESERVE as u64);
    let mut file = (has_room && may_write).then(|| tempfile::tempfile_in(folder))?.ok()?;
    file.write_all(&vec![b' '; RESERVE]).ok().map(|()| file)
}

impl Recording for Sink {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn append(&mut self, events: &[Event]) -> io::Result<()> {
        // Whatever a failed call left here is given again.
        self.lines.clear();
        for event in events {
            let start = self.lines.len();
            write_record(event, &mut self.lines);
            self.lines.push(b'\n');
            let before = self.current.entry.size_bytes + start as u64;
            if before > 0 && self.current.entry.size_bytes + self.lines.len() as u64 > self.segment_size() {
                self.write(start)?;
                self.roll_over()?;
            }
            self.current.note_session(event.origin.session.name());
        }
        self.write(self.lines.len())?;
        self.save_if_due()
    }

    fn note_session(&mut self, summary: &SessionSummary) -> io::Result<()> {
        self.unsaved |= self.manifest.note(summary);
        self.save_if_due()
    }

    fn written(&self) -> Option<u64> {
        Some(self.written)
    }

    fn free_reserve(&mut self) {
        self.reserve = None;
    }

    fn turnover(&self) -> (u64, u64) {
        (self.rollovers, self.prunings)
    }

    fn close(&mut self, complete: bool) -> io::Result<()> {
        if complete {
            // What this process tracked on other hosts ends with it. A followed session goes on.
            let (pid, since) = (i64::from(std::process::id()), self.opened_at);
            self.manifest.end_running(SessionStatus::Completed, |session| {
                session.pid == pid && session.started_at >= since
            });
        } else {
            self.manifest.end_running(SessionStatus::Incomplete, |_| true);
        }
        self.current.entry.closed = true;
        self.save()
    }
}

#[cfg(test)]
mod tests;
