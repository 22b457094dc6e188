//! The one table behind key dispatch, the help and the footer.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

impl Step {
    /// The row after this step from `row`, in a list of `rows` of which `page` are in view.
    pub fn from(self, row: usize, rows: usize, page: usize) -> usize {
        let row = match self {
            Self::Up => row.saturating_sub(1),
            Self::Down => row.saturating_add(1),
            Self::PageUp => row.saturating_sub(page.max(1)),
            Self::PageDown => row.saturating_add(page.max(1)),
            Self::First => 0,
            Self::Last => usize::MAX,
        };
        row.min(rows.saturating_sub(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Suspend,
    Help,
    /// The tab at this position.
    Show(usize),
    NextView,
    PreviousView,
    Move(Step),
    Open,
    Back,
    Filter,
    Earlier,
    Later,
    ZoomIn,
    ZoomOut,
    WholeRun,
    PreviousMark,
    NextMark,
    Freeze,
    Scale,
    Thresholds,
    CleanUp,
    CleanUpHard,
    AutoCleanup,
    Track,
    ClearEvents,
    Export,
    Diagnose,
    Snapshot,
    Inspect,
    Signal,
    Order,
    Fold,
    Phases,
    Sessions,
    Warnings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BoundKey {
    Plain(KeyCode),
    Control(char),
}

/// A heading of the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Around,
    Time,
    Act,
}

/// Related keys, with the one line that describes them.
pub struct Binding {
    pub section: Section,
    pub shown: &'static str,
    pub help: &'static str,
    /// What the footer says, and in which views; with none listed, in all.
    hint: Option<(&'static str, &'static str, &'static [View])>,
    keys: &'static [(BoundKey, Action)],
}

const fn letter(character: char) -> BoundKey {
    BoundKey::Plain(KeyCode::Char(character))
}

const CHARTS: &[View] = &[View::OVERVIEW, View::RANKS];

use Action as A;
use BoundKey::{Control, Plain};
use KeyCode as K;

/// In the order in which the footer takes them.
#[rustfmt::skip]
pub const BINDINGS: &[Binding] = &[
    Binding { section: Section::Around, shown: "q Ctrl-C", help: "quit; never ends a job", hint: Some(("q", "quit", &[])),
        keys: &[(letter('q'), A::Quit), (Control('c'), A::Quit)] },
    Binding { section: Section::Around, shown: "?", help: "this help", hint: Some(("?", "help", &[])),
        keys: &[(letter('?'), A::Help), (Plain(K::F(1)), A::Help)] },
    Binding { section: Section::Around, shown: "1-9 Tab", help: "views", hint: None,
        keys: &[(letter('1'), A::Show(0)), (letter('2'), A::Show(1)), (letter('3'), A::Show(2)), (letter('4'), A::Show(3)),
            (letter('5'), A::Show(4)), (letter('6'), A::Show(5)), (letter('7'), A::Show(6)), (letter('8'), A::Show(7)),
            (letter('9'), A::Show(8)), (Plain(K::Tab), A::NextView), (Plain(K::BackTab), A::PreviousView)] },
    Binding { section: Section::Around, shown: "↑ ↓ j k", help: "move", hint: None,
        keys: &[(Plain(K::Up), A::Move(Step::Up)), (letter('k'), A::Move(Step::Up)),
            (Plain(K::Down), A::Move(Step::Down)), (letter('j'), A::Move(Step::Down))] },
    Binding { section: Section::Around, shown: "PgUp PgDn", help: "move by a page", hint: None,
        keys: &[(Plain(K::PageUp), A::Move(Step::PageUp)), (Plain(K::PageDown), A::Move(Step::PageDown))] },
    Binding { section: Section::Around, shown: "Home End", help: "first or last row", hint: None,
        keys: &[(Plain(K::Home), A::Move(Step::First)), (Plain(K::End), A::Move(Step::Last))] },
    Binding { section: Section::Around, shown: "Enter", help: "open; show on the chart",
        hint: Some(("enter", "open", &[View::RANKS, View::PROCESSES, View::EVENTS, View::FINDINGS, View::HOSTS, View::JOBS])),
        keys: &[(Plain(K::Enter), A::Open)] },
    Binding { section: Section::Around, shown: "Esc", help: "back", hint: None, keys: &[(Plain(K::Esc), A::Back)] },
    Binding { section: Section::Around, shown: "o", help: "sort the processes", hint: Some(("o", "sort", &[View::PROCESSES])),
        keys: &[(letter('o'), A::Order)] },
    Binding { section: Section::Around, shown: "f", help: "group repeats, or not", hint: Some(("f", "fold", &[View::EVENTS])),
        keys: &[(letter('f'), A::Fold)] },
    Binding { section: Section::Act, shown: "i", help: "inspect a process (asks)", hint: Some(("i", "inspect", &[View::PROCESSES])),
        keys: &[(letter('i'), A::Inspect)] },
    Binding { section: Section::Act, shown: "F9", help: "signal a process (asks)", hint: Some(("F9", "signal", &[View::PROCESSES])),
        keys: &[(Plain(K::F(9)), A::Signal)] },
    Binding { section: Section::Act, shown: "t", help: "edit thresholds", hint: Some(("t", "thresholds", &[View::OVERVIEW, View::RANKS, View::HOSTS])),
        keys: &[(letter('t'), A::Thresholds)] },
    Binding { section: Section::Act, shown: "c C", help: "clean up; aggressively (asks)", hint: Some(("c", "clean up", &[View::OVERVIEW, View::OUTPUT])),
        keys: &[(letter('c'), A::CleanUp), (letter('C'), A::CleanUpHard)] },
    Binding { section: Section::Act, shown: "e", help: "export the events", hint: Some(("e", "export", &[View::OVERVIEW, View::EVENTS])),
        keys: &[(letter('e'), A::Export)] },
    Binding { section: Section::Time, shown: "Space", help: "freeze; again for now", hint: Some(("space", "pause", &[])),
        keys: &[(letter(' '), A::Freeze)] },
    Binding { section: Section::Time, shown: "+ -", help: "zoom in or out", hint: Some(("+/-", "zoom", CHARTS)),
        keys: &[(letter('+'), A::ZoomIn), (letter('-'), A::ZoomOut)] },
    Binding { section: Section::Around, shown: "/", help: "filter", hint: Some(("/", "filter", &[])), keys: &[(letter('/'), A::Filter)] },
    Binding { section: Section::Time, shown: "← → h l", help: "move the time cursor", hint: Some(("h/l", "cursor", CHARTS)),
        keys: &[(Plain(K::Left), A::Earlier), (letter('h'), A::Earlier), (Plain(K::Right), A::Later), (letter('l'), A::Later)] },
    Binding { section: Section::Time, shown: "[ ]", help: "jump to alerts, peaks, OOMs", hint: Some(("[/]", "alerts", &[View::OVERVIEW])),
        keys: &[(letter('['), A::PreviousMark), (letter(']'), A::NextMark)] },
    Binding { section: Section::Time, shown: "=", help: "the whole run", hint: Some(("=", "whole run", CHARTS)), keys: &[(letter('='), A::WholeRun)] },
    Binding { section: Section::Time, shown: "y", help: "scale to data, or to limit", hint: None, keys: &[(letter('y'), A::Scale)] },
    Binding { section: Section::Around, shown: "p", help: "the table of phases", hint: Some(("p", "phases", &[View::FINDINGS])),
        keys: &[(letter('p'), A::Phases)] },
    Binding { section: Section::Around, shown: "S", help: "pick a session", hint: None, keys: &[(letter('S'), A::Sessions)] },
    Binding { section: Section::Act, shown: "a", help: "automatic cleanup on or off", hint: Some(("a", "auto cleanup", &[View::OVERVIEW])),
        keys: &[(letter('a'), A::AutoCleanup)] },
    Binding { section: Section::Act, shown: "d", help: "write a diagnostic bundle", hint: Some(("d", "diagnose", &[View::OVERVIEW, View::FINDINGS])),
        keys: &[(letter('d'), A::Diagnose)] },
    Binding { section: Section::Act, shown: "m", help: "what holds the job's memory", hint: Some(("m", "snapshot", &[View::OUTPUT, View::HOLDERS])),
        keys: &[(letter('m'), A::Snapshot)] },
    Binding { section: Section::Act, shown: "s", help: "stop or start tracking", hint: None, keys: &[(letter('s'), A::Track)] },
    Binding { section: Section::Around, shown: "x", help: "clear the events", hint: Some(("x", "clear", &[View::EVENTS])),
        keys: &[(letter('x'), A::ClearEvents)] },
    Binding { section: Section::Around, shown: "w", help: "warnings, skipped lines", hint: None, keys: &[(letter('w'), A::Warnings)] },
    Binding { section: Section::Around, shown: "Ctrl-Z", help: "suspend", hint: None, keys: &[(Control('z'), A::Suspend)] },
];

pub fn action_for(event: KeyEvent) -> Option<Action> {
    let key = match event.code {
        K::Char(character) if event.modifiers.contains(KeyModifiers::CONTROL) => Control(character),
        code => Plain(code),
    };
    BINDINGS
        .iter()
        .flat_map(|binding| binding.keys)
        .find(|(bound, _)| *bound == key)
        .map(|(_, action)| *action)
}

/// The footer's keys and labels for a view, the most useful first.
pub fn hints(view: View) -> impl Iterator<Item = (&'static str, &'static str)> {
    let hints = BINDINGS.iter().filter_map(|binding| binding.hint);
    hints
        .filter(move |(_, _, views)| views.is_empty() || views.contains(&view))
        .map(|(key, label, _)| (key, label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_bound_twice() {
        let keys: Vec<_> = BINDINGS.iter().flat_map(|binding| binding.keys).map(|(key, _)| key).collect();
        for (index, key) in keys.iter().enumerate() {
            assert!(!keys[..index].contains(key), "{key:?}");
        }
    }

    #[test]
    fn the_manual_lists_exactly_these_keys() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/usage.md")).unwrap();
        let table = manual
            .lines()
            .skip_while(|line| *line != "| Key | Action |")
            .skip(2)
            .take_while(|line| line.starts_with('|'));
        let mut listed: Vec<_> =
            table.flat_map(|row| row.split(" | ").next().unwrap().split('`').skip(1).step_by(2)).collect();
        let mut bound: Vec<_> = BINDINGS.iter().flat_map(|binding| binding.shown.split(' ')).collect();
        listed.sort_unstable();
        bound.sort_unstable();
        assert_eq!(listed, bound);
    }
}
