//! Which segments of a sink are missing or short, by their numbers and by the manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use super::names::{existing_form, segment_index};
use super::outlet::Outlet;
use super::tail::Tail;
use crate::format::manifest::{Listed, segment_name};
use crate::model::text::grouped;

#[derive(Default)]
pub struct Gaps {
    /// The numbers that have been seen, in order. One that is pruned afterwards leaves no gap.
    seen: Vec<Range<u64>>,
    /// By number, how many records the manifest promised at the start, until they have been read.
    promised: BTreeMap<u64, u64>,
    /// The subjects of the warnings that are up.
    shown: BTreeSet<String>,
}

impl Gaps {
    /// Notes a file that is in the folder.
    pub fn note(&mut self, path: &Path) {
        if let Some(index) = segment_index(path) {
            add(&mut self.seen, index);
        }
    }

    /// Notes what the manifest lists. It may be newer than the folder's listing, which `is_found` asks.
    pub fn expect(&mut self, folder: &Path, listed: &[Listed], is_found: impl Fn(&str) -> bool) {
        for Listed { filename, event_count } in listed.iter().filter(|entry| entry.event_count > 0) {
            if let Some(index) = segment_index(Path::new(filename))
                && (is_found(filename) || existing_form(&folder.join(filename)).is_none())
            {
                self.promised.insert(index, *event_count);
            }
        }
    }

    /// Brings the warnings up to date, after `files` have been read.
    pub fn report(&mut self, folder: &Path, files: &[Tail], outlet: &mut Outlet) {
        let mut problems = self.short_segments(folder, files);
        for gap in self.missing() {
            let first = folder.join(segment_name(gap.start)).display().to_string();
            let (subject, verb) = match gap.end - gap.start {
                1 => (first, "it is"),
                _ => (format!("{first} to {}", segment_name(gap.end - 1)), "they are"),
            };
            problems.insert(subject, format!("{verb} missing, so the recording has a gap"));
        }
        for subject in self.shown.iter().filter(|subject| !problems.contains_key(*subject)) {
            outlet.problem(subject, None);
        }
        for (subject, why) in &problems {
            outlet.problem(subject, Some(why));
        }
        self.shown = problems.into_keys().collect();
    }

    /// Takes the warnings down, as the folder has gone.
    pub fn close(&mut self, outlet: &mut Outlet) {
        std::mem::take(self).shown.iter().for_each(|subject| outlet.problem(subject, None));
    }

    fn missing(&self) -> Vec<Range<u64>> {
        let (Some(first), Some(last)) = (self.seen.first(), self.seen.last()) else { return Vec::new() };
        let before = self.promised.first_key_value().map(|(index, _)| *index..first.start);
        let after = self.promised.last_key_value().map(|(index, _)| last.end..index + 1);
        let between = self.seen.array_windows().map(|[earlier, later]| earlier.end..later.start);
        before.into_iter().chain(between).chain(after).filter(|gap| !gap.is_empty()).collect()
    }

    fn short_segments(&mut self, folder: &Path, files: &[Tail]) -> BTreeMap<String, String> {
        let mut held = BTreeMap::new();
        for tail in files.iter().filter(|_| !self.promised.is_empty()) {
            // A file with a warning of its own needs no second one.
            let records = if tail.tally.problem.is_some() { u64::MAX } else { tail.records() };
            if let Some(index) = segment_index(&tail.path) {
                held.insert(index, records.max(held.get(&index).copied().unwrap_or(0)));
            }
        }
        self.promised.retain(|index, promised| held.get(index).is_none_or(|held| held < promised));
        let describe = |(index, promised): (&u64, &u64)| {
            let (held, promised) = (grouped(*held.get(index)?), grouped(*promised));
            let why = format!("it holds {held} of the {promised} records that the manifest lists");
            Some((folder.join(segment_name(*index)).display().to_string(), why))
        };
        self.promised.iter().filter_map(describe).collect()
    }
}

/// Adds a number to ranges that are in order and do not touch.
fn add(ranges: &mut Vec<Range<u64>>, number: u64) {
    let first = ranges.partition_point(|range| range.end < number);
    let touching = first..ranges.partition_point(|range| range.start <= number + 1);
    let join =
        |joined: Range<u64>, range: &Range<u64>| joined.start.min(range.start)..joined.end.max(range.end);
    let joined = ranges[touching.clone()].iter().fold(number..number + 1, join);
    ranges.splice(touching, [joined]);
}
