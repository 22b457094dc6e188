//! stormlog's append-only sink.

use crate::model::{Bytes, SessionSummary};

/// Opens a sink in `template`, with `{host}`, `{rank}` and `{job_id}` taken from `session`.
pub fn open(
    _template: &std::path::Path,
    _max: Bytes,
    _session: &SessionSummary,
) -> Result<Box<dyn super::Recording>, String> {
    Err("not built yet".into())
}
