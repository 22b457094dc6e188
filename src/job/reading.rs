//! Reading recordings once, to the end.

use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use super::client::OnlyRuns;
use super::endings::WithEndings;
use super::folder::Run;
use crate::config::Settings;
use crate::model::{Bytes, JobState, RunSummary, SourceState};
use crate::session::{self, Tracked, TrackerSession};
use crate::source::follow::Follow;
use crate::source::{Feed, Source, Update};

/// Enough for a page's charts. Every figure is exact whatever this is.
const HISTORY: Bytes = Bytes::mib(16);
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Session(#[from] session::Error),
    /// In the source's own words.
    #[error("{0}")]
    Source(String),
}

/// Reads `settings.follow` into a session that takes nothing else from the settings but their levels.
///
/// If the paths are the sinks of `runs`, other runs in them are left out. `listed` is what Slurm has
/// been asked about; with none, it is asked about the jobs that turn up.
pub fn read_once(
    settings: &Settings,
    runs: &[Run],
    listed: Vec<RunSummary>,
    progress: &dyn Fn(u64, Option<u64>),
) -> Result<TrackerSession, ReadError> {
    let follow = settings.follow.clone();
    let mut quiet = Settings { follow, history: HISTORY, event_capacity: 1, ..Settings::default() };
    quiet.thresholds.levels = settings.thresholds.levels;
    quiet.thresholds.devices.clone_from(&settings.thresholds.devices);
    let (source, end) = Follow::once(settings.follow.clone(), settings.import.clone());
    let source = Box::new(OnlyRuns(source, runs.to_vec()));
    let sources = if listed.is_empty() {
        vec![WithEndings::around(source)]
    } else {
        vec![Box::new(Listed(listed)) as _, source as _]
    };
    let session = TrackerSession::new(&quiet, sources);
    session.begin()?;
    while end.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout)
        || !session.wait_until(PROGRESS_EVERY, Tracked::is_settled)
    {
        if let Some((done, total)) = session.read(Tracked::loading) {
            progress(done, total);
        }
    }
    if let Some(SourceState::Failed(why)) =
        session.read(|tracked| Some(tracked.sources.values().next()?.state.clone()))
    {
        return Err(ReadError::Source(why));
    }
    session.review();
    Ok(session)
}

struct Listed(Vec<RunSummary>);

impl Source for Listed {
    fn start(&mut self, feed: Feed) {
        feed.send([Update::Runs(std::mem::take(&mut self.0))]);
    }
}

/// Reads the sink of a run whose recorder has stored no verdict, as one that runs or was killed has not.
pub fn assess(run: &mut Run) {
    let settings = Settings { follow: vec![run.sink()], ..Settings::default() };
    let listed = Vec::from_iter(run.summary());
    let Ok(session) = read_once(&settings, std::slice::from_ref(run), listed, &|_, _| ()) else { return };
    session.read(|tracked| {
        run.assessment = Some(tracked.assessment().verdict());
        if run.slurm.is_some() {
            (run.verdict, run.figures) =
                (tracked.cause_of_death(), tracked.run_summaries().pop().map(|it| it.figures));
        }
    });
    let is_gone = run.slurm.as_ref().is_some_and(|job| job.answer.is_some_and(|answer| answer.is_over));
    if is_gone && run.state != JobState::Running {
        run.amend();
    }
}
