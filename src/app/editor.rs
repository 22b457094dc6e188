//! The threshold editor's state: what is typed, and the thresholds that it stands for.

use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::config::LEVEL_KEYS;
use crate::model::{Bytes, Level, Levels, Origin, Thresholds};
use crate::store::Series;

const LONGEST_ENTRY: usize = 24;

/// One value that can be edited.
pub struct EditorField {
    /// Its flag.
    pub key: &'static str,
    pub label: &'static str,
    pub meaning: &'static str,
    /// What an empty entry stands for, where one is allowed.
    pub if_empty: &'static str,
    show: fn(&Thresholds, &Levels) -> String,
}

fn time(time: Duration) -> String {
    match time.as_secs() {
        _ if time.is_zero() => "off".to_owned(),
        seconds if seconds % 60 == 0 && time.subsec_nanos() == 0 => format!("{}m", seconds / 60),
        _ => format!("{}s", time.as_secs_f64()),
    }
}

#[rustfmt::skip]
pub const FIELDS: [EditorField; 8] = [
    EditorField { key: "warn", label: "warning", meaning: "a share (85%) or a size (70GiB)", if_empty: "",
        show: |_, levels| levels.warn.exact_text() },
    EditorField { key: "critical", label: "critical", meaning: "a share (95%) or a size (76GiB)", if_empty: "",
        show: |_, levels| levels.critical.exact_text() },
    EditorField { key: "cleanup-at", label: "clean up above", meaning: "with automatic cleanup on: gc.collect() and empty_cache() every 30 s", if_empty: "as warning",
        show: |all, _| all.cleanup_at.map(Level::exact_text).unwrap_or_default() },
    EditorField { key: "max-memory", label: "always above", meaning: "with automatic cleanup on: gc.collect() and empty_cache() every 5 s", if_empty: "as critical",
        show: |all, _| all.max_memory.map(Level::exact_text).unwrap_or_default() },
    EditorField { key: "time-to-oom", label: "time to OOM", meaning: "alert when a leak will reach the limit within this time, or off", if_empty: "",
        show: |_, levels| time(levels.time_to_oom) },
    EditorField { key: "silence", label: "silent for", meaning: "alert when a rank sends nothing for this long, or off", if_empty: "",
        show: |_, levels| time(levels.silence) },
    EditorField { key: "fragmentation", label: "fragmentation", meaning: "PyTorch: free bytes trapped in split blocks over reserved, 0 to 1", if_empty: "",
        show: |_, levels| levels.fragmentation.to_string() },
    EditorField { key: "fragmentation-jax", label: "  in JAX", meaning: "JAX: 1 less the largest free block over all free memory, 0 to 1", if_empty: "",
        show: |_, levels| levels.fragmentation_jax.to_string() },
];

fn entries(thresholds: &Thresholds, origin: Option<&Origin>) -> [String; FIELDS.len()] {
    let levels = origin.and_then(|origin| thresholds.own(origin)).unwrap_or(&thresholds.levels);
    FIELDS.each_ref().map(|field| (field.show)(thresholds, levels))
}

/// How a key left the editor.
pub enum EditorOutcome {
    Editing,
    Cancelled,
    Applied { save: bool },
}

#[derive(Debug)]
pub struct Editor {
    /// A place in [`FIELDS`]; one past the end is the choice of devices.
    pub field: usize,
    pub entries: [String; FIELDS.len()],
    /// Typing replaces the entry.
    pub untouched: bool,
    /// The levels are for the charted device alone.
    pub for_one: bool,
    /// The first entry that is wrong, and why.
    pub error: Option<(usize, String)>,
    before: Thresholds,
    draft: Thresholds,
    /// The charted device's key and limit.
    device: Option<(String, Option<Bytes>)>,
    origin: Option<Arc<Origin>>,
}

impl Editor {
    pub(super) fn new(thresholds: &Thresholds, focus: Option<&Series>) -> Self {
        let device = focus
            .map(|series| (series.origin.threshold_key(), series.latest.and_then(|latest| latest.limit)));
        let origin = focus.map(|series| Arc::clone(&series.origin));
        Self {
            field: 0,
            entries: entries(thresholds, origin.as_deref()),
            untouched: true,
            for_one: origin.as_ref().is_some_and(|origin| thresholds.own(origin).is_some()),
            error: None,
            before: thresholds.clone(),
            draft: thresholds.clone(),
            device,
            origin,
        }
    }

    /// Takes in a change that was made elsewhere, in each entry that has not been edited here.
    pub(super) fn follow(&mut self, thresholds: &Thresholds) {
        if *thresholds == self.before {
            return;
        }
        let origin = self.origin.as_deref();
        let [own_before, own_now] =
            [&self.before, thresholds].map(|all| origin.and_then(|origin| all.own(origin)).is_some());
        let (old, new) = (entries(&self.before, origin), entries(thresholds, origin));
        for (index, (entry, new)) in self.entries.iter_mut().zip(new).enumerate() {
            if *entry == old[index] && (self.untouched || index != self.field) {
                *entry = new;
            }
        }
        if own_before != own_now {
            self.for_one = own_now;
        }
        self.before = thresholds.clone();
        self.read_entries();
    }

    /// The thresholds with every entry that can be read.
    pub fn draft(&self) -> &Thresholds {
        &self.draft
    }

