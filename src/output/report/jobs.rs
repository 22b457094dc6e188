//! The table of jobs, as text and as JSON.

use serde::Serialize;

use super::summary::Report;
use super::tables::{ReportRow, ReportTable};
use crate::model::text::{UNKNOWN, percent, size};
use crate::model::{BriefFinding, Bytes, JobEnding, JobRow, PeakUse, as_mem_flag};
use crate::output::grid::{Column, ESSENTIAL};

#[derive(Serialize)]
pub(super) struct JobJson<'a> {
    job: &'a str,
    outcome: JobEnding,
    ending: JobEnding,
    attempts: u32,
    peak_host_bytes: Option<Bytes>,
    host_limit_bytes: Option<Bytes>,
    suggested_host_bytes: Option<Bytes>,
    peak_device_bytes: Option<Bytes>,
    device_limit_bytes: Option<Bytes>,
    worst_finding: Option<&'a BriefFinding>,
}

impl<'a> JobJson<'a> {
    pub(super) fn of(row: &'a JobRow) -> Self {
        Self {
            job: &row.job,
            outcome: row.outcome(),
            ending: row.ending,
            attempts: row.attempts,
            peak_host_bytes: row.host.map(|used| used.peak),
            host_limit_bytes: row.host.and_then(|used| used.limit),
            suggested_host_bytes: row.suggested,
            peak_device_bytes: row.device.map(|used| used.peak),
            device_limit_bytes: row.device.and_then(|used| used.limit),
            worst_finding: row.worst.as_ref(),
        }
    }
}

impl Report<'_> {
    /// For several jobs, or for one of Slurm's.
    pub(super) fn job_table(&self) -> Option<ReportTable> {
        let title = match self.jobs {
            [] | [JobRow { is_slurm: false, .. }] => return None,
            [_] => "Job".to_owned(),
            several => JobRow::tally(several),
        };
        let has_devices = self.jobs.iter().any(|job| job.device.is_some());
        let row = |job: &JobRow| {
            let figures = |used: Option<PeakUse>| {
                [
                    size(used.map(|it| it.peak)),
                    size(used.and_then(|it| it.limit)),
                    percent(used.and_then(PeakUse::share)),
                ]
            };
            let device = if has_devices { figures(job.device) } else { Default::default() };
            let next = job.suggested.map_or_else(|| UNKNOWN.to_owned(), as_mem_flag);
            let cells =
                [job.job.clone(), job.ending_label()].into_iter().chain(figures(job.host)).chain(device);
            let cells = cells.chain([next, job.worst_label().unwrap_or_default()]).collect();
            ReportRow { cells, severity: job.risk() }
        };
        let columns = [
            Column::text("job", ESSENTIAL),
            Column::text("outcome", ESSENTIAL),
            Column::number("host peak", ESSENTIAL),
            Column::number("limit", 3),
            Column::number("full", ESSENTIAL),
            Column::number("device peak", 4),
            Column::number("limit", 1),
            Column::number("full", 4),
            Column::number("next --mem", ESSENTIAL),
            Column::text("worst finding", ESSENTIAL).cut_to(20),
        ];
        let mut table = ReportTable::new(title, columns, self.jobs.iter().map(row).collect(), 0);
        table.more = self
            .for_the_whole_array()
            .into_iter()
            .chain(self.left_out.map(str::to_owned))
            .reduce(|a, b| format!("{a} {b}"));
        Some(table)
    }

    /// The tasks of an array share one `--mem`.
    fn for_the_whole_array(&self) -> Option<String> {
        let sizes: Option<Vec<_>> = self.jobs.iter().map(|job| job.suggested).collect();
        let size = sizes.filter(|sizes| sizes.len() > 1)?.into_iter().max()?;
        Some(format!("--mem={} would hold any of them.", as_mem_flag(size)))
    }

    /// What Slurm did to the one job, as in `was cancelled`.
    pub(super) fn stop(&self) -> Option<&'static str> {
        match self.jobs {
            [job] => job.ending.stop(),
            _ => None,
        }
    }
}
