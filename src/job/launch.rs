//! Starting the job, and what becomes of the signals that its recorder gets.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::task::Poll;
use std::time::Duration;

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::system::detached;

/// What users and batch systems send, and what would end the recorder.
const CAUGHT: [Signal; 8] = [
    Signal::TERM,
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::XCPU,
];
/// How long a detached recorder stays after a signal, which at a shutdown the job has had too.
const NOTICE: Duration = Duration::from_secs(5);
/// How long the bystander has to die of a signal that was sent to the whole group.
const GROUP_DELAY: Duration = Duration::from_millis(200);

/// Where the job's standard streams lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// It keeps the recorder's, and its process group.
    Inherited,
    /// No input, and output to a file: losing the reader of a pipe would kill it.
    Logged,
}

/// The command could not be started.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot run `{program}`: {cause}\n  check its name and your PATH; a script needs its interpreter, as in `run -- python train.py`"
)]
pub struct Unstartable {
    program: String,
    cause: io::Error,
}

impl Unstartable {
    /// What a shell would exit with.
    pub fn exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// `leave` is called when a detached recorder should end without its job.
pub fn start(
    words: &[OsString],
    variables: &[(&str, OsString)],
    streams: Streams,
    log: &Path,
    leave: impl FnOnce() + Send + 'static,
) -> Result<Child, Unstartable> {
    let spawn = || {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables.iter().cloned());
        if streams == Streams::Logged {
            let log = File::options().append(true).create(true).open(log)?;
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
            if std::env::var_os("PYTHONUNBUFFERED").is_none() {
                command.env("PYTHONUNBUFFERED", "1");
            }
        }
        // Handlers come after the job, which must inherit any signal that was being ignored.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let job = command.spawn()?;
        let mut next_signal = catch_signals(runtime);
        match streams {
            Streams::Inherited => relay_signals(next_signal, Pid::from_child(&job)),
            Streams::Logged => drop(std::thread::spawn(move || {
                next_signal();
                std::thread::sleep(NOTICE);
                leave();
            })),
        }
        Ok(job)
    };
    spawn().map_err(|cause| Unstartable { program: words[0].to_string_lossy().into_owned(), cause })
}

/// Gives the function that waits for the next signal.
fn catch_signals(runtime: Runtime) -> impl FnMut() -> Signal + Send {
    let entered = runtime.enter();
    let listen = |kind: Signal| Some((kind, signal(SignalKind::from_raw(kind.as_raw())).ok()?));
    let mut listeners: Vec<_> = CAUGHT.into_iter().filter_map(listen).collect();
    drop(entered);
    move || {
        runtime.block_on(std::future::poll_fn(|context| {
            let ready = |(kind, listener): &mut (Signal, tokio::signal::unix::Signal)| {
                listener.poll_recv(context).is_ready().then_some(*kind)
            };
            listeners.iter_mut().find_map(ready).map_or(Poll::Pending, Poll::Ready)
        }))
    }
}

/// Makes each signal reach the job once, whether it was sent to the recorder or to their group.
fn relay_signals(mut next_signal: impl FnMut() -> Signal + Send + 'static, job: Pid) {
    let (mut bystander, mut sent_to_all) = (start_bystander(), BTreeSet::new());
    let cpu_limit = getrlimit(Resource::Cpu).current;
    std::thread::spawn(move || {
        loop {
            let received = next_signal();
            // Linux moves the limit on when it signals that the recorder's own time is up.
            if received == Signal::XCPU && getrlimit(Resource::Cpu).current != cpu_limit {
                continue;
            }
            if !sent_to_all.contains(&received.as_raw())
                && let Some(ending) =
                    bystander.as_mut().and_then(|bystander| detached::wait(bystander, GROUP_DELAY))
            {
                // It may have died of another signal, which is still waiting its turn here.
                sent_to_all.extend(ending.signal());
                bystander = start_bystander();
            }
            if !sent_to_all.remove(&received.as_raw()) {
                kill_process(job, received).ok();
            }
        }
    });
}

/// A process of our group that dies of any signal. If one kills it, the job has had that too, and a
/// second Ctrl-C or SIGTERM would cut short the checkpoint that the job is saving.
fn start_bystander() -> Option<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "ulimit -c 0; exec cat"]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}
