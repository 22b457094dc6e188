//! A session's verdict: that of its analysis, with what its sources could not deliver.

use super::tracked::Tracked;
use crate::analysis::Assessment;
use crate::model::text::count;
use crate::model::{Finding, JobState, Now, Process, SeriesId, SourceState, SourceStatus, UNSEEN_TOPIC};
use crate::output::diagnose::Diagnosis;
use crate::output::status::Status;

impl Tracked {
    /// The verdict as of the last review.
    pub fn assessment(&self) -> Assessment<'_> {
        self.assess(self.analysis.findings(), |_| true)
    }

    /// The same over `findings`, which may be the full list, for the series that are `wanted`.
    pub fn assess<'a>(&self, findings: &'a [Finding], wanted: impl Fn(SeriesId) -> bool) -> Assessment<'a> {
        self.analysis.assess(&self.store, findings, self.undelivered(), wanted)
    }

    /// The message of the first OOM or death.
    pub fn cause_of_death(&self) -> Option<String> {
        let fatal = self.analysis.findings().iter().filter(|found| found.is_fatal());
        fatal.min_by_key(|found| found.time).map(|found| found.message.clone())
    }

    pub fn status(&self) -> Status {
        Status::of(&self.store, &self.assessment(), &self.processes, &self.warnings(), Now::read())
    }

    /// What goes into a bundle about `focus`, or else about everything.
    pub fn diagnosis(&self, focus: Option<SeriesId>) -> Diagnosis {
        let findings = self.analysis.every_finding(&self.store);
        let assessment = self.assess(&findings, |series| focus.is_none_or(|focus| focus == series));
        Diagnosis::of(&self.store, &self.analysis, &assessment, &self.status(), &self.processes, focus)
    }

    fn undelivered(&self) -> Vec<String> {
        let job = self.own_job();
        let is_lost = job.is_some_and(|job| job.state == JobState::Lost);
        // While a session runs, it sees what its own sink misses.
        let is_own_incomplete = !self.running && (self.sink.failed || self.sink.has_gap);
        let is_unrecorded = is_own_incomplete || job.is_some_and(|job| job.is_recording_off);
        let facts = [
            is_lost.then(|| "the job has lost its recorder".to_owned()),
            is_unrecorded.then(|| "the job's recording has stopped".to_owned()),
            (self.skipped_lines > 0)
                .then(|| format!("{} could not be read", count(self.skipped_lines, "line"))),
            (self.store.refused() > 0).then(|| "there are more series than can be kept".to_owned()),
        ];
        let notes = self.notes.iter().filter(|(topic, _)| topic.contains(UNSEEN_TOPIC));
        let notes = notes.map(|(_, text)| Process::mask_secrets(text));
        self.sources.values().filter_map(missing).chain(facts.into_iter().flatten()).chain(notes).collect()
    }
}

fn missing(source: &SourceStatus) -> Option<String> {
    let what = match (&source.state, &source.host) {
        (SourceState::Failed(_), Some(_)) => "cannot be seen",
        (SourceState::Failed(_), None) => "cannot be read",
        (SourceState::Loading { .. }, _) => "is still being read",
        (SourceState::Connecting | SourceState::Waiting(_), Some(_)) => "has sent nothing yet",
        _ => return None,
    };
    Some(format!("{} {what}", Process::mask_secrets(&source.name)))
}
