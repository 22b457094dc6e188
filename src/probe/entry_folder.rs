//! The folder where a running job finds the probe and our socket.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::MODULE;
use super::entry::Script;
use crate::config::Settings;
use crate::system::owned;

const STARTER: &str = include_str!("../../assets/probe/inspect_start.py");
const STARTER_NAME: &str = "start.py";
const SCRIPT_NAME: &str = "enter.py";
/// The most that is read of a process's reason for not starting the probe.
const LONGEST_REASON: usize = 300;

pub struct EntryFolder {
    /// As we reach it.
    pub path: PathBuf,
    /// As the job does.
    inside: String,
    /// The job's user.
    pub uid: u32,
    /// One of its own, with the handle that keeps its parent within reach once the job has ended.
    _own: Option<(TempDir, File)>,
}

impl EntryFolder {
    /// The recorder's `private` folder, unless `pid` is another user's or has another `/tmp`.
    pub fn for_process(pid: u32, private: &Path, settings: &Settings) -> io::Result<Self> {
        let uid = user_of(pid)?;
        let shared = Self { path: private.into(), inside: private.display().to_string(), uid, _own: None };
        let is_shared = uid == rustix::process::geteuid().as_raw() && shared.is_seen_by(pid);
        let within = |parent| Self::within(pid, parent, uid);
        let folder = if is_shared { shared } else { within("/tmp").or_else(|_| within("/dev/shm"))? };
        let census = if settings.no_census { "False" } else { "True" };
        let inside = serde_json::Value::from(&*folder.inside);
        let starter = format!("{STARTER}\nbegin({inside}, {}, {census})\n", settings.interval.as_secs_f64());
        for (name, text) in
            [("stormlog_probe.py", MODULE), (STARTER_NAME, &starter), (SCRIPT_NAME, &folder.script().line)]
        {
            owned::create(&folder.path.join(name), |file| file.write_all(text.as_bytes()))?;
        }
        Ok(folder)
    }

    fn within(pid: u32, parent: &str, uid: u32) -> io::Result<Self> {
        let handle = File::open(format!("/proc/{pid}/root{parent}"))?;
        let folder = owned::create_socket_folder(format!("/proc/self/fd/{}", handle.as_raw_fd()).as_ref())?;
        let inside = format!("{parent}/{}", folder.path().file_name().unwrap_or_default().display());
        Ok(Self { path: folder.path().into(), inside, uid, _own: Some((folder, handle)) })
    }

    /// Gives it to the job's user. Nothing of ours is written there afterwards.
    pub fn hand_over(&self) -> io::Result<()> {
        let files =
            fs::read_dir(&self.path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files
            .iter()
            .chain([&self.path])
            .try_for_each(|path| std::os::unix::fs::lchown(path, Some(self.uid), None))
    }

    pub fn is_seen_by(&self, pid: u32) -> bool {
        let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
        identity(format!("/proc/{pid}/root{}", self.inside).as_ref()) == identity(&self.path)
            && user_of(pid).is_ok_and(|uid| uid == self.uid)
    }

    /// What the job's main thread runs. It only starts a thread, since a signal handler that raises
    /// meanwhile would not reach the job's own code.
    pub fn script(&self) -> Script {
        // No signal has the number 0, and a subinterpreter must get no thread. `threading` takes the
        // thread that first imports it for the main one. Under gevent the starter only refuses.
        const ON_MAIN_THREAD: &str = "\
import _signal as s
from _thread import start_new_thread as n
try:s.signal(0,s.SIG_DFL)
except ValueError as e:
 try:
  if'main t'not in str(e):import threading;n(exec,(c,{}))if type(n)is type(len)else exec(c,{})
 except(RuntimeError,MemoryError,ImportError,OSError):0";
        // A JSON string is a Python string too.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        // By then we may be gone, and anyone could have made a file of that name.
        let on_new_thread = format!(
            "import os\ntry:\n with open({},'rb')as f:c=f.read()*(os.fstat(f.fileno()).st_uid==os.geteuid())\n\
             except OSError:c=''\nexec(c)",
            quoted(&format!("{}/{STARTER_NAME}", self.inside))
        );
        Script {
            line: format!("exec({},{{'c':{}}})", quoted(ON_MAIN_THREAD), quoted(&on_new_thread)),
            path: format!("{}/{SCRIPT_NAME}", self.inside),
        }
    }

    /// Why a process has not started the probe. `own_pid` is the number that it knows itself by.
    pub fn refusal_of(&self, own_pid: u32) -> Option<String> {
        let path = self.path.join(format!("{own_pid}.refused"));
        let file = File::open(&path).ok().filter(|_| !path.is_symlink())?;
        Some(String::from_utf8_lossy(&owned::head(&file, LONGEST_REASON)).into_owned())
            .filter(|it| !it.is_empty())
    }
}

fn user_of(pid: u32) -> io::Result<u32> {
    Ok(fs::metadata(format!("/proc/{pid}"))?.uid())
}
