//! A failure that is ready to be recorded.

use serde_json::Value;

use crate::format::probe::{Profiles, Raised};
use crate::model::{EventKind, Exception, Failure, Site, Timestamp};
use crate::probe::Link;

#[derive(Debug)]
pub struct FailureReport {
    pub link: Option<Link>,
    pub time: Timestamp,
    /// `Error` for an OOM, `Died` or `Failed`.
    pub kind: EventKind,
    pub failure: Failure,
    /// The process's own index of the device.
    pub device: Option<i32>,
    /// What the job gave to `capture_oom`.
    pub metadata: Option<Value>,
    pub profiles: Profiles,
    /// Of the ranks that fail together it is the first, and so the one worth a bundle.
    pub is_first: bool,
}

impl FailureReport {
    pub fn new(link: Option<Link>, time: Timestamp, failure: Failure) -> Self {
        let kind = if failure.cause.is_some() { EventKind::Error } else { EventKind::Died };
        Self {
            link,
            time,
            kind,
            failure,
            device: None,
            metadata: None,
            profiles: Profiles::default(),
            is_first: true,
        }
    }

    /// Adds what the probe or the job's output said of the error.
    pub fn with_error(self, raised: Raised, exception: Option<Exception>) -> Self {
        let failure = Failure {
            pid: exception.as_ref().and_then(lost_worker).or(self.failure.pid),
            phase: Some(raised.path.join(" / ")).filter(|path| !path.is_empty()).or(self.failure.phase),
            site: raised.site.map(|site| Site { file: site.file, line: site.line, function: site.function }),
            steps: raised.steps,
            requested: raised.requested,
            free: raised.free,
            address_limit: raised.address_limit.or(self.failure.address_limit),
            locked_limit: raised.locked_limit,
            mappings: raised.mappings,
            mapping_limit: raised.mapping_limit,
            label: raised.context,
            exception,
            ..self.failure
        };
        Self { failure, device: raised.device, metadata: raised.metadata, ..self }
    }
}

/// The pid in `DataLoader worker (pid 7) is killed by signal` or `(pid(s) 7, 8) exited unexpectedly`.
fn lost_worker(error: &Exception) -> Option<u32> {
    let rest = error.message.split_once("DataLoader worker (pid")?.1.trim_start_matches("(s)");
    rest.trim_start().split([')', ',']).next()?.parse().ok()
}
