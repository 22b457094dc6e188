//! The tabs. `ui` lists them, so that a new view needs no change here.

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
    pub const HOLDERS: Self = Self("Holders");
    pub const JOBS: Self = Self("Jobs");
    pub const HOSTS: Self = Self("Hosts");
}
