//! What can be open over a view, and the keys that each takes.

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use rustix::process::Signal;
use tui_input::backend::crossterm::EventHandler;

use super::editor::{Editor, Outcome};
use super::filter::Filter;
use super::keys::{Action, action_for};
use super::{Effect, State, View, World};
use crate::model::{CleanupLevel, Process};
use crate::source::Snapshot;
use crate::store::Logged;

const LONGEST_PASTE: usize = 1024;

/// The signals on offer, the gentlest first, with what each usually does.
pub const SIGNALS: [(&str, Signal, &str); 5] = [
    ("SIGTERM", Signal::TERM, "ask it to end"),
    ("SIGINT", Signal::INT, "interrupt it, as Ctrl-C does"),
    ("SIGUSR1", Signal::USR1, "a checkpoint in some jobs; ends others"),
    ("SIGHUP", Signal::HUP, "hang up"),
    ("SIGKILL", Signal::KILL, "end it at once, saving nothing"),
];

/// Text to read and scroll.
#[derive(Debug)]
pub enum Page {
    Help,
    Warnings,
    Phases,
    Event(Box<Logged>),
    Process(Box<Process>),
    Snapshot(Snapshot),
}

#[derive(Debug)]
pub enum Dialog {
    Page {
        page: Page,
        scroll: usize,
    },
    Thresholds(Box<Editor>),
    Filter(tui_input::Input),
    Export(tui_input::Input),
    AggressiveCleanup,
    Signal {
        process: Box<Process>,
        choice: usize,
    },
    /// Row 0 is "the latest of each device"; the sessions follow, newest first.
    Sessions {
        choice: usize,
    },
}

impl Dialog {
    pub(super) fn page(page: Page) -> Self {
        Self::Page { page, scroll: 0 }
    }
}

impl State {
    pub(super) fn press(&mut self, key: KeyEvent, world: World) -> Vec<Effect> {
        // Esc and a letter typed quickly, or over a slow link, arrive as one key with Alt.
        if key.modifiers == KeyModifiers::ALT && matches!(key.code, KeyCode::Char(_)) {
            let mut effects = self.press(KeyCode::Esc.into(), world);
            effects.extend(self.press(key.code.into(), world));
            return effects;
        }
        let action = action_for(key);
        let reaches_through = key.modifiers.contains(KeyModifiers::CONTROL) && action.is_some();
        match self.dialog.take_if(|_| !reaches_through) {
            Some(dialog) => self.press_in(dialog, key, world).into_iter().collect(),
            None => action.and_then(|action| self.act(action, world)).into_iter().collect(),
        }
    }

    /// Pasted text goes into an open entry, and is never taken for keys.
    pub(super) fn paste(&mut self, text: &str, world: World) -> Vec<Effect> {
        if !matches!(self.dialog, Some(Dialog::Filter(_) | Dialog::Export(_) | Dialog::Thresholds(_))) {
            return Vec::new();
        }
        let characters = text.chars().filter(|character| !character.is_control()).take(LONGEST_PASTE);
        characters.flat_map(|character| self.press(KeyCode::Char(character).into(), world)).collect()
    }

    /// The dialog stays closed unless it is put back.
    fn press_in(&mut self, mut dialog: Dialog, key: KeyEvent, world: World) -> Option<Effect> {
        let action = action_for(key);
        let is_yes = matches!(key.code, KeyCode::Enter | KeyCode::Char('y' | 'Y'));
        match (&mut dialog, action) {
            (Dialog::Thresholds(editor), _) => match editor.press(key) {
                Outcome::Editing => {}
                Outcome::Cancelled => return None,
                Outcome::Applied { save } => {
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
            (Dialog::Export(input), _) => drop(input.handle_event(&Input::Key(key))),
            (_, Some(Action::Quit)) => return Some(Effect::Quit),
            (Dialog::AggressiveCleanup, _) => {
                return is_yes.then(|| self.clean_up(CleanupLevel::Aggressive, world)).flatten();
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
                self.roster.pick_session(picked.map(|session| session.id.clone()));
                self.timeline.release();
                return None;
            }
            (Dialog::Page { scroll, .. }, Some(Action::Move(step))) => {
                *scroll = step.from(*scroll, self.hits.scrollable + 1, self.hits.page);
            }
            (Dialog::Page { page: Page::Event(_), .. }, Some(Action::Open)) => {
                self.view = View::OVERVIEW;
                return None;
            }
            (Dialog::Page { page: Page::Process(process), .. }, Some(Action::Signal)) => {
                self.ask_to_signal((**process).clone(), world);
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
            self.roster.outdate();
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
