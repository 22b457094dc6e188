//! The two events that open and close a phase, as the Python package writes them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::format::json::Object;
use crate::format::limits;
use crate::model::{Body, Event, EventKind, Metadata, Origin, PhaseMark, PhaseScope, Timestamp, stable_hash};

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
        // A reader would skip a record with a longer name.
        let names: Vec<_> =
            self.path.iter().map(|name| &name[..name.floor_char_boundary(limits::NAME)]).collect();
        let mut scope = json!({
            "action": action,
            "name": names.last(),
            "path": names,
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
        let path = names.join(" / ");
        let event = Event::new(time, kind, Arc::clone(origin)).with_context(format!("Phase {verb}: {path}"));
        let metadata = Metadata::from_object(&json!({ "phase_scope": scope }));
        let scope = stable_hash(scope_id(self.id).as_bytes());
        let mark = PhaseMark { path: path.into(), depth: self.path.len() as u32, scope };
        Event { metadata, body: Body::Phase(mark), ..event }
    }
}

pub fn read(kind: &EventKind, metadata: &Object) -> Option<PhaseMark> {
    let action = kind.name().strip_prefix("phase_")?;
    let scope = metadata.get("phase_scope").filter(|scope| scope["action"] == action)?;
    let names = scope["path"].as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?;
    (!names.is_empty()).then_some(PhaseMark {
        path: names.join(" / ").into(),
        depth: names.len() as u32,
        scope: stable_hash(scope["scope_id"].as_str()?.as_bytes()),
    })
}
