//! The tabs. `ui` lists them, so that a new view needs no change here.

use super::{List, Mode, State};
use crate::session::Tracked;

/// A view, known by its title.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View(pub &'static str);

/// Those that keys and events lead to.
impl View {
    pub const OVERVIEW: Self = Self("Overview");
    pub const RANKS: Self = Self("Ranks");
    pub const PROCESSES: Self = Self("Processes");
    pub const EVENTS: Self = Self("Events");
    pub const FINDINGS: Self = Self("Findings");
    pub const OUTPUT: Self = Self("Output");
    pub const HOSTS: Self = Self("Hosts");
}

/// All that keys need to know about a view.
#[derive(Clone, Copy, Debug)]
pub struct Tab {
    pub view: View,
    pub list: List,
    /// Whether the data calls for it.
    pub is_offered: fn(&State, &Tracked) -> bool,
}

impl Tab {
    pub const fn always(view: View, list: List) -> Self {
        Self { view, list, is_offered: |_, _| true }
    }
}

impl Mode {
    /// Where the dashboard starts, and where `Esc` leads.
    pub(super) fn home(&self) -> View {
        if *self == Self::Fleet { View::HOSTS } else { View::OVERVIEW }
    }
}

impl State {
    /// The views on offer, in the order of their numbers.
    pub fn views(&self, tracked: &Tracked) -> Vec<View> {
        self.tabs.iter().filter(|tab| (tab.is_offered)(self, tracked)).map(|tab| tab.view).collect()
    }

    /// What the keys move through.
    pub(super) fn list(&self) -> List {
        self.tabs[self.place_of(self.view)].list
    }

    /// Overview and Ranks list the same series, so they share a filter.
    pub(super) fn filter_slot(&self, view: View) -> usize {
        self.place_of(if view == View::RANKS { View::OVERVIEW } else { view })
    }

    fn place_of(&self, view: View) -> usize {
        self.tabs.iter().position(|tab| tab.view == view).unwrap_or(0)
    }
}