    /// The level under the caret, if the field is one.
    pub fn level(&self) -> Option<Level> {
        let key = self.device.as_ref().map(|(key, _)| key);
        let levels = key.and_then(|key| self.draft.devices.get(key)).unwrap_or(&self.draft.levels);
        let levels = [
            levels.warn,
            levels.critical,
            self.draft.cleanup_at.unwrap_or(levels.warn),
            self.draft.max_memory.unwrap_or(levels.critical),
        ];
        levels.get(self.field).copied()
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> EditorOutcome {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Esc => return EditorOutcome::Cancelled,
            KeyCode::Enter => return self.finish(false),
            KeyCode::Char('s') if control => return self.finish(true),
            KeyCode::Tab => self.go_to(self.field + 1),
            KeyCode::BackTab => self.go_to(self.field + FIELDS.len()),
            KeyCode::Up | KeyCode::Right => self.nudge(1.0),
            KeyCode::Down | KeyCode::Left => self.nudge(-1.0),
            KeyCode::PageUp => self.nudge(5.0),
            KeyCode::PageDown => self.nudge(-5.0),
            KeyCode::Char(' ') if self.field == FIELDS.len() => self.nudge(1.0),
            KeyCode::Char('u') if control => self.edit(String::clear),
            KeyCode::Backspace | KeyCode::Delete => self.edit(|entry| _ = entry.pop()),
            KeyCode::Char(character) if !control => {
                self.edit(|entry| {
                    let is_padding =
                        character.is_whitespace() && entry.chars().last().is_none_or(char::is_whitespace);
                    // One too many is kept, so that a cut entry is refused and not read as another value.
                    entry
                        .extend((!is_padding && entry.chars().count() <= LONGEST_ENTRY).then_some(character));
                });
            }
            _ => {}
        }
        self.read_entries();
        EditorOutcome::Editing
    }

    pub(super) fn go_to(&mut self, field: usize) {
        (self.field, self.untouched) = (field % (FIELDS.len() + 1), true);
    }

    fn finish(&mut self, save: bool) -> EditorOutcome {
        match &self.error {
            Some((field, _)) => {
                self.go_to(*field);
                EditorOutcome::Editing
            }
            None => EditorOutcome::Applied { save },
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut String)) {
        if let Some(entry) = self.entries.get_mut(self.field) {
            if std::mem::take(&mut self.untouched) {
                entry.clear();
            }
            change(entry);
        }
    }

    fn nudge(&mut self, steps: f64) {
        self.untouched = true;
        let Some(field) = FIELDS.get(self.field) else {
            self.for_one = !self.for_one && self.device.is_some();
            return;
        };
        let entry = &self.entries[self.field];
        let nudged = match self.level() {
            Some(Level::Percent(percent)) => {
                Level::Percent((percent + steps).round().clamp(1.0, 100.0)).exact_text()
            }
            Some(Level::Size(size)) => {
                let step = (size.0 / 100).max(1 << 20).next_power_of_two() as f64;
                Level::Size(Bytes((((size.as_f64() / step).round() + steps).max(1.0) * step) as u64))
                    .exact_text()
            }
            None if field.key.starts_with("fragmentation") => {
                (((entry.parse().unwrap_or(0.3) * 20.0_f64).round() + steps).clamp(1.0, 20.0) / 20.0)
                    .to_string()
            }
            None => {
                let seconds = crate::model::parse_duration(entry).unwrap_or_default().as_secs_f64();
                let step = if seconds + steps > 120.0 { 60.0 } else { 10.0 };
                time(Duration::from_secs_f64(((seconds / step).round() + steps).max(0.0) * step))
            }
        };
        self.entries[self.field] = nudged;
    }

    fn read_entries(&mut self) {
        let mut draft = self.before.clone();
        let (key, limit) = self.device.clone().unwrap_or_default();
        let mut levels = draft.devices.remove(&key).unwrap_or(draft.levels);
        self.error = None;
        for (index, (field, entry)) in FIELDS.iter().zip(&self.entries).enumerate() {
            let optional =
                || Some(entry.trim()).filter(|entry| !entry.is_empty()).map(str::parse).transpose();
            let read = match LEVEL_KEYS.iter().find(|key| key.name == field.key) {
                _ if entry.chars().count() > LONGEST_ENTRY => {
                    Err("it is too long; Ctrl-U clears it".to_owned())
                }
                Some(key) => (key.apply)(&mut levels, entry).map_err(|error| error.to_string()),
                None if field.key == "cleanup-at" => optional().map(|level| draft.cleanup_at = level),
                None => optional().map(|level| draft.max_memory = level),
            };
            self.error = self.error.take().or(read.err().map(|why| (index, why)));
        }
        if self.error.is_none() && levels.warn.reaches(levels.critical, limit) {
            let why = if self.field == 1 {
                format!("{} must be above warning ({})", levels.critical, levels.warn)
            } else {
                format!("{} must be below critical ({})", levels.warn, levels.critical)
            };
            self.error = Some((usize::from(self.field == 1), why));
        }
        if self.for_one {
            draft.devices.insert(key, levels);
        } else {
            draft.levels = levels;
        }
        self.draft = self.before.with_changes(&self.before, &draft);
    }
}
