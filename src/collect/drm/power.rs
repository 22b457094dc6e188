//! Lets an idle card go to sleep, and stay asleep.
//!
//! The kernel suspends a card once nothing has used it for a few seconds. Reading a sensor counts as
//! a use, and under `xe` so does any query or `fdinfo`. Asking on every tick would keep it awake.

use std::time::{Duration, Instant};

use super::DrmCard;
use crate::collect::kernel;

/// Time for the card to suspend, once its delay is over.
const SUSPEND_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    /// It may be asked.
    Awake,
    /// It was idle when last asked, and is left alone for long enough to suspend.
    Idle,
    Asleep,
}

#[derive(Debug, Default)]
pub struct Power {
    left_alone_until: Option<Instant>,
}

impl Power {
    /// These files are the kernel's own, and reading them wakes nothing.
    pub fn state(&self, card: &DrmCard, tick: Instant) -> PowerState {
        match kernel::value::<String>(card.file("power/runtime_status")).as_deref() {
            Some("suspended" | "suspending") => PowerState::Asleep,
            _ if self.left_alone_until.is_some_and(|until| tick < until) => PowerState::Idle,
            _ => PowerState::Awake,
        }
    }

    /// Takes in whether the card was found idle. One that may not suspend is never left alone.
    pub fn note(&mut self, card: &DrmCard, tick: Instant, is_idle: bool) {
        let delay = || {
            kernel::value::<String>(card.file("power/control")).filter(|control| control == "auto")?;
            kernel::value::<u32>(card.file("power/autosuspend_delay_ms"))
        };
        let delay = is_idle.then(delay).flatten();
        self.left_alone_until = delay.map(|ms| tick + Duration::from_millis(ms.into()) + SUSPEND_TIME);
    }
}
