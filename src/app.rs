//! What the user is looking at, and a pure `update` that turns messages into effects.

mod actions;
mod dialog;
mod editor;
mod events;
mod filter;
mod hosts;
mod keys;
mod list;
mod mouse;
mod processes;
mod roster;
mod timeline;
mod view;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{KeyEvent, MouseEvent};

pub use dialog::{Dialog, Page, SIGNALS};
pub use editor::{Editor, FIELDS};
pub use events::{EventList, EventRow};
pub use hosts::{HostRow, host_rows};
pub use keys::{BINDINGS, Section, hints};
pub use list::List;
pub use mouse::{Hits, Target};
pub use processes::{Order, process_rows};
pub use roster::Roster;
pub use timeline::{Timeline, Window};
pub use view::{Tab, View};

use crate::config::Settings;
use crate::model::{
    Alert, CleanupLevel, Finding, FindingKind, Now, Process, ProcessIdentity, SeriesId, Thresholds, Timestamp,
};
use crate::session::Tracked;
use crate::source::Snapshot;
use crate::store::{Cursor, Series};

/// Something that happened.
#[derive(Debug)]
pub enum Message {
    Key(KeyEvent),
    Mouse(MouseEvent),
    Paste(String),
    /// The session has changed, or time has passed.
    Refresh,
    /// A slow effect has ended, well or badly.
    Done(Result<String, String>),
    Snapshot(Snapshot),
}

/// Something for the event loop to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Suspend,
    SetThresholds {
        thresholds: Thresholds,
        save: bool,
    },
    CleanUp(CleanupLevel),
    Track(bool),
    ClearEvents,
    Export(PathBuf),
    Diagnose(Option<SeriesId>),
    Snapshot,
    Signal {
        target: ProcessIdentity,
        signal: rustix::process::Signal,
        name: &'static str,
    },
    /// Tell the user through the terminal itself.
    Announce(Alert),
}

/// The session at one instant.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub tracked: &'a Tracked,
    pub now: Now,
    /// Why a cleanup would reach nothing, if it would not.
    pub unreachable: Option<&'a str>,
}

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
    moments: Vec<Option<Timestamp>>,
    pub events: Cursor,
    processes: Arc<[Process]>,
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

#[derive(Debug)]
pub struct State {
    pub mode: Mode,
    pub view: View,
    pub dialog: Option<Dialog>,
    pub notice: Option<Notice>,
    pub roster: Roster,
    pub timeline: Timeline,
    pub frozen: Option<Frozen>,
    pub events: EventList,
    pub process_order: Order,
    /// The selected process, host and finding; `None` is the first.
    pub process: Option<u32>,
    pub host: Option<String>,
    finding: Option<(FindingKind, SeriesId)>,
    /// Lines scrolled in a finding's detail, and back from the end of the job's output.
    pub detail_scroll: usize,
    pub output_scroll: usize,
    /// Where the last frame put things.
    pub hits: Hits,
    tabs: Vec<Tab>,
    /// One for each tab.
    filters: Vec<filter::Filter>,
    announced: u64,
    /// The series whose death has been shown.
    mourned: Vec<SeriesId>,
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
        Self {
            view: mode.home(),
            timeline: Timeline::new(matches!(mode, Mode::Following(_))),
            mode,
            dialog: None,
            notice: None,
            roster: Roster::default(),
            frozen: None,
            events: EventList::default(),
            process_order: Order::default(),
            process: None,
            host: None,
            finding: None,
            detail_scroll: 0,
            output_scroll: 0,
            hits: Hits::default(),
            filters: vec![filter::Filter::default(); tabs.len()],
            tabs,
            announced: 0,
            mourned: Vec::new(),
        }
    }

    /// The series that the chart shows.
    pub fn focus<'a>(&self, tracked: &'a Tracked) -> Option<&'a Series> {
        self.roster.focus().map(|id| tracked.store.series(id))
    }

    /// The moment at which a series' figures are read, if that is not the present.
    pub fn moment(&self, series: SeriesId) -> Option<Timestamp> {
        self.timeline.cursor.or_else(|| *self.frozen.as_ref()?.moments.get(series.0)?)
    }

    /// The stretch of time that a series' chart shows.
    pub fn window(&self, series: &Series, world: World) -> Window {
        let held = self.frozen.as_ref().and_then(|frozen| *frozen.moments.get(series.id.0)?);
        let extent = timeline::extent(series, &self.roster, world);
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
        let findings: Vec<_> = tracked.analyst.findings().iter().filter(passes).collect();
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

    fn tell(&mut self, outcome: Result<String, String>, now: Now) {
        let failed = outcome.is_err();
        let until = now.steady + Duration::from_secs(if failed { 20 } else { 10 });
        self.notice = Some(Notice { text: outcome.unwrap_or_else(|failure| failure), failed, until });
    }

    fn refresh(&mut self, world: World) -> Vec<Effect> {
        let tracked = world.tracked;
        self.notice.take_if(|notice| notice.is_over(world.now));
        if self.frozen.is_none() || self.roster.is_outdated() {
            let filter = &self.filters[self.filter_slot(View::OVERVIEW)];
            self.roster.refresh(world, filter);
        }
        self.show_post_mortem(tracked);
        if self.view == View::EVENTS {
            let until = self.frozen.as_ref().map(|frozen| frozen.events);
            let filter = &self.filters[self.filter_slot(View::EVENTS)];
            self.events.poll(&tracked.log, until, filter);
        }
        let unheard =
            tracked.live_alert_count - std::mem::replace(&mut self.announced, tracked.live_alert_count);
        // One bell is enough for a burst, and it should be for the worst of it.
        let worst =
            tracked.live_alerts.iter().rev().take(unheard as usize).max_by_key(|alert| alert.severity);
        worst.cloned().map(Effect::Announce).into_iter().collect()
    }

    /// When a job under `run` dies, its account comes up by itself, once.
    fn show_post_mortem(&mut self, tracked: &Tracked) {
        if self.dialog.is_some() || tracked.job.is_none() {
            return;
        }
        let mut fatal = tracked.analyst.findings().iter().filter(|finding| finding.is_fatal());
        let Some(first) = fatal.find(|finding| !self.mourned.contains(&finding.series)) else { return };
        (self.view, self.finding) = (View::FINDINGS, Some((first.kind, first.series)));
        self.mourned.extend([first].into_iter().chain(fatal).map(|finding| finding.series));
    }
}

/// Decides what a message does. It touches no clock, file or terminal.
pub fn update(state: &mut State, message: Message, world: World) -> Vec<Effect> {
    let mut effects = match message {
        Message::Key(key) => {
            state.notice = None;
            state.press(key, world)
        }
        Message::Mouse(mouse) => state.point(mouse, world),
        Message::Paste(text) => state.paste(&text, world),
        Message::Refresh => Vec::new(),
        Message::Done(outcome) => {
            state.tell(outcome, world.now);
            Vec::new()
        }
        Message::Snapshot(snapshot) => {
            (state.notice, state.dialog) = (None, Some(Dialog::page(Page::Snapshot(snapshot))));
            Vec::new()
        }
    };
    effects.extend(state.refresh(world));
    effects
}

#[cfg(test)]
pub mod tests;
