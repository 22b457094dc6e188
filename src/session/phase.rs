//! The embedding program's own phases.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use super::Tracked;
use super::core::Core;
use super::ingest::Outbox;
use crate::model::{Device, Event, Now, Origin, PhaseScope};

/// Phases opened before a hung driver's first answer must not pile up.
const EARLY_EVENTS: usize = 1000;

thread_local! {
    /// This thread's open phases, each with the id of its session.
    static OPEN: RefCell<Vec<(String, PhaseScope)>> = const { RefCell::new(Vec::new()) };
}

/// An open phase. Dropping it closes the phase. It stays on the thread that opened it.
#[must_use = "the phase ends when this is dropped"]
pub struct Phase<'a> {
    core: &'a Core,
    /// Its session and scope; `None` if the session was not running.
    open: Option<(String, PhaseScope)>,
    thread_bound: PhantomData<*const ()>,
}

impl<'a> Phase<'a> {
    pub(super) fn enter(core: &'a Core, name: &str) -> Self {
        let mut open = None;
        core.transact(|tracked, now, outbox| {
            let Some((session, origin)) = running_origin(tracked) else { return false };
            let parent = OPEN.with_borrow(|open| {
                open.iter().rfind(|(id, _)| *id == session).map(|(_, scope)| scope.clone())
            });
            let thread = std::thread::current();
            let mut hasher = DefaultHasher::new();
            thread.id().hash(&mut hasher);
            tracked.phase_sequence += 1;
            let scope = PhaseScope {
                path: parent.iter().flat_map(|parent| parent.path.clone()).chain([name.to_owned()]).collect(),
                id: tracked.phase_sequence,
                parent: parent.map(|parent| parent.id),
                thread_id: hasher.finish() >> 16,
                thread_name: thread.name().unwrap_or("thread").to_owned(),
                attributes: None,
            };
            emit(tracked, scope.enter(now.wall, &origin), now, outbox);
            open = Some((session, scope));
            true
        });
        OPEN.with_borrow_mut(|all| all.extend(open.clone()));
        Self { core, open, thread_bound: PhantomData }
    }
}

impl Drop for Phase<'_> {
    fn drop(&mut self) {
        let Some((session, scope)) = self.open.take() else { return };
        OPEN.with_borrow_mut(|open| open.retain(|(id, other)| (id, other.id) != (&session, scope.id)));
        self.core.transact(|tracked, now, outbox| {
            let Some((_, origin)) = running_origin(tracked).filter(|(id, _)| *id == session) else {
                return false;
            };
            tracked.phase_sequence += 1;
            emit(tracked, scope.exit(tracked.phase_sequence, now.wall, &origin), now, outbox);
            true
        });
    }
}

fn running_origin(tracked: &Tracked) -> Option<(String, Arc<Origin>)> {
    let summary = tracked.summary.as_ref().filter(|_| tracked.running)?;
    let stand_in = || {
        Arc::new(Origin::new(summary, Device::default(), "stormlog_tui.session", std::time::Duration::ZERO))
    };
    Some((summary.session_id.clone(), tracked.own_origin.clone().unwrap_or_else(stand_in)))
}

fn emit(tracked: &mut Tracked, event: Event, now: Now, outbox: &mut Outbox) {
    if tracked.own_origin.is_some() {
        tracked.take(event, now, true, outbox);
    } else if tracked.early_phases.len() < EARLY_EVENTS {
        tracked.early_phases.push(event);
    }
}
