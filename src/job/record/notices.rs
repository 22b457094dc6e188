//! What the recording lacks, written into it so that whoever reads it knows.

use std::collections::BTreeMap;
use std::time::Duration;

use super::facts::ProcessFacts;
use super::sessions::JobSessions;
use crate::model::text::{count, span};
use crate::model::{Event, Timestamp, UNSEEN_TOPIC};
use crate::probe::Link;

/// A recorder that does nothing for this long was stopped.
const STALL: Duration = Duration::from_millis(2500);
/// One that is stopped this long may have missed a risk.
const LONG_STALL: Duration = Duration::from_secs(10);
/// What a stopped recorder had not read is read within this time.
const CATCHING_UP: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Notices {
    /// For each process: how many messages it dropped, and why only the driver's figures are shown.
    dropped: BTreeMap<Link, u64>,
    driver_only: BTreeMap<Link, String>,
    /// By pid: why a process of an inspected job has no probe.
    unentered: BTreeMap<u32, String>,
    /// When the recorder last went on after being stopped.
    stall_ended: Option<Duration>,
    last_ran: Option<Duration>,
    has_explained_steps: bool,
}

impl Notices {
    pub fn why_driver_only(&self) -> Option<String> {
        self.driver_only.values().next().cloned()
    }

    fn why_unentered(&self) -> Option<String> {
        let (first, more) = (self.unentered.values().next()?, self.unentered.len() - 1);
        Some(if more == 0 { first.clone() } else { format!("{first} (and {more} more)") })
    }

    pub fn check_entry(&mut self, pid: u32, why: Option<String>, sessions: &mut JobSessions) {
        let had = self.why_unentered();
        match why {
            Some(why) => self.unentered.insert(pid, why),
            None => self.unentered.remove(&pid),
        };
        if had != self.why_unentered() {
            write(sessions, "entry", self.why_unentered());
        }
    }

    pub fn steps_are_relative(&mut self, sessions: &mut JobSessions) {
        if !std::mem::replace(&mut self.has_explained_steps, true) {
            write(sessions, "steps", Some("steps are counted from the start of the inspection".to_owned()));
        }
    }

    pub fn refused(most: usize, sessions: &mut JobSessions) {
        let text = format!(
            "only {most} Pythons at a time can report their devices and phases; the limit is 4096, \
             or a little under `ulimit -Hn`"
        );
        write_loss(sessions, "refused", text);
    }

    pub fn left(sessions: &mut JobSessions) {
        write_loss(sessions, "left", "the recorder was stopped before the job ended".to_owned());
    }

    pub fn never_answered(sessions: &mut JobSessions) {
        write_loss(sessions, "entry", "the job never answered, so nothing inside it was seen".to_owned());
    }

    pub fn vanished(sessions: &mut JobSessions) {
        write_loss(sessions, "end", "the job ended, and only its parent learnt how".to_owned());
    }

    pub fn dropped(&mut self, link: Link, so_far: u64, sessions: &mut JobSessions) {
        if so_far > self.dropped.get(&link).copied().unwrap_or(0) {
            self.dropped.insert(link, so_far);
            let all = count(self.dropped.values().copied().fold(0, u64::saturating_add), "message");
            let text = format!("the probe dropped {all}, since the recorder did not keep up");
            write_loss(sessions, "dropped", text);
        }
    }

    pub fn check_driver_only(&mut self, link: Link, sessions: &mut JobSessions) {
        let text = sessions.why_driver_only(link).map(|why| format!("Driver figures only: {why}"));
        let had = match &text {
            Some(text) => self.driver_only.insert(link, text.clone()),
            None => self.driver_only.remove(&link),
        };
        if had != text {
            write(sessions, "driver only", self.why_driver_only());
        }
    }

    /// The loop has waited for the disk, while sampling went on.
    pub fn note_wait(&mut self, now: Duration) {
        self.last_ran = Some(now);
    }

    /// The recorder can be stopped at any point, so this is called before each piece of its work.
    pub fn check_stall(&mut self, now: Duration, sessions: &mut JobSessions) {
        let waited = now.saturating_sub(self.last_ran.replace(now).unwrap_or(now));
        if waited >= STALL {
            self.stall_ended = Some(now);
            let text = format!(
                "the recorder did not run for {}, so the driver and the host were not sampled",
                span(waited)
            );
            if waited >= LONG_STALL {
                write_loss(sessions, "stall", text);
            } else {
                write(sessions, "stall", Some(text));
            }
        }
    }

    pub fn check_end(&self, facts: &ProcessFacts, now: Duration, sessions: &mut JobSessions) {
        let was_stalled = self.stall_ended.is_some_and(|ended| now < ended + CATCHING_UP);
        if was_stalled && facts.has_series && !facts.said_bye {
            let text = format!("pid {} ended abruptly then, so its last messages may be missing", facts.pid);
            write_loss(sessions, "stall and end", text);
        }
    }
}

/// A notice that makes the verdict `unknown`.
fn write_loss(sessions: &mut JobSessions, topic: &str, text: String) {
    write(sessions, &format!("{UNSEEN_TOPIC} {topic}"), Some(text));
}

fn write(sessions: &mut JobSessions, topic: &str, text: Option<String>) {
    let (origin, _) = sessions.origin_for(None, None, None);
    sessions.write(Event::notice(Timestamp::now(), origin, topic, text));
}
