//! What a sink's manifest says. The segments are the truth: its counts only tell what is missing.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::input;
use crate::model::SessionSummary;

pub const NAME: &str = "manifest.json";
pub const SINK_FORMAT: &str = "stormlog.append_only_telemetry_sink";

/// The parts of a manifest that are well formed.
pub struct Manifest {
    pub sessions: Vec<SessionSummary>,
    pub segments: Vec<Listed>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub filename: String,
    pub event_count: u64,
}

/// `None` if it is not a sink's manifest.
pub fn read(path: &Path) -> io::Result<Option<Manifest>> {
    #[derive(Deserialize)]
    struct Stored {
        format: Option<String>,
        sessions: Option<Box<RawValue>>,
        segments: Option<Box<RawValue>>,
    }
    fn items<T: DeserializeOwned>(array: Option<Box<RawValue>>) -> Vec<T> {
        let all: Option<Vec<Box<RawValue>>> = array.and_then(|json| serde_json::from_str(json.get()).ok());
        all.iter().flatten().filter_map(|json| serde_json::from_str(json.get()).ok()).collect()
    }
    let Stored { format, sessions, segments } = input::read_json(path)?;
    let manifest = Manifest { sessions: items(sessions), segments: items(segments) };
    Ok((!manifest.sessions.is_empty() || format.as_deref() == Some(SINK_FORMAT)).then_some(manifest))
}

/// The name that we and the package give a segment.
pub fn segment_name(index: u64) -> String {
    format!("segment-{index:06}.jsonl")
}

/// The index in a name like a segment's, and whatever compression or rotation has added to that name.
pub fn parse_segment_name(filename: &str) -> Option<(u64, &str)> {
    let (digits, added) = filename.strip_prefix("segment-")?.split_once(".jsonl")?;
    Some((digits.parse().ok().filter(|index| *index < u64::MAX / 2)?, added))
}

/// The index of a segment that has exactly the name that its writer gave it.
pub fn segment_index(filename: &str) -> Option<u64> {
    parse_segment_name(filename).map(|(index, _)| index).filter(|index| segment_name(*index) == filename)
}
