//! A sink's `manifest.json`, as its writer keeps it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{folder, segment};
use crate::format::input;
use crate::format::manifest::{NAME as FILE, SINK_FORMAT as FORMAT};
use crate::model::{SessionStatus, SessionSummary, Timestamp};

const VERSION: u64 = 2;
/// A key that only our manifests have. The package drops it when it takes a sink over.
const WRITER: &str = "writer";
/// The package takes no lock, but rewrites the manifest every 2 s for as long as it records.
const PACKAGE_QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub filename: String,
    pub event_count: u64,
    pub size_bytes: u64,
    pub closed: bool,
    #[serde(default)]
    pub session_id: Option<String>,
}

#[derive(Debug, Default)]
pub struct Manifest {
    /// By id.
    sessions: BTreeMap<String, SessionSummary>,
    /// Oldest first.
    pub segments: VecDeque<Entry>,
}

impl Manifest {
    /// What earlier writers left in `folder`, and the highest index that they used. The segments
    /// are the truth: a broken manifest beside them is rebuilt, and anyone else's is left alone.
    pub fn read(folder: &Path, host: &str) -> io::Result<(Self, u64)> {
        let (mut found, mut last_index) = (BTreeMap::new(), None);
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let Some((index, added)) = segment::parse_name(&name) else { continue };
            // A compressed segment keeps its index, but it is the user's: never listed or pruned.
            last_index = last_index.max(Some(index));
            if added.is_empty() {
                found.insert(index, name);
            }
        }
        let old = match fs::read(folder.join(FILE)).map(|bytes| serde_json::from_slice::<Value>(&bytes)) {
            Ok(Ok(old)) if old["schema_version"].as_u64() > Some(VERSION) && old["format"] == FORMAT => {
                return Err(io::Error::other("a later version of the sink format wrote it"));
            }
            Ok(Ok(old)) if old["format"] == FORMAT || old["format"].is_null() && last_index.is_some() => old,
            Ok(Err(_)) if last_index.is_some() => Value::Null,
            Ok(_) => return Err(io::Error::other(format!("its {FILE} is not a sink's"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let compressed = input::find(folder, FILE).and_then(|path| input::read_json(&path).ok());
                compressed.filter(|old: &Value| old["format"] == FORMAT).unwrap_or_default()
            }
            Err(error) => return Err(error),
        };
        let items = |key: &str| old[key].as_array().into_iter().flatten();
        let mut manifest = Self::default();
        for summary in items("sessions").filter_map(|item| SessionSummary::deserialize(item).ok()) {
            if old[WRITER].is_null() && is_being_written(&summary, folder, host) {
                return Err(folder::busy(&format!("stormlog in process {}", summary.pid)));
            }
            manifest.note(&summary);
        }
        let listed = items("segments").filter_map(|item| Entry::deserialize(item).ok());
        let mut listed: BTreeMap<_, _> = listed.map(|entry| (entry.filename.clone(), entry)).collect();
        for filename in found.into_values() {
            let (path, mut entry) = (folder.join(&filename), listed.remove(&filename).unwrap_or_default());
            let size_bytes = fs::metadata(&path)?.len();
            if entry.size_bytes != size_bytes {
                entry.event_count = count_lines(&path)?;
            }
            manifest.segments.push_back(Entry { filename, size_bytes, closed: true, ..entry });
        }
        Ok((manifest, last_index.unwrap_or(0)))
    }

    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }

    /// Says whether that was news.
    pub fn note(&mut self, summary: &SessionSummary) -> bool {
        self.sessions.insert(summary.session_id.clone(), summary.clone()).as_ref() != Some(summary)
    }

    /// Gives `status` to the running sessions that `picks` accepts.
    pub fn end_running(&mut self, status: SessionStatus, picks: impl Fn(&SessionSummary) -> bool) {
        for session in self.sessions.values_mut() {
            if session.status == SessionStatus::Running && picks(session) {
                (session.status, session.ended_at) = (status, Some(Timestamp::now().max(session.started_at)));
            }
        }
    }

    /// Replaces the file by a rename, under the package's own temporary name, so that however often
    /// writers are killed they leave one stray file at most.
    pub fn save(&self, folder: &Path, current: &Entry) -> io::Result<()> {
        let mut sessions: Vec<_> = self.sessions.values().collect();
        sessions.sort_by_key(|session| session.started_at);
        let segments: Vec<_> = self.segments.iter().chain([current]).collect();
        let content = json!({ "schema_version": VERSION, "format": FORMAT, WRITER: "stormlog_tui", "sessions": sessions, "segments": segments });
        let (path, temporary) = (folder.join(FILE), folder.join("manifest.tmp"));
        let saved =
            fs::write(&temporary, format!("{content:#}\n")).and_then(|()| fs::rename(&temporary, &path));
        if saved.is_err() {
            fs::remove_file(&temporary).ok();
            overwrite(&path, content.to_string()).ok();
        }
        saved
    }
}

/// A full disk has no room for a second copy, but without its indents the text fits in the first.
fn overwrite(path: &Path, text: String) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    let (mut bytes, room) = (text.into_bytes(), file.metadata()?.len() as usize);
    if bytes.len() > room {
        return Err(io::ErrorKind::StorageFull.into());
    }
    bytes.resize(room, b' ');
    file.write_all(&bytes)
}

/// Whether the Python package is recording this session on this machine right now.
fn is_being_written(session: &SessionSummary, folder: &Path, host: &str) -> bool {
    let pid = i32::try_from(session.pid).ok().filter(|pid| *pid > 0).and_then(rustix::process::Pid::from_raw);
    let quiet = || fs::metadata(folder.join(FILE)).ok()?.modified().ok()?.elapsed().ok();
    session.status == SessionStatus::Running
        && session.host == host
        && pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
        && quiet().is_some_and(|quiet| quiet < PACKAGE_QUIET)
}

fn count_lines(path: &Path) -> io::Result<u64> {
    let (mut reader, mut lines) = (BufReader::with_capacity(1 << 16, File::open(path)?), 0);
    loop {
        let block = reader.fill_buf()?;
        let length = block.len();
        if length == 0 {
            return Ok(lines);
        }
        lines += memchr::memchr_iter(b'\n', block).count() as u64;
        reader.consume(length);
    }
}
