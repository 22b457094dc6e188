//! The paths that the user gave: what each has turned out to be, and how the source is doing.

use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::error::FollowError;
use super::folder::{Folder, FolderKind, Search};
use super::names::{FileRole, MAX_PLACES, plain_path};
use super::outlet::Outlet;
use super::reader::{Age, Reader};
use super::tail::Tail;
use crate::format::input::{EXPECTED, unpacked_name};
use crate::format::manifest;
use crate::model::SourceState;
use crate::model::text::grouped;

/// With more files and folders than this, polling costs less than notifications do.
const CROWD: usize = 200;

enum Found {
    Nothing(io::Error),
    File(Box<Tail>),
    Folder(Box<Folder>),
}

struct Root {
    path: PathBuf,
    found: Found,
}

/// How a root is doing.
enum Standing {
    Missing,
    /// There, with nothing in it yet.
    Blank,
    Unusable(String),
    /// With what the user should know about it.
    Read(Option<String>),
}

pub struct FollowedPaths {
    roots: Vec<Root>,
    search: Search,
}

impl FollowedPaths {
    /// Leaves out a path that another one covers, so that nothing counts twice.
    pub fn new(paths: &[PathBuf]) -> Self {
        let paths: Vec<_> =
            paths.iter().map(|path| stands_for(path)).map(|path| (path.canonicalize().ok(), path)).collect();
        let folders: HashSet<_> =
            paths.iter().filter_map(|(real, _)| real.as_deref().filter(|real| real.is_dir())).collect();
        let (mut roots, mut given) = (Vec::new(), HashSet::default());
        for (real, path) in &paths {
            let real = real.as_ref().unwrap_or(path);
            let searched_for = folders.contains(real.as_path())
                || plain_path(real).extension().is_some_and(|extension| extension == "jsonl");
            let inside = searched_for && real.ancestors().skip(1).any(|above| folders.contains(above));
            if !inside && given.insert(real.clone()) {
                roots.push(Root { path: path.clone(), found: find(path) });
            }
        }
        Self { roots, search: Search { covered: given, ..Search::default() } }
    }

    pub fn all_exist(&self) -> Result<(), FollowError> {
        self.roots.iter().try_for_each(|root| match &root.found {
            Found::Nothing(error) => {
                let cause = io::Error::new(error.kind(), error.to_string());
                Err(FollowError::CannotOpen { path: root.path.clone(), cause })
            }
            _ => Ok(()),
        })
    }

    /// How many files and folders there are.
    pub fn places(&self) -> usize {
        self.search.places
    }

    pub fn is_crowded(&self) -> bool {
        self.search.crowded
    }

    /// What to be told about: folders with their identities, and files and missing paths without.
    pub fn watched(&self) -> Vec<(&Path, Option<(u64, u64)>)> {
        let mut watched = Vec::new();
        for root in &self.roots {
            match &root.found {
                Found::Folder(top) => top.visit(&mut |folder| {
                    watched.extend(folder.stamp.map(|stamp| (&*folder.path, Some(stamp.identity))));
                }),
                _ => watched.push((&*root.path, None)),
            }
        }
        watched
    }

    /// The files that have been found.
    pub fn files(&self) -> Vec<&Path> {
        let mut files = Vec::new();
        self.roots.iter().for_each(|root| root.each_file(|tail| files.push(&*tail.path)));
        files
    }

    /// Brings the lists of files up to date: everywhere, or only at the paths that have `changed`.
    pub fn survey(&mut self, reader: &mut Reader, changed: Option<&HashSet<PathBuf>>) {
        let is_due = |root: &Root| changed.is_none_or(|changed| changed.contains(&root.path));
        for root in &mut self.roots {
            if is_due(root) && reader.age == Age::Live {
                root.look_again(reader, &mut self.search);
            }
            if let Found::Folder(folder) = &mut root.found {
                folder.survey(&mut self.search, reader, changed);
            }
        }
        self.take_stock(&mut reader.outlet);
    }

    /// Reads what is new: everywhere, or only at the paths that have `changed`.
    pub fn pass(&mut self, reader: &mut Reader, changed: Option<&HashSet<PathBuf>>) {
        self.survey(reader, changed);
        self.read(reader, changed);
    }

    /// Reads the files that the last survey found.
    pub fn read(&mut self, reader: &mut Reader, changed: Option<&HashSet<PathBuf>>) {
        let is_due = |root: &Root| changed.is_none_or(|changed| changed.contains(&root.path));
        if reader.age != Age::Live && self.roots.len() > 1 {
            self.roots.sort_by_cached_key(|root| {
                let mut first = None;
                root.each_file(|tail| first = first.or(Some(tail)));
                first.map(Tail::begins)
            });
        }
        for copies in [false, true] {
            for root in &mut self.roots {
                let due = is_due(root);
                match &mut root.found {
                    Found::File(tail) if due && !copies => {
                        tail.check(reader);
                    }
                    Found::Folder(folder) => folder.read(reader, copies),
                    _ => {}
                }
            }
        }
    }

    /// After reading once: whether every path was of use. An empty one may stand beside others.
    pub fn check_all_usable(&self, outlet: &mut Outlet) -> Result<(), FollowError> {
        let any_read = self.roots.iter().any(|root| matches!(root.standing(), Standing::Read(_)));
        for root in &self.roots {
            let path = root.path.to_string_lossy();
            let unusable = |why: String| FollowError::Unusable { name: path.to_string(), why };
            let is_recording = matches!(&root.found, Found::Folder(folder) if folder.holds_a_recording());
            match root.standing() {
                Standing::Read(None) => {}
                Standing::Read(Some(caveat)) => outlet.problem(&path, Some(&caveat)),
                Standing::Blank if any_read || is_recording => {
                    outlet.problem(&path, Some("it holds no records"));
                }
                Standing::Blank | Standing::Missing => return Err(unusable(root.emptiness())),
                Standing::Unusable(why) => return Err(unusable(why)),
            }
        }
        Ok(())
    }

