//! What the user is looking at.

use std::sync::Arc;
use std::time::Duration;

use super::{
    ActionResult, Dialog, EventList, Hits, ProcessOrder, SeriesList, TimeRange, View, Viewport, World,
    filter, timeline,
};
use crate::config::Settings;
use crate::model::{Finding, FindingKind, Now, Process, SeriesId, Thresholds, Timestamp};
use crate::session::Tracked;
use crate::store::{Cursor, Series};

/// An answer to the user's last action, shown for a while in place of the footer.
#[derive(Debug)]
pub struct Notice {
    pub text: String,
    pub failed: bool,
    until: Duration,
}

impl Notice {
    pub fn is_over(&self, now: Now) -> bool {
        now.steady >= self.until
    }
}

/// What `Space` holds still.
#[derive(Debug)]
pub struct Frozen {
    /// Each series' latest moment, by id. Hosts' clocks need not agree.
    pub(super) moments: Vec<Option<Timestamp>>,
    pub events: Cursor,
    pub(super) processes: Arc<[Process]>,
    pub output: Vec<String>,
}

/// Where the data comes from, as far as the screen cares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Local,
    Demo,
    Following(String),
    Fleet,
}

/// Rows that the keys and the mouse move through.
#[derive(Clone, Copy, Debug)]
pub struct List {
    /// The selected row, and how many there are.
    pub position: fn(&State, World) -> (usize, usize),
    pub select: fn(&mut State, usize, World),
    pub open: fn(&mut State, usize, World),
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

#[derive(Debug)]
pub struct State {
    pub mode: Mode,
    pub view: View,
    /// Where the dashboard starts, and where `Esc` leads.
    pub(super) home: View,
    pub(super) has_had_input: bool,
    pub(super) quitting_ends_job: bool,
    pub dialog: Option<Dialog>,
    pub notice: Option<Notice>,
    pub series_list: SeriesList,
    pub timeline: Viewport,
    pub frozen: Option<Frozen>,
    pub events: EventList,
    pub process_order: ProcessOrder,
    /// The selected process, host, job and finding; `None` is the first.
    pub process: Option<u32>,
    pub host: Option<String>,
    pub(super) job: Option<String>,
    pub(super) job_to_load: Option<String>,
    pub(super) finding: Option<(FindingKind, SeriesId)>,
    /// The selected holder: its series, process and name.
    pub(super) holder: Option<(SeriesId, u32, String)>,
    /// Lines scrolled in a finding's detail, and back from the end of the job's output.
    pub detail_scroll: usize,
    pub output_scroll: usize,
    /// Where the last frame put things.
    pub hits: Hits,
    tabs: Vec<Tab>,
    /// One for each tab.
    pub(super) filters: Vec<filter::Filter>,
    pub(super) announced: u64,
    /// The series whose death has been shown.
    pub(super) post_mortem_shown: Vec<SeriesId>,
}

impl State {
    pub fn new(settings: &Settings, tabs: Vec<Tab>) -> Self {
        let mode = match settings.follow.as_slice() {
            _ if settings.demo => Mode::Demo,
            _ if settings.ssh.is_some() || settings.prometheus.is_some() => Mode::Fleet,
            [] => Mode::Local,
            [path] if path.as_os_str() == "-" => Mode::Following("standard input".to_owned()),
            [path] => Mode::Following(path.to_string_lossy().into_owned()),
            paths => Mode::Following(format!("{} paths", paths.len())),
        };
        let home = if mode == Mode::Fleet { View::HOSTS } else { View::OVERVIEW };
        Self {
            view: home,
            home,
            has_had_input: false,
            quitting_ends_job: settings.quitting_ends_job,
            job: None,
            job_to_load: None,
            timeline: Viewport::new(matches!(mode, Mode::Following(_))),
            mode,
            dialog: None,
            notice: None,
            series_list: SeriesList::default(),
            frozen: None,
            events: EventList::default(),
            process_order: ProcessOrder::default(),
            process: None,
            host: None,
            holder: None,
            finding: None,
            detail_scroll: 0,
            output_scroll: 0,
            hits: Hits::default(),
            filters: vec![filter::Filter::default(); tabs.len()],
            tabs,
            announced: 0,
            post_mortem_shown: Vec::new(),
        }
    }

    /// The series that the chart shows.
    pub fn focus<'a>(&self, tracked: &'a Tracked) -> Option<&'a Series> {
        self.series_list.focus().map(|id| tracked.store.series(id))
    }

    /// The moment at which a series' figures are read, if that is not the present.
    pub fn moment(&self, series: SeriesId) -> Option<Timestamp> {
        self.timeline.cursor.or_else(|| *self.frozen.as_ref()?.moments.get(series.0)?)
    }

    /// The stretch of time that a series' chart shows.
    pub fn window(&self, series: &Series, world: World) -> TimeRange {
        let held = self.frozen.as_ref().and_then(|frozen| *frozen.moments.get(series.id.0)?);
        let extent = timeline::extent(series, &self.series_list, world);
        self.timeline.window(extent.0, held.unwrap_or(extent.1))
    }

    pub fn processes<'a>(&'a self, tracked: &'a Tracked) -> &'a [Process] {
        self.frozen.as_ref().map_or(&tracked.processes, |frozen| &frozen.processes)
    }

    pub fn filter(&self, view: View) -> &filter::Filter {
        &self.filters[self.filter_slot(view)]
    }

    /// The findings that pass the filter, and which of them is selected.
    pub fn findings<'a>(&self, tracked: &'a Tracked) -> (Vec<&'a Finding>, usize) {
        let filter = self.filter(View::FINDINGS);
        let passes = |finding: &&Finding| {
            filter
                .admits(|| format!("{} {} {}", finding.severity.name(), finding.kind.name(), finding.message))
        };
        let of_the_job = |finding: &&Finding| self.series_list.is_of_the_job(&finding.origin, tracked);
        let findings: Vec<_> = tracked.analysis.findings().iter().filter(of_the_job).filter(passes).collect();
        let selected =
            findings.iter().position(|finding| Some((finding.kind, finding.series)) == self.finding);
        (findings, selected.unwrap_or(0))
    }

    /// The thresholds to draw: the editor's while it is open.
    pub fn thresholds<'a>(&'a self, tracked: &'a Tracked) -> &'a Thresholds {
        match &self.dialog {
            Some(Dialog::Thresholds(editor)) => editor.draft(),
            _ => &tracked.thresholds,
        }
    }

    pub(super) fn tell(&mut self, result: ActionResult, now: Now) {
        let failed = matches!(result, ActionResult::Failed(_));
        let (ActionResult::Done(text) | ActionResult::Failed(text)) = result;
        let until = now.steady + Duration::from_secs(if failed { 20 } else { 10 });
        self.notice = Some(Notice { text, failed, until });
    }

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
