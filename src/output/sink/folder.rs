//! Which folder a sink is in, and keeping it to one writer.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use crate::model::SessionSummary;
use crate::model::text::did_you_mean;

/// Fills in `{host}`, `{rank}` and `{job_id}`. Other braces are part of the name, unless they look
/// like a slip, which would send every rank to the same folder.
pub fn expand(template: &Path, session: &SessionSummary) -> Result<PathBuf, String> {
    let values = [
        ("host", session.host.clone()),
        ("rank", session.identity.rank.to_string()),
        ("job_id", session.identity.job_id.clone().unwrap_or_else(|| "no-job".to_owned())),
    ];
    let mut pieces = template.as_os_str().as_bytes().split(|&byte| byte == b'{');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let end = memchr::memchr(b'}', piece).unwrap_or(0);
        let word = String::from_utf8_lossy(&piece[..end]);
        if let Some((_, value)) = values.iter().find(|(name, _)| *name == word) {
            path.extend(as_file_name(value).bytes().chain(piece[end + 1..].iter().copied()));
        } else if let Some(near) = did_you_mean(&word.to_lowercase(), values.iter().map(|(name, _)| *name)) {
            return Err(format!("--sink has no placeholder {{{word}}}\n  did you mean {{{near}}}?"));
        } else {
            path.push(b'{');
            path.extend(piece);
        }
    }
    Ok(OsString::from_vec(path).into())
}

/// A value from the environment names one folder, and cannot lead out of its parent.
fn as_file_name(value: &str) -> String {
    let only_dots = value.chars().all(|character| character == '.');
    value.replace(|character: char| only_dots || character == '/' || character.is_control(), "_")
}

/// Refuses a sink inside a followed path, where each record would be read and written for ever.
pub fn check_apart(template: &Path, session: &SessionSummary, followed: &[PathBuf]) -> Result<(), String> {
    let sink = expand(template, session)?;
    match followed.iter().find(|path| resolve(&sink).starts_with(resolve(path))) {
        Some(path) => Err(format!(
            "cannot record to {}: it would be read again as part of {}\n  give --sink a folder outside what is followed",
            sink.display(),
            path.display()
        )),
        None => Ok(()),
    }
}

/// The real path, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute.components().fold(PathBuf::new(), |mut real, part| {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        real.canonicalize().unwrap_or(real)
    })
}

/// The right to write to a folder. The system takes it back when the process ends, however it ends.
pub struct Lock(File);

impl Lock {
    /// Makes the folder if need be. The lock is on a file, as NFS shares no lock on a folder.
    pub fn take(folder: &Path, host: &str) -> io::Result<Self> {
        if folder.exists() && !folder.is_dir() {
            return Err(io::Error::other("it is a file, and a sink is a folder"));
        }
        fs::create_dir_all(folder)?;
        let path = folder.join(".lock");
        let mut file = File::options().create(true).append(true).open(&path)?;
        // Any other error is a file system without locks, such as Lustre mounted `noflock`.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let holder = fs::read_to_string(&path).unwrap_or_default();
            return Err(busy(holder.lines().next().unwrap_or("another process")));
        }
        file.set_len(0)?;
        file.write_all(format!("process {} on {host}\n", std::process::id()).as_bytes())?;
        Ok(Self(file))
    }
}

impl Drop for Lock {
    /// Closing alone would leave it with a child that has been forked and has not yet run its program.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

pub fn busy(writer: &str) -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, format!("{writer} is already writing to it"))
}
