//! stormlog's OOM bundle: the last events, the exception, and any profiles.

mod graph;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use super::export::{self, ExportFormat};
use crate::config::Settings;
use crate::format::pprof::Profile;
use crate::model::{Bytes, Event, Exception, SessionSummary, Timestamp};
use crate::system::owned::{self, Appender, OwnedTree};

/// The reason of a bundle that was taken without an OOM.
pub const SNAPSHOT: &str = "snapshot";
const PREFIX: &str = "oom_dump_";
const MANIFEST: &str = "manifest.json";
const ENVIRONMENT: &str = "environment.json";
/// The key in [`ENVIRONMENT`] that only our bundles have.
const VERSION_KEY: &str = "stormlog_tui_version";

#[derive(Debug, thiserror::Error)]
#[error("cannot write bundles to {folder}: {cause}; give --oom-dir a folder with room")]
pub struct BundleError {
    folder: PathBuf,
    cause: io::Error,
}

/// What a bundle says besides its events.
pub struct BundleInfo<'a> {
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
pub struct BundleFolder {
    folder: PathBuf,
    keep: usize,
    max: Bytes,
}

impl BundleFolder {
    /// In `--oom-dir`, or else in `usual`.
    pub fn new(settings: &Settings, usual: PathBuf) -> Self {
        let folder = settings.oom_dir.clone().unwrap_or(usual);
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Self { folder, keep: settings.oom_keep, max: settings.oom_max }
    }

    /// Makes the folder, so that a wrong one is found out before it is needed.
    pub fn prepare(&self) -> Result<(), BundleError> {
        let writable = fs::create_dir_all(&self.folder).and_then(|()| tempfile::tempfile_in(&self.folder));
        writable.map(drop).map_err(|cause| self.error(cause))
    }

    /// Writes a bundle whole or not at all. `events` gets its path, for the last event to cite.
    pub fn write(
        &self,
        info: &BundleInfo,
        events: impl FnOnce(&Path) -> Vec<Event>,
    ) -> Result<PathBuf, BundleError> {
        let stamp = info.time.format(&TimeZone::UTC, "%Y%m%dT%H%M%SZ");
        let backend: String = info.backend.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        let stem = format!("{PREFIX}{stamp}_{}_{backend}_", info.session.pid);
        // Counting on from the highest keeps a pruned bundle's name from coming back.
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(&stem)?.parse::<u32>().ok();
        let highest = fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(number).max();
        let name = format!("{stem}{}", u64::from(highest.unwrap_or(0)) + 1);
        let path = self.folder.join(&name);
        let written = fs::create_dir_all(&self.folder)
            .and_then(|()| owned::create_folder(&path, |draft| fill(draft, &name, info, &events(&path))));
        written.map_err(|cause| self.error(cause))?;
        self.prune(&path, info.reason != SNAPSHOT);
        Ok(path)
    }

    fn error(&self, cause: io::Error) -> BundleError {
        BundleError { folder: self.folder.clone(), cause }
    }

    /// Deletes our oldest bundles, snapshots before OOMs, but never `newest`. Only an OOM pushes out an OOM.
    fn prune(&self, newest: &Path, newest_is_oom: bool) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut bundles: Vec<_> = entries.filter_map(|entry| OwnBundle::at(entry.path())).collect();
        bundles.sort_by_cached_key(|bundle| (bundle.is_oom, bundle.written, bundle.path.clone()));
        let (mut count, mut held) =
            (bundles.len(), bundles.iter().map(|bundle| bundle.tree.bytes).sum::<u64>());
        for OwnBundle { path, is_oom, tree, .. } in bundles {
            let (may_go, size) = (path != newest && (newest_is_oom || !is_oom), tree.bytes);
            if (count > self.keep || held > self.max.0) && may_go && tree.remove(&PROOFS).is_ok() {
                (count, held) = (count - 1, held - size);
            }
        }
    }
}

/// The files that show a bundle to be ours.
pub const PROOFS: [&str; 2] = [ENVIRONMENT, MANIFEST];

