//! The driver's view of the machine's cards, and which of them a job's device is.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::format::probe::DeviceFacts;
use crate::model::{Bytes, Event, Process, Timestamp};

/// A card that the job uses is first given this long to be claimed by a probe.
pub const PROBE_DELAY: Duration = Duration::from_secs(2);
/// How many of a card's figures are kept.
const RECENT: usize = 16;

#[derive(Default)]
pub struct Cards {
    /// Each card's latest sample, by the driver's index.
    latest: BTreeMap<i32, Event>,
    used: BTreeMap<i32, VecDeque<(Timestamp, Option<Bytes>)>>,
    /// The cards on which the job holds memory, and since when.
    held_since: BTreeMap<i32, Duration>,
    /// The cards on which each of the job's processes holds memory.
    by_pid: BTreeMap<u32, Vec<i32>>,
}

impl Cards {
    pub fn note_sample(&mut self, event: &Event) {
        if event.kind.is_measurement() {
            self.latest.insert(event.origin.device.id, event.clone());
            let used = self.used.entry(event.origin.device.id).or_default();
            used.truncate(RECENT - 1);
            used.push_front((event.time, event.reading.used));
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

    /// The card's last figure before a recent moment.
    pub fn used_at(&self, card: i32, time: Timestamp) -> Option<Bytes> {
        self.used.get(&card)?.iter().find(|(read_at, _)| *read_at <= time)?.1
    }

    pub fn held_by(&self, pid: u32) -> &[i32] {
        self.by_pid.get(&pid).map_or(&[], Vec::as_slice)
    }

    pub fn is_held_by(&self, card: i32, pid: u32) -> bool {
        self.held_by(pid).contains(&card)
    }

    pub fn is_held_by_the_job(&self, card: i32, now: Duration) -> bool {
        self.held_since.get(&card).is_some_and(|since| now >= *since + PROBE_DELAY)
    }

    /// The card behind one of a process's `devices` in a framework: by UUID, or else from the cards
    /// on which the driver lists the process. An index alone proves nothing.
    pub fn find(&self, facts: &DeviceFacts, pid: u32, devices: usize) -> Option<i32> {
        facts.uuid.as_deref().and_then(|uuid| self.with_uuid(uuid)).or_else(|| {
            let mut held = self.held_by(pid).to_vec();
            let listed = |card: &i32| facts.visible.iter().position(|entry| self.named(entry) == Some(*card));
            held.sort_by_key(|card| (listed(card), *card));
            // CUDA numbers the fastest card first, and equal ones as the driver does.
            let model = |card: &i32| self.latest(*card).map(|event| &event.origin.device.name);
            let is_in_order = held.array_windows().all(|[a, b]| model(a) == model(b));
            match held[..] {
                [card] if devices == 1 => Some(card),
                _ if !is_in_order => None,
                _ if held.len() == devices => held.get(usize::from(facts.index)).copied(),
                _ => facts.ordinal.map(|_| self.guess(facts)).filter(|card| held.contains(card)),
            }
        })
    }

    /// The card that `CUDA_VISIBLE_DEVICES` or the like makes of a process's device.
    pub fn guess(&self, facts: &DeviceFacts) -> i32 {
        let is_gpu = matches!(facts.backend.as_str(), "cuda" | "rocm" | "gpu");
        let ordinal = facts.ordinal.filter(|_| is_gpu).unwrap_or(facts.index);
        let entry = facts.visible.get(usize::from(ordinal)).filter(|_| is_gpu);
        entry.and_then(|entry| self.named(entry)).unwrap_or(ordinal.into())
    }

    /// An entry of that variable: an index or a UUID.
    fn named(&self, entry: &str) -> Option<i32> {
        entry.trim().parse::<u16>().ok().map(i32::from).or_else(|| self.with_uuid(entry.trim()))
    }

    fn with_uuid(&self, uuid: &str) -> Option<i32> {
        let bare = |uuid: &str| uuid.to_lowercase().replace("gpu-", "").replace("mig-", "");
        // ROCm's UUID holds the text of the card's id, and PyTorch prints those bytes in hex.
        let as_text = uuid::Uuid::parse_str(uuid).ok().and_then(|id| String::from_utf8(id.into()).ok());
        let wanted = [Some(bare(uuid)), as_text.as_deref().map(bare)];
        let same = |card: &&Event| {
            card.origin.device.uuid.as_deref().is_some_and(|it| wanted.contains(&Some(bare(it))))
        };
        self.latest.values().find(same).map(|card| card.origin.device.id)
    }
}
