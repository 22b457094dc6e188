//! The user's commands and webhook.

use crate::config::Settings;
use crate::model::{Alert, CleanupLevel};

/// Delivers alerts to `--on-alert` and `--webhook`, from threads of its own.
pub struct Hooks;

impl Hooks {
    /// `report` gets a hook's name with its failure, or with `None` once it works again.
    pub fn new(_settings: &Settings, _report: impl Fn(&str, Option<String>) + Send + Sync + 'static) -> Self {
        Self
    }

    /// Queues the alert and returns at once.
    pub fn deliver(&self, _alert: &Alert) {}

    /// Waits up to `patience` for what is queued.
    pub fn drain(&self, _patience: std::time::Duration) {}
}

/// Runs `--on-cleanup`, waiting a bounded time for it. `pid` is the watched process, if any.
pub fn run_cleanup(_command: &str, _level: CleanupLevel, _pid: Option<u32>) -> Result<(), String> {
    Err("not built yet".into())
}
