//! Recording the end of a process that is watched with `--pid`.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::bundles::Bundles;
use super::disk::DiskThread;
use super::failures::Failures;
use super::kernel::KernelMonitor;
use super::target::Target;
use crate::collect::process::process_state;
use crate::config::{self, Settings};
use crate::model::{Event, Memory, Now, Origin, SessionSummary};
use crate::output::bundle::BundleFolder;
use crate::source::{Feed, Source, Update};

/// Passes on what a sampler says, and adds the OOM if the kernel kills its process.
pub struct AttachedSource {
    sampler: Box<dyn Source>,
    pid: u32,
    settings: Settings,
    inner: Option<Feed>,
}

struct AttachedProcess {
    pid: u32,
    failures: Failures,
    history: VecDeque<Event>,
    capacity: usize,
    /// That of the process's host memory.
    origin: Option<Arc<Origin>>,
}

impl AttachedSource {
    /// `source` as it is, unless it samples a `--pid` on this machine.
    pub fn around(source: Box<dyn Source>, settings: &Settings) -> Box<dyn Source> {
        let Some(pid) = settings.pid.filter(|_| source.is_local()) else { return source };
        Box::new(Self { sampler: source, pid, settings: settings.clone(), inner: None })
    }
}

impl Source for AttachedSource {
    fn start(&mut self, feed: Feed) {
        let (pid, settings) = (self.pid, &self.settings);
        let folder = BundleFolder::new(settings, config::state_folder().unwrap_or_default().join("oom"));
        let (kernel, bundles) = (KernelMonitor::begin(pid), Bundles::new(folder, PathBuf::new()));
        let process = Mutex::new(Some(AttachedProcess {
            pid,
            failures: Failures::new(
                Target::Attached { pid },
                kernel,
                bundles,
                DiskThread::start(),
                settings.interval,
            ),
            history: VecDeque::new(),
            capacity: settings.oom_events,
            origin: None,
        }));
        let inner = Feed::new(feed.session().clone(), move |mut updates| {
            // In the same batch, so that it is recorded before the sampler's end stops anything.
            let ended = process.lock().take_if(|process| !process.follow(&updates));
            updates.extend(ended.and_then(|process| process.conclude(feed.session())).into_iter().flatten());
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

impl AttachedProcess {
    /// Keeps the events, and says whether the process still runs.
    fn follow(&mut self, updates: &[Update]) -> bool {
        for update in updates {
            let Update::Events { events, .. } = update else { continue };
            let tree = events.iter().find(|event| event.origin.device.memory == Memory::Tree);
            self.origin = tree.map(|event| Arc::clone(&event.origin)).or(self.origin.take());
            self.history.extend(events.iter().cloned());
        }
        self.history.drain(..(self.history.len() + 1).saturating_sub(self.capacity));
        self.failures.check(Now::read()).is_some()
    }

    fn conclude(mut self, session: &SessionSummary) -> Option<[Update; 2]> {
        let report = self.failures.conclude(process_state(self.pid).as_ref(), None, Now::read()).pop()?;
        let (event, warning) =
            self.failures.record(report, (self.origin?, None), session.clone(), self.history.into());
        Some([Update::Events { events: vec![event], live: true }, warning])
    }
}
