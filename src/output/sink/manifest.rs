//! A sink's `manifest.json`, as its writer keeps it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::busy;
use super::segment::{self, SegmentEntry};
use crate::format::manifest::{NAME as FILE, SINK_FORMAT as FORMAT, parse_segment_name, segment_index};
use crate::format::{input, limits};
use crate::model::{SessionStatus, SessionSummary, Timestamp};
use crate::system::owned;

const VERSION: u64 = 2;
/// A key that only our manifests have. The package drops it when it takes a sink over.
const WRITER: &str = "writer";
/// The package takes no lock, but rewrites the manifest every 2 s for as long as it records.
const PACKAGE_QUIET: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct ManifestWriter {
    /// By id.
    sessions: BTreeMap<String, SessionSummary>,
    /// The sessions as they were found, which may have keys and values that we do not know.
    found: Vec<Value>,
    /// Oldest first.
    pub segments: VecDeque<SegmentEntry>,
}

impl ManifestWriter {
    /// What earlier writers left in `folder`, and the index to go on with. The segments are the
    /// truth: a broken manifest beside them is rebuilt.
    pub fn read(folder: &Path, host: &str) -> io::Result<(Self, u64)> {
        let (mut found, mut last_index) = (BTreeMap::new(), 0);
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let Some((index, _)) = parse_segment_name(&name) else { continue };
            // A compressed segment keeps its index, but it is the user's: never listed or pruned.
            last_index = last_index.max(index);
            if segment_index(&name).is_some() {
                found.insert(index, name);
            }
        }
        // A writer that ends before its first record leaves an empty segment. Using it again keeps
        // them from piling up, and leaves no gap in the numbers.
        let is_empty = |name: &String| owned::check(&folder.join(name), |_| false).is_ok();
        let empty = found.last_entry().filter(|last| *last.key() == last_index && is_empty(last.get()));
        let next_index = empty.map_or(last_index + 1, |last| last.remove_entry().0);
        let old: Value = match input::find(folder, FILE).map(|path| input::read_json::<Value>(&path)) {
            Some(Ok(old)) if old["format"] == FORMAT && old["schema_version"].as_u64() > Some(VERSION) => {
                return Err(io::Error::other("a later version of the sink format wrote it"));
            }
            // A disk's error says nothing about the file.
            Some(Err(error)) if error.raw_os_error().is_some() => return Err(error),
            old => old.and_then(Result::ok).filter(|old| old["format"] == FORMAT).unwrap_or_default(),
        };
        let items = |key: &str| old[key].as_array().into_iter().flatten();
        let mut manifest = Self { found: items("sessions").cloned().collect(), ..Self::default() };
        for summary in items("sessions").filter_map(|item| SessionSummary::deserialize(item).ok()) {
            if old[WRITER].is_null() && is_being_written(&summary, folder, host) {
                return Err(busy(&format!("stormlog in process {}", summary.pid)));
            }
            manifest.note(&summary);
        }
        let listed = items("segments").filter_map(|item| SegmentEntry::deserialize(item).ok());
        let mut listed: BTreeMap<_, _> = listed.map(|entry| (entry.filename.clone(), entry)).collect();
        for filename in found.into_values() {
            let (path, mut entry) = (folder.join(&filename), listed.remove(&filename).unwrap_or_default());
            // It may be a link that leads nowhere, or have been compressed just now.
            let Some(found) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { continue };
            let (size_bytes, ours) = (found.len(), owned::check(&path, segment::is_ours).is_ok());
            if entry.size_bytes != size_bytes {
                entry.event_count = count_lines(&path)?;
            }
            manifest.segments.push_back(SegmentEntry { filename, size_bytes, closed: true, ours, ..entry });
        }
        Ok((manifest, next_index))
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

    pub fn save(&self, folder: &Path, current: &SegmentEntry) -> io::Result<()> {
        let mut sessions = self.found.clone();
        let places: BTreeMap<_, _> = self
            .found
            .iter()
            .enumerate()
            .filter_map(|(place, old)| Some((old["session_id"].as_str()?, place)))
            .collect();
        for (id, summary) in &self.sessions {
            match (places.get(id.as_str()).and_then(|place| sessions[*place].as_object_mut()), json!(summary))
            {
                (Some(old), Value::Object(new)) => old.extend(new),
                (_, new) => sessions.push(new),
            }
        }
        sessions.sort_by_key(|session| session["started_at_ns"].as_i64());
        let segments: Vec<_> = self.segments.iter().chain([current]).collect();
        let content = json!({ "schema_version": VERSION, "format": FORMAT, WRITER: "stormlog_tui", "sessions": sessions, "segments": segments });
        let (path, is_sink_s) =
            (folder.join(FILE), |file: &File| names_sink_format(file) || is_old_or_damaged(file));
        // A full disk has no room for a second copy, but without its indents the text fits in the first.
        owned::replace_unsynced(&path, is_sink_s, format!("{content:#}\n").as_bytes())
            .inspect_err(|_| _ = owned::overwrite_json(&path, is_sink_s, &content.to_string()))
            .map_err(|error| {
                io::Error::new(error.kind(), format!("cannot write {FILE}: {}", owned::cause(&error)))
            })
    }
}

/// Whether a manifest says that it is a sink's. We and the package both say so in the first lines.
pub fn names_sink_format(file: &File) -> bool {
    let holds = |length| memchr::memmem::find(&owned::head(file, length), FORMAT.as_bytes()).is_some();
    holds(256) || holds(limits::DOCUMENT)
}

/// Whether it is a manifest from before they named their format, or what a crash left of one.
pub fn is_old_or_damaged(file: &File) -> bool {
    let text = owned::head(file, limits::DOCUMENT);
    let is_segment = |entry: &Value| entry["filename"].as_str().and_then(parse_segment_name).is_some();
    match serde_json::from_slice::<Value>(&text) {
        Ok(old) => {
            old["format"].is_null()
                && old["schema_version"].is_u64()
                && old["segments"].as_array().is_some_and(|listed| listed.iter().all(is_segment))
        }
        Err(error) => error.is_eof() || text.iter().all(|&byte| byte == 0),
    }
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
