//! Samples this machine: its accelerators, the host's limits and the processes, in one batch a tick.

mod cards;
mod channel;
mod fleet;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::channel::{Channel, Stamp};
use self::fleet::Fleet;
use super::{Feed, Source, Update};
use crate::collect::host::{self, Host, Limit};
use crate::collect::process::{self, Focus, Table};
use crate::collect::{Measured, Roots, VENDORS, Vendor};
use crate::config::Settings;
use crate::model::{
    Device, Event, Extras, Pool, ProcessIdentity, Reading, SourceState, SourceStatus, Timestamp,
};

const NAME: &str = "devices";
/// How long a driver may take to answer before it is reported as hanging.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often answers are looked for until every device has given its first.
const EAGER: Duration = Duration::from_millis(20);

pub struct Sampler {
    roots: Roots,
    interval: Duration,
    target: Option<ProcessIdentity>,
    /// Outlives a stop, so that starting again puts no second call behind one that hangs.
    fleet: Arc<Mutex<Fleet>>,
}

impl Sampler {
    /// Checks the settings, and touches no driver.
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let wanted = |vendor: &&Vendor| match settings.backend {
            crate::collect::AUTO => vendor.automatic,
            chosen => vendor.name == chosen,
        };
        let (roots, vendors) = (Roots::from_env(), VENDORS.iter().filter(wanted).collect());
        let identify = |pid| {
            let hint = "find the job's pid with `ps` or `pgrep`";
            process::identify(&roots, pid).ok_or(format!("there is no process {pid} on this machine; {hint}"))
        };
        let target = settings.pid.map(identify).transpose()?;
        let fleet = Arc::new(Mutex::new(Fleet::new(settings, &roots, vendors)));
        Ok(Self { roots, interval: settings.interval, target, fleet })
    }
}

impl Source for Sampler {
    fn start(&mut self, feed: Feed) {
        feed.status(NAME, SourceState::Connecting);
        let (fleet, roots, target) = (Arc::clone(&self.fleet), self.roots.clone(), self.target);
        let stamp = Stamp { session: feed.session().clone(), interval: self.interval };
        let failed = feed.clone();
        let sample = move || {
            let host = Host::new(&roots, target.map(|target| target.pid));
            let table = Table::new(&roots, target.map_or(Focus::Holders, Focus::Tree));
            let [own, limit, shm] = [(); 3].map(|()| Channel::default());
            Run { feed, stamp, roots, target, host, table, own, limit, shm }.sample(&mut fleet.lock());
        };
        if let Err(error) = std::thread::Builder::new().name("sampler".to_owned()).spawn(sample) {
            failed.status(
                NAME,
                SourceState::Failed(format!("cannot start a thread to sample devices: {error}")),
            );
        }
    }

    fn is_local(&self) -> bool {
        true
    }
}

/// From one start to its stop.
struct Run {
    feed: Feed,
    stamp: Stamp,
    roots: Roots,
    target: Option<ProcessIdentity>,
    host: Host,
    table: Table,
    /// The process tree, or the CPU fallback.
    own: Channel,
    limit: Channel,
    shm: Channel,
}

/// What one pass has to send.
#[derive(Default)]
struct Batch {
    events: Vec<Event>,
    updates: Vec<Update>,
}

impl Batch {
    fn warn(&mut self, topic: &str, text: Option<String>) {
        self.updates.push(Update::Warning { topic: topic.to_owned(), text });
    }

    fn set_state(&mut self, state: SourceState) {
        self.updates.push(Update::Status(SourceStatus { name: NAME.to_owned(), host: None, state }));
    }

    /// Says whether the feed is still open.
    fn send(&mut self, feed: &Feed) -> bool {
        let Self { events, updates } = std::mem::take(self);
        let events = (!events.is_empty()).then_some(Update::Events { events, live: true });
        events.is_none() && updates.is_empty() || feed.send(events.into_iter().chain(updates))
    }
}

