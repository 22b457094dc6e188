//! What the user is looking at, and a pure `update` that turns messages into effects.

mod actions;
mod dialog;
mod dialog_keys;
mod editor;
mod events;
mod filter;
mod hits;
mod holders;
mod hosts;
mod jobs;
mod keys;
mod list;
mod message;
mod mouse;
mod order;
mod processes;
mod series_list;
mod state;
mod timeline;
mod view;
mod world;

pub use dialog::{Dialog, SIGNALS, TextPage};
pub use editor::{Editor, FIELDS};
pub use events::{EventList, EventRow};
pub use hits::{ClickTarget, Hits};
pub use holders::{HolderLine, HolderLineKind, holder_lines};
pub use hosts::{HostRow, host_rows};
pub use jobs::job_rows;
pub use keys::{BINDINGS, Section, hints};
pub use message::{ActionResult, Effect, Message};
pub use order::ProcessOrder;
pub use processes::process_rows;
pub use series_list::SeriesList;
pub use state::{List, Mode, Notice, State, Tab};
pub use timeline::{Scaling, TimeRange, Viewport};
pub use view::View;
pub use world::World;

use crate::session::Tracked;

impl State {
    fn refresh(&mut self, world: World) -> Vec<Effect> {
        let tracked = world.tracked;
        self.notice.take_if(|notice| notice.is_over(world.now));
        if self.frozen.is_none() || self.series_list.is_outdated() {
            let filter = &self.filters[self.filter_slot(View::OVERVIEW)];
            self.series_list.refresh(world, filter);
        }
        self.refresh_dialog(tracked);
        self.show_post_mortem(tracked);
        if self.view == View::EVENTS {
            let until = self.frozen.as_ref().map(|frozen| frozen.events);
            let filter = &self.filters[self.filter_slot(View::EVENTS)];
            self.events.poll(&tracked.log, until, filter);
        }
        let unannounced =
            tracked.live_alert_count - std::mem::replace(&mut self.announced, tracked.live_alert_count);
        // One bell is enough for a burst, and it should be for the worst of it.
        let worst =
            tracked.live_alerts.iter().rev().take(unannounced as usize).max_by_key(|alert| alert.severity);
        worst.cloned().map(Effect::Announce).into_iter().chain(self.refresh_jobs(tracked)).collect()
    }

    /// When the job that the dashboard was opened on dies, its post-mortem comes up by itself, once.
    fn show_post_mortem(&mut self, tracked: &Tracked) {
        if self.dialog.is_some() || tracked.own_job().is_none() {
            return;
        }
        let mut fatal = tracked.analysis.findings().iter().filter(|finding| finding.is_fatal());
        let Some(first) = fatal.find(|finding| !self.post_mortem_shown.contains(&finding.series)) else {
            return;
        };
        (self.view, self.finding) = (View::FINDINGS, Some((first.kind, first.series)));
        self.post_mortem_shown.extend([first].into_iter().chain(fatal).map(|finding| finding.series));
    }
}

/// Decides what a message does. It touches no clock, file or terminal.
pub fn update(state: &mut State, message: Message, world: World) -> Vec<Effect> {
    state.has_had_input |= matches!(message, Message::Key(_) | Message::Mouse(_));
    let mut effects = match message {
        Message::Key(key) => {
            state.notice = None;
            state.press(key, world)
        }
        Message::Mouse(mouse) => state.point(mouse, world),
        Message::Paste(text) => state.paste(&text, world),
        Message::Refresh => Vec::new(),
        Message::Done(result) => {
            state.tell(result, world.now);
            Vec::new()
        }
        Message::Snapshot(snapshot) => {
            let largest = snapshot.sites.first().map(|site| format!("{} is held by {site}", site.bytes));
            let note = snapshot.note.or(largest).map(|note| format!("{note}; ")).unwrap_or_default();
            state.tell(
                ActionResult::Done(format!("{note}the snapshot is in {}", snapshot.bundle.display())),
                world.now,
            );
            state.view = View::HOLDERS;
            Vec::new()
        }
    };
    effects.extend(state.refresh(world));
    effects
}

#[cfg(test)]
pub mod tests;
