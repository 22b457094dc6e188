//! The table of a sweep, and opening one of its jobs.

use std::cmp::Reverse;

use super::{Effect, Mode, State, View};
use crate::model::JobRow;
use crate::session::Tracked;

/// The jobs that pass the filter, and which row is selected: at first the worst.
pub fn job_rows<'a>(state: &State, tracked: &'a Tracked) -> (Vec<&'a JobRow>, usize) {
    let filter = state.filter(View::JOBS);
    let describe = |row: &JobRow| {
        format!("{} {} {}", row.job, row.ending_label(), row.worst_label().unwrap_or_default())
    };
    let rows: Vec<_> = tracked.jobs.iter().filter(|row| filter.admits(|| describe(row))).collect();
    let chosen = rows.iter().position(|row| Some(&row.job) == state.job.as_ref());
    let worst = || (0..rows.len()).min_by_key(|&place| Reverse(rows[place].risk()));
    let selected = chosen.or_else(worst).unwrap_or(0);
    (rows, selected)
}

impl State {
    /// A machine's monitor stays that, however many jobs run on it.
    pub fn is_sweep(&self, tracked: &Tracked) -> bool {
        matches!(self.mode, Mode::Following(_)) && tracked.jobs.len() > 1
    }

    /// Shows one job's series alone.
    pub(super) fn open_job(&mut self, name: &str) {
        self.series_list.pick_job(Some(name.to_owned()));
        self.job = Some(name.to_owned());
        self.timeline.release();
        (self.view, self.job_to_load) = (View::OVERVIEW, Some(name.to_owned()));
    }

    /// A sweep starts on its table, unless the user has begun to look around.
    pub(super) fn refresh_jobs(&mut self, tracked: &Tracked) -> Option<Effect> {
        if self.is_sweep(tracked)
            && std::mem::replace(&mut self.home, View::JOBS) != View::JOBS
            && !self.has_had_input
        {
            self.view = View::JOBS;
        }
        self.job_to_load.take().map(Effect::LoadJob)
    }
}
