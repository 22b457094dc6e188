//! The only code that deletes, replaces or truncates a file; `clippy.toml` forbids it elsewhere.
//!
//! A file is changed only if it is a regular file and no link, is not read-only, and is empty or
//! passes the caller's test that this program wrote it. A refusal has the kind `AlreadyExists`.

#![expect(clippy::disallowed_methods, reason = "this module applies the rule")]

mod draft;
mod tree;

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::ops::Deref;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Access, OFlags};
use tempfile::NamedTempFile;

pub use self::draft::{create_folder, is_draft};
pub use self::tree::{OwnedTree, create_socket_folder, remove_socket_folder};

/// The test for a file with a fixed name in a folder that this program made for itself.
pub fn in_own_folder(_: &File) -> bool {
    true
}

/// Up to `length` bytes from the start of a file, for a test of who wrote it.
pub fn head(file: &File, length: usize) -> Vec<u8> {
    let size = file.metadata().map_or(0, |found| found.len());
    let mut bytes = vec![0; size.min(length as u64) as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap_or_default()
}

/// Applies the rule and changes nothing. Gives `None` if nothing is at `path`.
pub fn check(path: &Path, is_ours: impl Fn(&File) -> bool) -> io::Result<Option<Metadata>> {
    let found = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    if found.is_symlink() {
        Err(refusal("it is a link"))
    } else if !found.is_file() {
        Err(refusal("it is not a regular file"))
    } else if is_read_only(path, &found) {
        Err(refusal("it is read-only"))
    } else if found.len() > 0 && !is_ours(&no_link().read(true).open(path)?) {
        Err(refusal("it holds something that stormlog-tui did not write"))
    } else {
        Ok(Some(found))
    }
}

/// Writes a new file, which appears whole or not at all. Of two writers, one is refused.
pub fn create(path: &Path, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Err(refusal("it exists"));
    }
    let draft = draft::write(path, 0o666, produce)?;
    draft.as_file().sync_all()?;
    // Not every file system has a rename that refuses to replace, so the name is taken first.
    File::create_new(path)?;
    take_place(draft, path, |_| false).inspect_err(|_| _ = remove(path, |_| false))
}

/// Writes a file whole or not at all. One that is replaced keeps its permissions.
pub fn replace(
    path: &Path,
    is_ours: impl Fn(&File) -> bool,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // A pipe or a terminal holds nothing that could be lost, and must stay what it is.
    if path.metadata().is_ok_and(|found| is_stream(&found)) {
        return draft::buffered(&File::options().write(true).open(path)?, produce);
    }
    check(path, &is_ours)?;
    let draft = draft::write(path, 0o666, produce)?;
    draft.as_file().sync_all()?;
    take_place(draft, path, is_ours)
}

/// [`replace`] without waiting for the disk, for a file that can be rebuilt after a crash.
pub fn replace_unsynced(path: &Path, is_ours: impl Fn(&File) -> bool, content: &[u8]) -> io::Result<()> {
    take_place(draft::write(path, 0o666, |out| out.write_all(content))?, path, is_ours)
}

/// Saves a change that the user asked for in a file of theirs, whose other content the caller keeps.
/// Here alone a link is followed, as config files often are links. A new file is private.
pub fn save_edit(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    check(&path, |_| true)?;
    let draft = draft::write(&path, 0o600, |out| out.write_all(content))?;
    draft.as_file().sync_all()?;
    take_place(draft, &path, |_| true)
}

/// Writes JSON over a file's own blocks, padded with spaces, for when the disk has room for no copy.
pub fn overwrite_json(path: &Path, is_ours: impl Fn(&File) -> bool, json: &str) -> io::Result<()> {
    let length = check(path, is_ours)?.ok_or(io::ErrorKind::NotFound)?.len() as usize;
    let (file, mut bytes) = (no_link().write(true).open(path)?, json.as_bytes().to_vec());
    bytes.resize(length.max(json.len()), b' ');
    // What needs new room goes first, so that a failure leaves the old text whole.
    if let Err(error) = file.write_all_at(&bytes[length..], length as u64) {
        return file.set_len(length as u64).and(Err(error));
    }
    file.write_all_at(&bytes[..length], 0)
}

/// Deletes a file. One that has already gone is no error.
pub fn remove(path: &Path, is_ours: impl Fn(&File) -> bool) -> io::Result<()> {
    match check(path, is_ours).and_then(|_| fs::remove_file(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// A file of ours, open for appending. It stays the same file whatever happens to its name.
#[derive(Debug)]
pub struct Appender(File);

impl Appender {
    /// Makes a new file.
    pub fn create(path: &Path) -> io::Result<Self> {
        File::options().create_new(true).read(true).append(true).open(path).map(Self)
    }

    /// Opens a file under the rule, or makes it.
    pub fn open(path: &Path, is_ours: impl Fn(&File) -> bool) -> io::Result<Self> {
        check(path, is_ours)?;
        no_link().create(true).read(true).append(true).open(path).map(Self)
    }

    pub fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    /// Frees a range of the file, which then reads as NUL bytes.
    #[cfg(target_os = "linux")]
    pub fn punch_hole(&self, offset: u64, length: u64) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};

        Ok(fallocate(&self.0, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn punch_hole(&self, _: u64, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Deref for Appender {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

/// The message for a file that could not be written.
pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {}; choose another path", path.display(), cause(error))
}

/// An error without the name of the draft, which would only confuse.
pub fn cause(error: &io::Error) -> String {
    error.to_string().split(" at path ").next().unwrap_or_default().to_owned()
}

pub fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, why.into())
}

/// The rule is applied last of all, since writing the draft may have taken minutes.
fn take_place(draft: NamedTempFile, path: &Path, is_ours: impl Fn(&File) -> bool) -> io::Result<()> {
    if let Some(old) = check(path, is_ours)? {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok(draft.into_temp_path().persist(path)?)
}

/// A rename or an unlink asks only the folder, and root may write to anything: so the mode counts too.
fn is_read_only(path: &Path, found: &Metadata) -> bool {
    found.mode() & 0o200 == 0 || rustix::fs::access(path, Access::WRITE_OK) == Err(rustix::io::Errno::ACCESS)
}

fn is_stream(found: &Metadata) -> bool {
    use std::os::unix::fs::FileTypeExt;

    found.file_type().is_fifo() || found.file_type().is_char_device()
}

fn no_link() -> OpenOptions {
    let mut options = File::options();
    options.custom_flags(OFlags::NOFOLLOW.bits() as i32);
    options
}

#[cfg(test)]
mod tests;
