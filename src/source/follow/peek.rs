//! Opening a file without waiting for it, and looking at its first record.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::format::decode::Defaults;
use crate::format::input;
use crate::model::Event;

/// Opening, unlike `stat`, makes NFS ask its server.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let no_waiting = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let file = File::options().read(true).custom_flags(no_waiting).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(io::Error::other("it is not a regular file")) }
}

/// The first record of a file, if it has one near its start.
pub fn first_event(path: &Path) -> Option<Event> {
    let head = open_regular(path).ok()?.0.take(input::HEAD as u64);
    input::first_event(Box::new(head), &Defaults::new(&path.to_string_lossy()))
}
