//! One OOM of one process, of which the probe may tell several times.

use std::time::Duration;

use crate::analysis::oom::{OomClass, classify};
use crate::format::probe::{Profiles, Raised, Via};
use crate::model::{Exception, OomCause, Timestamp};

#[derive(Debug)]
pub struct SeenOom {
    pub class: OomClass,
    /// `None` while only the allocator has told of it.
    pub exception: Option<Exception>,
    pub raised: Raised,
    pub profiles: Option<Profiles>,
    /// When the allocation failed, and when the process last dealt with that, by its own clock.
    pub time: Timestamp,
    pub last_handled: Timestamp,
    /// When the first and the latest report came, by the steady clock.
    pub first_report: Duration,
    pub latest_report: Duration,
    /// The process ends with it: it is uncaught, or was printed and followed by no work.
    pub is_last_error: bool,
    /// It ended a thread, whose loss the others may take seconds to notice.
    pub ended_a_thread: bool,
}

impl SeenOom {
    /// `None` if the report is not about memory.
    pub fn of(raised: &Raised, time: Timestamp, now: Duration) -> Option<Self> {
        let classes = raised
            .exceptions
            .iter()
            .filter_map(|error| Some((classify(&error.name, &error.message)?, Some(error.clone()))));
        let (class, exception) = match raised.via {
            Via::Observer => (OomClass { cause: OomCause::Device, only_a_kill: false }, None),
            _ => classes.min_by_key(|(class, _)| class.only_a_kill)?,
        };
        let mut oom = Self {
            class,
            exception,
            raised: raised.clone(),
            profiles: None,
            time,
            last_handled: time,
            first_report: now,
            latest_report: now,
            is_last_error: false,
            ended_a_thread: raised.via == Via::Thread,
        };
        if oom.is_only_a_count() {
            oom.time = time.minus(Duration::from_micros(1));
        }
        Some(oom)
    }

    /// The allocator's count of OOMs has risen, in a sample that is from after the failure.
    fn is_only_a_count(&self) -> bool {
        self.exception.is_none() && self.raised.requested.is_none()
    }

    /// Takes in a later report. The allocator knows the time and the exact size, `capture_oom` the
    /// context, and the exception the rest.
    pub fn merge(&mut self, mut later: Self) {
        let is_same_memory = later.class.cause == self.class.cause;
        if later.is_only_a_count() && is_same_memory || self.is_last_error && !later.is_last_error {
            return;
        }
        let message = |oom: &Self| oom.exception.as_ref().map(|error| error.message.clone());
        let is_same_failure = is_same_memory
            && later.exception.is_some()
            && (self.exception.is_none() || message(self) == message(&later));
        let (old, new) = (&mut self.raised, &mut later.raised);
        if is_same_failure {
            // By the time of an exception the stack has unwound, and the memory is free again.
            later.time = self.time;
            later.ended_a_thread |= self.ended_a_thread;
            (new.requested, new.free) = (new.requested.or(old.requested), new.free.or(old.free));
            new.device = new.device.or(old.device);
            new.context = new.context.take().or(old.context.take());
            new.metadata = new.metadata.take().or(old.metadata.take());
            if new.path.is_empty() {
                new.path = std::mem::take(&mut old.path);
            }
        }
        new.profile_follows |= old.profile_follows;
        *self = Self { profiles: self.profiles.take(), first_report: self.first_report, ..later };
    }
}
