//! The two events that open and close a phase, as the Python package writes them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Event, EventKind, Origin, PhaseMark, Timestamp, stable_hash};

/// One pass through a phase.
#[derive(Clone, Debug)]
pub struct PhaseScope {
    /// Names from the outermost inwards.
    pub path: Vec<String>,
    /// The session's sequence number at entry, for this phase and for its parent.
    pub id: u64,
    pub parent: Option<u64>,
    pub thread_id: u64,
    pub thread_name: String,
    pub attributes: Option<Value>,
}

impl PhaseScope {
    pub fn enter(&self, time: Timestamp, origin: &Arc<Origin>) -> Event {
        self.event(EventKind::PhaseEnter, self.id, time, origin)
    }

    /// `sequence` is the session's next sequence number.
    pub fn exit(&self, sequence: u64, time: Timestamp, origin: &Arc<Origin>) -> Event {
        self.event(EventKind::PhaseExit, sequence, time, origin)
    }

    fn event(&self, kind: EventKind, sequence: u64, time: Timestamp, origin: &Arc<Origin>) -> Event {
        let (action, verb) =
            if kind == EventKind::PhaseEnter { ("enter", "entered") } else { ("exit", "exited") };
        let scope_id = |id: u64| format!("{}:{id}", origin.session.name().unwrap_or_default());
        let mut scope = json!({
            "action": action,
            "name": self.path.last(),
            "path": self.path,
            "depth": self.path.len(),
            "scope_id": scope_id(self.id),
            "parent_scope_id": self.parent.map(scope_id),
            "thread_id": self.thread_id,
            "thread_name": self.thread_name,
            "sequence": sequence,
        });
        if let Some(attributes) = &self.attributes {
            scope["attributes"] = attributes.clone();
        }
        let path = self.path.join(" / ");
        let event = Event::new(time, kind, Arc::clone(origin))
            .with_context(format!("Phase {verb}: {path}"))
            .with_metadata(&json!({ "phase_scope": scope }));
        let scope = stable_hash(scope_id(self.id).as_bytes());
        Event { phase: Some(PhaseMark { path: path.into(), depth: self.path.len() as u32, scope }), ..event }
    }
}
