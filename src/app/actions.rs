//! What each key does in a view.

use jiff::tz::TimeZone;

use super::keys::{Action, Step};
use super::state::Frozen;
use super::{
    ActionResult, Dialog, Editor, Effect, Scaling, State, TextPage, View, World, process_rows, timeline,
};
use crate::model::{CleanupLevel, JobState, Process, SeriesId, Thresholds, Timestamp};
use crate::output::export;

impl State {
    pub(super) fn act(&mut self, action: Action, world: World) -> Option<Effect> {
        let tracked = world.tracked;
        match action {
            Action::Quit => {
                let is_running = tracked.own_job().is_none_or(|job| job.state == JobState::Running);
                if !(self.quitting_ends_job && is_running) {
                    return Some(Effect::Quit);
                }
                self.dialog = Some(Dialog::EndJob);
            }
            Action::Suspend => return Some(Effect::Suspend),
            Action::Show(place) => self.view = *self.views(tracked).get(place)?,
            Action::NextView | Action::PreviousView => {
                let views = self.views(tracked);
                let place = views.iter().position(|view| *view == self.view).unwrap_or(0);
                self.view = views
                    [(place + if action == Action::NextView { 1 } else { views.len() - 1 }) % views.len()];
            }
            Action::Move(step) => self.step(step, world),
            Action::Open => {
                let (row, _) = (self.list().position)(self, world);
                (self.list().open)(self, row, world);
            }
            Action::Back => self.back(),
            Action::Earlier
            | Action::Later
            | Action::ZoomIn
            | Action::ZoomOut
            | Action::PreviousMark
            | Action::NextMark => {
                self.travel(action, world);
            }
            Action::WholeRun => self.timeline.show_whole_run(),
            Action::Scale => {
                let is_zoomed = self.series_list.focus().is_some_and(|id| self.hits.zoomed.contains(&id));
                self.timeline.scale = match self.timeline.scale {
                    Scaling::Automatic if is_zoomed => Scaling::Limit,
                    Scaling::Automatic => Scaling::Data,
                    Scaling::Data | Scaling::Limit => Scaling::Automatic,
                };
            }
            Action::Freeze => self.freeze(world),
            Action::Order => self.process_order = self.process_order.next(),
            Action::Fold => {
                self.events.unfolded ^= true;
                self.events.reset();
            }
            Action::Help => self.dialog = Some(Dialog::page(TextPage::Help)),
            Action::Warnings => self.dialog = Some(Dialog::page(TextPage::Warnings)),
            Action::Phases => self.dialog = Some(Dialog::page(TextPage::Phases)),
            Action::Sessions => self.dialog = Some(Dialog::Sessions { choice: 0 }),
            Action::Filter => self.dialog = Some(Dialog::Filter(self.filter(self.view).text().into())),
            Action::Thresholds => {
                // The chart must not move on to another device under the editor.
                self.series_list.choose(self.series_list.focus());
                let editor = Editor::new(&tracked.thresholds, self.focus(tracked));
                (self.view, self.dialog) = (View::OVERVIEW, Some(Dialog::Thresholds(Box::new(editor))));
            }
            Action::Export => {
                let name = world.now.wall.format(&TimeZone::UTC, export::OFFERED_NAME) + ".csv";
                self.dialog = Some(Dialog::Export(name.into()));
            }
            Action::Inspect | Action::Signal => {
                let (rows, selected) = process_rows(self, tracked);
                match rows.get(selected).filter(|_| self.view == View::PROCESSES) {
                    Some(row) if action == Action::Inspect => self.ask_to_inspect(row.process.clone(), world),
                    Some(row) => self.ask_to_signal(row.process.clone(), world),
                    None => self.tell(
                        ActionResult::Failed("select a process in the Processes view (3) first".to_owned()),
                        world.now,
                    ),
                }
            }
            Action::CleanUpHard if world.unreachable.is_none() => {
                self.dialog = Some(Dialog::AggressiveCleanup);
            }
            Action::CleanUp | Action::CleanUpHard => return self.clean_up(CleanupLevel::Standard, world),
            Action::AutoCleanup => {
                let auto_cleanup = !tracked.thresholds.auto_cleanup;
                return Some(Effect::SetThresholds {
                    thresholds: Thresholds { auto_cleanup, ..tracked.thresholds.clone() },
                    save: false,
                });
            }
            Action::Track => return Some(Effect::Track(!tracked.running)),
            Action::ClearEvents => {
                self.events.reset();
                self.events.skip_to(tracked.log.end());
                return Some(Effect::ClearEvents);
            }
            Action::Diagnose => return Some(Effect::Diagnose(self.series_list.focus())),
            Action::Snapshot => {
                self.tell(ActionResult::Done("taking a snapshot…".to_owned()), world.now);
                return Some(Effect::Snapshot);
            }
        }
        None
    }

