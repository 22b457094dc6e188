//! The rows of the Holders view.

use super::{State, View};
use crate::analysis::ListedCensus;
use crate::model::{CensusRow, HolderGrowth, SeriesId};
use crate::session::Tracked;

/// Of more processes than this, only those that grow or hold the most are listed.
const MOST_CENSUSES: usize = 64;

#[derive(Clone, Copy)]
pub struct HolderLine<'a> {
    pub of: ListedCensus<'a>,
    pub kind: HolderLineKind<'a>,
}

#[derive(Clone, Copy)]
pub enum HolderLineKind<'a> {
    /// The process and memory of the rows that follow.
    Heading,
    Growing(&'a HolderGrowth),
    Row(&'a CensusRow),
}

impl HolderLine<'_> {
    pub fn name(&self) -> &str {
        match self.kind {
            HolderLineKind::Heading => "",
            HolderLineKind::Growing(growth) => growth.holder.name.as_deref().unwrap_or("native code"),
            HolderLineKind::Row(row) => &row.name,
        }
    }

    pub fn key(&self) -> (SeriesId, u32, String) {
        (self.of.series, self.of.census.pid, self.name().to_owned())
    }
}

/// The rows that pass the filter, and which is selected: at first, the first holder.
pub fn holder_lines<'a>(state: &State, tracked: &'a Tracked) -> (Vec<HolderLine<'a>>, usize) {
    let (filter, mut lines) = (state.filter(View::HOLDERS), Vec::new());
    for of in tracked.analysis.censuses().into_iter().take(MOST_CENSUSES) {
        let is_growing =
            |row: &CensusRow| of.growth.is_some_and(|growth| growth.holder.name.as_ref() == Some(&row.name));
        let (mut kinds, mut skipped_depth) = (Vec::from_iter(of.growth.map(HolderLineKind::Growing)), None);
        for row in &of.census.holders {
            // What grows comes first, so it is left out here, with its parts.
            skipped_depth =
                skipped_depth.filter(|depth| row.depth > *depth).or(is_growing(row).then_some(row.depth));
            kinds.extend(skipped_depth.is_none().then_some(HolderLineKind::Row(row)));
        }
        let own = kinds.into_iter().map(|kind| HolderLine { of, kind });
        let mut own = own.filter(|line| filter.admits(|| line.name().to_owned())).peekable();
        lines.extend(own.peek().map(|_| HolderLine { of, kind: HolderLineKind::Heading }));
        lines.extend(own);
    }
    let selected = state.holder.as_ref().and_then(|key| lines.iter().position(|line| line.key() == *key));
    let first = usize::from(!lines.is_empty());
    (lines, selected.unwrap_or(first))
}
