//! The logger: a small process beside a job that was started with the dashboard. It copies the
//! job's output to `output.log`, and passes it what the user types.
//!
//! A job that wrote to the file itself would die of a full disk, and one that wrote to the recorder
//! would die with it.

mod log;
mod state;
mod waiting;

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;

use self::log::OutputLog;
pub use self::state::LoggerState;
pub use self::waiting::InputPipe;
use super::folder::Run;
use super::socket::{self, Reply, private_folder};
use super::trim;
use crate::model::Typed;
use crate::system::detached;
use crate::system::owned::{self, Appender};

/// The hidden flag of `run` with which this program starts itself as a logger.
pub const AS_LOGGER: &str = "as-logger";
/// The shell keeps the job's output open, and takes over if the logger is killed. Our name is not
/// in its arguments, so that it outlives `pkill -f stormlog-tui` as the job does.
const STANDBY: &str = r#"trap '' HUP INT QUIT TERM USR1 USR2 ALRM XFSZ; exec 3<&0
"$LOGGER" run "$FLAG" --config /dev/null -- "$LOG" <&3 & exec >/dev/null
wait $! || command -p cat >>"$LOG" || command -p cat"#;
const SOCKET: &str = "input";
/// How long the job's last lines are waited for. A process that it left behind keeps the logger alive.
const LAST_LINES: Duration = Duration::from_secs(1);

/// Why what the user typed did not reach the job.
#[derive(Debug, thiserror::Error)]
pub enum TypingError {
    #[error("the job takes no input")]
    NoInput,
    #[error("the job's input has been ended")]
    Ended,
    #[error("the line is too long: the limit is {} bytes", libc::PIPE_BUF - 1)]
    TooLong,
    #[error("not sent: the job has not read the earlier lines")]
    Unread,
    #[error("not sent: the job has closed its input, or takes it from elsewhere")]
    Closed,
    #[error("not sent: {0}")]
    Io(io::Error),
    /// One of the above, in the logger's words.
    #[error("{0}")]
    Refused(String),
}

/// The job's ends of the pipes to its logger.
pub struct Pipes {
    pub input: PipeReader,
    pub output: PipeWriter,
}

pub struct Logger(Child);

impl Logger {
    pub fn start(run: &Run) -> io::Result<(Self, Pipes)> {
        let ((input, to_job), (from_job, output)) = (io::pipe()?, io::pipe()?);
        LoggerState::create(&run.output())?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", STANDBY]).env("LOGGER", std::env::current_exe()?).env("LOG", run.output());
        shell.env("FLAG", format!("--{AS_LOGGER}")).process_group(0);
        let shell = shell.stdin(from_job).stdout(to_job).stderr(Stdio::null()).spawn()?;
        Ok((Self(shell), Pipes { input, output }))
    }

    /// Waits a short while for the output of a job that has ended to be in the file.
    pub fn finish(mut self) {
        detached::wait(&mut self.0, LAST_LINES);
    }
}

/// The logger's main function. It reads the job's output from its own input, and the reverse.
pub fn serve(path: &Path) -> io::Result<()> {
    let to_job = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(File::open("/dev/null")?)?;
    let private = private_folder()?;
    let socket = private.path().join(SOCKET);
    let (file, beside) = (Arc::new(Appender::open(path, owned::in_own_folder)?), path.to_owned());
    trim::start(Arc::clone(&file));
    let (log, writer) = OutputLog::start(file.try_clone()?, move |state| _ = state.save(&beside));
    let (to_job, echo) = (Mutex::new(Some(to_job)), log.clone());
    let answer = move |typed| json!(Reply::from(pass_on(typed, &mut to_job.lock(), &echo)));
    socket::serve(&socket, |_| false, answer)?;
    log.take_input_at(Some(socket));
    log.copy_from(io::stdin().lock());
    writer.join().ok();
    Ok(())
}

fn pass_on(typed: Typed, to_job: &mut Option<File>, log: &OutputLog) -> Result<(), TypingError> {
    let Typed::Line { text, is_secret } = typed else {
        *to_job = None;
        log.take_input_at(None);
        return Ok(());
    };
    let to_job = to_job.as_mut().ok_or(TypingError::Ended)?;
    // A pipe that has any room has room for this much, so the write cannot block.
    if text.len() >= libc::PIPE_BUF {
        return Err(TypingError::TooLong);
    }
    let mut pipe = [PollFd::new(&*to_job, PollFlags::OUT)];
    poll(&mut pipe, Some(&Timespec::default())).ok();
    match pipe[0].revents() {
        PollFlags::OUT => {}
        none if none.is_empty() => return Err(TypingError::Unread),
        _ => return Err(TypingError::Closed),
    }
    // As a terminal does, and first, so that it stands before the job's reply.
    log.add(format!("{}\n", if is_secret { "" } else { &text }).as_bytes());
    to_job.write_all(format!("{text}\n").as_bytes()).map_err(TypingError::Io)
}

/// Gives the job what the user has typed.
pub fn send(run: &Run, typed: &Typed) -> Result<(), TypingError> {
    let socket =
        LoggerState::read(&run.output()).and_then(|state| state.input).ok_or(TypingError::NoInput)?;
    match socket::exchange(&socket, typed, socket::QUICK_TIMEOUT).map_err(TypingError::Io)? {
        Reply::Ok(()) => Ok(()),
        Reply::Err(why) => Err(TypingError::Refused(why)),
    }
}
