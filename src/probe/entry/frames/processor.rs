//! What each kind of processor must tell and make.

use std::io;
use std::time::Duration;

use crate::probe::entry::memory::Memory;
use crate::probe::entry::moment::SystemCall;
use crate::probe::entry::ptrace::StoppedThread;

const GENERAL_REGISTERS: usize = 1;
/// Flags for the signal stack that the kernel rejects, so that it keeps the thread's own.
pub(super) const KEEP_SIGNAL_STACK: u64 = 0x7000;
pub(super) const EINTR: u64 = (-libc::EINTR as i64) as u64;

pub struct Call {
    pub function: u64,
    pub arguments: [u64; 2],
    /// The address of one of [`Processor::signal_return`].
    pub returns_to: u64,
}

/// Where a thread has stopped.
pub enum Place {
    /// At a system call, or in one.
    Kernel,
    Code(u64),
    /// In a call that only the kernel can continue.
    Restarting,
}

/// What makes a thread do a call: bytes for its stack, and then its registers.
pub struct Change {
    pub address: u64,
    pub frame: Vec<u8>,
    pub(super) registers: Vec<u64>,
}

pub trait Processor: Sync {
    /// The ways to write the instructions that call `rt_sigreturn`.
    fn signal_return(&self) -> &'static [&'static [u8]];

    /// Whether a frame holds all the registers that any code may use, not only Python's.
    fn saves_all_registers(&self) -> bool;

    /// How long the thread's system calls are watched before it is stopped.
    fn watching_time(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Makes `registers` repeat a system call that the stop has interrupted. `seen` are those that
    /// the thread was lately in, the latest last.
    fn rewind(&self, registers: &mut [u64], memory: &Memory, seen: &[SystemCall]) -> Place;

    fn change(&self, thread: &StoppedThread, registers: &[u64], call: &Call) -> io::Result<Change>;
}

pub fn registers_of(thread: &StoppedThread) -> io::Result<Vec<u64>> {
    Ok(thread.registers(GENERAL_REGISTERS)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

impl Change {
    /// Until this, nothing that the thread uses has changed.
    pub fn commit(&self, thread: &StoppedThread) -> io::Result<()> {
        thread.set_registers(GENERAL_REGISTERS, &bytes_of(&self.registers))
    }
}

pub(super) fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
