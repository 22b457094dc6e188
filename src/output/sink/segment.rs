//! The segment being written, which only ever ends in a whole line.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::format::manifest::segment_name;
use crate::output::authorship;
use crate::system::owned::Appender;

/// As often as the package syncs.
const SYNC_EVERY: Duration = Duration::from_secs(2);

/// Whether a sink of ours wrote this content. An export that a user has named like a segment is theirs.
pub fn is_ours(file: &File) -> bool {
    authorship::is_our_jsonl(file) && !authorship::is_export(file)
}

/// A segment as the manifest lists it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SegmentEntry {
    pub filename: String,
    pub event_count: u64,
    pub size_bytes: u64,
    pub closed: bool,
    #[serde(default)]
    pub session_id: Option<String>,
    /// Whether this program wrote it. Any other is listed, but neither counted nor pruned.
    #[serde(skip)]
    pub ours: bool,
}

pub struct Segment {
    pub index: u64,
    pub entry: SegmentEntry,
    path: PathBuf,
    file: Arc<Appender>,
    /// Whether the file system tells that an open file has lost its name.
    counts_links: bool,
    has_session: bool,
    /// `ulimit -f`. Writing past it would end the process with SIGXFSZ.
    size_limit: u64,
}

impl Segment {
    /// Always a new or empty file, so that nothing is appended to a line that a killed writer tore.
    pub fn create(folder: &Path, index: u64) -> io::Result<Self> {
        let filename = segment_name(index);
        let path = folder.join(&filename);
        let file = Arc::new(Appender::open(&path, |_| false)?);
        let size_limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        Ok(Self {
            index,
            entry: SegmentEntry { filename, ..SegmentEntry::default() },
            path,
            counts_links: has_name(&file),
            file,
            has_session: false,
            size_limit,
        })
    }

    /// The manifest names a segment's session only if it has just one.
    pub fn note_session(&mut self, id: Option<&str>) {
        if !std::mem::replace(&mut self.has_session, true) {
            self.entry.session_id = id.map(str::to_owned);
        } else if self.entry.session_id.as_deref() != id {
            self.entry.session_id = None;
        }
    }

    /// Appends whole lines. If the disk fills midway, those that fitted stay.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if matches!(self.path.try_exists(), Ok(false)) || self.counts_links && !has_name(&self.file) {
            return Err(io::Error::other(format!("{} was deleted, moved or replaced", self.entry.filename)));
        }
        let room = self.size_limit.saturating_sub(self.entry.size_bytes).min(lines.len() as u64) as usize;
        let mut result = (&**self.file).write_all(&lines[..room]);
        if room < lines.len() {
            result = result.and(Err(rustix::io::Errno::FBIG.into()));
        }
        let mut kept = lines;
        if result.is_err() {
            let size = self.file.metadata().map_or(0, |metadata| metadata.len());
            let written = &lines[..room.min(size.saturating_sub(self.entry.size_bytes) as usize)];
            kept = &lines[..memchr::memrchr(b'\n', written).map_or(0, |newline| newline + 1)];
            // Readers pass over a torn last line, should even this fail.
            self.file.truncate(self.entry.size_bytes + kept.len() as u64).ok();
        }
        self.entry.size_bytes += kept.len() as u64;
        self.entry.event_count += memchr::memchr_iter(b'\n', kept).count() as u64;
        result
    }
}

fn has_name(file: &File) -> bool {
    !file.metadata().is_ok_and(|found| found.nlink() == 0)
}

/// Pushes segments to the disk, or to the server of a shared file system, where other hosts would
/// otherwise see them half a minute late. It has a thread so that records never queue behind it.
pub struct Syncer {
    files: mpsc::SyncSender<Arc<Appender>>,
    failures: mpsc::Receiver<io::Error>,
}

impl Syncer {
    pub fn spawn() -> Self {
        let ((files, queue), (failed, failures)) = (mpsc::sync_channel::<Arc<Appender>>(1), mpsc::channel());
        std::thread::spawn(move || {
            for file in queue {
                match file.sync_data() {
                    Ok(()) => std::thread::sleep(SYNC_EVERY),
                    Err(error)
                        if matches!(
                            error.kind(),
                            io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
                        ) =>
                    {
                        return;
                    }
                    Err(error) => {
                        failed.send(error).ok();
                        std::thread::sleep(SYNC_EVERY);
                    }
                }
            }
        });
        Self { files, failures }
    }

    /// Fails if an earlier sync did, which is where NFS reports a full disk.
    pub fn request(&self, segment: &Segment) -> io::Result<()> {
        self.files.try_send(Arc::clone(&segment.file)).ok();
        self.failures.try_recv().map_or(Ok(()), Err)
    }
}
