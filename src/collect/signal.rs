//! Sends a signal that the user asked for.

use crate::model::ProcessIdentity;

/// Sends `signal`, unless the pid now belongs to another process.
pub fn send(_target: ProcessIdentity, _signal: rustix::process::Signal) -> Result<(), String> {
    Err("not built yet".into())
}
