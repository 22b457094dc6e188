//! One run of `ssh`, from its start until it ends, falls silent or is no longer wanted.

use std::io::Read;
use std::process::{Child, ChildStderr, ChildStdout};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::command::Launcher;
use super::error::ConnectionError;
use super::receiver::Receiver;

use crate::model::{SourceState, Timestamp};
use crate::source::Feed;
use crate::system::detached;

/// A login that takes this long is reported, so that `status` need not wait for it, and goes on.
const SLOW_LOGIN: Duration = Duration::from_secs(8);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The other end sends a heartbeat every second.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long ssh gets to say why, once its output has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const STDERR_KEPT: usize = 4096;

/// A host's running `ssh`, where another thread can end it.
#[derive(Default)]
pub struct SshProcess(Mutex<Option<Child>>);

impl SshProcess {
    pub fn kill(&self) {
        if let Some(mut child) = self.0.lock().take() {
            detached::kill(&mut child);
        }
    }

    /// The exit code, if ssh ends by itself in time.
    fn exit_code(&self) -> Option<i32> {
        let began = Instant::now();
        while began.elapsed() < EXIT_TIMEOUT {
            let mut process = self.0.lock();
            if let Ok(Some(status)) = process.as_mut()?.try_wait() {
                *process = None;
                return status.code();
            }
            drop(process);
            std::thread::sleep(Duration::from_millis(5));
        }
        None
    }
}

/// Feeds what the host sends, and says why that ended. No process is left.
pub fn run(launcher: &Launcher, process: &SshProcess, receiver: &mut Receiver, feed: &Feed) -> String {
    let pipes = {
        // Under the lock, so that `kill` either finds the child or has closed the feed before.
        let mut child = process.0.lock();
        if feed.is_closed() {
            return String::new();
        }
        match launcher.command(receiver.alias()).spawn() {
            Ok(spawned) => {
                let child = child.insert(spawned);
                child.stdout.take().zip(child.stderr.take())
            }
            Err(error) => return launcher.cannot_start(&error),
        }
    };
    let Some((stdout, stderr)) = pipes else { return String::new() };
    let mut pipes = SshPipes { stdout, stderr, stderr_tail: Vec::new(), stderr_open: true };
    let why = match pipes.pump(receiver, feed) {
        Ok(()) => {
            let code = process.exit_code();
            pipes.drain_stderr();
            launcher.explain(receiver.alias(), code, &String::from_utf8_lossy(&pipes.stderr_tail))
        }
        Err(error) => error.to_string(),
    };
    process.kill();
    why
}

struct SshPipes {
    stdout: ChildStdout,
    stderr: ChildStderr,
    /// The end of standard error.
    stderr_tail: Vec<u8>,
    stderr_open: bool,
}

impl SshPipes {
    /// Reads until the output ends.
    fn pump(&mut self, receiver: &mut Receiver, feed: &Feed) -> Result<(), ConnectionError> {
        let (mut block, mut timeout) = (vec![0; 1 << 16], SLOW_LOGIN);
        let mut deadline = Instant::now() + timeout;
        loop {
            let [output, complaint] = self.wait(deadline.saturating_duration_since(Instant::now()));
            if complaint {
                self.read_stderr();
            }
            if output {
                let length = self.stdout.read(&mut block).unwrap_or(0);
                let updates = receiver.take(&block[..length], Timestamp::now())?;
                if length == 0 || !updates.is_empty() && !feed.send(updates) {
                    return Ok(());
                }
                if receiver.has_started() && timeout != SILENCE_TIMEOUT {
                    // What the login said is no reason for anything that comes later.
                    timeout = SILENCE_TIMEOUT;
                    self.stderr_tail.clear();
                }
                deadline = Instant::now() + timeout;
            } else if Instant::now() >= deadline {
                let why = ConnectionError::Timeout(timeout);
                if timeout != SLOW_LOGIN {
                    return Err(why);
                }
                feed.send([receiver.status(SourceState::Failed(format!("{why}; still trying")))]);
                (timeout, deadline) = (LOGIN_TIMEOUT, deadline + LOGIN_TIMEOUT.saturating_sub(SLOW_LOGIN));
            }
        }
    }

    /// Whether standard output, and standard error, can be read.
    fn wait(&self, timeout: Duration) -> [bool; 2] {
        let mut pipes = [PollFd::new(&self.stdout, PollFlags::IN), PollFd::new(&self.stderr, PollFlags::IN)];
        poll(&mut pipes[..=usize::from(self.stderr_open)], Timespec::try_from(timeout).ok().as_ref()).ok();
        pipes.map(|pipe| !pipe.revents().is_empty())
    }

    fn read_stderr(&mut self) {
        let mut block = [0; STDERR_KEPT];
        let length = self.stderr.read(&mut block).unwrap_or(0);
        self.stderr_open = length > 0;
        self.stderr_tail.extend(&block[..length]);
        self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_KEPT));
    }

    /// Takes what is in the pipe, without waiting for its end: a control master may keep it open.
    fn drain_stderr(&mut self) {
        for _ in 0..16 {
            if self.wait(Duration::ZERO)[1] {
                self.read_stderr();
            }
        }
    }
}
