//! Why a process cannot be entered, and the way out.

use std::io;
use std::os::unix::fs::MetadataExt;

use crate::collect::kernel;

/// `CAP_SYS_PTRACE` in a set of capabilities.
const MAY_TRACE_ANY: u64 = 1 << 19;
const USE_RUN: &str = "start the job under `stormlog-tui run`";

#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("only Linux on x86-64 and 64-bit Arm lets us in; {USE_RUN}")]
    OtherPlatform,
    #[error("it has ended")]
    Ended,
    #[error("it is not Python; give the pid of the job's Python, which the Processes view shows")]
    NotPython,
    #[error("its Python is older than 3.8")]
    OldPython,
    #[error("this stormlog-tui does not know Python 3.{0} from inside; upgrade it, or {USE_RUN}")]
    NewPython(u8),
    #[error("its libpython was deleted or upgraded after it started; use sudo, or {USE_RUN}")]
    LibraryReplaced,
    #[error(
        "its Python has remote debugging turned off (PYTHON_DISABLE_REMOTE_DEBUG, or its build); {USE_RUN}"
    )]
    RemoteDebuggingOff,
    #[error("it belongs to another user (uid {0}); inspect it as that user, or with sudo")]
    OtherUser(u32),
    #[error("kernel.yama.ptrace_scope is {0}, so only root may debug it; use sudo, or {USE_RUN}")]
    Yama(u8),
    #[error("kernel.yama.ptrace_scope is 3, so nobody may debug it; {USE_RUN}")]
    YamaForAll,
    #[error("we lack CAP_SYS_PTRACE; start the container with --cap-add SYS_PTRACE, or {USE_RUN}")]
    NoCapability,
    #[error("it has marked itself as not to be debugged; use sudo, or {USE_RUN}")]
    NotDumpable,
    #[error(
        "a seccomp filter or a security module forbids debugging it; in a container add --cap-add SYS_PTRACE, or {USE_RUN}"
    )]
    Forbidden,
    #[error("pid {0} is debugging it; end that first")]
    Traced(u32),
    #[error("it uses a shadow stack, with which entering is not safe; {USE_RUN}")]
    ShadowStack,
    #[error("it has another user or another container than the rest of the job; inspect it by its own pid")]
    Apart,
    #[error("{0} was not found in it; {USE_RUN}")]
    Missing(&'static str),
    #[error("{0}; {USE_RUN}")]
    System(io::Error),
}

/// What decides whether we may debug a process.
#[derive(Clone, Copy, Default)]
struct Rights {
    own_uid: u32,
    has_capability: bool,
    yama: u8,
    uid: u32,
    /// The files of a process that is not to be debugged are root's.
    files_uid: u32,
    tracer: u32,
}

impl EntryError {
    /// The cause of an error that the system gave for `pid`.
    pub(super) fn of(pid: u32, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => Rights::read(pid).map_or(Self::Forbidden, Rights::refusal),
            // With no code, its memory was empty: it has ended, or has started another program.
            Some(libc::ENOENT | libc::ESRCH) | None => Self::Ended,
            Some(_) => Self::System(error),
        }
    }
}

impl Rights {
    fn read(pid: u32) -> Option<Self> {
        let (own, its) = (kernel::text("/proc/self/status")?, kernel::text(format!("/proc/{pid}/status"))?);
        let capabilities = u64::from_str_radix(kernel::field(&own, "CapEff")?, 16).ok()?;
        Some(Self {
            own_uid: rustix::process::geteuid().as_raw(),
            has_capability: capabilities & MAY_TRACE_ANY != 0,
            yama: kernel::value("/proc/sys/kernel/yama/ptrace_scope").unwrap_or(0),
            uid: kernel::field(&its, "Uid")?.split_ascii_whitespace().nth(1)?.parse().ok()?,
            files_uid: std::fs::metadata(format!("/proc/{pid}/mem")).ok()?.uid(),
            tracer: kernel::field(&its, "TracerPid")?.parse().ok()?,
        })
    }

    fn refusal(self) -> EntryError {
        let is_allowed =
            self.has_capability || self.uid == self.own_uid && self.yama == 0 && self.files_uid == self.uid;
        match self {
            Self { yama: 3, .. } => EntryError::YamaForAll,
            Self { tracer: 1.., .. } if is_allowed => EntryError::Traced(self.tracer),
            Self { own_uid: 0, has_capability: false, .. } => EntryError::NoCapability,
            _ if is_allowed => EntryError::Forbidden,
            _ if self.uid != self.own_uid => EntryError::OtherUser(self.uid),
            Self { yama: 1.., .. } => EntryError::Yama(self.yama),
            _ => EntryError::NotDumpable,
        }
    }
}
