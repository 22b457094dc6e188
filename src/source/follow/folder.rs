//! A folder and those below it: which of their files are read, and in what order.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use rustix::fs::{Mode, OFlags, open};

use super::gaps::Gaps;
use super::names::{FileRole, MAX_PLACES, has_extension, is_companion, reading_order, role_of, rotation};
use super::position::Position;
use super::reader::{Age, Reader};
use super::tail::{Stamp, Tail};
use crate::format::bundle::{self, Bundle};
use crate::format::input::{self, unpacked_name};
use crate::format::manifest::{self, Manifest};
use crate::model::{SessionId, SessionStatus, SessionSummary, Writer};
use crate::output::sink;
use crate::source::{Update, host_name};

/// How far down, and through how many files and folders in all, a search goes.
const MAX_DEPTH: usize = 16;
/// How many files that have gone are remembered, in case they turn up under another name.
const RETIRED: usize = 8;
/// What is unlikely to have changed, such as an old segment, is looked at on one pass in this many.
const SELDOM: u32 = 8;
/// A folder with more entries, such as a data set, is only listed when its stamp has changed.
const LARGE: usize = 256;

/// What a search has met, over all the folders of a source.
#[derive(Default)]
pub struct Search {
    /// The real paths of what was given, and of the links that were followed.
    pub covered: HashSet<PathBuf>,
    pub places: usize,
    /// Whether there are too many for every one to be watched.
    pub crowded: bool,
}

