//! Files as a source: loads what is there, then tails it.

mod error;
mod folder;
mod gaps;
mod names;
mod outlet;
mod peek;
mod position;
mod pump;
mod reader;
mod repeats;
mod roots;
mod stream;
mod tail;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

pub use self::error::FollowError;
use self::names::display;
use self::outlet::Outlet;
pub use self::peek::first_event;
use self::reader::{Age, Reader};
use self::roots::FollowedPaths;
use self::tail::Stamp;
use self::watch::Watch;
use super::{Feed, Source};
use crate::format::decode::Detail;
use crate::format::tools::ImportOptions;
use crate::model::{Identity, SessionSummary, SourceState, Timestamp};

const STARTING: SourceState = SourceState::Loading { done: 0, total: None };

/// JSONL files, sinks, folders of them, exports, bundles and standard input.
pub struct Follow {
    paths: Vec<PathBuf>,
    options: ImportOptions,
    manner: Manner,
    /// Dropped when the reading is over.
    reading: Option<mpsc::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Once,
    Tail,
    /// As on a network file system, where no notification ever comes.
    #[cfg(test)]
    Poll,
}

impl Follow {
    /// Follows the paths for as long as the feed is open, and waits for those that do not exist.
    pub fn new(paths: Vec<PathBuf>, options: ImportOptions) -> Self {
        Self { paths, options, manner: Manner::Tail, reading: None }
    }

    /// Reads the paths' figures as [`read`] does, and then is `Ended` or `Failed`. The receiver hangs up at
    /// about that moment, so that the caller need not wake for every batch.
    pub fn once(paths: Vec<PathBuf>, options: ImportOptions) -> (Self, mpsc::Receiver<()>) {
        let (reading, end) = mpsc::channel();
        (Self { paths, options, manner: Manner::Once, reading: Some(reading) }, end)
    }
}

impl Source for Follow {
    fn start(&mut self, feed: Feed) {
        let (paths, manner, reading) = (self.paths.clone(), self.manner, self.reading.take());
        let options = self.options.clone();
        spawn(name_of(&paths), feed, move |feed| {
            if manner != Manner::Once {
                return follow(&paths, &options, feed, manner == Manner::Tail);
            }
            read(&paths, &options, feed, Detail::Figures)?;
            feed.status(&name_of(&paths), SourceState::Ended);
            drop(reading);
            Ok(())
        });
    }
}

/// Reads everything that the paths hold now, on this thread. A path that is missing, or that
/// holds no record, is an error.
pub fn read(
    paths: &[PathBuf],
    options: &ImportOptions,
    feed: &Feed,
    detail: Detail,
) -> Result<(), FollowError> {
    let (streams, files): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| stream::is_stream(path));
    let mut reader = Reader::new(Outlet::new(feed.clone(), name_of(paths)), Age::Final, detail, options);
    let mut roots = FollowedPaths::new(&files);
    roots.all_exist()?;
    roots.pass(&mut reader, None);
    roots.check_all_usable(&mut reader.outlet)?;
    streams.iter().try_for_each(|path| stream::read(path, &mut reader))?;
    reader.outlet.flush();
    Ok(())
}

/// Runs `work` on a thread of its own, under a status that ends as `Failed` if it does.
fn spawn(name: String, feed: Feed, work: impl FnOnce(&Feed) -> Result<(), FollowError> + Send + 'static) {
    feed.status(&name, STARTING);
    std::thread::spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&feed)));
        if let Err(why) = outcome.unwrap_or(Err(FollowError::Panicked)) {
            feed.status(&name, SourceState::Failed(why.to_string()));
        }
    });
}

fn follow(
    paths: &[PathBuf],
    options: &ImportOptions,
    feed: &Feed,
    notified: bool,
) -> Result<(), FollowError> {
    let (mut streams, files): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| stream::is_stream(path));
    let follow_stream = |path: &Path, name: String, options: &ImportOptions, feed: &Feed| {
        let mut reader = Reader::new(Outlet::new(feed.clone(), name), Age::History, Detail::Whole, options);
        stream::read(path, &mut reader).map(|()| reader.outlet.set_state(SourceState::Ended))
    };
    // A stream blocks, so each has a thread. With no files to watch, one of them has this one.
    let own_stream = streams.pop_if(|_| files.is_empty());
    for path in streams {
        let (name, options) = (display(&path), options.clone());
        spawn(name.clone(), feed.clone(), move |feed| follow_stream(&path, name, &options, feed));
    }
    if let Some(path) = own_stream {
        return follow_stream(&path, name_of(paths), options, feed);
    }
    let mut reader =
        Reader::new(Outlet::new(feed.clone(), name_of(paths)), Age::History, Detail::Whole, options);
    let (mut roots, mut watch) = (FollowedPaths::new(&files), Watch::new(notified));
    let mut changed = None;
    while !feed.is_closed() {
        step(&mut roots, &mut reader, changed.as_ref());
        changed = watch.wait(&roots);
    }
    Ok(())
}

/// One pass of a follower. What any later one reads is live.
fn step(roots: &mut FollowedPaths, reader: &mut Reader, changed: Option<&foldhash::HashSet<PathBuf>>) {
    roots.pass(reader, changed);
    let state = roots.state(&mut reader.outlet);
    reader.outlet.set_state(state);
    reader.age = Age::Live;
}

/// Whether writing `output` would replace a file that reading `paths` looks into.
pub fn is_input(paths: &[PathBuf], output: &Path) -> bool {
    let identity = |metadata: std::fs::Metadata| Stamp::from(&metadata).identity;
    let (Ok(real), Ok(own)) = (output.canonicalize(), output.metadata().map(identity)) else { return false };
    let searched_for =
        output.file_name().is_some_and(|name| names::role_of(&name.to_string_lossy()).is_some());
    paths.iter().map(|path| roots::stands_for(path)).any(|path| {
        let metadata = if path == Path::new("-") {
            stream::standard_input().and_then(|file| file.metadata())
        } else {
            path.metadata()
        };
        metadata.is_ok_and(|metadata| identity(metadata) == own)
            || searched_for && path.canonicalize().is_ok_and(|folder| real.starts_with(folder))
    }) || search_finds(paths, own)
}

/// A search follows links, so only making it tells which files it reaches.
fn search_finds(paths: &[PathBuf], identity: (u64, u64)) -> bool {
    let folders: Vec<_> =
        paths.iter().map(|path| roots::stands_for(path)).filter(|path| path.is_dir()).collect();
    let nobody = SessionSummary::begin("unknown", -1, Identity::default(), Timestamp::now());
    let mut reader = Reader::new(
        Outlet::new(Feed::new(nobody, drop), String::new()),
        Age::Final,
        Detail::Figures,
        &ImportOptions::default(),
    );
    let mut roots = FollowedPaths::new(&folders);
    roots.survey(&mut reader, None);
    roots
        .files()
        .iter()
        .any(|path| path.metadata().is_ok_and(|found| Stamp::from(&found).identity == identity))
}

/// What the status and reports call the paths.
pub fn name_of(paths: &[PathBuf]) -> String {
    match paths {
        [] => String::new(),
        [only] => display(only),
        [first, others @ ..] => format!("{} and {} more", display(first), others.len()),
    }
}

#[cfg(test)]
mod tests;
