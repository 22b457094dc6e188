//! What can be open over a view.

use rustix::process::Signal;

use super::editor::Editor;
use crate::model::Process;
use crate::store::Logged;

/// The signals on offer, the gentlest first, with what each usually does.
pub const SIGNALS: [(&str, Signal, &str); 5] = [
    ("SIGTERM", Signal::TERM, "ask it to end"),
    ("SIGINT", Signal::INT, "interrupt it, as Ctrl-C does"),
    ("SIGUSR1", Signal::USR1, "a checkpoint in some jobs; ends others"),
    ("SIGHUP", Signal::HUP, "hang up"),
    ("SIGKILL", Signal::KILL, "end it at once, saving nothing"),
];

/// Text to read and scroll.
#[derive(Debug)]
pub enum TextPage {
    Help,
    Warnings,
    Phases,
    Event(Box<Logged>),
    Process(Box<Process>),
}

#[derive(Debug)]
pub enum Dialog {
    Page {
        page: TextPage,
        scroll: usize,
    },
    Thresholds(Box<Editor>),
    Filter(tui_input::Input),
    Export(tui_input::Input),
    /// A line for the job with this run id. It stays open from line to line, as a debugger needs.
    JobInput(String, tui_input::Input),
    AggressiveCleanup,
    /// Asks before a quit that makes Slurm end the job.
    EndJob,
    Inspect(Box<Process>),
    Signal {
        process: Box<Process>,
        choice: usize,
    },
    /// Row 0 is "the latest of each device"; the sessions follow, newest first.
    Sessions {
        choice: usize,
    },
}

impl Dialog {
    pub(super) fn page(page: TextPage) -> Self {
        Self::Page { page, scroll: 0 }
    }
}
