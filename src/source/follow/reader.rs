//! What all the files of one source share: the decoders, the outlet, and what has been read.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use rustix::process::{Resource, getrlimit};

use super::names::plain_path;
use super::outlet::Outlet;
use super::pump::Pump;
use super::repeats::Repeats;
use crate::format::bundle::OomDump;
use crate::format::decode::{Batch, Detail};
use crate::format::input::EXPECTED;
use crate::format::tools::ImportOptions;
use crate::model::{Event, Origin, SeriesKey, SessionId, SkippedLine, Timestamp};

/// A bundle is written within this time of the OOM event that it is about.
const BUNDLE_DELAY: Duration = Duration::from_secs(10);

/// When what is being read was written.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    /// Before the start, and nothing later will be read.
    Final,
    History,
    Live,
}

/// What came of reading one file.
#[derive(Default)]
pub struct Tally {
    pub events: u64,
    pub first_skipped: Option<SkippedLine>,
    /// Why some or all of it could not be read.
    pub problem: Option<String>,
    /// Whether the problem makes even what was read unfit to report.
    pub fatal: bool,
}

impl Tally {
    pub fn count(&mut self, batch: &Batch) {
        self.events += batch.events.len() as u64;
        if self.first_skipped.is_none() {
            self.first_skipped = batch.examples.first().cloned();
        }
    }

    /// A file that is cut short still holds what came before the cut.
    pub fn end(&mut self, outcome: io::Result<Option<String>>) {
        self.fatal = outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof);
        self.problem = outcome.unwrap_or_else(|error| Some(error.to_string()));
    }

    /// Why the file is of no use, if it is not.
    pub fn failure(&self) -> Option<String> {
        let cause = match (&self.problem, &self.first_skipped) {
            (problem, _) if self.fatal => return problem.clone(),
            _ if self.events > 0 => return None,
            (Some(problem), _) => format!(" ({problem})"),
            (None, Some(skipped)) => format!(" (line {}: {})", skipped.line, skipped.reason),
            (None, None) => String::new(),
        };
        Some(format!("no usable record{cause}; {EXPECTED}"))
    }

    /// Whether nothing at all was found, not even a bad line.
    pub fn is_blank(&self) -> bool {
        self.events == 0 && self.first_skipped.is_none() && !self.fatal
    }
}

pub struct Reader {
    pub pump: Pump,
    pub outlet: Outlet,
    pub age: Age,
    /// How many more files may be kept open between reads.
    pub spare_descriptors: usize,
    pub started: SystemTime,
    pub repeats: Repeats,
    pub copies: Copies,
    pub failures: ReadFailures,
    pub overlaps: Overlaps,
    /// Whether a search has found a sink, a bundle or telemetry. Other tools' files beside those are left alone.
    pub has_found_telemetry: bool,
}

impl Reader {
    pub fn new(mut outlet: Outlet, age: Age, detail: Detail, options: &ImportOptions) -> Self {
        outlet.limit = options.limit;
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let spare_descriptors = if age == Age::Final { 0 } else { (limit / 8).min(64) as usize };
        Self {
            pump: Pump::new(detail, options.clone()),
            outlet,
            age,
            spare_descriptors,
            started: SystemTime::now(),
            repeats: Repeats::default(),
            copies: Copies::default(),
            failures: ReadFailures::default(),
            overlaps: Overlaps::default(),
            has_found_telemetry: false,
        }
    }
}

/// Bundles and exports beside a sink repeat its events. This knows up to when each memory of each
/// session has been read from them, or that it comes from JSONL, which is read to its end.
#[derive(Default)]
pub struct Copies(HashMap<(SessionId, SeriesKey), Timestamp>);

impl Copies {
    /// What a file of copies that is read now must leave out.
    pub fn so_far(&mut self, pump: &Pump) -> Self {
        for origin in pump.origins.all() {
            self.0.entry(Self::key(&origin)).or_insert(Timestamp(i64::MAX));
        }
        Self(self.0.clone())
    }

