//! The embedding program's callbacks, kept from harming the session or each other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{Alert, CleanupLevel};

/// What a callback returns.
pub type CallbackResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Names a callback, so that it can be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallbackId(u64);

#[derive(Debug, thiserror::Error)]
pub enum CallbackError {
    #[error("{kind} callback failed: {cause}")]
    Failed { kind: &'static str, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{kind} callback panicked")]
    Panicked { kind: &'static str },
}

type OnAlert = Arc<dyn Fn(&Alert) -> CallbackResult + Send + Sync>;
type OnCleanup = Arc<dyn Fn(CleanupLevel) -> CallbackResult + Send + Sync>;

#[derive(Default)]
struct Lists {
    added: u64,
    alert: Vec<(CallbackId, OnAlert)>,
    cleanup: Vec<(CallbackId, OnCleanup)>,
}

impl Lists {
    fn next_id(&mut self) -> CallbackId {
        self.added += 1;
        CallbackId(self.added)
    }
}

/// No lock is held while a callback runs, so it may use the session.
#[derive(Default)]
pub struct Callbacks(Mutex<Lists>);

impl Callbacks {
    pub fn add_alert(&self, callback: OnAlert) -> CallbackId {
        let mut lists = self.0.lock();
        let id = lists.next_id();
        lists.alert.push((id, callback));
        id
    }

    pub fn add_cleanup(&self, callback: OnCleanup) -> CallbackId {
        let mut lists = self.0.lock();
        let id = lists.next_id();
        lists.cleanup.push((id, callback));
        id
    }

    pub fn remove(&self, id: CallbackId) {
        let mut lists = self.0.lock();
        lists.alert.retain(|(known, _)| *known != id);
        lists.cleanup.retain(|(known, _)| *known != id);
    }

    pub fn has_alert(&self) -> bool {
        !self.0.lock().alert.is_empty()
    }

    pub fn has_cleanup(&self) -> bool {
        !self.0.lock().cleanup.is_empty()
    }

    pub fn alert(&self, alert: &Alert) -> Vec<Result<(), CallbackError>> {
        let callbacks = self.0.lock().alert.clone();
        callbacks.iter().map(|(_, callback)| guarded("an alert", || callback(alert))).collect()
    }

    pub fn cleanup(&self, level: CleanupLevel) -> Vec<Result<(), CallbackError>> {
        let callbacks = self.0.lock().cleanup.clone();
        callbacks.iter().map(|(_, callback)| guarded("a cleanup", || callback(level))).collect()
    }
}

fn guarded(kind: &'static str, call: impl FnOnce() -> CallbackResult) -> Result<(), CallbackError> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|cause| CallbackError::Failed { kind, cause }),
        Err(_) => Err(CallbackError::Panicked { kind }),
    }
}