impl Search {
    /// Whether a link leads somewhere new. It is then covered.
    fn admits(&mut self, link: &Path) -> bool {
        link.canonicalize().is_ok_and(|target| {
            !target.ancestors().any(|above| self.covered.contains(above))
                && (target.is_file() || !self.covered.iter().any(|covered| covered.starts_with(&target)))
                && self.covered.insert(target)
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum FolderKind {
    Plain,
    Sink,
    Bundle,
}

pub struct Folder {
    pub path: PathBuf,
    pub kind: FolderKind,
    pub files: Vec<Tail>,
    pub stamp: Option<Stamp>,
    folders: Vec<Folder>,
    /// Whether it is looked into on this pass.
    due: bool,
    /// A change within one tick of the clock leaves the stamp as it was, so it is listed twice.
    listings_owed: u8,
    entries: usize,
    manifest: Option<Stamp>,
    grew: bool,
    passes: u32,
    depth: usize,
    /// Which folder in it was not searched, and why.
    too_deep: Option<String>,
    gone: Vec<Tail>,
    retired: VecDeque<Position>,
    gaps: Gaps,
    sessions: Vec<SessionSummary>,
}

impl Folder {
    pub fn new(path: PathBuf, depth: usize) -> Self {
        Self {
            path,
            kind: FolderKind::Plain,
            files: Vec::new(),
            stamp: None,
            folders: Vec::new(),
            due: true,
            listings_owed: 0,
            entries: 0,
            manifest: None,
            grew: false,
            passes: 0,
            depth,
            too_deep: None,
            gone: Vec::new(),
            retired: VecDeque::new(),
            gaps: Gaps::default(),
            sessions: Vec::new(),
        }
    }

    /// This folder and every one below it.
    pub fn visit<'a>(&'a self, look: &mut impl FnMut(&'a Self)) {
        look(self);
        self.folders.iter().for_each(|folder| folder.visit(look));
    }

    /// Whether it or a folder below it is a sink or a bundle, however empty.
    pub fn holds_a_recording(&self) -> bool {
        self.kind != FolderKind::Plain || self.folders.iter().any(Self::holds_a_recording)
    }

    /// Brings the lists of files up to date: everywhere, or in the folders that have `changed`.
    pub fn survey(&mut self, search: &mut Search, reader: &mut Reader, changed: Option<&HashSet<PathBuf>>) {
        self.due = self.stamp.is_none() || changed.is_none_or(|changed| changed.contains(&self.path));
        self.passes = self.passes.wrapping_add(u32::from(self.due));
        // A sink whose segment grows has not rolled over or ended.
        let busy = search.crowded
            && self.kind == FolderKind::Sink
            && self.grew
            && !self.passes.is_multiple_of(SELDOM);
        if self.due && !busy {
            let failure = self.list_if_changed(search, reader).err();
            let problem = failure
                .filter(|error| error.kind() != io::ErrorKind::NotFound)
                .map(|error| error.to_string());
            reader.outlet.problem(&self.path.to_string_lossy(), problem.as_deref());
        }
        self.folders.iter_mut().for_each(|folder| folder.survey(search, reader, changed));
    }

    /// Reads what is new in the files that are copies, or in those that are not.
    pub fn read(&mut self, reader: &mut Reader, copies: bool) {
        if self.due && !reader.outlet.feed.is_closed() {
            self.read_own_files(reader, copies);
        }
        self.folders.iter_mut().for_each(|folder| folder.read(reader, copies));
    }

    /// Finishes its files, as it has gone.
    pub fn close(&mut self, reader: &mut Reader) {
        self.files.iter_mut().chain(&mut self.gone).for_each(|tail| tail.let_go(reader));
        self.gaps.close(&mut reader.outlet);
        self.folders.iter_mut().for_each(|folder| folder.close(reader));
    }

    fn read_own_files(&mut self, reader: &mut Reader, copies: bool) {
        for mut tail in self.gone.drain(..) {
            tail.let_go(reader);
            tail.clear_problem(&mut reader.outlet);
            self.retired.truncate(RETIRED - 1);
            self.retired.push_front(tail.position);
        }
        // A file is finished before a new one, which may be its sequel or itself renamed, is begun.
        let thorough = self.kind != FolderKind::Sink
            || self.listings_owed > 0
            || self.passes.is_multiple_of(SELDOM)
            || self.files.iter().any(|tail| tail.fresh);
        let first = if thorough { 0 } else { self.files.len().saturating_sub(1) };
        let known = self.files[first..]
            .iter_mut()
            .filter(|tail| !tail.fresh && !tail.foreign && tail.role.is_copy() == copies);
        let grew = known.fold(false, |grew, tail| tail.check(reader) | grew);
        if !copies {
            self.grew = grew;
        }
        for index in 0..self.files.len() {
            let (earlier, [tail, later @ ..]) = self.files.split_at_mut(index) else { break };
            if !tail.fresh || tail.role.is_copy() != copies {
                continue;
            }
            if reader.age == Age::Live && tail.role == FileRole::Found {
                let siblings = earlier.iter().rev().take(32).chain(later.iter().take(32));
                let theirs = siblings
                    .flat_map(|sibling| sibling.previous.as_deref().into_iter().chain([&sibling.position]));
                tail.inherit(self.retired.iter().chain(theirs));
            }
            // A segment that turns up behind one that has been read was put back, and is no news.
            if let Some(next) =
                later.iter().find(|next| tail.role == FileRole::Segment && next.tally.events > 0)
            {
                tail.history_until = next.begins();
            }
            tail.check(reader);
        }
        if !copies {
            self.excuse_partial_copies(reader);
            self.gaps.report(&self.path, &self.files, &mut reader.outlet);
        }
    }

    /// While a file is compressed or unpacked, one of its two forms is cut short, and nothing is lost.
    fn excuse_partial_copies(&mut self, reader: &mut Reader) {
        for index in 0..self.files.len() {
            let part = &self.files[index];
            if part.tally.problem.is_some()
                && !part.tally.fatal
                && self.files.iter().any(|whole| whole.covers(part))
            {
                self.files[index].clear_problem(&mut reader.outlet);
            }
        }
    }

    fn list_if_changed(&mut self, search: &mut Search, reader: &mut Reader) -> io::Result<()> {
        // Opening, unlike `stat`, makes NFS ask its server.
        let stamp = Stamp::from(
            &File::from(open(&self.path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?).metadata()?,
        );
        let is_new = self.stamp.is_none();
        if self.stamp.replace(stamp) != Some(stamp) {
            self.listings_owed = 2;
        }
        let trusted = self.entries > LARGE || search.crowded && !self.passes.is_multiple_of(SELDOM);
        if self.listings_owed == 0 && trusted {
            return Ok(());
        }
        self.listings_owed = self.listings_owed.saturating_sub(1);
        let (files, mut folders) = self.list(search)?;
        // They hold copies of the run's output.
        if files.iter().any(|name| has_extension(Path::new(name), &["wandb"])) {
            folders.retain(|name| name != "files" && name != "logs");
        }
        let holds = |wanted: &str| files.iter().any(|name| unpacked_name(&name.to_string_lossy()) == wanted);
        if bundle::is_bundle(holds) {
            // Its manifest is written last.
            if self.kind != FolderKind::Bundle && (reader.age != Age::Live || holds(manifest::NAME)) {
                (self.kind, self.files) =
                    (FolderKind::Bundle, vec![Tail::of_bundle(Bundle::open(&self.path), reader)]);
            }
        } else {
            if holds(manifest::NAME) {
                self.read_manifest(&files, reader);
            }
            self.adopt_files(&files, is_new, search);
        }
        reader.has_found_telemetry |=
            self.kind != FolderKind::Plain || files.contains(OsStr::new("run.json"));
        self.adopt_folders(folders, search, reader);
        Ok(())
    }

    /// The names of the files and of the folders that are worth a look.
    fn list(&mut self, search: &mut Search) -> io::Result<(BTreeSet<OsString>, BTreeSet<OsString>)> {
        let (mut files, mut folders) = (BTreeSet::new(), BTreeSet::new());
        let known = std::cell::LazyCell::new(|| {
            let paths = self
                .files
                .iter()
                .map(|tail| &tail.path)
                .chain(self.folders.iter().map(|folder| &folder.path));
            paths.filter_map(|path| path.file_name()).collect::<HashSet<_>>()
        });
        self.entries = 0;
        for entry in self.path.read_dir()?.flatten() {
            self.entries += 1;
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
            let text = name.to_string_lossy();
            let is_folder = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
            let wanted = !text.starts_with('.') && (is_folder || role_of(&text).is_some());
            if wanted
                && (!kind.is_symlink()
                    || known.contains(&*name)
                    || is_companion(&text)
                    || search.admits(&entry.path()))
            {
                if is_folder { &mut folders } else { &mut files }.insert(name);
            }
        }
        Ok((files, folders))
    }

    fn read_manifest(&mut self, files: &BTreeSet<OsString>, reader: &mut Reader) {
        let Some(path) = input::find(&self.path, manifest::NAME) else { return };
        let stamp = path.metadata().ok().as_ref().map(Stamp::from);
        if std::mem::replace(&mut self.manifest, stamp) == stamp {
            return;
        }
        let Ok(Some(Manifest { sessions, segments })) = manifest::read(&path) else { return };
        if reader.age != Age::Live {
            let names: HashSet<_> =
                files.iter().filter_map(|name| name.to_str().map(unpacked_name)).collect();
            self.gaps.expect(&self.path, &segments, |name| names.contains(name));
        }
        let news =
            sessions.iter().enumerate().filter(|(index, session)| self.sessions.get(*index) != Some(session));
        news.for_each(|(_, session)| reader.outlet.update(Update::Session(session.clone())));
        (self.sessions, self.kind) = (sessions, FolderKind::Sink);
        if reader.age != Age::Live {
            self.report_writer(reader);
        }
    }

    /// Our sinks are locked while they are written, which tells a killed writer from a slow one.
    fn report_writer(&self, reader: &mut Reader) {
        let is_open =
            |session: &&SessionSummary| session.status == SessionStatus::Running && session.is_ours();
        let is_locked = std::cell::LazyCell::new(|| sink::is_locked(&self.path));
        for session in self.sessions.iter().filter(is_open) {
            let writer = match *is_locked {
                None => return,
                Some(true) => Writer::Alive,
                Some(false) if session.host == host_name() => Writer::Gone,
                Some(false) => Writer::ProbablyGone,
            };
            reader
                .outlet
                .update(Update::Writer(SessionId::Named(session.session_id.as_str().into()), writer));
        }
    }

    fn adopt_files(&mut self, names: &BTreeSet<OsString>, is_new: bool, search: &mut Search) {
        self.gone.extend(
            self.files.extract_if(.., |tail| tail.path.file_name().is_none_or(|name| !names.contains(name))),
        );
        let has_segments =
            names.iter().any(|name| role_of(&name.to_string_lossy()) == Some(FileRole::Segment));
        if has_segments {
            self.kind = FolderKind::Sink;
        }
        let known: HashSet<_> =
            self.files.iter().filter_map(|tail| Some(tail.path.file_name()?.to_owned())).collect();
        let count = self.files.len();
        for name in names.iter().filter(|name| !known.contains(*name)) {
            let text = name.to_string_lossy();
            let plain = unpacked_name(&text);
            let role = role_of(&text)
                .filter(|role| !is_companion(plain) && (*role == FileRole::Segment || !has_segments));
            // What was rotated while it was followed has been read under its old name.
            let was_read = !is_new && rotation(plain).is_some();
            if let Some(role) = role.filter(|_| !was_read && search.places < MAX_PLACES) {
                search.places += 1;
                self.gaps.note(Path::new(name));
                self.files.push(Tail::new(self.path.join(name), role));
            }
        }
        if self.files.len() > count {
            let by_time = !has_segments && self.files.len() > 1;
            self.files.sort_by_cached_key(|tail| (by_time.then(|| tail.begins()), reading_order(&tail.path)));
            self.files.shrink_to_fit();
        }
    }

    /// A sentence on the first folder below it that was too deep to search.
    pub fn too_deep(&self) -> Option<&str> {
        self.too_deep.as_deref().or_else(|| self.folders.iter().find_map(Self::too_deep))
    }

    fn adopt_folders(&mut self, mut names: BTreeSet<OsString>, search: &mut Search, reader: &mut Reader) {
        let gone = self
            .folders
            .extract_if(.., |folder| folder.path.file_name().is_none_or(|name| !names.remove(name)));
        gone.for_each(|mut folder| folder.close(reader));
        let room = if self.depth < MAX_DEPTH { MAX_PLACES.saturating_sub(search.places) } else { 0 };
        if let Some(name) = names.first().filter(|_| self.depth == MAX_DEPTH) {
            let why = format!(
                "not searched: it is deeper than the limit of {MAX_DEPTH} folders; name a folder nearer to it"
            );
            let path = self.path.join(name).to_string_lossy().into_owned();
            reader.outlet.problem(&path, Some(&why));
            self.too_deep = Some(format!("{path} was {why}"));
        }
        if names.is_empty() || room == 0 {
            return;
        }
        search.places += names.len().min(room);
        self.folders
            .extend(names.iter().take(room).map(|name| Self::new(self.path.join(name), self.depth + 1)));
        self.folders.sort_by_cached_key(|folder| reading_order(&folder.path));
    }
}
