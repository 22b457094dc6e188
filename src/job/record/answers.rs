//! What the recorder answers to dashboards.

use serde_json::{Value, json};

use crate::job::control::{ControlRequest, RecorderStatus, SnapshotReply};
use crate::job::logger::InputPipe;
use crate::job::socket::Reply;
use crate::session::TrackerSession;

/// `input` is the job's, if a logger writes to it.
pub fn to(request: ControlRequest, session: &TrackerSession, input: Option<InputPipe>) -> Value {
    match request {
        ControlRequest::Status => json!(status(session, input)),
        ControlRequest::Thresholds(thresholds) => json!(session.set_thresholds(thresholds).is_ok()),
        ControlRequest::ChangeThresholds { before, after } => {
            json!(session.set_thresholds(session.thresholds().with_changes(&before, &after)).is_ok())
        }
        ControlRequest::CleanUp(level) => json!(Reply::from(session.clean_up_in_detail(level))),
        ControlRequest::Snapshot => {
            let taken =
                session.snapshot().map(|taken| -> SnapshotReply { (taken.bundle, taken.sites, taken.note) });
            json!(Reply::from(taken))
        }
    }
}

fn status(session: &TrackerSession, input: Option<InputPipe>) -> RecorderStatus {
    let unreachable = session.cleanup_unreachable();
    let status = session.read(|tracked| RecorderStatus {
        note: tracked.job.as_ref().and_then(|job| job.note.clone()),
        unreachable,
        thresholds: tracked.thresholds.clone(),
        processes: tracked.processes.to_vec(),
        warnings: tracked.warnings(),
        takes_changes: true,
        is_recording_off: tracked.sink.failed,
        awaits_input: false,
    });
    let awaits_input =
        input.is_some_and(|input| status.processes.iter().any(|one| input.is_read_by(one.pid)));
    RecorderStatus { awaits_input, ..status }
}
