//! Sends each key to the open dialog, or else to the view.

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use tui_input::backend::crossterm::EventHandler;

use super::editor::EditorOutcome;
use super::filter::Filter;
use super::keys::{Action, Step, action_for};
use super::{Dialog, Effect, SIGNALS, State, TextPage, View, World};
use crate::model::{CleanupLevel, JobInput, JobView, Typed};
use crate::session::Tracked;

const LONGEST_PASTE: usize = 4096;
const END_OF_INPUT: KeyEvent = KeyEvent::new(KeyCode::Char('d'), KeyModifiers::CONTROL);

impl State {
    pub(super) fn press(&mut self, key: KeyEvent, world: World) -> Vec<Effect> {
        // Esc and a letter typed quickly, or over a slow link, arrive as one key with Alt.
        if key.modifiers == KeyModifiers::ALT && matches!(key.code, KeyCode::Char(_)) {
            let mut effects = self.press(KeyCode::Esc.into(), world);
            effects.extend(self.press(key.code.into(), world));
            return effects;
        }
        self.refresh_dialog(world.tracked);
        let action = action_for(key);
        let reaches_through = key.modifiers.contains(KeyModifiers::CONTROL) && action.is_some();
        match self.dialog.take_if(|_| !reaches_through) {
            Some(dialog) => self.press_in(dialog, key, world).into_iter().collect(),
            None => action.and_then(|action| self.act(action, world)).into_iter().collect(),
        }
    }

    /// Pasted text goes into an open entry, and is never taken for keys.
    pub(super) fn paste(&mut self, text: &str, world: World) -> Vec<Effect> {
        let text = match &self.dialog {
            Some(Dialog::Thresholds(_)) => text.trim(),
            Some(Dialog::Filter(_) | Dialog::Export(_) | Dialog::JobInput(..)) => text,
            _ => return Vec::new(),
        };
        // Two lines must not run together into one number or word.
        let line = text.trim_matches(['\r', '\n']).replace(['\r', '\n', '\t'], " ");
        let characters = line.chars().filter(|character| !character.is_control()).take(LONGEST_PASTE);
        characters.flat_map(|character| self.press(KeyCode::Char(character).into(), world)).collect()
    }

    pub(super) fn open_job_input(&mut self, world: World) {
        match world.tracked.job.as_ref().filter(|job| job.input != JobInput::Closed) {
            Some(job) => {
                self.dialog = Some(Dialog::JobInput(job.id.clone(), tui_input::Input::default()));
                (self.frozen, self.output_scroll) = (None, 0);
            }
            None => self.view = View::OVERVIEW,
        }
    }

    /// Keeps an open entry in step with what has changed behind it.
    pub(super) fn refresh_dialog(&mut self, tracked: &Tracked) {
        let takes_input =
            |id: &str| tracked.job.as_ref().is_some_and(|job| job.id == id && job.input != JobInput::Closed);
        match &mut self.dialog {
            Some(Dialog::Thresholds(editor)) => editor.follow(&tracked.thresholds),
            Some(Dialog::JobInput(id, _)) if !takes_input(id) => self.dialog = None,
            _ => {}
        }
    }

