//! Showing a session on the terminal.

use std::io::IsTerminal;

use std::sync::Arc;

use anyhow::Context;

use super::print;
use crate::config::Settings;

use crate::session::TrackerSession;

/// Whether there is a screen to draw on.
pub(super) fn has_terminal() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Starts the session and shows it until the user quits or the terminal goes away.
pub(super) fn show(session: &Arc<TrackerSession>, settings: &Settings) -> anyhow::Result<()> {
    session.begin()?;
    crate::terminal::run(session, settings)
        .inspect(|()| session.hook_losses().iter().for_each(|loss| print::note(loss)))
        .context("the dashboard failed (`status` and `report` need no screen)")
}
