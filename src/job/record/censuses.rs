//! The censuses of a run, on their way into its recording.

use std::sync::Arc;

use crate::model::{Census, CensusTrigger, CodePlace, Event, Origin, Process, Timestamp};

/// So many censuses are kept to be repeated.
const MOST: usize = 512;
/// In characters.
const LONGEST_LINE: usize = 160;
/// A quoted word of this length with letters and digits may be a key, whatever it is called.
const SHORTEST_KEY: usize = 20;

/// The latest of each process and memory.
#[derive(Default)]
pub struct LatestCensuses(Vec<(Arc<Origin>, Arc<Census>)>);

impl LatestCensuses {
    /// Masks its secrets, and gives its event.
    pub fn add(&mut self, origin: Arc<Origin>, mut census: Census, time: Timestamp) -> Event {
        census.taken_at = Some(time);
        for row in &mut census.holders {
            row.name = Process::mask_secrets(&row.name);
        }
        if let Some(holder) = census.growth.as_mut().map(|growth| &mut growth.holder) {
            holder.name = holder.name.as_deref().map(Process::mask_secrets);
            holder.kept.iter_mut().chain(&mut holder.made).for_each(mask_source);
        }
        let is_growth = |census: &Census| census.trigger == CensusTrigger::Growth;
        let is_profile = |census: &Census| census.trigger == CensusTrigger::Profile;
        self.0.retain(|(other, old)| {
            let is_alike = (is_growth(old), is_profile(old)) == (is_growth(&census), is_profile(&census));
            !(is_alike && old.pid == census.pid && other.device == origin.device)
        });
        if self.0.len() == MOST {
            self.0.remove(self.0.iter().position(|(_, old)| old.growth.is_none()).unwrap_or(0));
        }
        let census = Arc::new(census);
        self.0.push((Arc::clone(&origin), Arc::clone(&census)));
        Event::of_census(time, origin, census)
    }

    /// The events that say so, for a process that has ended while it grew.
    pub fn end(&mut self, pid: u32, time: Timestamp) -> Vec<Event> {
        let grew = self.0.iter_mut().filter(|(_, census)| census.pid == pid && census.growth.is_some());
        let end = |(origin, census): &mut (Arc<Origin>, Arc<Census>)| {
            Arc::make_mut(census).has_ended = true;
            Event::of_census(time, Arc::clone(origin), Arc::clone(census))
        };
        grew.map(end).collect()
    }

    /// All of them again, for a new segment or a bundle.
    pub fn repeated(&self, time: Timestamp) -> Vec<Event> {
        self.0
            .iter()
            .map(|(origin, census)| Event::of_census(time, Arc::clone(origin), Arc::clone(census)))
            .collect()
    }
}

/// Code with no string or comment holds no secret, and `key = cache[index]` must stay readable.
fn mask_source(place: &mut CodePlace) {
    let has_long_string = place.text.iter().any(|line| line.contains("\"\"\"") || line.contains("'''"));
    for line in &mut place.text {
        if has_long_string || line.contains(['"', '\'', '#']) {
            *line = mask_random_words(&Process::mask_secrets(line));
        }
        line.truncate(line.char_indices().nth(LONGEST_LINE).map_or(line.len(), |(end, _)| end));
    }
}

fn mask_random_words(line: &str) -> String {
    let is_in_key = |character: char| character.is_ascii_alphanumeric() || "+=".contains(character);
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(|character| !is_in_key(character));
        let digits = word.chars().filter(char::is_ascii_digit).count();
        let is_key = word.len() >= SHORTEST_KEY && (2..word.len()).contains(&digits);
        if is_key { piece.replace(word, "***") } else { piece.to_owned() }
    };
    line.split_inclusive(|character| !is_in_key(character)).map(mask).collect()
}
