//! What one line outside a traceback says of a failure.

use super::traceback;
use crate::model::Exception;
use crate::model::oom_text::classify;

/// A line with none of these, in any case, says nothing of a failure.
pub const MARKS: [&str; 29] = [
    "traceback (most",
    "out of memory",
    "outofmemory",
    "out_of_memory",
    "oom_kill",
    "oom-kill",
    "oomkilled",
    "bad_alloc",
    "cannot allocate",
    "alloc_failed",
    "resource_exhausted",
    "memory limit",
    "low on memory",
    "memory utilization",
    "shared memory",
    "error:",
    "exitcode",
    "signal ",
    "killed",
    "segmentation fault",
    "core dumped",
    "cancelled at",
    "watchdog caught",
    "what():",
    "assert",
    "rank      :",
    "memory: usage",
    "exit code 137",
    "exit status 137",
];

/// How much a failure explains, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// A launcher says that its child failed, or ends the others.
    Launcher,
    /// A rank notices that another has gone.
    Consequence,
    Signal,
    Error,
}

pub enum Sign {
    /// An error's text, which may be about memory.
    Error(Exception),
    /// How a process ended, to follow its name.
    Ending(Weight, String),
}

pub const KILLED: &str = "was killed by SIGKILL";

pub fn weight_of(error: &Exception) -> Weight {
    const LAUNCHERS: [&str; 6] = [
        "ChildFailedError",
        "CalledProcessError",
        "ProcessExitedException",
        "ProcessRaisedException",
        "SignalException",
        "SystemExit",
    ];
    const GONE: [&str; 10] = [
        "Connection closed by peer",
        "Connection reset by peer",
        "Broken pipe",
        "remote process exited",
        "Socket closed",
        "exited unexpectedly",
        "Connection refused",
        "Failed to recv",
        "Engine core initialization failed",
        "WorkerProc initialization failed",
    ];
    match error.name.as_str() {
        name if LAUNCHERS.contains(&name) => Weight::Launcher,
        "EOFError" | "ActorDiedError" | "RayActorError" | "EngineDeadError" | "KeyboardInterrupt" => {
            Weight::Consequence
        }
        _ if GONE.iter().any(|words| error.message.contains(words)) => Weight::Consequence,
        _ => Weight::Error,
    }
}

/// Logs also hold source code and advice, which speak of OOMs freely.
pub fn read(line: &str) -> Option<Sign> {
    let lower = line.to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    let text = line.trim_start();
    let is_source = ["#", "if ", "elif ", "except", "raise ", "print(", "log", "\"", "'", "f\""]
        .iter()
        .any(|it| text.starts_with(it));
    if is_source || has(&["not a failure", "futurewarning", "userwarning", "deprecationwarning"]) {
        return None;
    }
    let as_error = || Exception { message: text.to_owned(), ..Exception::default() };
    let is_fatal =
        has(&["error", "fatal", "fail", "kill", "what():", "bad_alloc", "tried to allocate", "exceeded"]);
    if is_fatal && !has(&["retry", "if you", "to avoid", "may ", "might "]) || has(&["tried to allocate"]) {
        let error = traceback::exception(text).unwrap_or_else(as_error);
        if classify(&error.name, &error.message).is_some() {
            return Some(Sign::Error(error));
        }
    }
    if let Some((_, why)) = line.split_once(" CANCELLED AT ") {
        let why = why.split_once(" DUE TO ").map(|(_, why)| why.trim_end_matches(['*', ' ']));
        // A step is also cancelled because one of its tasks failed.
        let weight = if why.is_some_and(|why| !why.contains("TASK FAILURE")) {
            Weight::Error
        } else {
            Weight::Consequence
        };
        return Some(Sign::Ending(
            weight,
            format!("was cancelled by Slurm{}", why.map(|why| format!(": {why}")).unwrap_or_default()),
        ));
    }
    if has(&["watchdog caught collective operation timeout"]) {
        return Some(Sign::Ending(
            Weight::Error,
            "was ended by NCCL's watchdog after a collective operation timeout".to_owned(),
        ));
    }
    if let Some(what) = text.strip_prefix("what():") {
        return Some(Sign::Error(Exception { message: what.trim().to_owned(), ..Exception::default() }));
    }
    signal(line).map(|name| {
        let weight =
            if ["SIGTERM", "SIGINT", "SIGHUP"].contains(&name) { Weight::Launcher } else { Weight::Signal };
        Sign::Ending(weight, format!("was killed by {name}"))
    })
}

/// In the words of torchrun, multiprocessing, Open MPI, srun and the shell.
pub fn signal(line: &str) -> Option<&'static str> {
    const SIGNALS: [(u8, &str, &str); 6] = [
        (9, "SIGKILL", "Killed"),
        (11, "SIGSEGV", "Segmentation fault"),
        (6, "SIGABRT", "Aborted"),
        (7, "SIGBUS", "Bus error"),
        (4, "SIGILL", "Illegal instruction"),
        (15, "SIGTERM", "Terminated"),
    ];
    let is_it = |(number, name, words): &&(u8, &str, &str)| {
        let forms = [
            format!("Signal {number} ({name})"),
            format!("(exitcode: -{number})"),
            format!("with signal {name}"),
            format!("on signal {number} "),
            format!("signal: {words}"),
            format!("exit code {}", 128 + number),
            format!("exit status {}", 128 + number),
        ];
        let by_the_shell = line.split_once(words).is_some_and(|(before, after)| {
            let is_alone = after.is_empty() || after.starts_with("  ") || after.starts_with(" (core dumped)");
            is_alone
                && (before.is_empty()
                    || before.contains(": line ")
                    || before.starts_with("srun: ")
                    || before.starts_with("Fatal Python error"))
        });
        by_the_shell || forms.iter().any(|form| line.contains(form))
    };
    SIGNALS.iter().find(is_it).map(|(_, name, _)| *name)
}
