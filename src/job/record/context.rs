//! What the recorder's loop works with, and does not own.

use std::sync::Arc;

use super::disk::DiskThread;
use super::source::RecorderSource;
use crate::config::Settings;
use crate::job::folder::Run;
use crate::session::TrackerSession;

#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub run: &'a Run,
    pub settings: &'a Settings,
    pub session: &'a TrackerSession,
    pub source: &'a Arc<RecorderSource>,
    pub disk: &'a DiskThread,
    /// Gets each new warning.
    pub tell: &'a dyn Fn(&str),
    /// Whether that gets the first leak too.
    pub warns_early: bool,
}
