//! Bounding the room that a job's output takes, while the job appends to it.
//!
//! The middle of the file becomes a hole. Unlike rotating or truncating, that needs nothing of the
//! writer and cannot lose what it writes meanwhile.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Bytes;
use crate::system::owned::Appender;

/// What is kept of the start, where a job prints its settings, and of the end.
const HEAD: u64 = Bytes::mib(1).0;
const TAIL: u64 = Bytes::mib(256).0;
/// The file is locked while a hole is made, so each is small.
const STEP: u64 = Bytes::mib(4).0;
const EVERY: Duration = Duration::from_secs(1);

/// Trims the file until the process ends, or the file system turns out to have no holes.
pub fn start(log: Arc<Appender>) {
    std::thread::spawn(move || {
        let mut hole_end = HEAD;
        while !trim(&log, &mut hole_end).is_err_and(|error| error.kind() == io::ErrorKind::Unsupported) {
            std::thread::sleep(EVERY);
        }
    });
}

/// How much of the file's length takes no room.
pub fn freed(path: &Path) -> u64 {
    let trimmed = path.metadata().ok().filter(|file| file.len() > HEAD + TAIL);
    trimmed.map_or(0, |file| file.len().saturating_sub(file.blocks() * 512))
}

fn trim(log: &Appender, hole_end: &mut u64) -> io::Result<()> {
    let length = log.metadata()?.len();
    if length < *hole_end + TAIL {
        // If there was a hole, the file has been truncated since.
        *hole_end = HEAD;
    }
    while length >= *hole_end + STEP + TAIL {
        log.punch_hole(*hole_end, STEP)?;
        *hole_end += STEP;
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn the_start_and_the_end_are_kept_also_after_a_truncation() {
        let (log, mut hole_end) = (tempfile::NamedTempFile::new().unwrap(), HEAD);
        let (file, appender) = (log.as_file(), Appender::open(log.path(), |_| true).unwrap());
        let places = [HEAD - 1, HEAD, HEAD + 2 * STEP - 1, HEAD + 2 * STEP, HEAD + 2 * STEP + TAIL];
        for _ in 0..2 {
            file.set_len(0).unwrap();
            trim(&appender, &mut hole_end).unwrap();
            for place in places {
                file.write_all_at(b"x", place).unwrap();
            }
            trim(&appender, &mut hole_end).unwrap();
            let kept = places.map(|place| {
                let mut byte = [0];
                file.read_exact_at(&mut byte, place).unwrap();
                byte == *b"x"
            });
            assert_eq!(kept, [true, false, false, true, true]);
            assert!(freed(log.path()) > TAIL);
        }
    }
}
