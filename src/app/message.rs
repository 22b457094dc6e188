//! What goes into `update`, and what comes out.

use std::fmt::Display;
use std::path::PathBuf;

use crossterm::event::{KeyEvent, MouseEvent};

use crate::model::{Alert, CleanupLevel, ProcessIdentity, SeriesId, Thresholds, Typed};
use crate::source::Snapshot;

/// Something that happened.
#[derive(Debug)]
pub enum Message {
    Key(KeyEvent),
    Mouse(MouseEvent),
    Paste(String),
    /// The session has changed, or time has passed.
    Refresh,
    /// A slow effect has ended, well or badly.
    Done(ActionResult),
    Snapshot(Snapshot),
}

/// Something for the event loop to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Suspend,
    SetThresholds {
        thresholds: Thresholds,
        save: bool,
    },
    CleanUp(CleanupLevel),
    Track(bool),
    ClearEvents,
    Export(PathBuf),
    Diagnose(Option<SeriesId>),
    Snapshot,
    SendInput(Typed),
    /// Read the recordings of a job that has only been listed.
    LoadJob(String),
    Inspect(ProcessIdentity),
    Signal {
        target: ProcessIdentity,
        signal: rustix::process::Signal,
        name: &'static str,
    },
    /// Tell the user through the terminal itself.
    Announce(Alert),
}

/// What the user is told about their last action.
#[derive(Debug)]
pub enum ActionResult {
    Done(String),
    Failed(String),
}

impl ActionResult {
    pub fn of(outcome: Result<String, impl Display>) -> Self {
        outcome.map_or_else(|error| Self::Failed(error.to_string()), Self::Done)
    }
}
