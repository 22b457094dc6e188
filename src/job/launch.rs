//! Starting the job, and what becomes of the signals that its recorder gets.

mod exec;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::task::Poll;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::inherited;
use super::logger::Pipes;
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
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);
/// How long our idle process has to die of a signal that was sent to the whole group.
const GROUP_DELAY: Duration = Duration::from_millis(200);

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
    fn new(words: &[OsString], cause: io::Error) -> Self {
        Self { program: words[0].to_string_lossy().into_owned(), cause }
    }

    /// The cause, if it is a lack of something that the job alone might have enough of.
    pub fn shortage(&self) -> Option<&io::Error> {
        let lacks = matches!(Errno::from_io_error(&self.cause)?, Errno::MFILE | Errno::NOMEM | Errno::AGAIN);
        lacks.then_some(&self.cause)
    }

    /// What a shell would exit with.
    pub fn exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// The signals that this process gets, held until there is a job.
pub struct CaughtSignals(mpsc::Sender<Handler>);

/// Is given the function that waits for the next signal.
type Handler = Box<dyn FnOnce(&mut dyn FnMut() -> Signal) + Send>;

impl CaughtSignals {
    pub fn catch() -> io::Result<Self> {
        let mut next_signal =
            catch_signals(tokio::runtime::Builder::new_current_thread().enable_io().build()?);
        let (sender, handler) = mpsc::channel::<Handler>();
        std::thread::Builder::new()
            .spawn(move || _ = handler.recv().map(|handle| handle(&mut next_signal)))?;
        Ok(Self(sender))
    }

    /// Under `nohup` a hang-up is none.
    pub fn on_first(&self, act: impl FnOnce() + Send + 'static) {
        self.handle(|next_signal| {
            while next_signal() == Signal::HUP && inherited::was_ignored(Signal::HUP) {}
            act();
        });
    }

    fn handle(&self, handler: impl FnOnce(&mut dyn FnMut() -> Signal) + Send + 'static) {
        self.0.send(Box::new(handler)).ok();
    }
}

/// Starts the job with this process's streams and in its process group, and passes signals on to it.
pub fn start_headless(
    words: &[OsString],
    variables: &[(&str, OsString)],
    signals: &CaughtSignals,
    on_signal: impl Fn(Signal) + Send + 'static,
) -> Result<Child, Unstartable> {
    let job = exec::start(words, variables, keep_streams, Command::spawn);
    let job = job.map_err(|cause| Unstartable::new(words, cause))?;
    relay_signals(signals, Pid::from_child(&job), on_signal);
    Ok(job)
}

/// Starts the job in a process group of its own, with a logger in place of the terminal.
/// `leave` is called when the recorder should end without its job.
pub fn start_logged(
    words: &[OsString],
    variables: &[(&str, OsString)],
    pipes: &Pipes,
    signals: &CaughtSignals,
    leave: impl FnOnce() + Send + 'static,
) -> Result<Child, Unstartable> {
    let unbuffered = std::env::var_os("PYTHONUNBUFFERED").unwrap_or_else(|| "1".into());
    let variables = [variables, &[("PYTHONUNBUFFERED", unbuffered)]].concat();
    let set_up = |command: &mut Command| {
        // Input from a file or a pipe is meant for the job.
        if io::stdin().is_terminal() {
            command.stdin(pipes.input.try_clone()?);
        }
        command.stdout(pipes.output.try_clone()?).stderr(pipes.output.try_clone()?).process_group(0);
        Ok(())
    };
    signals.handle(|next_signal| {
        next_signal();
        std::thread::sleep(SHUTDOWN_DELAY);
        leave();
    });
    exec::start(words, &variables, set_up, Command::spawn).map_err(|cause| Unstartable::new(words, cause))
}

/// Makes this process the job, where nothing can be recorded. It returns only if that fails.
pub fn run_unrecorded(words: &[OsString]) -> Unstartable {
    let Err(cause) = exec::start::<Infallible>(words, &[], keep_streams, |command| Err(command.exec()));
    Unstartable::new(words, cause)
}

#[expect(clippy::unnecessary_wraps, reason = "other ways to set up streams can fail")]
fn keep_streams(command: &mut Command) -> io::Result<()> {
    inherited::pass_on_closed_streams(command);
    Ok(())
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
fn relay_signals(signals: &CaughtSignals, job: Pid, on_signal: impl Fn(Signal) + Send + 'static) {
    let (mut detector, mut sent_to_all) = (start_group_signal_detector(), BTreeSet::new());
    let cpu_limit = getrlimit(Resource::Cpu).current;
    signals.handle(move |next_signal| {
        loop {
            let received = next_signal();
            // Linux moves the limit on when it signals that the recorder's own time is up.
            if received == Signal::XCPU && getrlimit(Resource::Cpu).current != cpu_limit {
                continue;
            }
            if !sent_to_all.contains(&received.as_raw())
                && let Some(ending) =
                    detector.as_mut().and_then(|detector| detached::wait(detector, GROUP_DELAY))
            {
                // It may have died of another signal, which is still waiting its turn here.
                sent_to_all.extend(ending.signal());
                detector = start_group_signal_detector();
            }
            if !sent_to_all.remove(&received.as_raw()) {
                kill_process(job, received).ok();
            }
            on_signal(received);
        }
    });
}

/// A process of our group that dies of any signal. If one kills it, the job has had that too, and a
/// second Ctrl-C or SIGTERM would cut short the checkpoint that the job is saving.
fn start_group_signal_detector() -> Option<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "ulimit -c 0; exec cat"]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}