/// Whether this program wrote the folder, under this name, and nobody has added to it.
pub fn is_own_bundle(folder: &Path) -> bool {
    OwnBundle::at(folder.to_owned()).is_some()
}

struct OwnBundle {
    path: PathBuf,
    is_oom: bool,
    written: std::time::SystemTime,
    tree: OwnedTree,
}

impl OwnBundle {
    fn at(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str().filter(|name| name.starts_with(PREFIX))?;
        let json = |file| serde_json::from_slice::<Value>(&fs::read(path.join(file)).ok()?).ok();
        let manifest = json(MANIFEST).filter(|manifest| manifest["bundle_name"] == name)?;
        json(ENVIRONMENT)?["system"].get(VERSION_KEY)?;
        let listed: Vec<_> =
            manifest["files"].as_array()?.iter().filter_map(|file| Some(path.join(file.as_str()?))).collect();
        let tree = OwnedTree::claim(&path, |file| listed.iter().any(|own| own == file))?;
        let written = path.metadata().ok()?.modified().ok()?;
        Some(Self { is_oom: manifest["reason"] != SNAPSHOT, written, tree, path })
    }
}

fn fill(folder: &Path, name: &str, info: &BundleInfo, events: &[Event]) -> io::Result<()> {
    let save = |file: &str, value: &Value| {
        owned::create(&folder.join(file), |out| Ok(serde_json::to_writer_pretty(out, value)?))
    };
    export::write(&folder.join("events.json"), ExportFormat::Json, |exporter| {
        events.iter().try_for_each(|event| exporter.write(event))
    })?;
    let with_session = |mut object: Value| {
        object["reason"] = info.reason.into();
        object["backend"] = info.backend.into();
        object["session_id"] = info.session.session_id.as_str().into();
        object["session_status"] = info.session.status.name().into();
        object["session"] = json!(info.session);
        object
    };
    let metadata = json!({
        "exception_type": info.exception.map(|exception| &exception.name),
        "exception_module": info.exception.map(|exception| &exception.module),
        "exception_message": info.exception.map(|exception| &exception.message),
        "context": info.context,
        "captured_event_count": events.len(),
        "custom_metadata": info.custom,
    });
    save("metadata.json", &with_session(metadata))?;
    let system = rustix::system::uname();
    let environment = json!({
        "pid": info.session.pid,
        "cwd": std::env::current_dir().ok().map(|folder| folder.display().to_string()),
        "system": {
            "platform": system.sysname().to_string_lossy(),
            "architecture": system.machine().to_string_lossy(),
            "detected_backend": info.backend,
            VERSION_KEY: env!("CARGO_PKG_VERSION"),
        },
    });
    save(ENVIRONMENT, &environment)?;

    let mut files = [MANIFEST, "events.json", "metadata.json", ENVIRONMENT].map(String::from).to_vec();
    let mut manifest = Value::Object(attach(folder, info, &mut files)?);
    manifest["schema_version"] = 2.into();
    manifest["bundle_name"] = name.into();
    manifest["created_at_utc"] = info.time.format(&TimeZone::UTC, "%Y-%m-%dT%H:%M:%SZ").into();
    manifest["event_count"] = events.len().into();
    manifest["files"] = files.into();
    save(MANIFEST, &with_session(manifest))
}

