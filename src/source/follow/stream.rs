//! Standard input and named pipes, which are read once and may keep the reader waiting.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::error::FollowError;
use super::names::display;
use super::reader::{Age, Reader, Tally};
use crate::format::decode::Defaults;
use crate::format::input::{self, Counted};
use crate::model::{SourceState, Timestamp};
use crate::source::Feed;

/// A pipe that stays empty this long has been read up to the present.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// After pauses this long in all, its writer is measuring rather than copying a file.
const PAUSES_OF_A_LIVE_WRITER: Duration = Duration::from_millis(400);
/// A record is live at once if it is no older than the start by more than a writer's buffer.
const BUFFERED: Duration = Duration::from_secs(3);

pub fn is_stream(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Reads the stream to its end.
pub fn read(path: &Path, reader: &mut Reader) -> Result<(), FollowError> {
    let name = display(path);
    let mut tally = Tally::default();
    let outcome = open(path).and_then(|file| read_open(file, &name, &mut tally, reader));
    tally.end(outcome);
    if let Some(why) = tally.failure() {
        return Err(FollowError::Unusable { name, why });
    }
    reader.outlet.problem(&name, tally.problem.as_deref());
    Ok(())
}

pub fn standard_input() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

fn open(path: &Path) -> io::Result<File> {
    let file = if path == Path::new("-") { standard_input()? } else { File::open(path)? };
    if file.is_terminal() {
        return Err(io::Error::other("it is a terminal; pipe records into it, or give a path"));
    }
    // The default of 64 KiB would make blocks too small to be worth sharing out.
    #[cfg(target_os = "linux")]
    rustix::pipe::fcntl_setpipe_size(&file, 1 << 20).ok();
    Ok(file)
}

fn read_open(file: File, name: &str, tally: &mut Tally, reader: &mut Reader) -> io::Result<Option<String>> {
    let outlet = &mut reader.outlet;
    let (following, began) = (reader.age != Age::Final, Timestamp::now().minus(BUFFERED));
    let pace = Arc::new(StreamPace::default());
    let status = following.then(|| (outlet.feed.clone(), outlet.name.clone()));
    outlet.total = file
        .metadata()
        .ok()
        .filter(Metadata::is_file)
        .map(|metadata| metadata.len() + outlet.total.unwrap_or(0));
    let watched = file.try_clone()?;
    let mut is_dry = || following && poll(&mut [PollFd::new(&watched, PollFlags::IN)], Some(&PAUSE)) == Ok(0);
    let paced = Paced { file, status, pace: Arc::clone(&pace), has_read: false, paused: Duration::ZERO };
    let input = input::open(Box::new(Counted { inner: paced, count: Arc::clone(&outlet.done) }), name)?;
    let mut number = 0;
    reader.pump.run_to_the_end(input, (&watched, &mut is_dry), &Defaults::new(name), &mut |mut batch| {
        batch.place_after(&mut number);
        tally.count(&batch);
        let recent = began..Timestamp::now().plus(BUFFERED);
        let is_recent = batch.events.first().is_some_and(|event| recent.contains(&event.time));
        let live = following && (is_recent || pace.live.load(Ordering::Relaxed));
        if live || pace.caught_up.load(Ordering::Relaxed) {
            outlet.set_state(SourceState::Live);
        }
        outlet.batch(batch, live) && outlet.flush()
    })
}

#[derive(Default)]
struct StreamPace {
    caught_up: AtomicBool,
    live: AtomicBool,
}

/// Notices when a pipe runs dry, which is the only sign that its history has been read.
struct Paced {
    file: File,
    /// Where to say so, while following.
    status: Option<(Feed, String)>,
    pace: Arc<StreamPace>,
    has_read: bool,
    paused: Duration,
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        let status = self.status.as_ref().filter(|_| self.paused < PAUSES_OF_A_LIVE_WRITER);
        let dry =
            status.filter(|_| poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&PAUSE)) == Ok(0));
        if let Some((feed, name)) = dry {
            let waiting = || SourceState::Waiting(format!("waiting for the first record from {name}"));
            feed.status(name, if self.has_read { SourceState::Live } else { waiting() });
            self.pace.caught_up.store(self.has_read, Ordering::Relaxed);
        }
        let count = self.file.read(buffer)?;
        if dry.is_some() && self.has_read {
            self.paused += began.elapsed();
            self.pace.live.store(self.paused >= PAUSES_OF_A_LIVE_WRITER, Ordering::Relaxed);
        }
        self.has_read = true;
        Ok(count)
    }
}
