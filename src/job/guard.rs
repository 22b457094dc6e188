//! An OOM bundle for a process that is watched with `--pid`, and so has no recorder.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;

use super::archive::Archive;
use super::judge::{Hearing, Ruling, after_kill};
use super::kernel::Kernel;
use crate::collect::process::fate;
use crate::config::{self, Settings};
use crate::model::{Event, JobState, Now, Origin, Pool, SessionSummary};
use crate::output::bundle::Shelf;
use crate::source::{Feed, Source, Update};

/// A process that still runs this long after a kill was not its victim.
const DYING: Duration = Duration::from_secs(1);

/// Passes on what a sampler says, and adds the OOM if the kernel kills its process.
pub struct Guard {
    sampler: Box<dyn Source>,
    pid: u32,
    shelf: Shelf,
    capacity: usize,
    inner: Option<Feed>,
}

struct Vigil {
    pid: u32,
    kernel: Kernel,
    /// When it was last seen running, by the steady clock.
    seen: Duration,
    archive: Archive,
    history: VecDeque<Event>,
    capacity: usize,
    /// That of the process's host memory.
    origin: Option<Arc<Origin>>,
}

impl Guard {
    /// `source` as it is, unless it samples a `--pid` on this machine.
    pub fn around(source: Box<dyn Source>, settings: &Settings) -> Box<dyn Source> {
        let Some(pid) = settings.pid.filter(|_| source.is_local()) else { return source };
        let shelf = Shelf::new(settings, config::state_folder().unwrap_or_default().join("oom"));
        Box::new(Self { sampler: source, pid, shelf, capacity: settings.oom_events, inner: None })
    }
}

impl Source for Guard {
    fn start(&mut self, feed: Feed) {
        let vigil = Mutex::new(Some(Vigil {
            pid: self.pid,
            kernel: Kernel::begin(self.pid),
            seen: Duration::ZERO,
            archive: Archive::new(self.shelf.clone(), std::path::PathBuf::new()),
            history: VecDeque::new(),
            capacity: self.capacity,
            origin: None,
        }));
        let inner = Feed::new(feed.session().clone(), move |mut updates| {
            // In the same batch, so that it is recorded before the sampler's end stops anything.
            let ended = vigil.lock().take_if(|vigil| !vigil.follow(&updates));
            updates.extend(ended.and_then(|vigil| vigil.conclude(feed.session())).into_iter().flatten());
            feed.send(updates);
        });
        self.sampler.start(self.inner.insert(inner).clone());
    }

    fn is_local(&self) -> bool {
        true
    }

    fn stop(&mut self) {
        self.inner.take().iter().for_each(Feed::close);
        self.sampler.stop();
    }
}

impl Vigil {
    /// Keeps the events, and says whether the process still runs.
    fn follow(&mut self, updates: &[Update]) -> bool {
        for update in updates {
            let Update::Events { events, .. } = update else { continue };
            let of_the_tree =
                |event: &&Event| event.origin.device.pool == Pool::Device && event.origin.device.is_host();
            self.origin =
                events.iter().find(of_the_tree).map(|event| Arc::clone(&event.origin)).or(self.origin.take());
            self.history.extend(events.iter().cloned());
        }
        self.history.drain(..(self.history.len() + 1).saturating_sub(self.capacity));
        let now = Now::read().steady;
        self.kernel.look(now);
        let runs = fate(self.pid) == Some(JobState::Running);
        if runs {
            self.seen = now;
        }
        runs
    }

    fn conclude(mut self, session: &SessionSummary) -> Option<[Update; 2]> {
        let (now, killed) = (Now::read(), JobState::Signalled(Signal::KILL.as_raw()));
        // Only its parent is sure to learn how it ended.
        let state = fate(self.pid);
        if state.as_ref().is_some_and(|state| *state != killed) {
            return None;
        }
        if state.is_none() {
            self.kernel.forget_before(self.seen.saturating_sub(DYING));
        }
        let signs = self.kernel.look(now.steady);
        let hearing =
            Hearing { now: now.steady, signs, host_was_full: false, job: &killed, output: &|| None };
        let ending = if state.is_some() { format!("was {killed}") } else { "vanished".to_owned() };
        let mut witnessed = after_kill(&hearing, true, ending);
        if state.is_none() {
            // It may as well have finished just as another process was killed.
            witnessed.cause?;
            witnessed.suspected = true;
        }
        let ruling = Ruling::plain(None, now.wall, witnessed);
        let (event, failure) = self.archive.record(&ruling, &self.origin?, session, || self.history.into());
        Some([
            Update::Events { events: vec![event], live: true },
            Update::Warning { topic: "bundle".to_owned(), text: failure },
        ])
    }
}
