//! Has the main thread call `Py_AddPendingCall(PyRun_SimpleString, text)`, for Python 3.8 to 3.13.

use std::io;
use std::ops::Range;
use std::time::Instant;

use super::frames::{Call, PROCESSOR, Place, registers_of};
use super::image::Image;
use super::memory::{Mapping, Memory};
use super::moment::{Look, SystemCall};
use super::ptrace::StoppedThread;
use super::{EntryError, Interpreter};

pub struct PendingCall<'a> {
    python: &'a Interpreter,
    text: Vec<u8>,
    /// Where the text can stay for as long as the process lives, with nothing allocated for it.
    places: Vec<u64>,
    signal_return: u64,
    /// Code in which the thread cannot hold the lock that the call takes.
    safe_code: Vec<Range<u64>>,
    earlier: Look,
    watched_since: Instant,
    /// The latest of each system call that the thread was seen in.
    seen: Vec<SystemCall>,
}

impl<'a> PendingCall<'a> {
    /// Does all that is slow, before the thread is stopped.
    pub fn prepare(python: &'a Interpreter, line: &str) -> Result<Self, EntryError> {
        let (memory, text) = (&python.memory, [line.as_bytes(), b"\0"].concat());
        let mappings = memory.mappings()?;
        let c_library = mappings.iter().filter(|it| it.is_first && it.file_name().starts_with("libc."));
        let c_library: Vec<_> = c_library.filter_map(|first| Image::at(memory, first)).collect();
        let padding = c_library.iter().flat_map(|image| image.padding(false));
        let padding = padding.chain(python.image.padding(python.is_program));
        Ok(Self {
            places: padding.filter(|it| it.end - it.start >= text.len() as u64).map(|it| it.start).collect(),
            signal_return: find_signal_return(memory, &mappings)
                .ok_or(EntryError::Missing("rt_sigreturn"))?,
            safe_code: safe_code(python, &mappings),
            earlier: Look::at(memory.pid)?,
            seen: Vec::new(),
            watched_since: Instant::now(),
            python,
            text,
        })
    }

    /// False if this is not the moment.
    pub fn try_to_add(&mut self) -> Result<bool, EntryError> {
        let (python, memory) = (self.python, &self.python.memory);
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::Unsupported => EntryError::ShadowStack,
            _ => memory.error(error),
        };
        let look = Look::at(memory.pid)?;
        self.seen.retain(|seen| look.call.is_none_or(|call| call.number != seen.number));
        self.seen.extend(look.call);
        let earlier = std::mem::replace(&mut self.earlier, look);
        if self.watched_since.elapsed() < PROCESSOR.watching_time()
            || !look.allows_a_stop(&earlier, &self.seen)
        {
            return Ok(false);
        }
        let began = Instant::now();
        let Some(thread) = StoppedThread::stop(memory.pid).map_err(failed)? else { return Ok(false) };
        let mut registers = registers_of(&thread).map_err(failed)?;
        // This also shows that the process still runs the program that was examined.
        let is_safe = python.is_running()?
            && match PROCESSOR.rewind(&mut registers, memory, &self.seen) {
                Place::Kernel => true,
                Place::Code(address) => self.safe_code.iter().any(|code| code.contains(&address)),
                Place::Restarting => false,
            };
        if !is_safe {
            return Ok(false);
        }
        let text = self.places.iter().find(|place| memory.write(**place, &self.text).is_ok());
        let text = *text.ok_or(EntryError::Missing("room for a line of Python"))?;
        let call = Call {
            function: python.add_pending_call()?,
            arguments: [python.address("PyRun_SimpleString")?, text],
            returns_to: self.signal_return,
        };
        let change = PROCESSOR.change(&thread, &registers, &call).map_err(failed)?;
        memory.write(change.address, &change.frame)?;
        change.commit(&thread).map_err(failed)?;
        drop(thread);
        tracing::info!(
            pid = memory.pid,
            stopped_us = began.elapsed().as_micros(),
            "a pending call was added"
        );
        Ok(true)
    }
}

fn find_signal_return(memory: &Memory, mappings: &[Mapping]) -> Option<u64> {
    let mut code =
        mappings.iter().rev().filter(|it| it.is_code && (it.is_c_library() || it.path == "[vdso]"));
    code.find_map(|Mapping { addresses, .. }| {
        let bytes = memory.read(addresses.start, (addresses.end - addresses.start) as usize).ok()?;
        let mut ways = PROCESSOR.signal_return().iter();
        Some(addresses.start + ways.find_map(|way| memchr::memmem::find(&bytes, way))? as u64)
    })
}

/// The lock is held in functions of Python's that are not exported or are named for it, and in the
/// C library under those. A stop must not break into an allocator's restartable sequence either.
fn safe_code(python: &Interpreter, mappings: &[Mapping]) -> Vec<Range<u64>> {
    let may_lock =
        |name: &str| ["Pending", "PyThread_", "PyMutex", "PyParking"].iter().any(|it| name.contains(it));
    let functions = python.symbols.iter().filter(|(name, _)| !may_lock(name)).map(|(_, code)| code.clone());
    let is_other_library = |it: &&Mapping| {
        let is_own = python.image.contains(it.addresses.start) || python.image.contains(it.addresses.end - 1);
        it.is_code && it.path.starts_with('/') && !(is_own || it.is_c_library() || it.path.contains("malloc"))
    };
    let others = mappings.iter().filter(is_other_library).filter(|_| PROCESSOR.saves_all_registers());
    functions.chain(others.map(|it| it.addresses.clone())).collect()
}
