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

/// Waits for a safe moment, for as long as `goes_on`. `script` is the path as the process sees it.
///
/// The script runs when the main thread next runs Python. If it is gone by then, a pending call does
/// nothing, but Python would complain of a request, so that is given back to be withdrawn.
pub fn enter(
    python: &Interpreter,
    script: &str,
    goes_on: &mut dyn FnMut() -> bool,
) -> Result<Option<Request>, EntryError> {
    let mut call = None;
    while goes_on() {
        if python.is_running()? {
            if python.has_remote_interface() {
                return Request::make(python, script).map(Some);
            }
            let call = match &mut call {
                Some(call) => call,
                None => call.insert(pending_call::PendingCall::prepare(python, script)?),
            };
            if call.try_to_add()? {
                break;
            }
        }
        std::thread::sleep(RETRY);
    }
    Ok(None)
}
