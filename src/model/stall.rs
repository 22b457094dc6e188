//! A process whose steps have stopped, as its probe reports it.

use serde::{Deserialize, Serialize};

use super::Site;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    pub pid: u32,
    /// The last step that ended, how long ago that was, and how long a step took.
    pub step: u64,
    pub seconds: f64,
    pub step_seconds: f64,
    /// What it does instead: `evaluation`, `checkpoint`, `compilation` or `other work`.
    pub reason: Option<String>,
    /// It has had no such reason for long enough to be a stall.
    pub is_long: bool,
    /// It has stepped again, or its main code has ended.
    pub is_over: bool,
    /// The user's line, and the library's call that it waits in.
    pub site: Option<Site>,
    pub call: Option<String>,
}

impl Stall {
    /// Whether it is in a call that ends only once the other ranks make it too.
    pub fn waits_for_ranks(&self) -> bool {
        const COLLECTIVES: [&str; 8] =
            ["all_", "barrier", "broadcast", "gather", "scatter", "reduce", "recv", "backward"];
        self.call.as_deref().is_some_and(|call| COLLECTIVES.iter().any(|name| call.contains(name)))
    }
}
