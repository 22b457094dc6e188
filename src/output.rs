//! What leaves the program: sinks, exports, reports, bundles, hooks and metrics.

pub mod authorship;
pub mod bundle;
pub mod diagnose;
pub mod export;
pub mod grid;
pub mod headline;
pub mod holder;
pub mod hooks;
pub mod metrics;
pub mod postmortem;
pub mod report;
pub mod sink;
pub mod status;
pub mod stream;

use std::io;

use crate::model::{Event, SessionSummary};

/// Where a session's events are written as they come. It is called on a thread of its own, so it
/// may block. After an error it is only closed, unless the disk was full and it counts what it
/// has [`written`](Self::written).
pub trait Recording: Send {
    /// What warnings call it.
    fn name(&self) -> String;

    /// Writes the events through to the operating system.
    fn append(&mut self, events: &[Event]) -> io::Result<()>;

    /// Notes a session's start, or its new status.
    fn note_session(&mut self, _summary: &SessionSummary) -> io::Result<()> {
        Ok(())
    }

    /// How many events it has written, which tells where to go on after a failed `append`.
    fn written(&self) -> Option<u64> {
        None
    }

    /// Gives up any room that it has kept for its last events.
    fn free_reserve(&mut self) {}

    /// How many times it has rolled over to a new segment, and how many segments it has deleted.
    fn turnover(&self) -> (u64, u64) {
        (0, 0)
    }

    /// Finishes. With `complete` false, its open sessions are marked incomplete if that can be done.
    fn close(&mut self, _complete: bool) -> io::Result<()> {
        Ok(())
    }
}
