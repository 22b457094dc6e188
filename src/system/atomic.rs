//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const DRAFT_PREFIX: &str = ".stormlog-tui-";

/// Lets `produce` write a draft beside `path`, and puts it in `path`'s place if all went well.
/// A link is written through, and a file that is replaced keeps its permissions.
pub fn write(path: &Path, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    replace(path, 0o666, produce)
}

/// The same, but only its owner can read a new file.
pub fn write_private(path: &Path, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    replace(path, 0o600, produce)
}

/// The message for a file that could not be written.
pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {}; choose another path", path.display(), cause(error))
}

/// An error without the name of the draft, which would only confuse.
pub fn cause(error: &io::Error) -> String {
    error.to_string().split(" at path ").next().unwrap_or_default().to_owned()
}

fn replace(path: &Path, mode: u32, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let old = path.metadata().ok();
    // A device or a pipe, such as /dev/stdout, must stay what it is.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return buffered(&File::create(path)?, produce);
    }
    let fill = |draft: &File| {
        old.map_or(Ok(()), |old| draft.set_permissions(old.permissions()))?;
        buffered(draft, produce)?;
        draft.sync_all()
    };
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut drafts = tempfile::Builder::new();
    drafts.prefix(DRAFT_PREFIX);
    #[cfg(target_os = "linux")]
    if let Some(draft) = nameless::create(folder, mode) {
        fill(&draft)?;
        return Ok(drafts.make_in(folder, |name| nameless::link(&draft, name))?.persist(path)?);
    }
    let draft = drafts.permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    fill(draft.as_file())?;
    Ok(draft.into_temp_path().persist(path)?)
}

fn buffered(file: &File, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    produce(&mut out)?;
    out.flush()
}

/// A draft with no name leaves nothing behind when the program is interrupted.
#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    const DESCRIPTORS: &str = "/proc/self/fd";

    /// `None` where the file system has no such files, as NFS.
    pub fn create(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let opened = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok();
        opened.filter(|_| Path::new(DESCRIPTORS).exists()).map(File::from)
    }

    pub fn link(draft: &File, name: &Path) -> std::io::Result<()> {
        let descriptor = format!("{DESCRIPTORS}/{}", draft.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileTypeExt;

    use super::*;

    #[test]
    fn a_link_stays_a_link_and_its_target_keeps_its_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        write_private(&target, |out| out.write_all(b"old")).unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        write(&link, |out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"new");
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_failure_leaves_the_old_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kept");
        fs::write(&path, "old").unwrap();
        write(&path, |out| out.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()))).unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_pipe_is_written_to_and_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| fs::read(&path).unwrap());
            write(&path, |out| out.write_all(b"page")).unwrap();
            assert_eq!(reader.join().unwrap(), b"page");
        });
        assert!(path.metadata().unwrap().file_type().is_fifo());
    }
}
