//! What an OOM event means, and what to do about it.

use crate::model::{Event, Finding};
use crate::store::{Series, Store};

/// The `oom` finding for an event that [`Event::is_oom`], or the `died` one for a `died` event.
/// `leak` is the series' leak finding, if it has one.
pub fn explain(_event: &Event, _series: &Series, _store: &Store, _leak: Option<&Finding>) -> Option<Finding> {
    None
}
