//! The recorder's side of its session: events go in by the feed, and commands come out.

use std::sync::{Arc, OnceLock, mpsc};

use rustix::process::Signal;

use crate::config::Settings;
use crate::format::probe::Profiles;
use crate::job::control::RecorderError;
use crate::model::{Alert, CallSite, CleanupLevel, CleanupOutcome, JobState};
use crate::output::bundle::BundleError;
use crate::probe::{Link, Probes, Received};
use crate::source::sampler::{LastSample, Sampler};
use crate::source::{Control, ControlError, Feed, Snapshot, Source, Update};

/// What the recorder's loop is woken with.
pub enum LoopInput {
    Probe(Received),
    /// From the job's sampler or, with a link, from that process's own.
    Sampled(Option<Link>, Vec<Update>),
    /// Where the job's sampler keeps its last sample.
    LastSample(LastSample),
    Snapshot(Profiles, mpsc::Sender<Result<Snapshot, BundleError>>),
    /// Those of a snapshot that has been written.
    Sites(Vec<CallSite>),
    /// The recorder got this, and has passed it on.
    Signal(Signal),
    /// Why a process of an inspected job has no probe, or that this no longer holds.
    Entry(u32, Option<String>),
    Ended(JobState),
    /// The recorder has been told to stop, and the job may go on.
    Leave,
}

pub struct RecorderSource {
    pub feed: OnceLock<Feed>,
    pub probes: Arc<Probes>,
    pub inputs: mpsc::SyncSender<LoopInput>,
    /// Why there will be no probe, if that is known from the start.
    pub no_probe: Option<String>,
}

impl RecorderSource {
    /// Samples the tree of `settings.pid`, for as long as the feed that this gives stays open.
    pub fn start_sampler(&self, settings: &Settings, link: Option<Link>) -> Option<Feed> {
        let inputs = self.inputs.clone();
        let feed = Feed::new(self.feed.get()?.session().clone(), move |updates| {
            _ = inputs.send(LoopInput::Sampled(link, updates));
        });
        let mut sampler = Sampler::new(settings).ok()?;
        if link.is_none() {
            _ = self.inputs.send(LoopInput::LastSample(sampler.last_sample()));
        }
        sampler.start(feed.clone());
        Some(feed)
    }
}

impl Source for Arc<RecorderSource> {
    fn start(&mut self, feed: Feed) {
        self.feed.set(feed).ok();
    }

    fn control(&self) -> Option<Arc<dyn Control>> {
        Some(Arc::<RecorderSource>::clone(self))
    }
}

impl Control for RecorderSource {
    fn has_own_watchdog(&self) -> bool {
        false
    }

    fn unreachable(&self) -> Option<String> {
        let why = self.no_probe.as_deref().unwrap_or("none has connected");
        (!self.probes.is_connected()).then(|| format!("a cleanup needs the probe inside the job ({why})"))
    }

    fn clean_up(&self, level: CleanupLevel) -> CleanupOutcome {
        self.probes.clean_up(level)
    }

    fn snapshot(&self) -> Result<Snapshot, ControlError> {
        let (reply, taken) = mpsc::channel();
        self.inputs.send(LoopInput::Snapshot(self.probes.snapshot(), reply)).ok();
        taken.recv().map_err(|_| ControlError::failed(RecorderError::JobEnded))?.map_err(ControlError::failed)
    }

    fn alert(&self, alert: &Alert) {
        self.probes.alert(alert);
    }
}
