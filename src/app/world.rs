//! What `update` and drawing may read besides the state.

use crate::model::Now;
use crate::session::Tracked;

/// The session at one instant.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub tracked: &'a Tracked,
    pub now: Now,
    /// Why a cleanup would reach nothing, if it would not.
    pub unreachable: Option<&'a str>,
}