impl Run {
    fn sample(mut self, fleet: &mut Fleet) {
        let (began, interval) = (Instant::now(), self.stamp.interval);
        let mut batch = Batch::default();
        fleet.begin(began + PATIENCE, &self.feed, &mut batch);
        // It stays on if a driver turns up later: the series has begun.
        let is_fallback = fleet.is_empty() && self.target.is_none();
        let (mut next_tick, mut is_first, mut state) = (Instant::now(), true, SourceState::Connecting);
        loop {
            let tick = Instant::now();
            let is_due = tick >= next_tick;
            let mut deadline = tick + (interval / 5).clamp(Duration::from_millis(5), PATIENCE);
            let was_undecided = fleet.shows_ram().is_none();
            fleet.poll(tick, is_due, deadline, &self.stamp, &mut batch);
            let wants_host = is_due || was_undecided && fleet.shows_ram().is_some();
            let limit = wants_host.then(|| self.measure_host(tick, fleet, is_fallback, &mut batch)).flatten();
            if self.target.is_none() {
                self.table.focus = if fleet.is_empty() { Focus::Largest } else { Focus::Holders };
            }
            if std::mem::take(&mut is_first) {
                // The first figures do not wait for every process to be counted.
                batch.send(&self.feed);
                deadline = deadline.max(began + PATIENCE / 2);
            }
            batch.updates.extend(self.table.update(tick, &fleet.held(), deadline).map(Update::Processes));
            let has_ended = is_due && !self.measure_tree(tick, limit, &mut batch);
            let now = if has_ended { SourceState::Ended } else { fleet.state() };
            if now != state && now != SourceState::Connecting {
                state = now.clone();
                batch.set_state(now);
            }
            if is_due {
                // After a stall the missed ticks are dropped, not made up for.
                next_tick = Some(next_tick + interval)
                    .filter(|&next| next > tick + interval / 2)
                    .unwrap_or(tick + interval);
            }
            let rest = next_tick.saturating_duration_since(Instant::now());
            let rest = if state == SourceState::Connecting { rest.min(EAGER) } else { rest };
            if !batch.send(&self.feed) || has_ended || !self.feed.sleep(rest) {
                return;
            }
        }
    }

    fn measure_host(
        &mut self,
        tick: Instant,
        fleet: &Fleet,
        is_fallback: bool,
        batch: &mut Batch,
    ) -> Option<Limit> {
        let limit = self.host.limit(tick);
        let (channel, pool) =
            if is_fallback { (&mut self.own, Pool::Device) } else { (&mut self.limit, Pool::Host) };
        match limit {
            // A GPU whose memory is RAM has shown this already.
            Some(limit) if limit.source == host::RAM && !is_fallback && fleet.shows_ram() != Some(false) => {}
            Some(limit) => {
                let name = if limit.source == host::RAM { "RAM" } else { "cgroup" };
                let measured = of_host(pool, name, Some(limit), limit.reading());
                channel.deliver(&self.stamp, Timestamp::now(), &measured, &mut batch.events);
            }
            None => {
                let why = format!("cannot read {}", self.roots.proc.join("meminfo").display());
                let device = of_host(pool, "RAM", None, Reading::default()).device;
                channel.fail(&self.stamp, &device, &why, None, &mut batch.events);
            }
        }
        if let Some(reading) = host::shm(&self.roots) {
            let measured = of_host(Pool::Shm, "/dev/shm", None, reading);
            self.shm.deliver(&self.stamp, Timestamp::now(), &measured, &mut batch.events);
        }
        limit
    }

    /// Says whether there is anything left to measure.
    fn measure_tree(&mut self, tick: Instant, limit: Option<Limit>, batch: &mut Batch) -> bool {
        let Some(ProcessIdentity { pid, .. }) = self.target else { return true };
        if self.table.is_empty() {
            batch.warn("pid", Some(format!("process {pid} has ended, and so have its descendants")));
            return false;
        }
        let Some(tree) = self.table.total(tick) else { return true };
        let mut measured = of_host(Pool::Device, "process tree", limit, tree.reading(limit));
        measured.device.label = Some(format!("pid {pid}"));
        measured.extras = Extras { approximate: tree.approximate, ..Extras::default() };
        self.own.deliver(&self.stamp, Timestamp::now(), &measured, &mut batch.events);
        true
    }
}

fn of_host(pool: Pool, name: &str, limit: Option<Limit>, reading: Reading) -> Measured {
    let device = Device {
        id: -1,
        pool,
        backend: "cpu".to_owned(),
        name: Some(name.to_owned()),
        limit_source: limit.map(|limit| limit.source.to_owned()),
        ..Device::default()
    };
    Measured { device, reading, ..Measured::default() }
}
