//! What waits to be written to a recording, kept within bounds while its disk is full.

use std::io;
use std::sync::Arc;

use crate::model::text::count;
use crate::model::{Event, SessionStatus, SessionSummary, UNSEEN_TOPIC};
use crate::output::Recording;

/// The most events that wait for room. The recorder's memory may count towards the job's limit.
const MOST_WAITING: usize = 10_000;
/// How many routine events and how many others fit in a sink's reserve.
const LAST_EVENTS: usize = 32;
/// A full disk is found out without encoding more than this many events.
const CHUNK: usize = 1024;

#[derive(Default)]
pub struct Backlog {
    sessions: Vec<SessionSummary>,
    events: Vec<Event>,
    /// How many events were dropped in all.
    lost: u64,
}

impl Backlog {
    pub fn add(&mut self, sessions: Vec<SessionSummary>, mut events: Vec<Event>, is_disk_full: bool) {
        self.sessions.extend(sessions);
        if self.events.is_empty() {
            self.events = events;
        } else {
            self.events.append(&mut events);
        }
        if is_disk_full && self.events.len() > MOST_WAITING {
            let (time, origin) = (self.events[0].time, Arc::clone(&self.events[0].origin));
            self.keep_latest(MOST_WAITING / 2, MOST_WAITING / 4);
            let notice = Event::notice(time, origin, &format!("{UNSEEN_TOPIC} full disk"), self.loss());
            // An earlier notice has a lower count.
            self.events.retain(|event| event.body != notice.body);
            self.events.insert(0, notice);
        }
    }

    /// Keeps what fits in a sink's reserve. The sessions that end with that are incomplete.
    pub fn keep_only_the_end(&mut self) {
        self.keep_latest(LAST_EVENTS, LAST_EVENTS);
        for ended in self.sessions.iter_mut().filter(|summary| summary.status == SessionStatus::Completed) {
            ended.status = SessionStatus::Incomplete;
        }
    }

    pub fn loss(&self) -> Option<String> {
        (self.lost > 0)
            .then(|| format!("{} could not be recorded while the disk was full", count(self.lost, "event")))
    }

    /// Drops the older events of each sort.
    fn keep_latest(&mut self, routine: usize, others: usize) {
        let (before, mut room) = (self.events.len(), [others, routine]);
        self.events.reverse();
        self.events.retain(|event| {
            let room = &mut room[usize::from(event.kind.is_routine())];
            room.checked_sub(1).map(|less| *room = less).is_some()
        });
        self.events.reverse();
        self.lost += (before - self.events.len()) as u64;
    }

    /// Whatever is not written stays. A session is announced before its first event, and closed
    /// after its last.
    pub fn write_to(&mut self, recording: &mut dyn Recording) -> io::Result<()> {
        let is_open = |summary: &SessionSummary| summary.status == SessionStatus::Running;
        while let Some(at) = self.sessions.iter().position(is_open) {
            recording.note_session(&self.sessions[at])?;
            self.sessions.remove(at);
        }
        let before = recording.written();
        // With no events, this still lets it finish what a full disk interrupted.
        let mut result = if self.events.is_empty() { recording.append(&[]) } else { Ok(()) };
        result =
            result.and_then(|()| self.events.chunks(CHUNK).try_for_each(|chunk| recording.append(chunk)));
        if result.is_err() {
            let written = recording.written().zip(before).map_or(0, |(now, before)| now - before);
            self.events.drain(..self.events.len().min(written as usize));
            return result;
        }
        self.events.clear();
        self.sessions.iter().try_for_each(|summary| recording.note_session(summary))?;
        self.sessions.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::EventKind;
    use crate::testing::{at, origin};

    struct SmallDisk {
        events: Vec<Event>,
        room: usize,
    }

    impl Recording for SmallDisk {
        fn name(&self) -> String {
            "the sink".into()
        }

        fn append(&mut self, events: &[Event]) -> io::Result<()> {
            let fitting = events.len().min(self.room - self.events.len());
            self.events.extend_from_slice(&events[..fitting]);
            if fitting < events.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        }

        fn written(&self) -> Option<u64> {
            Some(self.events.len() as u64)
        }
    }

    #[test]
    fn each_event_is_written_once_or_counted_as_lost_and_a_death_outlasts_the_samples() {
        for total in [3000, 25_000] {
            let (mut backlog, mut disk) = (Backlog::default(), SmallDisk { events: Vec::new(), room: 1500 });
            let origin = origin(0);
            for second in (0..total).step_by(1000) {
                let event = |second: u32| {
                    let kind = if second == 2000 { EventKind::Died } else { EventKind::Sample };
                    Event::new(at(second.into()), kind, Arc::clone(&origin))
                };
                backlog.add(Vec::new(), (second..second + 1000).map(event).collect(), true);
                assert_eq!(backlog.write_to(&mut disk).is_ok(), second == 0);
            }
            disk.room = usize::MAX;
            backlog.write_to(&mut disk).unwrap();
            let (notices, kept): (Vec<_>, Vec<_>) =
                disk.events.iter().partition(|event| event.kind == EventKind::Notice);
            assert!(
                kept.is_sorted_by(|a, b| a.time < b.time)
                    && kept.iter().any(|event| event.kind == EventKind::Died)
            );
            assert_eq!(
                (kept.len() as u64 + backlog.lost, notices.len()),
                (total.into(), usize::from(total > 3000))
            );
        }
    }
}
