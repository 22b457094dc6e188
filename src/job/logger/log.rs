//! Appending the job's output to its file, so that a full or stalled disk never reaches the job.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::state::LoggerState;
use crate::model::Bytes;

/// The most output that waits in memory for the disk. Past this the older half is dropped.
const BACKLOG: usize = 2 << 20;
/// A job that prints faster than the disk writes is held up, but for no longer than this at a time.
const STALL: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub struct OutputLog(Arc<(Mutex<PendingOutput>, Condvar)>);

#[derive(Default)]
struct PendingOutput {
    bytes: Vec<u8>,
    /// How much was dropped just before `bytes`, and how much in all.
    gap: u64,
    dropped: u64,
    /// Whether the disk refuses writes or hangs, so that waiting for it is no use.
    is_failing: bool,
    has_ended: bool,
    state: LoggerState,
}

impl OutputLog {
    /// Also gives the thread that writes, which ends once the job's output has. `tell` gets each new state.
    pub fn start(
        file: impl Write + Send + 'static,
        tell: impl Fn(&LoggerState) + Send + 'static,
    ) -> (Self, JoinHandle<()>) {
        let log = Self::default();
        (log.clone(), std::thread::spawn(move || log.write_to(file, tell)))
    }

    pub fn take_input_at(&self, socket: Option<PathBuf>) {
        self.change(|backlog| backlog.state.input = socket);
    }

    pub fn copy_from(&self, mut job: impl BufRead) {
        loop {
            let length = match job.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok([]) | Err(_) => break,
                Ok(bytes) => {
                    self.add(bytes);
                    bytes.len()
                }
            };
            job.consume(length);
        }
        self.change(|backlog| (backlog.has_ended, backlog.state.input) = (true, None));
    }

    pub fn add(&self, bytes: &[u8]) {
        let (mut backlog, changed) = (self.0.0.lock(), &self.0.1);
        let must_wait = |backlog: &mut PendingOutput| backlog.bytes.len() >= BACKLOG && !backlog.is_failing;
        if changed.wait_while_for(&mut backlog, must_wait, STALL).timed_out() {
            (backlog.is_failing, backlog.state.cause) = (true, "the disk did not answer".to_owned());
        }
        if backlog.bytes.len() >= BACKLOG {
            backlog.bytes.drain(..BACKLOG / 2);
            backlog.gap += BACKLOG as u64 / 2;
            backlog.dropped += BACKLOG as u64 / 2;
        }
        backlog.bytes.extend(bytes);
        changed.notify_all();
    }

    fn change(&self, change: impl FnOnce(&mut PendingOutput)) {
        change(&mut self.0.0.lock());
        self.0.1.notify_all();
    }

    fn write_to(&self, mut file: impl Write, tell: impl Fn(&LoggerState)) {
        let (mut backlog, changed) = (self.0.0.lock(), &self.0.1);
        let mut told = LoggerState::default();
        loop {
            let is_last = backlog.has_ended;
            let (bytes, gap) = (std::mem::take(&mut backlog.bytes), std::mem::take(&mut backlog.gap));
            changed.notify_all();
            let failure = MutexGuard::unlocked(&mut backlog, || append(&mut file, gap, &bytes).err());
            backlog.is_failing = failure.is_some();
            backlog.state.missing_bytes = backlog.dropped;
            if let Some(failure) = failure {
                backlog.put_back(&failure);
            }
            if backlog.state != told {
                told = backlog.state.clone();
                MutexGuard::unlocked(&mut backlog, || tell(&told));
            }
            if is_last {
                return;
            } else if backlog.is_failing {
                changed.wait_while_for(&mut backlog, |backlog| !backlog.has_ended, RETRY_EVERY);
            } else {
                let is_idle = |backlog: &mut PendingOutput| {
                    backlog.bytes.is_empty() && !backlog.has_ended && backlog.state == told
                };
                changed.wait_while(&mut backlog, is_idle);
            }
        }
    }
}

impl PendingOutput {
    fn put_back(&mut self, Unwritten { gap, bytes, error }: &Unwritten) {
        if self.gap == 0 {
            self.bytes.splice(..0, bytes.iter().copied());
        } else {
            // What came after them has been dropped meanwhile.
            self.gap += bytes.len() as u64;
            self.dropped += bytes.len() as u64;
        }
        self.gap += gap;
        self.state.missing_bytes = self.dropped + self.bytes.len() as u64;
        self.state.cause = error.to_string();
    }
}

struct Unwritten<'a> {
    /// The gap, unless the file tells of it.
    gap: u64,
    bytes: &'a [u8],
    error: io::Error,
}

/// Writes a line in place of any `gap`, and then the bytes.
fn append<'a>(file: &mut impl Write, gap: u64, mut bytes: &'a [u8]) -> Result<(), Unwritten<'a>> {
    if gap > 0 {
        let line = format!("\n[stormlog-tui: {} of output could not be saved here]\n", Bytes(gap));
        file.write_all(line.as_bytes()).map_err(|error| Unwritten { gap, bytes, error })?;
    }
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Ok(0) => return Err(Unwritten { gap: 0, bytes, error: io::ErrorKind::WriteZero.into() }),
            Err(error) => return Err(Unwritten { gap: 0, bytes, error }),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::sync::mpsc;

    use super::*;

    /// What a disk holds after the job has printed `output`, and the last state that was told.
    /// A disk that is `stalled` takes nothing until the job has ended.
    fn copied(output: &[u8], stalled: bool) -> (Vec<u8>, Option<LoggerState>) {
        let ((mut disk, file), (told, states), (release, released)) =
            (io::pipe().unwrap(), mpsc::channel(), mpsc::channel::<()>());
        let reader = std::thread::spawn(move || {
            let mut saved = Vec::new();
            _ = stalled.then(|| released.recv());
            disk.read_to_end(&mut saved).map(|_| saved).unwrap()
        });
        let (log, _) = OutputLog::start(file, move |state| told.send(state.clone()).unwrap());
        log.copy_from(io::BufReader::new(output));
        drop(release);
        (reader.join().unwrap(), states.iter().last())
    }

    #[test]
    fn a_slow_disk_loses_nothing() {
        let output: Vec<_> = (0..4 * BACKLOG).map(|place| (place % 251) as u8).collect();
        assert!(copied(&output, false) == (output, None));
    }

    #[test]
    fn a_stalled_disk_lets_the_job_go_on_and_every_byte_is_saved_or_counted() {
        let output = [vec![0; 4 * BACKLOG], b"the end".to_vec()].concat();
        let (saved, Some(state)) = copied(&output, true) else { panic!("no loss was told") };
        let marker =
            format!("\n[stormlog-tui: {} of output could not be saved here]\n", Bytes(state.missing_bytes));
        assert!(saved.ends_with(b"the end") && String::from_utf8_lossy(&saved).contains(&marker));
        assert_eq!(saved.len() - marker.len() + state.missing_bytes as usize, output.len());
        assert_eq!(state.cause, "the disk did not answer");
    }
}
