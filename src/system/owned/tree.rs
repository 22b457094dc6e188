//! Deleting a folder, which is all or nothing: a user's note is of little use without what it is about.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{is_draft, is_read_only};

/// The name of a folder of sockets begins with this.
const SOCKET_FOLDER: &str = "stormlog-tui-";

/// A folder in which everything has been shown to be ours.
#[derive(Debug, Default)]
pub struct OwnedTree {
    files: Vec<PathBuf>,
    /// Each comes after those inside it.
    folders: Vec<PathBuf>,
    /// The sum of its files' lengths.
    pub bytes: u64,
}

impl OwnedTree {
    /// `None` if the folder is a link, or holds a link, anything read-only, or a file or folder
    /// whose path `is_ours` refuses.
    pub fn claim(folder: &Path, is_ours: impl Fn(&Path) -> bool) -> Option<Self> {
        let mut tree = Self::default();
        tree.add(folder, &is_ours).filter(|()| !tree.folders.is_empty()).map(|()| tree)
    }

    /// Deletes what was claimed, and nothing that has come since. The files named in `proofs` go
    /// last, in that order, so that an interrupted deletion can be taken up again.
    pub fn remove(mut self, proofs: &[&str]) -> io::Result<()> {
        self.files.sort_by_key(|file| proofs.iter().position(|name| file.ends_with(name)));
        // Another process may be deleting the same folder.
        let unless_gone = |outcome: io::Result<()>| match outcome {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
        self.files.iter().map(fs::remove_file).try_for_each(unless_gone)?;
        self.folders.iter().map(fs::remove_dir).try_for_each(unless_gone)
    }

    fn add(&mut self, path: &Path, is_ours: &dyn Fn(&Path) -> bool) -> Option<()> {
        let found = path.symlink_metadata().ok().filter(|found| found.is_file() || found.is_dir())?;
        if is_read_only(path, &found) {
            return None;
        }
        if found.is_file() {
            self.bytes += found.len();
            self.files.push(path.to_owned());
            return Some(());
        }
        for entry in fs::read_dir(path).ok()? {
            let entry = entry.ok()?;
            if is_draft(&entry.file_name()) {
                self.add(&entry.path(), &|_| true)?;
            } else {
                self.add(&Some(entry.path()).filter(|path| is_ours(path))?, is_ours)?;
            }
        }
        self.folders.push(path.to_owned());
        Some(())
    }
}

/// A temporary folder that only this user can enter.
pub fn create_socket_folder(parent: &Path) -> io::Result<TempDir> {
    let mode = fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix(SOCKET_FOLDER).permissions(mode).tempdir_in(parent)
}

/// Deletes the temporary folder that a killed recorder left. It is known by the start of its
/// random name, by being private to this user, and by a socket in it.
pub fn remove_socket_folder(folder: &Path) {
    let is_named = folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SOCKET_FOLDER));
    let is_private = folder.symlink_metadata().is_ok_and(|found| {
        found.is_dir() && found.mode() & 0o777 == 0o700 && found.uid() == rustix::process::geteuid().as_raw()
    });
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    if is_named && is_private && entries.any(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())) {
        fs::remove_dir_all(folder).ok();
    }
}
