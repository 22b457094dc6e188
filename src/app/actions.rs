//! What each key does in a view.

use jiff::tz::TimeZone;

use super::keys::{Action, Step};
use super::{Dialog, Editor, Effect, Frozen, Page, State, View, World, host_rows, process_rows, timeline};
use crate::model::{CleanupLevel, SeriesId, Thresholds, Timestamp};

impl State {
    pub(super) fn act(&mut self, action: Action, world: World) -> Option<Effect> {
        let tracked = world.tracked;
        match action {
            Action::Quit => return Some(Effect::Quit),
            Action::Suspend => return Some(Effect::Suspend),
            Action::Show(place) => self.view = *self.views(tracked).get(place)?,
            Action::NextView | Action::PreviousView => {
                let views = self.views(tracked);
                let place = views.iter().position(|view| *view == self.view).unwrap_or(0);
                self.view = views
                    [(place + if action == Action::NextView { 1 } else { views.len() - 1 }) % views.len()];
            }
            Action::Move(step) => self.step(step, world),
            Action::Open => self.open(world),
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
            Action::Scale => self.timeline.fitted ^= true,
            Action::Freeze => self.freeze(world),
            Action::Order => self.process_order = self.process_order.next(),
            Action::Fold => {
                self.events.unfolded ^= true;
                self.events.reset();
            }
            Action::Help => self.dialog = Some(Dialog::page(Page::Help)),
            Action::Warnings => self.dialog = Some(Dialog::page(Page::Warnings)),
            Action::Phases => self.dialog = Some(Dialog::page(Page::Phases)),
            Action::Sessions => self.dialog = Some(Dialog::Sessions { choice: 0 }),
            Action::Filter => self.dialog = Some(Dialog::Filter(self.filter(self.view).text().into())),
            Action::Thresholds => {
                // The chart must not move on to another device under the editor.
                self.roster.choose(self.roster.focus());
                let editor = Editor::new(&tracked.thresholds, self.focus(tracked));
                (self.view, self.dialog) = (View::Overview, Some(Dialog::Thresholds(Box::new(editor))));
            }
            Action::Export => {
                let name = world.now.wall.format(&TimeZone::UTC, "stormlog-%Y%m%d-%H%M%S.csv");
                self.dialog = Some(Dialog::Export(name.into()));
            }
            Action::Signal => self.ask_to_signal(world),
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
            Action::Diagnose => return Some(Effect::Diagnose(self.roster.focus())),
            Action::Snapshot => {
                self.tell(Ok("taking a snapshot…".to_owned()), world.now);
                return Some(Effect::Snapshot);
            }
        }
        None
    }

    pub(super) fn clean_up(&mut self, level: CleanupLevel, world: World) -> Option<Effect> {
        self.tell(
            world.unreachable.map_or(Ok("cleaning up…".to_owned()), |why| Err(why.to_owned())),
            world.now,
        );
        world.unreachable.is_none().then_some(Effect::CleanUp(level))
    }

    /// The selected row of the view's list, and how many rows it has.
    fn position(&self, world: World) -> (usize, usize) {
        fn of<T>((rows, selected): (Vec<T>, usize)) -> (usize, usize) {
            (selected, rows.len())
        }
        let among = |list: &[SeriesId]| {
            (list.iter().position(|id| Some(*id) == self.roster.focus()).unwrap_or(0), list.len())
        };
        match self.view {
            View::Overview => among(&self.roster.in_order),
            View::Ranks => among(&self.roster.by_danger),
            View::Processes => of(process_rows(self, world.tracked)),
            View::Events => (self.events.selected(), self.events.rows.len()),
            View::Findings => of(self.findings(world.tracked)),
            View::Hosts => of(host_rows(self, world.tracked)),
            View::Output => {
                (self.hits.scrollable.saturating_sub(self.output_scroll), self.hits.scrollable + 1)
            }
        }
    }

    fn step(&mut self, step: Step, world: World) {
        if self.view == View::Findings
            && matches!(step, Step::PageUp | Step::PageDown)
            && self.hits.scrollable > 0
        {
            self.detail_scroll = step.from(self.detail_scroll, self.hits.scrollable + 1, self.hits.page);
        } else {
            let (row, rows) = self.position(world);
            self.select(step.from(row, rows, self.hits.page), world);
        }
    }

