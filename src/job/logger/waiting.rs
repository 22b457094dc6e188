//! Telling that a job has stopped at a prompt.

use std::fs::{self, File};
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

/// The pipe that is a job's input.
#[derive(Clone, Copy)]
pub struct InputPipe((u64, u64));

impl InputPipe {
    pub fn of(pipe: &PipeReader) -> Option<Self> {
        let found = File::from(OwnedFd::from(pipe.try_clone().ok()?)).metadata().ok()?;
        Some(Self((found.dev(), found.ino())))
    }

    /// Whether the process's main thread is blocked reading it. Linux tells only an ancestor.
    pub fn is_read_by(self, pid: u32) -> bool {
        let file = descriptor_being_read(pid)
            .and_then(|number| fs::metadata(format!("/proc/{pid}/fd/{number}")).ok());
        file.is_some_and(|file| (file.dev(), file.ino()) == self.0)
    }
}

fn descriptor_being_read(pid: u32) -> Option<u32> {
    #[cfg(target_os = "linux")]
    const READ: Option<libc::c_long> = Some(libc::SYS_read);
    #[cfg(not(target_os = "linux"))]
    const READ: Option<libc::c_long> = None;
    let call = fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let descriptor = call.strip_prefix(&format!("{} 0x", READ?))?.split(' ').next()?;
    u32::from_str_radix(descriptor, 16).ok()
}
