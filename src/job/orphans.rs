//! The duty of pid 1, as this program is in a container: collecting the orphans that end.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{WaitOptions, wait};

const COLLECT_EVERY: Duration = Duration::from_millis(100);
const MAIN_STACK: usize = 8 << 20;
/// Waits for the calling thread's children alone.
#[cfg(target_os = "linux")]
const OWN_THREAD: u32 = libc::__WNOTHREAD as u32;
#[cfg(not(target_os = "linux"))]
const OWN_THREAD: u32 = 0;

/// Whether every other process ends when this one does.
pub fn is_init() -> bool {
    std::process::id() == 1
}

/// Does the program's `work`. The kernel gives orphans to the main thread, so as pid 1 the work
/// moves to another, where the exit status of a job or a hook is not taken from whoever waits for it.
pub fn collect_during<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if !is_init() {
        return work();
    }
    std::thread::scope(|scope| {
        let (working, finished) = mpsc::channel::<()>();
        let worker = std::thread::Builder::new().stack_size(MAIN_STACK).spawn_scoped(scope, move || {
            let _working = working;
            work()
        });
        let options = WaitOptions::NOHANG | WaitOptions::from_bits_retain(OWN_THREAD);
        while finished.recv_timeout(COLLECT_EVERY) == Err(RecvTimeoutError::Timeout) {
            while let Ok(Some(_)) = wait(options) {}
        }
        worker
            .expect("a thread can be started")
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
