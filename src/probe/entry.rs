//! Having a Python that is already running run a script of ours, on its main thread.
//!
//! Python 3.14 and later have an interface for that (`remote`). Earlier ones are given a pending
//! call (`pending_call`). Each way takes effect with one last write, and needs nothing more of us
//! after it, so we may be killed at any moment.

mod error;
mod frames;
mod image;
mod interpreter;
mod memory;
mod moment;
mod pending_call;
mod ptrace;
mod remote;

use std::time::Duration;

pub use self::error::EntryError;
pub use self::interpreter::Interpreter;
pub use self::remote::Request;

/// How often a process is looked at while it cannot be entered.
const RETRY: Duration = Duration::from_millis(5);

/// The same code in the two forms that the ways in take.
pub struct Script {
    /// It runs among the job's globals, and an error in it would be the job's.
    pub line: String,
    /// As the process sees it.
    pub path: String,
}

/// An error means that the process cannot be entered. This only reads.
pub fn examine(pid: u32) -> Result<Interpreter, EntryError> {
    let python = Interpreter::find(pid)?;
    if python.has_remote_interface() && python.is_running()? {
        Request::check(&python)?;
    }
    Ok(python)
}

/// Waits for a safe moment, for as long as `goes_on`.
///
/// The script runs when the main thread next runs Python. If it is gone by then, a pending call does
/// nothing, but Python would complain of a request, so that is given back to be withdrawn.
pub fn enter(
    python: &Interpreter,
    script: &Script,
    goes_on: &mut dyn FnMut() -> bool,
) -> Result<Option<Request>, EntryError> {
    let mut call = None;
    while goes_on() {
        if python.is_running()? {
            if python.has_remote_interface() {
                return Request::make(python, &script.path).map(Some);
            }
            let call = match &mut call {
                Some(call) => call,
                None => call.insert(pending_call::PendingCall::prepare(python, &script.line)?),
            };
            if call.try_to_add()? {
                break;
            }
        }
        std::thread::sleep(RETRY);
    }
    Ok(None)
}