    pub fn has_session(&self, id: &str) -> bool {
        self.0.keys().any(|(session, ..)| session.name() == Some(id))
    }

    /// Drops the events that `earlier` covers, and notes the others.
    pub fn keep_new(&mut self, events: &mut Vec<Event>, earlier: &Self) {
        events.retain(|event| {
            let key = Self::key(&event.origin);
            let is_new = earlier.0.get(&key).is_none_or(|until| event.time > *until);
            let until = self.0.entry(key).or_insert(event.time);
            *until = event.time.max(*until);
            is_new
        });
    }

    fn key(origin: &Origin) -> (SessionId, SeriesKey) {
        (origin.session.clone(), SeriesKey::of(origin))
    }
}

/// The OOM bundles that were found, by session, which explain the OOM events of its sink.
#[derive(Default)]
pub struct ReadFailures {
    by_session: HashMap<String, Vec<OomDump>>,
    /// The folders of the bundles whose OOM has been passed on as an event.
    told: HashSet<String>,
}

impl ReadFailures {
    pub fn add(&mut self, session: &str, failure: OomDump) {
        self.by_session.entry(session.to_owned()).or_default().push(failure);
    }

    /// The bundle's OOM as an event that follows `last`, unless a file has given one for it.
    pub fn untold(&mut self, failure: &OomDump, last: &Event) -> Option<Event> {
        failure.event_after(last).filter(|_| self.told.insert(failure.folder().to_owned()))
    }

    pub fn explain(&mut self, events: &mut [Event]) {
        if self.by_session.is_empty() {
            return;
        }
        for event in events.iter_mut().filter(|event| event.is_oom()) {
            let failures =
                event.origin.session.name().and_then(|id| self.by_session.get(id)).into_iter().flatten();
            let timed =
                failures.filter_map(|failure| Some((failure.written?.0.abs_diff(event.time.0), failure)));
            let nearest = timed.min_by_key(|(apart, _)| *apart);
            if let Some((_, failure)) =
                nearest.filter(|(apart, _)| Duration::from_nanos(*apart) < BUNDLE_DELAY)
            {
                failure.explain(event);
                self.told.insert(failure.folder().to_owned());
            }
        }
    }
}

/// Notices two files that hold the same stretch of one series, by the ends of their batches.
#[derive(Default)]
pub struct Overlaps(HashMap<Arc<Origin>, Stretch>);

struct Stretch {
    path: Arc<str>,
    is_segment: bool,
    first: Timestamp,
    last: Timestamp,
}

impl Overlaps {
    /// Two segments of one sink overlap only when the clock was set back, which is no cause for a warning.
    pub fn check(&mut self, events: &[Event], path: &Arc<str>, is_segment: bool, outlet: &mut Outlet) {
        if self.0.len() > crate::store::MAX_SERIES {
            self.0.clear();
        }
        for event in events.first().into_iter().chain(events.last()) {
            let new = || Stretch { path: Arc::clone(path), is_segment, first: event.time, last: event.time };
            let known = self.0.entry(Arc::clone(&event.origin)).or_insert_with(new);
            let (earlier, later) = (Path::new(&*known.path), Path::new(&**path));
            let are_segments = known.is_segment && is_segment;
            let in_one_sink =
                || earlier.parent() == later.parent() && plain_path(earlier) != plain_path(later);
            if known.path == *path || are_segments && in_one_sink() {
                known.path = Arc::clone(path);
                (known.first, known.last) = (known.first.min(event.time), known.last.max(event.time));
            } else if event.time == known.first || (known.first..known.last).contains(&event.time) {
                let why = "they hold the same part of one session, which counts twice; give only one";
                // One warning is enough for a copy of a whole sink.
                let sinks =
                    earlier.parent().zip(later.parent()).filter(|(one, other)| are_segments && one != other);
                let (one, other) = sinks.unwrap_or((earlier, later));
                outlet.problem(&format!("{} and {}", one.display(), other.display()), Some(why));
            } else if event.time > known.last {
                *known = new();
            }
        }
    }
}
