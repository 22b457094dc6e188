//! The driver's view of the machine's cards, and which of them a job's device is.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::format::probe::DeviceFacts;
use crate::model::{Event, Process};

/// A card that the job uses is first given this long to be claimed by a probe.
pub const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Cards {
    /// Each card's latest sample, by the driver's index.
    latest: BTreeMap<i32, Event>,
    /// The cards on which the job holds memory, and since when.
    held_since: BTreeMap<i32, Duration>,
    /// The cards on which each of the job's processes holds memory.
    by_pid: BTreeMap<u32, Vec<i32>>,
}

impl Cards {
    pub fn note_sample(&mut self, event: &Event) {
        if event.kind.is_measurement() {
            self.latest.insert(event.origin.device.id, event.clone());
        }
    }

    /// The table also lists pids that are not visible from here, which may be anybody's.
    pub fn note_processes(&mut self, processes: &[Process], now: Duration) {
        let cards = |process: &Process| process.devices.iter().map(|device| device.device_id).collect();
        let own = processes.iter().filter(|process| process.name.is_some());
        self.by_pid = own.map(|process| (process.pid, cards(process))).collect();
        let since = |card: &i32| (*card, self.held_since.get(card).copied().unwrap_or(now));
        self.held_since = self.by_pid.values().flatten().map(since).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    pub fn latest(&self, card: i32) -> Option<&Event> {
        self.latest.get(&card)
    }

    pub fn is_held_by(&self, card: i32, pid: u32) -> bool {
        self.by_pid.get(&pid).is_some_and(|cards| cards.contains(&card))
    }

    pub fn is_held_by_the_job(&self, card: i32, now: Duration) -> bool {
        self.held_since.get(&card).is_some_and(|since| now >= *since + GRACE)
    }

    /// The card behind a process's device: by UUID, or else where the process has one device and
    /// the driver lists it on one card. An index proves nothing.
    pub fn find(&self, facts: &DeviceFacts, pid: u32, is_its_only_device: bool) -> Option<i32> {
        let bare = |uuid: &str| uuid.to_lowercase().replace("gpu-", "").replace("mig-", "");
        let by_uuid = facts.uuid.as_deref().map(bare).and_then(|uuid| {
            let same = |event: &&Event| event.origin.device.uuid.as_deref().map(bare).as_ref() == Some(&uuid);
            self.latest.values().find(same).map(|event| event.origin.device.id)
        });
        by_uuid.or_else(|| match self.by_pid.get(&pid)?[..] {
            [card] if is_its_only_device => Some(card),
            _ => None,
        })
    }
}
