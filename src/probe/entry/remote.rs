//! The interface for debuggers of Python 3.14 and later (PEP 768). The process is never stopped.

use super::memory::Memory;
use super::{EntryError, Interpreter};

// Places in the table of offsets at the start of `_PyRuntime`.
const FIRST_INTERPRETER: u64 = 40;
const INTERPRETER_ID: u64 = 56;
const NEXT_INTERPRETER: u64 = 64;
const MAIN_THREAD: u64 = 80;
/// The place of its part for debuggers, by minor version.
const DEBUGGER_PART: [(u8, u64); 2] = [(14, 712), (15, 840)];
const PATH_ROOM: u64 = 512;
/// `_PY_EVAL_PLEASE_STOP_BIT`.
const PLEASE_STOP: u8 = 1 << 5;

/// A request to the main thread to run a script. Dropping it withdraws it, if it still waits.
pub struct Request {
    memory: Memory,
    script: Vec<u8>,
    places: Places,
}

/// Addresses in the main thread's state.
struct Places {
    is_requested: u64,
    path: u64,
    eval_breaker: u64,
}

impl Request {
    /// Fails where a request would.
    pub(super) fn check(python: &Interpreter) -> Result<(), EntryError> {
        Places::find(python).map(drop)
    }

    pub(super) fn make(python: &Interpreter, script: &str) -> Result<Self, EntryError> {
        let (memory, places) = (python.memory.try_clone()?, Places::find(python)?);
        let script = [script.as_bytes(), b"\0"].concat();
        memory.write(places.path, script.get(..PATH_ROOM as usize).unwrap_or(&script))?;
        memory.write(places.is_requested, &1_u32.to_le_bytes())?;
        let flags = memory.number(places.eval_breaker, 1)? as u8;
        memory.write(places.eval_breaker, &[flags | PLEASE_STOP])?;
        Ok(Self { memory, script, places })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let is_ours = self.memory.read(self.places.path, self.script.len()).is_ok_and(|it| it == self.script);
        if is_ours && self.memory.number(self.places.is_requested, 4).is_ok_and(|flag| flag == 1) {
            self.memory.write(self.places.is_requested, &[0; 4]).ok();
        }
    }
}

impl Places {
    fn find(python: &Interpreter) -> Result<Self, EntryError> {
        let (memory, runtime) = (&python.memory, python.address("_PyRuntime")?);
        let unknown = || EntryError::NewPython(python.minor);
        let (_, part) = DEBUGGER_PART.iter().find(|(minor, _)| *minor == python.minor).ok_or_else(unknown)?;
        let offset = |place: u64| memory.number(runtime + place, 4);
        let pointer = |owner: u64, place: u64| memory.number(owner.wrapping_add(offset(place)?), 8);
        let [eval_breaker, support, is_enabled, is_requested, path, path_room] =
            [0, 1, 2, 3, 4, 5].map(|index| offset(part + 8 * index));
        // A preview or a later patch release may have moved things.
        if memory.read(runtime, 8)? != b"xdebugpy" || path_room? != PATH_ROOM {
            return Err(unknown());
        }
        let mut interpreter = pointer(runtime, FIRST_INTERPRETER)?;
        for _ in 0..1024 {
            if pointer(interpreter, INTERPRETER_ID)? == 0 {
                break;
            }
            interpreter = pointer(interpreter, NEXT_INTERPRETER)?;
        }
        if memory.number(interpreter.wrapping_add(is_enabled?), 4)? != 1 {
            return Err(EntryError::RemoteDebuggingOff);
        }
        let thread = Some(pointer(interpreter, MAIN_THREAD)?).filter(|thread| *thread != 0);
        let thread = thread.ok_or(EntryError::Missing("a main thread"))?;
        let support = thread.wrapping_add(support?);
        Ok(Self {
            is_requested: support.wrapping_add(is_requested?),
            path: support.wrapping_add(path?),
            eval_breaker: thread.wrapping_add(eval_breaker?),
        })
    }
}