    pub(super) fn select(&mut self, row: usize, world: World) {
        let tracked = world.tracked;
        match self.view {
            View::Overview => self.roster.choose(self.roster.in_order.get(row).copied()),
            View::Ranks => self.roster.choose(self.roster.by_danger.get(row).copied()),
            View::Processes => {
                self.process = process_rows(self, tracked).0.get(row).map(|row| row.process.pid);
            }
            View::Events => self.events.select(row),
            View::Findings => {
                self.finding =
                    self.findings(tracked).0.get(row).map(|finding| (finding.kind, finding.series));
                self.detail_scroll = 0;
            }
            View::Hosts => self.host = host_rows(self, tracked).0.get(row).map(|row| row.name.to_owned()),
            View::Output => self.output_scroll = self.hits.scrollable.saturating_sub(row),
        }
    }

    fn open(&mut self, world: World) {
        let (tracked, (row, _)) = (world.tracked, self.position(world));
        match self.view {
            View::Overview => self.view = View::Findings,
            View::Ranks | View::Output => self.view = View::Overview,
            View::Processes => {
                let process = process_rows(self, tracked).0.get(row).map(|row| Box::new(row.process.clone()));
                self.dialog = process.map(|process| Dialog::page(Page::Process(process)));
            }
            View::Events => {
                let Some(logged) = self.events.rows.get(row).map(|row| self.events.latest(row).clone())
                else {
                    return;
                };
                self.go_to(logged.series, logged.event.time, world);
                self.dialog = Some(Dialog::page(Page::Event(Box::new(logged))));
            }
            View::Findings => {
                let Some(finding) = self.findings(tracked).0.get(row).copied() else { return };
                self.go_to(finding.series, finding.time, world);
                self.view = View::Overview;
            }
            View::Hosts => {
                let Some(&worst) = host_rows(self, tracked).0.get(row).and_then(|row| row.series.first())
                else {
                    return;
                };
                self.roster.choose(Some(worst));
                self.view = View::Overview;
            }
        }
    }

    /// Undoes one thing at a time: the filter, the cursor, the freeze, the view, the selection.
    fn back(&mut self) {
        if !self.filter(self.view).is_empty() {
            self.set_filter("");
        } else if !self.timeline.release() && self.frozen.take().is_none() {
            if self.view == View::Overview {
                self.roster.choose(None);
            }
            self.view = if self.mode == super::Mode::Fleet { View::Hosts } else { View::Overview };
        }
    }

    /// Charts `series` with the cursor on `moment`.
    pub(super) fn go_to(&mut self, series: SeriesId, moment: Timestamp, world: World) {
        self.roster.reveal(series, world.tracked);
        let series = world.tracked.store.series(series);
        let (first, last) = timeline::extent(series, &self.roster, world);
        self.timeline.jump(moment.min(last).max(first), self.window(series, world));
    }

    fn travel(&mut self, action: Action, world: World) -> Option<()> {
        let focus = self.focus(world.tracked)?;
        let (window, extent) = (self.window(focus, world), timeline::extent(focus, &self.roster, world));
        match action {
            Action::Earlier | Action::Later => {
                self.roster.choose(Some(focus.id));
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
                match timeline::nearest_mark(focus, &self.roster, world, from, later) {
                    Some((moment, series)) => {
                        self.go_to(series, moment, world);
                        // Even past the series' last point, so that the next jump goes on from here.
                        self.timeline.cursor = Some(moment);
                        self.view = View::Overview;
                    }
                    None => self.tell(
                        Ok(format!("no {} alert, peak or OOM", if later { "later" } else { "earlier" })),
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

    fn ask_to_signal(&mut self, world: World) {
        let (rows, selected) = process_rows(self, world.tracked);
        match rows.get(selected).map(|row| row.process.clone()).filter(|_| self.view == View::Processes) {
            None => self.tell(Err("select a process in the Processes view (3) first".to_owned()), world.now),
            Some(process) => match &process.identity {
                Ok(_) => self.dialog = Some(Dialog::Signal { process: Box::new(process), choice: 0 }),
                Err(why) => self.tell(Err(format!("no signal to pid {}: {why}", process.pid)), world.now),
            },
        }
    }
}
