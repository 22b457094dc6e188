//! Sends a signal that the user asked for.

use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::Roots;
use crate::model::ProcessIdentity;

/// Why no signal reached the process with this pid.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SignalError {
    #[error("{0} is not a pid")]
    NotAPid(u32),
    #[error("process {0} has already ended")]
    Ended(u32),
    #[error("pid {0} now belongs to another process, so no signal was sent")]
    PidReused(u32),
    #[error("process {0} belongs to another user; ask them, or use sudo")]
    NoPermission(u32),
    #[error("cannot signal process {0}: {1}")]
    Other(u32, Errno),
}

/// Sends `signal`, unless the pid now belongs to another process.
pub fn send(target: ProcessIdentity, signal: Signal) -> Result<(), SignalError> {
    let number = target.pid;
    let pid = i32::try_from(number).ok().and_then(Pid::from_raw).ok_or(SignalError::NotAPid(number))?;
    // Opened before the check, so that the pid cannot change hands between check and signal.
    #[cfg(target_os = "linux")]
    let handle = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty());
    // The signal goes to this machine's pid, whatever folder stands for `/proc` elsewhere.
    let roots = Roots { proc: "/proc".into(), ..Roots::from_env() };
    match super::process::system(&roots).stat(number).filter(|stat| !stat.has_ended) {
        None => return Err(SignalError::Ended(number)),
        Some(stat) if stat.started != target.started => {
            return Err(SignalError::PidReused(number));
        }
        Some(_) => {}
    }
    let by_number = || rustix::process::kill_process(pid, signal);
    #[cfg(target_os = "linux")]
    let sent =
        handle.map_or_else(|_| by_number(), |handle| rustix::process::pidfd_send_signal(handle, signal));
    #[cfg(not(target_os = "linux"))]
    let sent = by_number();
    sent.map_err(|error| match error {
        Errno::SRCH => SignalError::Ended(number),
        Errno::PERM => SignalError::NoPermission(number),
        other => SignalError::Other(number, other),
    })
}
