//! What a sink's manifest says about its sessions. Its counts and sizes are never trusted.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::input;
use crate::model::SessionSummary;

pub const NAME: &str = "manifest.json";
pub const SINK_FORMAT: &str = "stormlog.append_only_telemetry_sink";

/// The sessions that are well formed, or `None` if it is not a sink's manifest.
pub fn read_sessions(path: &Path) -> io::Result<Option<Vec<SessionSummary>>> {
    #[derive(Deserialize)]
    struct Manifest {
        format: Option<String>,
        sessions: Option<Vec<Box<RawValue>>>,
    }
    let Manifest { format, sessions } = input::read_json(path)?;
    let sessions: Vec<_> =
        sessions.iter().flatten().filter_map(|json| serde_json::from_str(json.get()).ok()).collect();
    Ok((!sessions.is_empty() || format.as_deref() == Some(SINK_FORMAT)).then_some(sessions))
}
