//! A session's status within an export, which has no manifest to hold it.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::Object;
use super::metadata;
use crate::model::{Event, Levels, Metadata, SessionStatus, SessionSummary, Timestamp};

/// The key in a record's `metadata`. Its value is the session's entry in a manifest.
const KEY: &str = "stormlog_tui_session";

pub(super) fn read(metadata: &Object) -> Option<SessionSummary> {
    SessionSummary::deserialize(metadata.get(KEY)?).ok()
}

pub(super) fn is_in(metadata: &Object) -> bool {
    metadata.contains_key(KEY)
}

/// The sessions that did not complete. A completed one says so with its `stop` record.
#[derive(Default)]
pub struct UnfinishedSessions(HashMap<String, Unfinished>);

struct Unfinished {
    summary: SessionSummary,
    is_written: bool,
}

impl UnfinishedSessions {
    pub fn note(&mut self, summary: SessionSummary) {
        if summary.status == SessionStatus::Completed {
            self.0.remove(&summary.session_id);
        } else {
            self.0.insert(summary.session_id.clone(), Unfinished { summary, is_written: false });
        }
    }

    /// The event to export at `now`: with its session's status, unless an earlier record has that.
    pub fn attach<'a>(&mut self, event: &'a Event, now: Timestamp) -> Cow<'a, Event> {
        let Some(session) = event.origin.session.name().and_then(|id| self.0.get_mut(id)) else {
            return Cow::Borrowed(event);
        };
        // The export of a job that is still writing ends early, but the job has not gone silent.
        if session.summary.status == SessionStatus::Running
            && now.since(event.time) < Levels::default().silence
        {
            (session.summary.status, session.is_written) = (SessionStatus::Incomplete, false);
        }
        if std::mem::replace(&mut session.is_written, true) {
            return Cow::Borrowed(event);
        }
        let mut stored: Object = serde_json::from_str(&metadata::write(event)).unwrap_or_default();
        stored.insert(KEY.to_owned(), json!(session.summary));
        Cow::Owned(Event { metadata: Metadata::from_object(&Value::Object(stored)), ..event.clone() })
    }
}
