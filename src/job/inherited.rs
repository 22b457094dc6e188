//! The signal state, file limit and streams that this program was started with. It changes them
//! for its own needs, and a job gets them back as they were.

#![expect(unsafe_code, reason = "neither std nor rustix reads or sets signal dispositions")]

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libc::{SIG_DFL, SIG_IGN, SIG_SETMASK, c_int, sigset_t};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Each Python of a job takes one. macOS refuses more than 10,240.
const OPEN_FILES: u64 = 8192;
const LAST_SIGNAL: c_int = 64;

struct Inherited {
    ignored: Vec<c_int>,
    blocked: sigset_t,
    open_files: Rlimit,
    closed_streams: Vec<c_int>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// By the time of `main`, Rust has ignored SIGPIPE and opened `/dev/null` on any closed stream.
#[used]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn read() {
        inherited();
    }
    read
};

fn inherited() -> &'static Inherited {
    // SAFETY: these calls only fill in values for which all zeros are valid.
    INHERITED.get_or_init(|| unsafe {
        let is_ignored = |signal: &c_int| {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
            libc::sigaction(*signal, null(), &raw mut action) == 0 && action.sa_sigaction == SIG_IGN
        };
        let mut blocked = MaybeUninit::zeroed().assume_init();
        libc::pthread_sigmask(SIG_SETMASK, null(), &raw mut blocked);
        Inherited {
            ignored: (1..=LAST_SIGNAL).filter(is_ignored).collect(),
            blocked,
            open_files: getrlimit(Resource::Nofile),
            closed_streams: (0..=2).filter(|stream| libc::fcntl(*stream, libc::F_GETFD) < 0).collect(),
        }
    })
}

/// Makes this process able to do its work, whatever its parent left it. Call it before any thread
/// starts, since each has a signal mask of its own.
pub fn adjust() {
    let Rlimit { current, maximum } = inherited().open_files;
    let current = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(OPEN_FILES)));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
    // SAFETY: no handler is installed, and all zeros is the empty set.
    unsafe {
        // Ignored, it makes the kernel discard the exit status of every child.
        libc::signal(libc::SIGCHLD, SIG_DFL);
        let none = MaybeUninit::zeroed().assume_init();
        libc::pthread_sigmask(SIG_SETMASK, &raw const none, null_mut());
    }
}

pub fn was_ignored(signal: rustix::process::Signal) -> bool {
    inherited().ignored.contains(&signal.as_raw())
}

/// Makes a write past `ulimit -f` an error, where it would end this process.
pub fn survive_file_size_limit() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGXFSZ, SIG_IGN) };
}

/// Gives the command the signal dispositions, mask and file limit that this program got.
pub fn pass_on(command: &mut Command) {
    let inherited = inherited();
    // SAFETY: between fork and exec this makes system calls only, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            for signal in 1..=LAST_SIGNAL {
                libc::signal(signal, if inherited.ignored.contains(&signal) { SIG_IGN } else { SIG_DFL });
            }
            libc::sigprocmask(SIG_SETMASK, &raw const inherited.blocked, null_mut());
            setrlimit(Resource::Nofile, inherited.open_files).ok();
            Ok(())
        });
    }
}

/// Closes for the command the standard streams that were closed for this program.
pub fn pass_on_closed_streams(command: &mut Command) {
    let closed = &inherited().closed_streams;
    // SAFETY: as above, and nothing uses these streams before the exec.
    unsafe {
        command.pre_exec(move || {
            for stream in closed {
                libc::close(*stream);
            }
            Ok(())
        });
    }
}
