//! The fleet view's list: hosts, worst first, each with its devices.

use std::collections::HashMap;

use super::{State, View};
use crate::model::{SeriesId, Severity, SourceState};
use crate::session::Tracked;

pub struct HostRow<'a> {
    pub name: &'a str,
    /// The state of its connection, where it has one of its own.
    pub link: Option<&'a SourceState>,
    /// Worst first.
    pub series: Vec<SeriesId>,
}

/// The hosts that pass the filter, and which row is selected.
pub fn host_rows<'a>(state: &State, tracked: &'a Tracked) -> (Vec<HostRow<'a>>, usize) {
    let (mut rows, mut places) = (Vec::<HostRow>::new(), HashMap::new());
    let series = state
        .series_list
        .by_danger
        .iter()
        .map(|&id| (tracked.store.series(id).origin.host.as_str(), Some(id), None));
    let links = tracked
        .sources
        .values()
        .filter_map(|source| Some((source.host.as_deref()?, None, Some(&source.state))));
    for (name, series, link) in series.chain(links) {
        let place = *places.entry(name).or_insert_with(|| {
            rows.push(HostRow { name, link: None, series: Vec::new() });
            rows.len() - 1
        });
        rows[place].series.extend(series);
        rows[place].link = link.or(rows[place].link);
    }
    let filter = state.filter(View::HOSTS);
    rows.retain(|row| filter.admits(|| row.name.to_owned()));
    // A host that cannot be reached comes after the critical ones: nobody knows how it is.
    rows.sort_by_key(|row| {
        let critical = row
            .series
            .first()
            .is_some_and(|&worst| state.series_list.status(worst).severity == Some(Severity::Critical));
        (!critical, !matches!(row.link, Some(SourceState::Failed(_))))
    });
    let selected = rows.iter().position(|row| Some(row.name) == state.host.as_deref()).unwrap_or(0);
    (rows, selected)
}