/// Copies the profiles in under the package's names, and gives the manifest's keys for them.
fn attach(folder: &Path, info: &BundleInfo, files: &mut Vec<String>) -> io::Result<Map<String, Value>> {
    let mut keys = Map::new();
    let new_file = |name: &str, content: &mut dyn io::Read| {
        io::copy(content, &mut &*Appender::create(&folder.join(name))?)
    };
    // A snapshot of several ranks has a file from each.
    let of_kind = |kind: &'static str| {
        let paths = info.attachments.iter().filter(move |path| path.extension() == Some(OsStr::new(kind)));
        paths
            .enumerate()
            .map(|(index, path)| (if index == 0 { String::new() } else { format!("-{}", index + 1) }, path))
    };
    for (suffix, path) in of_kind("prof") {
        let (name, content) =
            (format!("jax-device-memory-{}{suffix}.prof", info.time.seconds() as i64), fs::read(path)?);
        new_file(&name, &mut &content[..])?;
        files.push(name);
        keys.insert("jax_device_profile".into(), true.into());
        if let Ok(profile) = Profile::read(&content) {
            let name = format!("jax-device-memory-graph{suffix}.html");
            new_file(&name, &mut graph::page(&profile).map_err(io::Error::other)?.as_bytes())?;
            keys.entry("jax_device_profile_html").or_insert(name.as_str().into());
            files.push(name);
        }
    }
    let mut snapshots = Vec::new();
    for (suffix, path) in of_kind("pickle") {
        let name = format!("cuda_allocator_snapshot{suffix}.pickle");
        new_file(&name, &mut fs::File::open(path)?)?;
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

    fn put(bundle_folder: &BundleFolder, reason: &str, attachments: &[PathBuf]) -> PathBuf {
        let session = SessionSummary::begin("node", 7, Identity::default(), at(0.0));
        let (time, backend, custom) = (at(0.0), "cu/da", json!({}));
        let info = BundleInfo {
            time,
            session: &session,
            backend,
            reason,
            exception: None,
            context: None,
            custom,
            attachments,
        };
        bundle_folder.write(&info, |_| vec![sample(&origin(0), 0.0, 1), sample(&origin(0), 1.0, 2)]).unwrap()
    }

    #[test]
    fn pruning_takes_snapshots_first_and_spares_the_newest_and_strangers() {
        let folder = tempfile::tempdir().unwrap();
        let bundle_folder = BundleFolder { folder: folder.path().into(), keep: 2, max: Bytes::mib(1) };
        let (renamed, stranger) =
            (folder.path().join("oom_dump_keep_this"), folder.path().join("oom_dump_notes"));
        fs::rename(put(&bundle_folder, "oom", &[]), &renamed).unwrap();
        fs::create_dir(&stranger).unwrap();
        let paths = ["oom", SNAPSHOT, SNAPSHOT].map(|reason| put(&bundle_folder, reason, &[]));
        assert_eq!(paths.each_ref().map(|path| path.exists()), [true, false, true]);

        let newest = put(&BundleFolder { max: Bytes(1), ..bundle_folder }, "oom", &[]);
        let mut left: Vec<_> =
            fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        left.sort();
        assert_eq!(left, [newest, renamed, stranger]);
    }

    #[test]
    fn a_snapshot_pushes_out_only_snapshots() {
        let folder = tempfile::tempdir().unwrap();
        let bundle_folder = BundleFolder { folder: folder.path().into(), keep: 1, max: Bytes(1) };
        let paths = ["oom", SNAPSHOT, SNAPSHOT].map(|reason| put(&bundle_folder, reason, &[]));
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    }

    #[test]
    fn a_jax_profile_comes_with_a_page_that_needs_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let profile = folder.path().join("7-1.prof");
        fs::write(&profile, crate::format::pprof::tests::REAL).unwrap();
        let bundle = put(
            &BundleFolder { folder: folder.path().into(), keep: 5, max: Bytes::mib(1) },
            "oom",
            &[profile],
        );
        let manifest: Value =
            serde_json::from_slice(&fs::read(bundle.join("manifest.json")).unwrap()).unwrap();
        assert_eq!(manifest["files"].as_array().unwrap().len(), fs::read_dir(&bundle).unwrap().count());
        let page =
            fs::read_to_string(bundle.join(manifest["jax_device_profile_html"].as_str().unwrap())).unwrap();
        assert!(page.contains("/home/user/train.py:216") && page.contains("256 KiB"), "{page}");
        assert!(!page.contains("<module>") && !page.contains("http") && !page.contains("<script"), "{page}");
    }
}