    /// The dialog stays closed unless it is put back.
    fn press_in(&mut self, mut dialog: Dialog, key: KeyEvent, world: World) -> Option<Effect> {
        let action = action_for(key);
        let is_yes = matches!(key.code, KeyCode::Enter | KeyCode::Char('y' | 'Y'));
        match (&mut dialog, action) {
            (Dialog::Thresholds(editor), _) => match editor.press(key) {
                EditorOutcome::Editing => {}
                EditorOutcome::Cancelled => return None,
                EditorOutcome::Applied { save } => {
                    return Some(Effect::SetThresholds { thresholds: editor.draft().clone(), save });
                }
            },
            (Dialog::Filter(_), Some(Action::Back)) => {
                self.set_filter("");
                return None;
            }
            (Dialog::Filter(_), Some(Action::Open)) | (_, Some(Action::Back)) => return None,
            (Dialog::Filter(input), _) => {
                input.handle_event(&Input::Key(key));
                self.set_filter(input.value());
            }
            (Dialog::Export(input), Some(Action::Open)) => {
                return Some(Effect::Export(input.value().trim().into()));
            }
            (Dialog::Export(input), Some(Action::NextView)) => {
                *input = with_next_extension(input.value()).into();
            }
            (Dialog::JobInput(_, input), Some(Action::Open)) => {
                let is_secret = world.tracked.job.as_ref().is_some_and(JobView::asks_for_secret);
                let text = input.value_and_reset();
                (self.dialog, self.output_scroll) = (Some(dialog), 0);
                return Some(Effect::SendInput(Typed::Line { text, is_secret }));
            }
            (Dialog::JobInput(_, input), _) if input.value().is_empty() && key == END_OF_INPUT => {
                return Some(Effect::SendInput(Typed::End));
            }
            (Dialog::JobInput(..), Some(scroll @ Action::Move(Step::PageUp | Step::PageDown))) => {
                self.act(scroll, world);
            }
            (Dialog::Export(input) | Dialog::JobInput(_, input), _) => {
                input.handle_event(&Input::Key(key));
            }
            (Dialog::EndJob, _) => {
                return matches!(key.code, KeyCode::Char('y' | 'Y')).then_some(Effect::Quit);
            }
            (_, Some(Action::Quit)) => return self.act(Action::Quit, world),
            (Dialog::AggressiveCleanup, _) => {
                return is_yes.then(|| self.clean_up(CleanupLevel::Aggressive, world)).flatten();
            }
            (Dialog::Inspect(process), _) => {
                return process.identity.clone().ok().filter(|_| is_yes).map(Effect::Inspect);
            }
            (Dialog::Signal { choice, .. }, Some(Action::Move(step))) => {
                *choice = step.from(*choice, SIGNALS.len(), SIGNALS.len());
            }
            (Dialog::Signal { process, choice }, _) => {
                let (name, signal, _) = SIGNALS[*choice];
                return process.identity.clone().ok().filter(|_| is_yes).map(|target| Effect::Signal {
                    target,
                    signal,
                    name,
                });
            }
            (Dialog::Sessions { choice }, Some(Action::Move(step))) => {
                *choice = step.from(*choice, world.tracked.store.sessions().len() + 1, self.hits.page);
            }
            (Dialog::Sessions { choice }, Some(Action::Open)) => {
                let picked = choice
                    .checked_sub(1)
                    .and_then(|row| world.tracked.store.sessions().iter().rev().nth(row));
                self.series_list.pick_session(picked.map(|session| session.id.clone()));
                self.timeline.release();
                return None;
            }
            (Dialog::Page { scroll, .. }, Some(Action::Move(step))) => {
                *scroll = step.from(*scroll, self.hits.scrollable + 1, self.hits.page);
            }
            (Dialog::Page { page: TextPage::Event(_), .. }, Some(Action::Open)) => {
                self.view = View::OVERVIEW;
                return None;
            }
            (Dialog::Page { page: TextPage::Process(process), .. }, Some(Action::Signal)) => {
                self.ask_to_signal((**process).clone(), world);
                return None;
            }
            (Dialog::Page { page: TextPage::Process(process), .. }, Some(Action::Inspect)) => {
                self.ask_to_inspect((**process).clone(), world);
                return None;
            }
            (_, Some(Action::Show(_) | Action::NextView)) => return self.act(action?, world),
            (_, Some(Action::Open | Action::Help | Action::Warnings | Action::Phases | Action::Sessions)) => {
                return None;
            }
            _ => {}
        }
        self.dialog = Some(dialog);
        None
    }

    pub(super) fn set_filter(&mut self, text: &str) {
        if self.filter(self.view).text() != text {
            let slot = self.filter_slot(self.view);
            self.filters[slot] = Filter::new(text);
            self.series_list.outdate();
            self.events.reset();
        }
    }
}

fn with_next_extension(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((stem, "csv")) => format!("{stem}.json"),
        Some((stem, "json")) => format!("{stem}.jsonl"),
        Some((stem, "jsonl")) => format!("{stem}.csv"),
        _ => format!("{name}.csv"),
    }
}
