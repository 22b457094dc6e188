//! The user's commands and webhook.

mod command;
mod error;
mod payload;
mod queue;
mod webhook;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use command::run_cleanup;

use self::queue::{AtExit, HookQueue, ReportFailure};
use crate::config::Settings;
use crate::model::{Alert, stable_hash};

/// However long the caller would wait, a hook holds up the program's end no longer than this. The last alert
/// is often the OOM, so it leaves a webhook the whole of one try.
const LONGEST_DRAIN: Duration = webhook::WEBHOOK_TIMEOUT.saturating_add(Duration::from_secs(2));

/// Delivers alerts to `--on-alert` and `--webhook`, from threads of its own.
pub struct Hooks(Vec<(u64, Arc<HookQueue>)>);

impl Hooks {
    /// `report` gets a hook's name with its failure, or with `None` once it works again.
    pub fn new(settings: &Settings, report: impl Fn(&str, Option<String>) + Send + Sync + 'static) -> Self {
        let report: ReportFailure = Arc::new(report);
        let command = settings.on_alert.clone().map(|text| {
            HookQueue::new("--on-alert", AtExit::GoesOn, Arc::clone(&report), move |alert, _| {
                command::run_alert(&text, alert)
            })
        });
        let webhook = settings.webhook.clone().map(|url| {
            HookQueue::new("--webhook", AtExit::IsCutOff, Arc::clone(&report), move |alert, failed| {
                webhook::post(&url, alert, failed)
            })
        });
        Self(Self::fingerprints(settings).zip(command.into_iter().chain(webhook)).collect())
    }

    /// Tells each hook from any other, without giving away its text.
    pub fn fingerprints(settings: &Settings) -> impl Iterator<Item = u64> {
        settings.on_alert.iter().chain(&settings.webhook).map(|text| stable_hash(text.as_bytes()))
    }

    /// Queues the alert, except for the hooks with these fingerprints, and returns at once.
    pub fn deliver(&self, alert: &Alert, except: &[u64]) {
        self.0.iter().filter(|(hook, _)| !except.contains(hook)).for_each(|(_, queue)| queue.push(alert));
    }

    /// Waits up to `timeout` for what is queued. A command that has started is left to finish.
    pub fn drain(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout.min(LONGEST_DRAIN);
        self.0.iter().for_each(|(_, queue)| queue.drain(deadline));
    }

    /// A sentence for each hook that has missed alerts. They are reported as warnings too.
    pub fn losses(&self) -> Vec<String> {
        self.0.iter().filter_map(|(_, queue)| queue.loss()).collect()
    }
}