    /// While following: the state of the source. What it leaves unsaid becomes warnings.
    pub fn state(&self, outlet: &mut Outlet) -> SourceState {
        let standings: Vec<_> = self.roots.iter().map(|root| (root, root.standing())).collect();
        let any_read = standings.iter().any(|(_, standing)| matches!(standing, Standing::Read(_)));
        let mut state = None;
        for (root, standing) in &standings {
            let path = root.path.to_string_lossy();
            let (trouble, as_state) = match standing {
                Standing::Read(caveat) => (caveat.as_deref(), None),
                Standing::Blank => {
                    (None, Some(SourceState::Waiting(format!("waiting for the first record in {path}"))))
                }
                Standing::Missing => (
                    Some("it does not exist yet"),
                    Some(SourceState::Waiting(format!("waiting for {path} to appear"))),
                ),
                Standing::Unusable(why) => {
                    (Some(why.as_str()), Some(SourceState::Failed(format!("{path}: {why}"))))
                }
            };
            let sets_state = !any_read && state.is_none();
            // A folder speaks for itself.
            if !matches!(root.found, Found::Folder(_)) {
                outlet.problem(&path, trouble.filter(|_| !sets_state));
            }
            if sets_state {
                state = as_state;
            }
        }
        state.unwrap_or(if self.roots.iter().all(Root::is_finished) {
            SourceState::Ended
        } else {
            SourceState::Live
        })
    }

    fn take_stock(&mut self, outlet: &mut Outlet) {
        let (mut places, mut bytes) = (0, 0);
        for root in &self.roots {
            root.each_file(|tail| (places, bytes) = (places + 1, bytes + tail.length));
            if let Found::Folder(folder) = &root.found {
                folder.visit(&mut |_| places += 1);
            }
        }
        (self.search.places, self.search.crowded, outlet.total) = (places, places > CROWD, Some(bytes));
        let full = (places >= MAX_PLACES).then(|| {
            format!(
                "stopped at the limit of {} files and folders; give narrower paths",
                grouped(MAX_PLACES as u64)
            )
        });
        outlet.problem("the search", full.as_deref());
    }
}

impl Root {
    /// Notices a path that has appeared, or has changed between file and folder.
    fn look_again(&mut self, reader: &mut Reader, search: &mut Search) {
        match &mut self.found {
            Found::Nothing(_) => {}
            Found::File(tail) if tail.tally.fatal && self.path.is_dir() => tail.let_go(reader),
            Found::Folder(folder) if self.path.is_file() => folder.close(reader),
            _ => return,
        }
        self.found = find(&self.path);
        search.covered.extend(self.path.canonicalize());
    }

    fn each_file<'a>(&'a self, mut look: impl FnMut(&'a Tail)) {
        match &self.found {
            Found::Nothing(_) => {}
            Found::File(tail) => look(tail),
            Found::Folder(top) => top.visit(&mut |folder| folder.files.iter().for_each(&mut look)),
        }
    }

    fn standing(&self) -> Standing {
        let (mut any_read, mut failure) = (false, None);
        self.each_file(|tail| {
            any_read |= tail.tally.events > 0 && !tail.tally.fatal;
            if failure.is_none() && !tail.tally.is_blank() {
                failure = tail.tally.failure().map(|why| match tail.path.strip_prefix(&self.path) {
                    Ok(inside) if tail.role != FileRole::Named => format!("{}: {why}", inside.display()),
                    _ => why,
                });
            }
        });
        match (&self.found, failure) {
            (Found::Nothing(error), _) if error.kind() == io::ErrorKind::NotFound => Standing::Missing,
            (Found::Nothing(error), _) => Standing::Unusable(error.to_string()),
            (Found::File(tail), _) if any_read => Standing::Read(tail.tally.problem.clone()),
            _ if any_read => Standing::Read(None),
            (_, Some(why)) => Standing::Unusable(why),
            (_, None) => Standing::Blank,
        }
    }

    fn emptiness(&self) -> String {
        match (&self.found, self.path.read_dir()) {
            (Found::File(tail), _) => tail.tally.failure().unwrap_or_default(),
            (Found::Folder(folder), _) if let Some(why) = folder.too_deep() => why.to_owned(),
            (_, Ok(_)) => format!("no usable record in this folder or below it; {EXPECTED}"),
            (_, Err(error)) => error.to_string(),
        }
    }

    /// Whether it is of a kind that is written once.
    fn is_finished(&self) -> bool {
        match &self.found {
            Found::Nothing(_) => false,
            Found::File(tail) => tail.whole && tail.tally.events > 0 && !tail.tally.fatal,
            Found::Folder(folder) => folder.kind == FolderKind::Bundle,
        }
    }
}

/// A manifest stands for its folder.
pub fn stands_for(path: &Path) -> PathBuf {
    let is_manifest =
        path.file_name().is_some_and(|name| unpacked_name(&name.to_string_lossy()) == manifest::NAME);
    match path.parent().filter(|_| is_manifest && !path.is_dir()) {
        Some(folder) if folder.as_os_str().is_empty() => ".".into(),
        folder => folder.unwrap_or(path).to_owned(),
    }
}

fn find(path: &Path) -> Found {
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => Found::Folder(Box::new(Folder::new(path.to_owned(), 0))),
        Ok(_) => Found::File(Box::new(Tail::new(path.to_owned(), FileRole::Named))),
        Err(error) => Found::Nothing(error),
    }
}
