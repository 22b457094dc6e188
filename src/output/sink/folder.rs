//! Which folder a sink is in, whether it may be written to, and keeping it to one writer.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use super::error::{SinkError, busy};
use super::{manifest, segment};
use crate::collect::process::own_slurm_task;
use crate::format::input;
use crate::format::manifest::{NAME as MANIFEST, parse_segment_name, segment_index};
use crate::model::SessionSummary;
use crate::model::text::did_you_mean;
use crate::system::owned::{self, Appender};

const LOCK: &str = ".lock";
/// The first release wrote each manifest under this name first, as the package does.
const MANIFEST_DRAFT: &str = "manifest.tmp";

/// Fills in `{host}`, `{rank}` and `{job_id}`. Other braces are part of the name, unless they look
/// like a slip, which would send every rank to the same folder.
pub fn expand(template: &Path, session: &SessionSummary) -> Result<PathBuf, SinkError> {
    let job_id = session.identity.job_id.clone().unwrap_or_else(|| "no-job".to_owned());
    let slurm = own_slurm_task().map(|task| (task.job.name, task.job.step));
    let (job, step) = slurm.unwrap_or_else(|| (job_id.clone(), "no-step".to_owned()));
    let values = [
        ("host", session.host.clone()),
        ("rank", session.identity.rank.to_string()),
        ("job_id", job_id),
        ("job", job),
        ("step", step),
    ];
    let mut pieces = template.as_os_str().as_bytes().split(|&byte| byte == b'{');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let end = memchr::memchr(b'}', piece).unwrap_or(0);
        let word = String::from_utf8_lossy(&piece[..end]);
        if let Some((_, value)) = values.iter().find(|(name, _)| *name == word) {
            path.extend(as_file_name(value).bytes().chain(piece[end + 1..].iter().copied()));
        } else if let Some(near) = did_you_mean(&word.to_lowercase(), values.iter().map(|(name, _)| *name)) {
            return Err(SinkError::Placeholder { word: word.into_owned(), near });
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
pub fn check_apart(template: &Path, session: &SessionSummary, followed: &[PathBuf]) -> Result<(), SinkError> {
    let sink = expand(template, session)?;
    match followed.iter().find(|path| resolve(&sink).starts_with(resolve(path))) {
        Some(path) => Err(SinkError::Followed { sink, followed: path.clone() }),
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

/// Refuses a folder that uses a sink's file names for something else. It changes nothing.
pub fn check_is_sink(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        return Ok(());
    } else if !folder.is_dir() {
        return Err(io::Error::other("it is a file, and a sink is a folder"));
    }
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        segments
            .extend(entry?.file_name().into_string().ok().filter(|name| parse_segment_name(name).is_some()));
    }
    segments.sort();
    let check = |name: &str, is_ours: &dyn Fn(&File) -> bool| {
        owned::check(&folder.join(name), is_ours)
            .map_err(|error| io::Error::new(error.kind(), format!("{name} cannot be replaced: {error}")))
    };
    let names_format = std::cell::Cell::new(false);
    check(MANIFEST, &|file| {
        names_format.set(manifest::names_sink_format(file));
        names_format.get() || !segments.is_empty() && manifest::is_old_or_damaged(file)
    })?;
    check(LOCK, &is_lock)?;
    // In a folder that is known to be a sink, a crash may have left anything in a segment.
    match segments.iter().find(|name| !names_format.get() && !holds_telemetry(&folder.join(name))) {
        Some(name) => Err(owned::refusal(format!("its {name} holds no telemetry, so it is not a sink"))),
        None => Ok(()),
    }
}

fn holds_telemetry(path: &Path) -> bool {
    let has_records = || File::open(path).is_ok_and(|file| input::looks_like_telemetry(Box::new(file)));
    path.is_file() && (owned::check(path, segment::is_ours).is_ok() || has_records())
}

/// Whether a file in a sink's folder is one that this program wrote.
pub fn is_own_file(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_ours: fn(&File) -> bool = match name {
        LOCK => is_lock,
        MANIFEST | MANIFEST_DRAFT => {
            |file| manifest::names_sink_format(file) || manifest::is_old_or_damaged(file)
        }
        _ if segment_index(name).is_some() => segment::is_ours,
        _ => return false,
    };
    owned::check(path, is_ours).is_ok()
}

/// A crash can leave a file at its length, with NUL bytes in place of its text.
fn is_lock(file: &File) -> bool {
    let text = owned::head(file, 1024);
    let pid = text.strip_prefix(b"process ").and_then(|rest| rest.first());
    text.len() < 1024 && (pid.is_some_and(u8::is_ascii_digit) || text.iter().all(|&byte| byte == 0))
}

/// Whether a writer holds the folder's lock. `None` where there is no lock, or no way to tell.
pub fn is_locked(folder: &Path) -> Option<bool> {
    let path = Some(folder.join(LOCK)).filter(|path| path.is_file())?;
    match File::open(path).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

/// The right to write to a folder. The system takes it back when the process ends, however it ends.
pub struct Lock(Appender);

impl Lock {
    /// Makes the folder if need be. The lock is on a file, as NFS shares no lock on a folder.
    pub fn take(folder: &Path, host: &str) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let path = folder.join(LOCK);
        let file = Appender::open(&path, is_lock)?;
        // Any other error is a file system without locks, such as Lustre mounted `noflock`.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let holder = fs::read_to_string(&path).unwrap_or_default();
            return Err(busy(holder.lines().next().unwrap_or("another process")));
        }
        file.truncate(0)?;
        (&*file).write_all(format!("process {} on {host}\n", std::process::id()).as_bytes())?;
        Ok(Self(file))
    }
}

impl Drop for Lock {
    /// Closing alone would leave it with a child that has been forked and has not yet run its program.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}
