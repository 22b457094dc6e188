//! Child processes that cannot reach the user's terminal, and that end together with their own children.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// A command in a session of its own, where a password prompt finds no `/dev/tty` to write to.
/// Without `setsid`, as on macOS, it gets a background process group, which cannot read the terminal.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    if let Some(setsid) = ["/usr/bin/setsid", "/bin/setsid"].into_iter().find(|path| Path::new(path).exists())
    {
        let mut command = Command::new(setsid);
        command.arg(program);
        return command;
    }
    let mut command = Command::new(program);
    command.process_group(0);
    command
}

/// The child's status, if it ends in time.
pub fn wait(child: &mut Child, timeout: Duration) -> Option<ExitStatus> {
    let began = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if began.elapsed() < timeout => {
                std::thread::sleep(
                    (began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)),
                );
            }
            status => return status.ok().flatten(),
        }
    }
}

/// Ends a child and its process group. A child that has been waited for must not come here, since
/// its number may be another's by now.
pub fn kill(child: &mut Child) -> Option<ExitStatus> {
    // The child first: it may not have made its group yet.
    child.kill().ok();
    kill_process_group(Pid::from_child(child), Signal::KILL).ok();
    child.wait().ok()
}
