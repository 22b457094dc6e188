//! stormlog's OOM bundle: the last events, the exception, and any profiles.

mod graph;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use super::export::{self, Format};
use crate::config::Settings;
use crate::format::pprof::Profile;
use crate::format::probe::Exception;
use crate::model::{Bytes, Event, SessionSummary, Timestamp};
use crate::system::{atomic, size_on_disk};

/// The reason of a bundle that was taken without an OOM.
pub const SNAPSHOT: &str = "snapshot";
const PREFIX: &str = "oom_dump_";

/// What a bundle says besides its events.
pub struct Cover<'a> {
    pub time: Timestamp,
    pub session: &'a SessionSummary,
    pub backend: &'a str,
    pub reason: &'a str,
    pub exception: Option<&'a Exception>,
    pub context: Option<&'a str>,
    /// An object, for `custom_metadata`.
    pub custom: Value,
    /// JAX profiles (`.prof`) and CUDA snapshots (`.pickle`) to copy in.
    pub attachments: &'a [PathBuf],
}

/// A folder of bundles, kept within a count and a size.
#[derive(Clone, Debug)]
pub struct Shelf {
    folder: PathBuf,
    keep: usize,
    max: Bytes,
}

impl Shelf {
    /// In `--oom-dir`, or else in `usual`.
    pub fn new(settings: &Settings, usual: PathBuf) -> Self {
        let folder = settings.oom_dir.clone().unwrap_or(usual);
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Self { folder, keep: settings.oom_keep, max: settings.oom_max }
    }

    /// Makes the folder, so that a wrong one is found out before it is needed.
    pub fn prepare(&self) -> Result<(), String> {
        let writable = fs::create_dir_all(&self.folder).and_then(|()| tempfile::tempfile_in(&self.folder));
        writable.map(drop).map_err(|error| self.complaint(&error))
    }

    /// Writes a bundle whole or not at all. `events` gets its path, for the last event to cite.
    pub fn write(&self, cover: &Cover, events: impl FnOnce(&Path) -> Vec<Event>) -> Result<PathBuf, String> {
        let stamp = cover.time.format(&TimeZone::UTC, "%Y%m%dT%H%M%SZ");
        let backend: String = cover.backend.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        let stem = format!("{PREFIX}{stamp}_{}_{backend}_", cover.session.pid);
        // Counting on from the highest keeps a pruned bundle's name from coming back.
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(&stem)?.parse::<u32>().ok();
        let highest = fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(number).max();
        let name = format!("{stem}{}", u64::from(highest.unwrap_or(0)) + 1);
        let path = self.folder.join(&name);
        let written = fs::create_dir_all(&self.folder).and_then(|()| {
            let mode = fs::Permissions::from_mode(0o777);
            let draft = tempfile::Builder::new()
                .prefix(".stormlog-tui-")
                .permissions(mode)
                .tempdir_in(&self.folder)?;
            fill(draft.path(), &name, cover, &events(&path))?;
            fs::rename(draft.path(), &path)
        });
        written.map_err(|error| self.complaint(&error))?;
        self.prune(&path, cover.reason != SNAPSHOT);
        Ok(path)
    }

    fn complaint(&self, error: &io::Error) -> String {
        format!(
            "cannot write bundles to {}: {error}; give --oom-dir a folder with room",
            self.folder.display()
        )
    }

    /// Deletes the oldest bundles, snapshots before OOMs, but never `newest`. Only an OOM pushes out an OOM.
    fn prune(&self, newest: &Path, newest_is_oom: bool) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut bundles: Vec<_> =
            entries.filter_map(|entry| Some((age_order(&entry)?, entry.path()))).collect();
        bundles.sort();
        let sizes: Vec<_> = bundles.iter().map(|(_, path)| size_on_disk(path)).collect();
        let (mut count, mut held) = (bundles.len(), sizes.iter().sum::<u64>());
        for (((is_oom, _), path), size) in bundles.iter().zip(sizes) {
            let may_go = path != newest && (newest_is_oom || !is_oom);
            if (count > self.keep || held > self.max.0) && may_go && fs::remove_dir_all(path).is_ok() {
                (count, held) = (count - 1, held - size);
            }
        }
    }
}

/// A bundle's place in the order of deletion. A link, or a folder that its manifest does not name,
/// is no bundle: someone has put it there.
fn age_order(entry: &fs::DirEntry) -> Option<(bool, std::time::SystemTime)> {
    let name = entry.file_name().into_string().ok().filter(|name| name.starts_with(PREFIX))?;
    let folder = entry.metadata().ok().filter(fs::Metadata::is_dir)?;
    let manifest: Value = serde_json::from_slice(&fs::read(entry.path().join("manifest.json")).ok()?).ok()?;
    (manifest["bundle_name"] == name).then_some((manifest["reason"] != SNAPSHOT, folder.modified().ok()?))
}

