//! What processes have said of their pauses between steps.

use std::sync::Arc;

use crate::model::{Stall, Timestamp};

/// What a process has said of its pauses.
#[derive(Debug, Default)]
pub struct Pauses {
    /// Its latest report with no reason, and that one's time.
    pub waiting: Option<(Timestamp, Arc<Stall>)>,
    pub is_over: bool,
    pub has_reason: bool,
    /// When it last had a reason.
    pub reason_ended: Option<Timestamp>,
}

impl Pauses {
    pub fn add(&mut self, time: Timestamp, stall: &Arc<Stall>) {
        if std::mem::replace(&mut self.has_reason, stall.reason.is_some()) {
            self.reason_ended = Some(time);
        }
        match &mut self.waiting {
            Some((_, last)) if stall.is_over && last.step == stall.step => {
                Arc::make_mut(last).seconds = stall.seconds;
            }
            _ if stall.is_over || stall.reason.is_some() => {}
            _ => self.waiting = Some((time, Arc::clone(stall))),
        }
        self.is_over = stall.is_over || stall.reason.is_some();
    }
}

/// It is kept with the process that is most likely to blame.
#[derive(Clone, Debug)]
pub struct JobStall {
    pub time: Timestamp,
    /// Each waiting process's rank and report, the one to blame first.
    pub waiting: Vec<(u32, Arc<Stall>)>,
    pub is_over: bool,
}
