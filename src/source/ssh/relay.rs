//! The hosts' end of `--ssh`. It passes its sources' updates on and keeps nothing: the levels,
//! alerts and hooks are the dashboard's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::note::Note;
use crate::format::encode::write_record;
use crate::model::{SessionSummary, SourceState, Timestamp};
use crate::output::stream::StdoutRecording;
use crate::source::{Feed, Source, Update};

/// Lets the dashboard tell a quiet host from a lost one, and this end notice a broken connection.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Writes to standard output until nobody reads it, or every source has ended.
pub fn run(session: SessionSummary, mut sources: Vec<Box<dyn Source>>) {
    let alive = Feed::new(session.clone(), drop);
    let closer = alive.clone();
    let stream = StdoutRecording::new(move || closer.close());
    let closer = alive.clone();
    let write = Arc::new(move |lines: &[u8]| stream.write(lines).unwrap_or_else(|_| closer.close()));

    // A login script may have left a line unfinished.
    let mut hello = b"\n".to_vec();
    let (host, session_id) = (session.host.clone(), session.session_id.clone());
    Note::Hello { host, session_id, clock: Timestamp::now() }.write(&mut hello);
    write(&hello);

    let sender = Arc::new(Mutex::new(RelayEncoder::default()));
    let (shared, deliver) = (Arc::clone(&sender), Arc::clone(&write));
    let feed = Feed::new(session, move |updates| {
        let mut sender = shared.lock();
        deliver(&sender.encode(updates));
    });
    for source in &mut sources {
        source.start(feed.clone());
    }
    while alive.sleep(HEARTBEAT) && sender.lock().told != Some(SourceState::Ended) {
        write(b"\n");
    }
    feed.close();
    for source in &mut sources {
        source.stop();
    }
}

#[derive(Default)]
pub(super) struct RelayEncoder {
    states: BTreeMap<String, SourceState>,
    told: Option<SourceState>,
    failure: Option<String>,
    in_history: bool,
}

impl RelayEncoder {
    pub fn encode(&mut self, updates: Vec<Update>) -> Vec<u8> {
        let mut out = Vec::new();
        for update in updates {
            match update {
                Update::Events { events, live } => {
                    if std::mem::replace(&mut self.in_history, !live) == live {
                        Note::History(!live).write(&mut out);
                    }
                    for event in &events {
                        write_record(event, &mut out);
                        out.push(b'\n');
                    }
                }
                Update::Session(summary) => Note::Session(summary).write(&mut out),
                Update::Skipped { count, examples } => Note::Skipped { count, examples }.write(&mut out),
                Update::Warning { topic, text } => Note::Warning { topic, text }.write(&mut out),
                Update::Status(status) => drop(self.states.insert(status.name, status.state)),
                Update::Writer(..)
                | Update::Processes(_)
                | Update::Job(_)
                | Update::Runs(_)
                | Update::Output(_)
                | Update::Thresholds(_) => {}
            }
        }
        self.tell_state(&mut out);
        out
    }

    /// The host has one state, that of its busiest source. Any other's failure becomes a warning.
    fn tell_state(&mut self, out: &mut Vec<u8>) {
        let precedence = |state: &&SourceState| match state {
            SourceState::Loading { .. } => 0,
            SourceState::Connecting => 1,
            SourceState::Live => 2,
            SourceState::Failed(_) => 3,
            SourceState::Waiting(_) => 4,
            SourceState::Ended => 5,
        };
        let Some(state) = self.states.values().min_by_key(precedence) else { return };
        let failure = self.states.values().filter(|other| *other != state).find_map(|other| match other {
            SourceState::Failed(why) => Some(why.clone()),
            _ => None,
        });
        if self.failure != failure {
            self.failure.clone_from(&failure);
            Note::Warning { topic: "sources".to_owned(), text: failure }.write(out);
        }
        if self.told.as_ref() != Some(state) {
            Note::State(self.told.insert(state.clone()).clone()).write(out);
        }
    }
}
