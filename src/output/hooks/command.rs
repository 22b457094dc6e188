//! `--on-alert` and `--on-cleanup`. Data reaches a command as input and variables, never as its text.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::error::HookError;
use crate::model::text::clean;
use crate::model::{Alert, CleanupLevel};
use crate::system::detached;

const ALERT_TIMEOUT: Duration = Duration::from_mins(1);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);
/// In characters. The system refuses to start a program with a very long variable.
const LONGEST_VARIABLE: usize = 4096;

pub fn run_alert(text: &str, alert: &Alert) -> Result<(), HookError> {
    run(text, "STORMLOG_ALERT", &json!(alert), ALERT_TIMEOUT)
}

/// Runs `--on-cleanup`, waiting a bounded time for it. `pid` is the watched process, if any.
pub fn run_cleanup(text: &str, level: CleanupLevel, pid: Option<u32>) -> Result<(), HookError> {
    run(text, "STORMLOG_CLEANUP", &json!({ "level": level, "pid": pid }), CLEANUP_TIMEOUT)
}

fn run(text: &str, prefix: &str, object: &Value, timeout: Duration) -> Result<(), HookError> {
    let mut command = detached::command("/bin/sh");
    command.arg("-c").arg(text).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    set_variables(&mut command, prefix, object);
    let mut child = command.spawn().map_err(HookError::Spawn)?;
    if let Some(mut stdin) = child.stdin.take() {
        // The command need not read its input, and more than a pipe holds would block.
        let line = format!("{object}\n");
        std::thread::spawn(move || stdin.write_all(line.as_bytes()).ok());
    }
    let Some(status) = detached::wait(&mut child, timeout) else {
        detached::kill(&mut child);
        return Err(HookError::Timeout(timeout));
    };
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(126), _) => Err(HookError::NotExecutable),
        (Some(127), _) => Err(HookError::NotFound),
        (Some(code), _) => Err(HookError::Exit(code)),
        (None, signal) => Err(HookError::Signal(signal.unwrap_or_default())),
    }
}

/// An unknown value is an empty variable, so that `set -u` scripts work.
fn set_variables(command: &mut Command, prefix: &str, object: &Value) {
    for (key, value) in object.as_object().into_iter().flatten() {
        let value = match value {
            Value::Null => String::new(),
            Value::String(text) => clean(text).chars().take(LONGEST_VARIABLE).collect(),
            other => other.to_string(),
        };
        command.env(format!("{prefix}_{}", key.to_uppercase()), value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cleanup_command_is_told_the_level_and_the_process() {
        let check = r#"[ "$STORMLOG_CLEANUP_LEVEL/$STORMLOG_CLEANUP_PID" = aggressive/42 ]"#;
        run_cleanup(check, CleanupLevel::Aggressive, Some(42)).unwrap();
        assert!(
            run_cleanup(check, CleanupLevel::Standard, None)
                .unwrap_err()
                .to_string()
                .contains("exit status 1;")
        );
    }

    #[test]
    fn a_command_that_hangs_is_stopped_with_its_children() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("held");
        assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let text = format!("sleep 600 >'{}' & wait", fifo.display());
        // The end of this input shows that the grandchild is gone.
        let reader = std::thread::spawn(move || std::fs::read(fifo));
        let input = json!({ "unread": "\0".repeat(1 << 20) });
        assert!(
            run(&text, "X", &input, Duration::from_secs(2))
                .unwrap_err()
                .to_string()
                .contains("stopped after 2 s")
        );
        assert!(reader.join().unwrap().unwrap().is_empty());
    }
}
