//! What the small files of an OOM or diagnose bundle say about its events.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::decode::Defaults;
use super::{input, limits, manifest, pprof};
use crate::model::{
    Body, Bytes, CallSite, Event, EventKind, Exception, Failure, Identity, SessionStatus, SessionSummary,
    Timestamp,
};

const EVENTS: &str = "events.json";
const TIMELINE: &str = "telemetry_timeline.json";
const SUMMARY: &str = "diagnostic_summary.json";

pub struct Bundle {
    /// The file that holds its events.
    pub events: PathBuf,
    pub defaults: Defaults,
    pub failure: Option<OomDump>,
}

/// What an OOM bundle knows about the failure beyond its event.
#[derive(Clone)]
pub struct OomDump {
    /// When the bundle was written, to the second.
    pub written: Option<Timestamp>,
    details: Failure,
}

/// Whether a folder is a bundle, given a test for the files that it holds.
pub fn is_bundle(holds: impl Fn(&str) -> bool) -> bool {
    holds(EVENTS) && (holds(manifest::NAME) || holds("metadata.json")) || holds(SUMMARY) || holds(TIMELINE)
}

impl Bundle {
    /// A file that is missing or broken only leaves its facts unknown.
    pub fn open(folder: &Path) -> Self {
        let json = |name| -> Value {
            input::find(folder, name).and_then(|path| input::read_json(&path).ok()).unwrap_or_default()
        };
        let (manifest, oom_events) = (json(manifest::NAME), input::find(folder, EVENTS));
        let facts = json(if oom_events.is_some() { "metadata.json" } else { SUMMARY });
        let either = |key: &str| Some(&manifest[key]).filter(|value| !value.is_null()).unwrap_or(&facts[key]);
        let events = oom_events
            .clone()
            .or_else(|| input::find(folder, TIMELINE))
            .unwrap_or_else(|| folder.join(TIMELINE));
        let written =
            manifest["created_at_utc"].as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok());
        let written = written.and_then(|time| time.as_nanosecond().try_into().ok()).map(Timestamp);

        let mut defaults = Defaults::new(&events.to_string_lossy());
        let status = SessionStatus::deserialize(either("session_status")).ok();
        let session = SessionSummary::deserialize(either("session")).ok();
        defaults.session_id = either("session_id")
            .as_str()
            .or(session.as_ref().map(|session| session.session_id.as_str()))
            .map(str::to_owned);
        let session = session.or_else(|| {
            let unknown =
                SessionSummary::begin("unknown", -1, Identity::default(), written.unwrap_or(Timestamp(0)));
            Some(SessionSummary {
                session_id: defaults.session_id.clone()?,
                status: status?,
                source: "stormlog".to_owned(),
                ..unknown
            })
        });
        defaults.session = session
            .map(|session| Box::new(SessionSummary { status: status.unwrap_or(session.status), ..session }));
        defaults.backend = either("backend").as_str().map(str::to_owned);
        let interval =
            facts["custom_metadata"]["sampling_interval_s"].as_f64().filter(|seconds| *seconds < 1e6);
        defaults.interval =
            interval.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default();
        if oom_events.is_none() {
            let card =
                json("environment.json")["gpu"]["device_id"].as_i64().and_then(|id| id.try_into().ok());
            defaults.device_id = Some(if facts["backend"] == "cpu" { -1 } else { card.unwrap_or(0) });
            // Without a device, the package writes 0 for every figure.
            defaults.total = ["limit_bytes", "total_bytes"]
                .iter()
                .find_map(|key| facts[key].as_u64().filter(|total| *total > 0))
                .map(Bytes);
        }
        let failure = oom_events.map(|_| OomDump { written, details: details(folder, &facts) });
        Self { events, defaults, failure }
    }
}

fn details(folder: &Path, facts: &Value) -> Failure {
    let text = |key: &str| facts[key].as_str().map(str::to_owned);
    let [name, module, message] =
        ["exception_type", "exception_module", "exception_message"].map(|key| text(key).unwrap_or_default());
    Failure {
        exception: Some(Exception { name, module, message }).filter(|error| *error != Exception::default()),
        label: text("context").filter(|label| !label.is_empty()),
        call_sites: call_sites(folder).unwrap_or_default(),
        trigger: text("reason"),
        bundle: Some(folder.to_string_lossy().into_owned()),
        ..Failure::default()
    }
}

/// What held the memory, by the newest of JAX's profiles.
fn call_sites(folder: &Path) -> Option<Vec<CallSite>> {
    let is_profile = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("jax-device-memory-") && name.contains(".prof") && path.is_file()
    };
    let newest = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(is_profile).max()?;
    let mut profile = Vec::new();
    File::open(newest).ok()?.take(limits::DOCUMENT as u64).read_to_end(&mut profile).ok()?;
    pprof::call_sites(&profile).ok()
}

impl OomDump {
    /// The bundle's folder.
    pub fn folder(&self) -> &str {
        self.details.bundle.as_deref().unwrap_or_default()
    }

    /// The OOM as an event that follows `last`, for a bundle whose events leave it out, as MLX's do.
    /// A bundle with no exception is a snapshot.
    pub fn event_after(&self, last: &Event) -> Option<Event> {
        let reason = self.details.exception.as_ref().and(self.details.trigger.as_ref())?;
        let time = self.written.map_or(last.time, |written| written.max(last.time));
        let event = Event::failed(time, EventKind::Error, Arc::clone(&last.origin), self.details.clone());
        Some(event.with_context(format!("OOM detected ({reason})")))
    }

    /// Adds the details that an OOM event lacks.
    pub fn explain(&self, event: &mut Event) {
        let Body::Failure(failure) = &mut event.body else { return };
        let (failure, details) = (Arc::make_mut(failure), self.details.clone());
        let has_message = |error: &Exception| !error.message.is_empty() || details.exception.is_none();
        failure.exception = failure.exception.take().filter(has_message).or(details.exception);
        failure.label = failure.label.take().or(details.label);
        failure.bundle = failure.bundle.take().or(details.bundle);
        if failure.call_sites.is_empty() {
            failure.call_sites = details.call_sites;
        }
    }
}