fn fill(folder: &Path, name: &str, cover: &Cover, events: &[Event]) -> io::Result<()> {
    let save = |file: &str, value: &Value| {
        atomic::write(&folder.join(file), |out| Ok(serde_json::to_writer_pretty(out, value)?))
    };
    export::write(&folder.join("events.json"), Format::Json, |exporter| {
        events.iter().try_for_each(|event| exporter.write(event))
    })?;
    let with_session = |mut object: Value| {
        object["reason"] = cover.reason.into();
        object["backend"] = cover.backend.into();
        object["session_id"] = cover.session.session_id.as_str().into();
        object["session_status"] = cover.session.status.name().into();
        object["session"] = json!(cover.session);
        object
    };
    let metadata = json!({
        "exception_type": cover.exception.map(|exception| &exception.name),
        "exception_module": cover.exception.map(|exception| &exception.module),
        "exception_message": cover.exception.map(|exception| &exception.message),
        "context": cover.context,
        "captured_event_count": events.len(),
        "custom_metadata": cover.custom,
    });
    save("metadata.json", &with_session(metadata))?;
    let system = rustix::system::uname();
    let environment = json!({
        "pid": cover.session.pid,
        "cwd": std::env::current_dir().ok().map(|folder| folder.display().to_string()),
        "system": {
            "platform": system.sysname().to_string_lossy(),
            "architecture": system.machine().to_string_lossy(),
            "detected_backend": cover.backend,
            "stormlog_tui_version": env!("CARGO_PKG_VERSION"),
        },
    });
    save("environment.json", &environment)?;

    let mut files =
        ["manifest.json", "events.json", "metadata.json", "environment.json"].map(String::from).to_vec();
    let mut manifest = Value::Object(attach(folder, cover, &mut files)?);
    manifest["schema_version"] = 2.into();
    manifest["bundle_name"] = name.into();
    manifest["created_at_utc"] = cover.time.format(&TimeZone::UTC, "%Y-%m-%dT%H:%M:%SZ").into();
    manifest["event_count"] = events.len().into();
    manifest["files"] = files.into();
    save("manifest.json", &with_session(manifest))
}

/// Copies the profiles in under the package's names, and gives the manifest's keys for them.
fn attach(folder: &Path, cover: &Cover, files: &mut Vec<String>) -> io::Result<Map<String, Value>> {
    let mut keys = Map::new();
    // A snapshot of several ranks has a file from each.
    let of_kind = |kind: &'static str| {
        let paths = cover.attachments.iter().filter(move |path| path.extension() == Some(OsStr::new(kind)));
        paths
            .enumerate()
            .map(|(index, path)| (if index == 0 { String::new() } else { format!("-{}", index + 1) }, path))
    };
    for (suffix, path) in of_kind("prof") {
        let (name, content) =
            (format!("jax-device-memory-{}{suffix}.prof", cover.time.seconds() as i64), fs::read(path)?);
        fs::write(folder.join(&name), &content)?;
        files.push(name);
        keys.insert("jax_device_profile".into(), true.into());
        if let Ok(profile) = Profile::read(&content) {
            let name = format!("jax-device-memory-graph{suffix}.html");
            fs::write(folder.join(&name), graph::page(&profile).map_err(io::Error::other)?)?;
            keys.entry("jax_device_profile_html").or_insert(name.as_str().into());
            files.push(name);
        }
    }
    let mut snapshots = Vec::new();
    for (suffix, path) in of_kind("pickle") {
        let name = format!("cuda_allocator_snapshot{suffix}.pickle");
        fs::copy(path, folder.join(&name))?;
        snapshots.push(name);
    }
    if !snapshots.is_empty() {
        keys.insert("native_history_files".into(), snapshots.clone().into());
        files.extend(snapshots);
    }
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Identity;
    use crate::testing::{at, origin, sample};

    fn put(shelf: &Shelf, reason: &str, attachments: &[PathBuf]) -> PathBuf {
        let session = SessionSummary::begin("node", 7, Identity::default(), at(0.0));
        let (time, backend, custom) = (at(0.0), "cu/da", json!({}));
        let cover = Cover {
            time,
            session: &session,
            backend,
            reason,
            exception: None,
            context: None,
            custom,
            attachments,
        };
        shelf.write(&cover, |_| vec![sample(&origin(0), 0.0, 1), sample(&origin(0), 1.0, 2)]).unwrap()
    }

    #[test]
    fn pruning_takes_snapshots_first_and_spares_the_newest_and_strangers() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = Shelf { folder: folder.path().into(), keep: 2, max: Bytes::mib(1) };
        let (renamed, stranger) =
            (folder.path().join("oom_dump_keep_this"), folder.path().join("oom_dump_notes"));
        fs::rename(put(&shelf, "oom", &[]), &renamed).unwrap();
        fs::create_dir(&stranger).unwrap();
        let paths = ["oom", SNAPSHOT, SNAPSHOT].map(|reason| put(&shelf, reason, &[]));
        assert_eq!(paths.each_ref().map(|path| path.exists()), [true, false, true]);

        let newest = put(&Shelf { max: Bytes(1), ..shelf }, "oom", &[]);
        let mut left: Vec<_> =
            fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        left.sort();
        assert_eq!(left, [newest, renamed, stranger]);
    }

    #[test]
    fn a_snapshot_pushes_out_only_snapshots() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = Shelf { folder: folder.path().into(), keep: 1, max: Bytes(1) };
        let paths = ["oom", SNAPSHOT, SNAPSHOT].map(|reason| put(&shelf, reason, &[]));
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    }

    #[test]
    fn a_jax_profile_comes_with_a_page_that_needs_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let profile = folder.path().join("7-1.prof");
        fs::write(&profile, crate::format::pprof::tests::REAL).unwrap();
        let bundle =
            put(&Shelf { folder: folder.path().into(), keep: 5, max: Bytes::mib(1) }, "oom", &[profile]);
        let manifest: Value =
            serde_json::from_slice(&fs::read(bundle.join("manifest.json")).unwrap()).unwrap();
        assert_eq!(manifest["files"].as_array().unwrap().len(), fs::read_dir(&bundle).unwrap().count());
        let page =
            fs::read_to_string(bundle.join(manifest["jax_device_profile_html"].as_str().unwrap())).unwrap();
        assert!(page.contains("/home/user/train.py:216") && page.contains("256 KiB"), "{page}");
        assert!(!page.contains("<module>") && !page.contains("http") && !page.contains("<script"), "{page}");
    }
}
