//! Writing a memory snapshot's bundle on the disk's thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::bundles::Bundles;
use super::context::RunContext;
use super::source::LoopInput;
use crate::format::probe::Profiles;
use crate::model::text::span;
use crate::model::{Event, Origin, SessionSummary};
use crate::output::bundle::BundleError;
use crate::source::Snapshot;

const TIMEOUT: Duration = Duration::from_mins(1);

pub struct PendingSnapshot {
    pub bundles: Arc<Bundles>,
    pub profiles: Profiles,
    pub origin: Arc<Origin>,
    pub session: SessionSummary,
    pub history: Vec<Event>,
}

impl PendingSnapshot {
    pub fn write(self, context: RunContext, reply: mpsc::Sender<Result<Snapshot, BundleError>>) {
        let inputs = context.source.inputs.clone();
        context.disk.queue(move || {
            let written =
                self.bundles.write_snapshot(&self.profiles, &self.origin, &self.session, self.history);
            if let Ok(taken) = &written {
                inputs.try_send(LoopInput::Sites(taken.sites.clone())).ok();
            }
            reply.send(written).ok();
        });
    }

    /// Waits for it, and tells the user where it is.
    pub fn write_and_tell(self, context: RunContext) {
        let (reply, written) = mpsc::channel();
        self.write(context, reply);
        (context.tell)(&match written.recv_timeout(TIMEOUT) {
            Ok(Ok(Snapshot { bundle, note, .. })) => {
                let note = note.map(|note| format!(" ({note})")).unwrap_or_default();
                format!("the memory profile is in {}{note}", bundle.display())
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("the memory profile was not written in {}", span(TIMEOUT)),
        });
    }
}
