//! `probe`: prints the Python probe, for a project that keeps a copy.

use super::{Command, Exit, print};

pub(super) const COMMAND: Command = Command {
    name: "probe",
    about: "Print the Python module stormlog_probe, so that a project can keep a copy",
    groups: &[],
    refuses: &[],
    arguments: |command| command,
    run: |_, _| print::out(crate::probe::MODULE).map(|_| Exit::Done),
};
