//! Events as CSV, JSON or JSONL files.

use crate::model::Event;

/// Writes `events` to `path` atomically, in the format that its extension names.
pub fn write_all(_path: &std::path::Path, _events: &[Event]) -> Result<(), String> {
    Err("not built yet".into())
}
