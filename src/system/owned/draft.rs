//! Files and folders that get their name only once they are whole.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

const PREFIX: &str = ".stormlog-tui-";

/// Whether a file or folder of this name is a draft that a killed writer left.
pub fn is_draft(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Lets `fill` write into a draft folder, which then gets the name `path`, unless something has it.
pub fn create_folder(path: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let mode = Permissions::from_mode(0o777);
    let draft = Builder::new().prefix(PREFIX).permissions(mode).tempdir_in(folder_of(path))?;
    fill(draft.path())?;
    // Renaming a folder replaces nothing but an empty folder.
    fs::rename(draft.path(), path)
}

/// Lets `produce` write a draft beside `path`.
pub fn write(
    path: &Path,
    mode: u32,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    let draft = Builder::new()
        .prefix(PREFIX)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder_of(path))?;
    buffered(draft.as_file(), produce).map(|()| draft)
}

pub fn buffered(file: &File, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    produce(&mut out)?;
    out.flush()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
