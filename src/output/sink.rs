//! Writing stormlog's append-only sink: segments, a manifest, rollover and retention by size.

mod folder;
mod manifest;
mod segment;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

pub use folder::check_apart;

use self::manifest::{Entry, Manifest};
use self::segment::{Segment, Syncer};
use super::Recording;
use crate::format::encode::write_record;
use crate::model::{Bytes, Event, SessionStatus, SessionSummary, Timestamp};

/// The package's own segment size.
const LARGEST_SEGMENT: Bytes = Bytes::mib(64);
/// Pruning gives up at most this part of a small sink at a time.
const LEAST_SEGMENTS: u64 = 8;
/// A manifest with more sessions than this is rewritten at most once in [`MANIFEST_PAUSE`].
const FEW_SESSIONS: usize = 64;
const MANIFEST_PAUSE: Duration = Duration::from_secs(1);

/// Opens a sink in `template`, with `{host}`, `{rank}` and `{job_id}` taken from `session`.
pub fn open(template: &Path, max: Bytes, session: &SessionSummary) -> Result<Box<dyn Recording>, String> {
    let shown = folder::expand(template, session)?;
    match Sink::open(&shown, max, session) {
        Ok(sink) => Ok(Box::new(sink)),
        Err(error) => {
            let way_out = match error.kind() {
                io::ErrorKind::ResourceBusy => {
                    "give each writer a folder of its own, as in --sink 'runs/{host}-{rank}'"
                }
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    "free some space, or give --sink a folder on another disk"
                }
                _ => "give --sink a new or empty folder that you may write to",
            };
            Err(format!("cannot record to {}: {error}\n  {way_out}", shown.display()))
        }
    }
}

struct Sink {
    name: String,
    folder: PathBuf,
    max: u64,
    opened_at: Timestamp,
    /// Its segments are the closed ones.
    manifest: Manifest,
    saved_at: Instant,
    unsaved: bool,
    current: Segment,
    /// Whole lines on their way to the current segment.
    lines: Vec<u8>,
    syncer: Syncer,
    rollovers: u64,
    prunings: u64,
    _lock: folder::Lock,
}

impl Sink {
    fn open(shown: &Path, max: Bytes, session: &SessionSummary) -> io::Result<Self> {
        let folder = std::path::absolute(shown)?;
        let lock = folder::Lock::take(&folder, &session.host)?;
        let (mut manifest, last_index) = Manifest::read(&folder, &session.host)?;
        // The package refuses a manifest with no segment beside it, so the segment comes first.
        let current = Segment::create(&folder, last_index + 1)?;
        manifest.end_running(SessionStatus::Interrupted, |_| true);
        // A service that restarts on a full disk leaves one of these each time.
        manifest
            .segments
            .retain(|entry| entry.size_bytes > 0 || fs::remove_file(folder.join(&entry.filename)).is_err());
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
            self.current.append(&self.lines[..length])?;
            self.lines.drain(..length);
            self.syncer.request(&self.current)?;
        }
        Ok(())
    }

    fn roll_over(&mut self) -> io::Result<()> {
        let next = Segment::create(&self.folder, self.current.index + 1)?;
        let full = std::mem::replace(&mut self.current, next);
        self.manifest.segments.push_back(Entry { closed: true, ..full.entry });
        self.rollovers += 1;
        self.prune()?;
        self.save()
    }

    /// Makes room for the whole of the current segment, so that the sink never outgrows its size.
    fn prune(&mut self) -> io::Result<()> {
        let room = self.max - self.segment_size();
        let mut held: u64 = self.manifest.segments.iter().map(|entry| entry.size_bytes).sum();
        while let Some(oldest) = self.manifest.segments.pop_front_if(|_| held > room) {
            match fs::remove_file(self.folder.join(&oldest.filename)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => held -= oldest.size_bytes,
            }
            self.prunings += 1;
        }
        Ok(())
    }

    fn save(&mut self) -> io::Result<()> {
        (self.saved_at, self.unsaved) = (Instant::now(), false);
        self.manifest.save(&self.folder, &self.current.entry)
    }

    fn save_if_due(&mut self) -> io::Result<()> {
        let due = self.manifest.session_count() <= FEW_SESSIONS || self.saved_at.elapsed() >= MANIFEST_PAUSE;
        if self.unsaved && due { self.save() } else { Ok(()) }
    }
}

impl Recording for Sink {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn append(&mut self, events: &[Event]) -> io::Result<()> {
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
