//! What is known of a process when something happens to it.

use std::time::Duration;

use crate::model::Timestamp;

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct ProcessFacts {
    pub pid: u32,
    /// When its probe connected, by the steady clock.
    pub connected: Duration,
    /// It is the main process of a rank that a launcher within the job started.
    pub is_rank: bool,
    pub has_series: bool,
    pub said_bye: bool,
    pub has_python_parent: bool,
    /// The latest time at which it is known to have run.
    pub last_alive: Option<Timestamp>,
    pub phase: Option<String>,
}
