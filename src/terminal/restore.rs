//! Giving the terminal back when a signal kills the program.

#![expect(unsafe_code, reason = "only a signal handler runs between abort() and the end")]

use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libc::c_int;

/// Those that kill by default and that `signals` does not turn into an orderly end.
const FATAL: [c_int; 14] = [
    libc::SIGABRT,
    libc::SIGALRM,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGIO,
    libc::SIGPROF,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGVTALRM,
    libc::SIGXCPU,
];

static RESTORE: OnceLock<fn()> = OnceLock::new();

/// Has each such signal call `restore`, which may only make system calls, and then kill as usual.
pub fn on_fatal_signals(restore: fn()) {
    extern "C" fn handle(signal: c_int) {
        RESTORE.get().inspect(|restore| restore());
        // SAFETY: `raise` may be called in a handler. The signal has its default action again.
        unsafe { libc::raise(signal) };
    }
    RESTORE.get_or_init(|| restore);
    #[cfg(target_os = "linux")]
    let others = (libc::SIGRTMIN()..=libc::SIGRTMAX()).chain([libc::SIGPWR, libc::SIGSTKFLT]);
    #[cfg(not(target_os = "linux"))]
    let others = [];
    for signal in FATAL.into_iter().chain(others) {
        // SAFETY: all zeros is a valid `sigaction`, and the handler makes only system calls.
        unsafe {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
            libc::sigaction(signal, null(), &raw mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = handle as extern "C" fn(c_int) as libc::sighandler_t;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                libc::sigaction(signal, &raw const action, null_mut());
            }
        }
    }
}
