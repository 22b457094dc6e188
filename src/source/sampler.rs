//! Samples this machine: its accelerators, the host's limits and the processes, in one batch a tick.

mod accelerators;
mod batch;
mod cards;
mod channel;
mod host;
mod slurm;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::accelerators::Accelerators;
use self::batch::{NAME, PendingUpdates};
use self::cards::DRIVER_TIMEOUT;
use self::channel::SampleContext;
use self::host::HostSampler;
pub use self::host::LastSample;
use super::{Feed, Source, Update};
use crate::collect::process::{self, Focus, ProcessTable};
use crate::collect::{Roots, VENDORS, Vendor};
use crate::config::Settings;
use crate::model::{Memory, ProcessIdentity, SourceState};

/// How often answers are looked for until every device has given its first.
const FIRST_ANSWER_POLL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("there is no process {0} on this machine; find the job's pid with `ps` or `pgrep`")]
pub struct NoSuchProcess(u32);

pub struct Sampler {
    roots: Roots,
    interval: Duration,
    target: Option<ProcessIdentity>,
    /// Outlives a stop, so that starting again puts no second call behind one that hangs.
    accelerators: Arc<Mutex<Accelerators>>,
    last: LastSample,
}

impl Sampler {
    /// Checks the settings, and touches no driver.
    pub fn new(settings: &Settings) -> Result<Self, NoSuchProcess> {
        let wanted = |vendor: &&Vendor| match settings.backend {
            crate::collect::AUTO => vendor.automatic,
            chosen => vendor.name == chosen,
        };
        let (roots, vendors) = (Roots::from_env(), VENDORS.iter().filter(wanted).collect());
        let identify = |pid| process::identify(&roots, pid).ok_or(NoSuchProcess(pid));
        let target = settings.pid.map(identify).transpose()?;
        let accelerators = Arc::new(Mutex::new(Accelerators::new(settings, &roots, vendors)));
        Ok(Self { roots, interval: settings.interval, target, accelerators, last: LastSample::default() })
    }

    /// For the parent of the process that is sampled, to add its final peak.
    pub fn last_sample(&self) -> LastSample {
        self.last.clone()
    }
}

impl Source for Sampler {
    fn start(&mut self, feed: Feed) {
        feed.status(NAME, SourceState::Connecting);
        let (accelerators, roots, target) = (Arc::clone(&self.accelerators), self.roots.clone(), self.target);
        let context = SampleContext { session: feed.session().clone(), interval: self.interval };
        let (failed, last) = (feed.clone(), self.last.clone());
        let sample = move || {
            let host = HostSampler::new(&roots, target.map(|target| target.pid), last);
            let table = ProcessTable::new(&roots, target.map_or(Focus::Holders, Focus::Tree));
            SamplingLoop { feed, context, target, host, table }.sample(&mut accelerators.lock());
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
struct SamplingLoop {
    feed: Feed,
    context: SampleContext,
    target: Option<ProcessIdentity>,
    host: HostSampler,
    table: ProcessTable,
}

impl SamplingLoop {
    fn sample(mut self, accelerators: &mut Accelerators) {
        let (began, interval) = (Instant::now(), self.context.interval);
        let mut batch = PendingUpdates::default();
        accelerators.begin(began + DRIVER_TIMEOUT, &self.feed, &mut batch);
        // It stays on if a driver turns up later: the series has begun.
        let is_fallback = accelerators.is_empty() && self.target.is_none();
        let (mut next_tick, mut is_first, mut state) = (Instant::now(), true, SourceState::Connecting);
        loop {
            let tick = Instant::now();
            let is_due = tick >= next_tick;
            let mut deadline = tick + (interval / 5).clamp(Duration::from_millis(5), DRIVER_TIMEOUT);
            let was_undecided = accelerators.shows_ram().is_none();
            accelerators.poll(tick, is_due, deadline, &self.context, &mut batch);
            let mut wants_host = is_due || was_undecided && accelerators.shows_ram().is_some();
            // A GPU whose memory is RAM has shown that already.
            let shown_as = if is_fallback {
                (Memory::Cpu, false)
            } else {
                (Memory::Host, accelerators.shows_ram() != Some(false))
            };
            if self.target.is_none() {
                self.table.focus = if accelerators.is_empty() { Focus::Largest } else { Focus::Holders };
            }
            if std::mem::take(&mut is_first) {
                // The first figures do not wait for every process to be counted.
                self.host.limits((tick, &self.context), shown_as, None, &mut batch.events);
                wants_host = false;
                batch.send(&self.feed);
                deadline = deadline.max(began + DRIVER_TIMEOUT / 2);
            }
            batch
                .updates
                .extend(self.table.update(tick, &accelerators.held(), deadline).map(Update::Processes));
            let pid = self.target.map(|target| target.pid).filter(|_| is_due);
            let tree = pid.and_then(|_| self.table.total(tick));
            if wants_host {
                self.host.limits((tick, &self.context), shown_as, tree.as_ref(), &mut batch.events);
            }
            if let Some((pid, tree)) = pid.zip(tree) {
                self.host.tree(&self.context, pid, tree, &mut batch.events);
            }
            let has_ended = pid.is_some() && self.table.is_empty();
            if let Some(pid) = pid.filter(|_| has_ended) {
                batch.warn("pid", Some(format!("process {pid} has ended, and so have its descendants")));
            }
            let now = if has_ended { SourceState::Ended } else { accelerators.state() };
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
            let rest = if state == SourceState::Connecting { rest.min(FIRST_ANSWER_POLL) } else { rest };
            if !batch.send(&self.feed) || has_ended || !self.feed.sleep(rest) {
                return;
            }
        }
    }
}