    pub(super) fn clean_up(&mut self, level: CleanupLevel, world: World) -> Option<Effect> {
        self.tell(ActionResult::of(world.unreachable.map_or(Ok("cleaning up…".to_owned()), Err)), world.now);
        world.unreachable.is_none().then_some(Effect::CleanUp(level))
    }

    fn step(&mut self, step: Step, world: World) {
        if self.view == View::FINDINGS
            && matches!(step, Step::PageUp | Step::PageDown)
            && self.hits.scrollable > 0
        {
            self.detail_scroll = step.from(self.detail_scroll, self.hits.scrollable + 1, self.hits.page);
        } else {
            let (row, rows) = (self.list().position)(self, world);
            (self.list().select)(self, step.from(row, rows, self.hits.page), world);
        }
    }

    /// Undoes one thing at a time: the filter, the cursor, the freeze, the view, the selection.
    fn back(&mut self) {
        if !self.filter(self.view).is_empty() {
            self.set_filter("");
        } else if !self.timeline.release() && self.frozen.take().is_none() {
            if self.view == View::OVERVIEW {
                self.series_list.choose(None);
            }
            self.series_list.pick_job(None);
            self.view = self.home;
        }
    }

    /// Charts `series` with the cursor on `moment`.
    pub(super) fn go_to(&mut self, series: SeriesId, moment: Timestamp, world: World) {
        self.series_list.reveal(series, world.tracked);
        let series = world.tracked.store.series(series);
        let (first, last) = timeline::extent(series, &self.series_list, world);
        self.timeline.jump(moment.min(last).max(first), self.window(series, world));
    }

    fn travel(&mut self, action: Action, world: World) -> Option<()> {
        let focus = self.focus(world.tracked)?;
        let (window, extent) = (self.window(focus, world), timeline::extent(focus, &self.series_list, world));
        match action {
            Action::Earlier | Action::Later => {
                self.series_list.choose(Some(focus.id));
                // After a rank's last sample the cursor would have nothing to read.
                let start = focus.latest.map(|latest| latest.time).filter(|time| *time > window.from);
                self.timeline.cursor = self.timeline.cursor.or(start.map(|time| time.min(window.to)));
                self.timeline.step(
                    if action == Action::Later { 1 } else { -1 },
                    self.hits.chart_width,
                    window,
                    extent,
                );
            }
            Action::ZoomIn | Action::ZoomOut => {
                self.timeline.zoom(action == Action::ZoomIn, window, extent.1.since(extent.0));
            }
            _ => {
                let later = action == Action::NextMark;
                let from = self.timeline.cursor.unwrap_or(Timestamp(if later { i64::MIN } else { i64::MAX }));
                match timeline::nearest_mark(focus, &self.series_list, world, from, later) {
                    Some((moment, series)) => {
                        self.go_to(series, moment, world);
                        // Even past the series' last point, so that the next jump goes on from here.
                        self.timeline.cursor = Some(moment);
                        self.view = View::OVERVIEW;
                    }
                    None => self.tell(
                        ActionResult::Done(format!(
                            "no {} alert, peak or OOM",
                            if later { "later" } else { "earlier" }
                        )),
                        world.now,
                    ),
                }
            }
        }
        Some(())
    }

    fn freeze(&mut self, world: World) {
        let tracked = world.tracked;
        let was_held = self.timeline.release() | self.frozen.take().is_some();
        self.frozen = (!was_held).then(|| Frozen {
            moments: tracked.store.all().iter().map(|series| Some(series.latest?.time)).collect(),
            events: tracked.log.end(),
            processes: tracked.processes.clone(),
            output: tracked.output.iter().cloned().collect(),
        });
    }

    pub(super) fn ask_to_inspect(&mut self, process: Process, world: World) {
        match &process.identity {
            Ok(_) => self.dialog = Some(Dialog::Inspect(Box::new(process))),
            Err(why) => {
                self.tell(
                    ActionResult::Failed(format!("cannot inspect pid {}: {why}", process.pid)),
                    world.now,
                );
            }
        }
    }

    pub(super) fn ask_to_signal(&mut self, process: Process, world: World) {
        match &process.identity {
            Ok(_) => self.dialog = Some(Dialog::Signal { process: Box::new(process), choice: 0 }),
            Err(why) => {
                self.tell(
                    ActionResult::Failed(format!("no signal to pid {}: {why}", process.pid)),
                    world.now,
                );
            }
        }
    }
}
