//! The Events view's list: polled by cursor, filtered, in time order, with repeats grouped.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::filter::Filter;
use crate::model::{Event, EventKind};
use crate::store::{Cursor, EventLog, Logged};

/// An alert that comes back after this long starts a row of its own.
const SAME_ALERT: Duration = Duration::from_mins(1);

/// One event, or a run of like ones.
#[derive(Clone, Copy, Debug)]
pub struct EventRow {
    first: usize,
    last: usize,
    pub count: usize,
    /// Its events come from more than one series.
    pub mixed: bool,
}

#[derive(Debug, Default)]
pub struct EventList {
    /// Newest first.
    pub rows: Vec<EventRow>,
    pub unfolded: bool,
    /// `None` stays on the newest row.
    selected: Option<usize>,
    /// The events that pass the filter, each with the key that its repeats share.
    entries: Vec<(Logged, u64)>,
    cursor: Cursor,
}

impl EventList {
    /// The latest event of a row.
    pub fn latest(&self, row: &EventRow) -> &Logged {
        &self.entries[row.last].0
    }

    pub fn earliest(&self, row: &EventRow) -> &Logged {
        &self.entries[row.first].0
    }

    pub fn selected(&self) -> usize {
        self.selected.unwrap_or(0)
    }

    /// How many events pass the filter.
    pub fn matches(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn select(&mut self, row: usize) {
        self.selected = Some(row).filter(|row| (1..self.rows.len()).contains(row));
    }

    /// Starts again from the oldest retained event.
    pub(super) fn reset(&mut self) {
        *self = Self { unfolded: self.unfolded, ..Self::default() };
    }

    pub(super) fn skip_to(&mut self, cursor: Cursor) {
        self.cursor = cursor;
    }

    /// Takes in the events that have come since the last poll, up to `until`.
    pub(super) fn poll(&mut self, log: &EventLog, until: Option<Cursor>, filter: &Filter) {
        let until = until.unwrap_or(log.end());
        if self.cursor >= until {
            return;
        }
        let held = self.selected.map(|row| self.earliest(&self.rows[row]).sequence);
        let fresh = log.since(self.cursor).take_while(|logged| logged.sequence < until.0);
        self.entries.retain(|(logged, _)| log.holds(logged));
        self.entries.extend(
            fresh
                .filter(|logged| filter.admits(|| describe(&logged.event)))
                .map(|logged| (likeness(&logged), logged))
                .map(|(key, logged)| (logged, key)),
        );
        // Ranks' files load one after another, and threads write out of turn.
        self.entries.sort_by_key(|(logged, _)| logged.event.time);
        self.cursor = until;
        self.fold();
        let found =
            held.and_then(|held| self.rows.iter().position(|row| self.earliest(row).sequence == held));
        self.select(found.or(self.selected).unwrap_or(0).min(self.rows.len().saturating_sub(1)));
    }

    /// Routine events gather in one row for each type until something new happens.
    fn fold(&mut self) {
        let (mut routine, mut alerts) = (HashMap::new(), HashMap::new());
        let mut rows: Vec<EventRow> = Vec::new();
        for (index, (logged, key)) in self.entries.iter().enumerate() {
            let is_routine = logged.event.kind.is_routine();
            let open: &mut HashMap<u64, usize> = if is_routine { &mut routine } else { &mut alerts };
            let continues = |&row: &usize| {
                is_routine || logged.event.time.since(self.entries[rows[row].last].0.event.time) < SAME_ALERT
            };
            if let Some(row) = open.get(key).copied().filter(continues).filter(|_| !self.unfolded) {
                let row = &mut rows[row];
                row.mixed |= self.entries[row.last].0.series != logged.series;
                (row.last, row.count) = (index, row.count + 1);
                continue;
            }
            open.insert(*key, rows.len());
            rows.push(EventRow { first: index, last: index, count: 1, mixed: false });
            if !is_routine {
                routine.clear();
            }
        }
        rows.sort_unstable_by_key(|row| std::cmp::Reverse(row.last));
        self.rows = rows;
    }
}

fn describe(event: &Event) -> String {
    let origin = &event.origin;
    format!(
        "{} rank {} {} {} {}",
        event.kind.name(),
        origin.identity.rank,
        origin.host,
        origin.device.label(),
        event.context().unwrap_or_default()
    )
}

/// Routine events, starts and stops are alike by type; alerts by series and wording; all else is unlike anything.
fn likeness(logged: &Logged) -> u64 {
    let (event, mut hasher) = (&logged.event, DefaultHasher::new());
    event.kind.hash(&mut hasher);
    if !event.kind.is_routine() && event.kind.is_measurement() {
        logged.series.hash(&mut hasher);
        event
            .context()
            .unwrap_or_default()
            .bytes()
            .take_while(|byte| !byte.is_ascii_digit())
            .for_each(|byte| hasher.write_u8(byte));
    } else if !event.kind.is_routine() && !matches!(event.kind, EventKind::Start | EventKind::Stop) {
        logged.sequence.hash(&mut hasher);
    }
    hasher.finish()
}
