//! The report's table of what a training job's memory is.

use super::summary::Report;
use super::tables::{ReportRow, ReportTable};
use crate::model::Breakdown;
use crate::model::text::size;
use crate::output::grid::{Column, ESSENTIAL};
use crate::store::Series;

impl<'a> Report<'a> {
    /// In the order of their ranks.
    pub(super) fn breakdowns(&self) -> Vec<(&'a Series, &'a Breakdown)> {
        let mut all: Vec<_> =
            self.store.all().iter().filter_map(|it| Some((it, it.breakdown.as_deref()?))).collect();
        all.sort_by_key(|(series, _)| {
            (series.origin.run_name(), series.origin.identity.rank, series.origin.device.is_host())
        });
        all
    }

    pub(super) fn breakdown_table(&self, most: usize) -> Option<ReportTable> {
        let all = self.breakdowns();
        // The batch is the job's, so the device with the least room decides.
        let (_, tightest) = all.iter().min_by_key(|(_, it)| it.largest_batch.unwrap_or(u64::MAX))?;
        let rows = all.iter().take(most).map(|(series, breakdown)| {
            let sizes = breakdown.parts().map(|(_, bytes)| size(bytes));
            ReportRow { cells: [series.origin.subject()].into_iter().chain(sizes).collect(), severity: None }
        });
        let parts = tightest.parts().into_iter().zip([ESSENTIAL, ESSENTIAL, ESSENTIAL, ESSENTIAL, 2, 1]);
        let columns = parts.map(|((name, _), priority)| Column::number(name, priority));
        let columns = [Column::text("of", ESSENTIAL).cut_to(8)].into_iter().chain(columns);
        let title = format!("What the memory is · {}", tightest.batch_summary());
        let table = ReportTable::new(title, columns, rows.collect(), all.len().saturating_sub(most));
        let note = match (&tightest.no_forecast, tightest.bytes_per_sample.zip(tightest.limit)) {
            (Some(why), _) => Some(format!("No forecast of the largest batch: {why}.")),
            (None, Some((each, limit))) if !tightest.is_at_oom => Some(format!(
                "Each sample adds {each}. The forecast is for a limit of {limit}, and errs low."
            )),
            _ => Some(
                "Measured as the step failed, so the activations are only those made by then.".to_owned(),
            ),
        };
        let more = [table.more.clone(), note].into_iter().flatten().collect::<Vec<_>>().join(". ");
        Some(ReportTable { more: Some(more), ..table })
    }
}
