//! The tabs.

use super::{Mode, State};
use crate::session::Tracked;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Overview,
    Ranks,
    Processes,
    Events,
    Findings,
    Hosts,
    Output,
}

impl View {
    /// One for each view but the first; `Output` is the last.
    pub(super) const FILTERS: usize = Self::Output as usize;

    pub fn title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Ranks => "Ranks",
            Self::Processes => "Processes",
            Self::Events => "Events",
            Self::Findings => "Findings",
            Self::Hosts => "Hosts",
            Self::Output => "Output",
        }
    }

    /// Overview and Ranks list the same series, so they share a filter.
    pub(super) fn filter_slot(self) -> usize {
        (self as usize).saturating_sub(1)
    }
}

impl State {
    /// The tabs in the order of their numbers: five always, and those that the data calls for.
    pub fn views(&self, tracked: &Tracked) -> Vec<View> {
        let hosts = (self.mode == Mode::Fleet || self.roster.has_many_hosts).then_some(View::Hosts);
        let output = tracked.job.as_ref().map(|_| View::Output);
        let always = [View::Overview, View::Ranks, View::Processes, View::Events, View::Findings];
        always.into_iter().chain(output).chain(hosts).collect()
    }
}
