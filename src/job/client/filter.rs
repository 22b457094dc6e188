//! Which of a sink's sessions are one run's. A sink that the user named may hold other runs too.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use crate::job::folder::{Run, Runs};
use crate::model::{JobState, SessionId, Timestamp};
use crate::source::{Feed, Source, Update};

/// A source of which only the sessions of these runs are wanted; with none, everything.
pub struct OnlyRuns<S>(pub S, pub Vec<Run>);

impl<S: Source> Source for OnlyRuns<S> {
    fn start(&mut self, feed: Feed) {
        self.0.start(only_runs(feed, &self.1));
    }
}

/// A feed that passes on the sessions of these runs; with none, everything.
pub fn only_runs(feed: Feed, runs: &[Run]) -> Feed {
    if runs.iter().all(|run| run.shared_sink.is_none()) {
        return feed;
    }
    let ids: HashSet<_> = runs.iter().map(Run::run_id).collect();
    let filters = Mutex::new(runs.iter().cloned().map(RunFilter::of).collect::<Vec<_>>());
    Feed::new(feed.session().clone(), move |mut updates| {
        let mut filters = filters.lock();
        let mut admits =
            |session: &SessionId, time| filters.iter_mut().any(|filter| filter.admits(session, time));
        updates.retain_mut(|update| match update {
            Update::Events { events, .. } => {
                // The first release's records do not name their run.
                events.retain(|event| {
                    let run = event.origin.run.as_ref();
                    run.map_or_else(|| admits(&event.origin.session, event.time), |run| ids.contains(run))
                });
                true
            }
            Update::Session(summary) => {
                admits(&SessionId::Named(summary.session_id.as_str().into()), summary.started_at)
            }
            _ => true,
        });
        feed.send(updates);
    })
}

pub struct RunFilter {
    run: Run,
    /// Whether each session that has come by is the run's.
    sessions: HashMap<SessionId, bool>,
}

impl RunFilter {
    pub fn of(run: Run) -> Self {
        Self { run, sessions: HashMap::new() }
    }

    /// Whether a session is the run's, going by the first `time` that it came with.
    pub fn admits(&mut self, session: &SessionId, time: Timestamp) -> bool {
        if let Some(&known) = self.sessions.get(session) {
            return known;
        }
        let is_own = self.run.shared_sink.is_none()
            || time >= self.run.started && self.end().is_none_or(|end| time <= end);
        self.sessions.insert(session.clone(), is_own);
        is_own
    }

    pub fn has_admitted(&self, session: &SessionId) -> bool {
        self.sessions.get(session) == Some(&true)
    }

    /// Looked up anew, since the next run can begin before anyone has heard of this one's end.
    fn end(&mut self) -> Option<Timestamp> {
        self.run = self.run.clone().refreshed();
        if self.run.state == JobState::Lost && self.run.ended.is_none() {
            let is_next =
                |other: &Run| other.shared_sink == self.run.shared_sink && other.started > self.run.started;
            let runs = Runs(self.run.folder.parent()?.to_owned()).list().0;
            self.run.ended = runs.into_iter().find(is_next).map(|next| next.started);
        }
        self.run.ended
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::testing::at;

    #[test]
    fn a_later_run_s_sessions_are_left_out_however_this_one_ended() {
        for (state, ended) in [(JobState::Exited(0), Some(at(20.0))), (JobState::Lost, None)] {
            let folder = tempfile::tempdir().unwrap();
            let begin = |second| {
                let made =
                    Runs(folder.path().into()).create("train".into(), Path::new("/none"), None).unwrap();
                let run = Run { started: at(second), shared_sink: Some("/sink".into()), ..made };
                run.save().map(|()| run).unwrap()
            };
            let first = begin(10.0);
            let mut filter = RunFilter::of(first.clone());
            let mut admits = |name: &str, second| filter.admits(&SessionId::Named(name.into()), at(second));
            assert!(!admits("earlier", 9.0) && admits("own", 11.0));
            Run { ended, state, ..first }.save().unwrap();
            begin(20.1);
            assert!(!admits("later", 20.2) && admits("own", 20.3) && admits("own too", 19.0));
        }
    }
}
