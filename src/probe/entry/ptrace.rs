//! Stopping another process's thread, and reading and setting its registers.
//!
//! If we die while the thread is stopped, the kernel lets it go on, with any signal that it had.

#![expect(unsafe_code, reason = "neither std nor rustix wraps ptrace, and nix lacks whole register sets")]

use std::io;

const DETACH: u32 = 17;
const GET_REGISTERS: u32 = 0x4204;
const SET_REGISTERS: u32 = 0x4205;
const SEIZE: u32 = 0x4206;
const INTERRUPT: u32 = 0x4207;
const GET_SIGNAL_MASK: u32 = 0x420a;
/// The status of a thread that stopped because we asked: `SIGTRAP` with `PTRACE_EVENT_STOP`.
const INTERRUPTED: i32 = libc::SIGTRAP | 128 << 8;
/// More than any set of registers takes.
const LARGEST_SET: usize = 32 << 10;

/// It goes on when this is dropped, which must be on the thread that stopped it.
pub struct StoppedThread {
    id: u32,
    /// The signal that it was about to get.
    signal: usize,
}

impl StoppedThread {
    /// `None` if it stopped for a signal instead, or was stopped already. It is then left as it was.
    pub fn stop(id: u32) -> io::Result<Option<Self>> {
        // SAFETY: neither request reads or writes our memory.
        unsafe { request(SEIZE, id, 0, 0).and_then(|()| request(INTERRUPT, id, 0, 0))? };
        let status = wait(id)?;
        let thread = Self { id, signal: if status >> 8 == 0 { status as usize } else { 0 } };
        Ok((status == INTERRUPTED).then_some(thread))
    }

    /// `set` is the number that core dumps give it.
    pub fn registers(&self, set: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0_u8; LARGEST_SET];
        let mut room = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel writes at most `iov_len` bytes to `bytes`, and the length to `room`.
        unsafe { request(GET_REGISTERS, self.id, set, (&raw mut room).expose_provenance())? };
        bytes.truncate(room.iov_len);
        Ok(bytes)
    }

    pub fn set_registers(&self, set: usize, bytes: &[u8]) -> io::Result<()> {
        let mut given = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel only reads `bytes`, and writes the length to `given`.
        unsafe { request(SET_REGISTERS, self.id, set, (&raw mut given).expose_provenance()) }
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0_u64;
        // SAFETY: the kernel writes the given number of bytes to `mask`.
        unsafe { request(GET_SIGNAL_MASK, self.id, size_of::<u64>(), (&raw mut mask).expose_provenance())? };
        Ok(mask)
    }
}

impl Drop for StoppedThread {
    fn drop(&mut self) {
        // SAFETY: the request neither reads nor writes our memory.
        unsafe { request(DETACH, self.id, 0, self.signal).ok() };
    }
}

/// # Safety
///
/// Where `kind` takes `data` as a pointer, that must be valid for what the kernel does with it.
#[cfg(target_os = "linux")]
unsafe fn request(kind: u32, id: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller vouches for `data`.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, kind as usize, id as usize, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The status is left in place: taking it would lose the thread's signal if we then died.
#[cfg(target_os = "linux")]
fn wait(id: u32) -> io::Result<i32> {
    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
    let pid = Pid::from_raw(id as i32).ok_or(io::ErrorKind::NotFound)?;
    let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options))?;
    Ok(status.and_then(|status| status.trapping_signal()).ok_or(io::ErrorKind::NotFound)?)
}

#[cfg(not(target_os = "linux"))]
unsafe fn request(_: u32, _: u32, _: usize, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn wait(_: u32) -> io::Result<i32> {
    Err(io::ErrorKind::Unsupported.into())
}
