//! Waits for the next pass. Polling finds every change; notifications only shorten the wait.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use notify::event::{EventKind, ModifyKind};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::{Condvar, Mutex};

use super::names::role_of;
use super::roots::FollowedPaths;

/// The time between polls, and the shorter one for a crowd, which gets no notifications.
const POLL: Duration = Duration::from_secs(1);
const CROWD_POLL: Duration = Duration::from_millis(500);
/// Above this many files and folders, even a crowd is polled at the longer period.
const GREAT_CROWD: usize = 4096;
/// After a pass, the reader rests this many times as long as the pass took, up to a limit, so that
/// a busy writer is read in batches.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_millis(15);

#[derive(Default)]
struct News {
    /// From the real path of a watched folder or file to the names that a pass knows it by.
    names: HashMap<PathBuf, HashSet<PathBuf>>,
    changed: HashSet<PathBuf>,
}

pub struct Watch {
    /// Whether a watcher is still to be made. One that cannot be is no error.
    wanted: bool,
    watcher: Option<RecommendedWatcher>,
    /// What is watched, with the identity that a folder had then.
    watched: HashMap<PathBuf, Option<(u64, u64)>>,
    news: Arc<(Mutex<News>, Condvar)>,
    last_poll: Instant,
    pass_began: Instant,
}

impl Watch {
    pub fn new(wanted: bool) -> Self {
        let now = Instant::now();
        Self {
            wanted,
            watcher: None,
            watched: HashMap::default(),
            news: Arc::default(),
            last_poll: now,
            pass_began: now,
        }
    }

    /// Gives the paths that have changed, or `None` when it is time to look at all of them.
    pub fn wait(&mut self, roots: &FollowedPaths) -> Option<HashSet<PathBuf>> {
        let rested = Instant::now() + (self.pass_began.elapsed() * REST_FACTOR).min(LONGEST_REST);
        let period = if roots.is_crowded() && roots.places() <= GREAT_CROWD { CROWD_POLL } else { POLL };
        if roots.is_crowded() {
            (self.wanted, self.watcher) = (false, None);
        }
        self.renew(roots);
        let (news, arrived) = &*self.news;
        arrived.wait_while_until(&mut news.lock(), |news| news.changed.is_empty(), self.last_poll + period);
        std::thread::sleep(rested.saturating_duration_since(Instant::now()));
        let changed = std::mem::take(&mut news.lock().changed);
        self.pass_began = Instant::now();
        if self.pass_began < self.last_poll + period {
            return Some(changed);
        }
        self.last_poll = self.pass_began;
        None
    }

    fn renew(&mut self, roots: &FollowedPaths) {
        if std::mem::take(&mut self.wanted) {
            let news = Arc::clone(&self.news);
            // By default the reader's own `open` would wake it again.
            let config = Config::default().with_event_kinds(EventKindMask::CORE);
            let hear =
                move |event: notify::Result<notify::Event>| event.iter().for_each(|event| hear(&news, event));
            self.watcher = RecommendedWatcher::new(hear, config).ok();
        }
        let Some(watcher) = &mut self.watcher else { return };
        let wanted = roots.watched();
        if self.watched.len() > 2 * wanted.len() + 16 {
            self.watched.clear();
            self.news.0.lock().names.clear();
        }
        for (path, identity) in wanted {
            if self.watched.get(path) == Some(&identity) {
                continue;
            }
            // A file is watched through its folder, so that its replacement is seen.
            let Some(real) = real_path(path) else { continue };
            let folder = if identity.is_some() { Some(real.as_path()) } else { real.parent() };
            if folder.is_some_and(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok()) {
                let mut news = self.news.0.lock();
                news.names.entry(real).or_default().insert(path.to_owned());
                // It may have changed before the watch began.
                news.changed.insert(path.to_owned());
            }
            self.watched.insert(path.to_owned(), identity);
        }
    }
}

/// The path without links, also for what does not exist yet.
fn real_path(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().or_else(|| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    })
}

fn hear(news: &(Mutex<News>, Condvar), event: &notify::Event) {
    let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
    let mut guard = news.0.lock();
    let News { names, changed } = &mut *guard;
    for path in &event.paths {
        // A job's log beside its sink is written all the time, and is no news.
        let matters =
            !is_write || path.file_name().is_some_and(|name| role_of(&name.to_string_lossy()).is_some());
        let places = [Some(path.as_path()), path.parent().filter(|_| matters)];
        changed.extend(places.into_iter().flatten().filter_map(|place| names.get(place)).flatten().cloned());
    }
    if !changed.is_empty() {
        news.1.notify_one();
    }
}
