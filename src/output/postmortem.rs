//! The account of a job's death, as text.

use crate::model::Finding;
use crate::store::Store;

/// The post-mortem, if the findings hold an OOM or a death.
pub fn text(_store: &Store, _findings: &[Finding], _ascii: bool) -> Option<String> {
    None
}
