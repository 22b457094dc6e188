//! The public Rust API. Most of this is checked by compiling it.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stormlog_tui::{
    Alert, AlertKind, Backend, Bytes, CallbackId, CallbackResult, CleanupLevel, Cursor, DeviceStatistics,
    Error, Event, EventBatch, Identity, Level, Levels, Phase, Reading, SessionBuilder, SessionStatus,
    SessionSummary, Severity, Statistics, Thresholds, Timeline, TimelinePoint, Timestamp, TrackerSession,
};

use super::fields::changed_values;
use super::{json_file, released};

/// Compiles if each type has these traits.
macro_rules! implements {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// Compiles if the type has these public fields.
macro_rules! fields {
    ($type:ty { $($($name:tt)|+: $field:ty),+ }) => {
        $($(const _: fn($type) -> $field = |value| value.$name;)+)+
    };
}

implements!(Bytes, Timestamp, Severity, AlertKind => Copy + Ord + Hash + Serialize + DeserializeOwned);
implements!(Level, Levels, CleanupLevel, SessionStatus => Copy + PartialEq + Serialize + DeserializeOwned);
implements!(Alert, Identity, SessionSummary, Thresholds => PartialEq + Serialize + DeserializeOwned);
implements!(Backend, CallbackId, CleanupLevel, Cursor, Reading, SessionStatus, TimelinePoint => Copy + Eq);
implements!(Backend, Cursor, Identity, Levels, Reading, SessionBuilder, Thresholds => Default);
implements!(CallbackId, Identity => Eq + Hash);
implements!(Cursor => Ord);
implements!(Event => PartialEq);
implements!(Bytes, Level => Display + FromStr<Err = String>);
implements!(Error => std::error::Error + Send + Sync + 'static);
implements!(TrackerSession => Send + Sync + Unpin);
implements!(
    Alert, AlertKind, Backend, Bytes, CallbackId, CleanupLevel, Cursor, DeviceStatistics, Event, EventBatch, Identity,
    Level, Levels, Reading, SessionBuilder, SessionStatus, SessionSummary, Severity, Statistics, Thresholds, Timeline,
    TimelinePoint, Timestamp => Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe
);

fields!(Bytes { 0: u64 });
fields!(Timestamp { 0: i64 });
fields!(Alert {
    kind: AlertKind, severity: Severity, time: Timestamp, host | device | message: String, job_id: Option<String>,
    rank: u32, device_id: i32, allocated_bytes | reserved_bytes | used_bytes | limit_bytes: Option<Bytes>,
    percent | seconds_to_limit | fragmentation: Option<f64>
});
fields!(Reading { allocated | reserved | active | inactive | used | free | total: Option<Bytes> });
fields!(Identity { job_id: Option<String>, rank | local_rank | world_size: u32 });
fields!(SessionSummary {
    session_id | host | source: String, status: SessionStatus, started_at: Timestamp, ended_at: Option<Timestamp>,
    pid: i64, identity: Identity
});
fields!(Levels { warn | critical: Level, time_to_oom | silence: Duration, fragmentation | fragmentation_jax: f64 });
fields!(Thresholds {
    levels: Levels, devices: BTreeMap<String, Levels>, auto_cleanup: bool, cleanup_at | max_memory: Option<Level>
});
fields!(Statistics {
    devices: Vec<DeviceStatistics>, duration: Duration, retained_events: usize,
    alerts | dropped_events | skipped_lines | cleanups | sink_rollovers | sink_prunings: u64
});
fields!(DeviceStatistics { device: String, rank: u32, current | peak | average | minimum | limit: Option<Bytes> });
fields!(Timeline { device: String, rank: u32, points: Vec<TimelinePoint> });
fields!(TimelinePoint { time: Timestamp, allocated | reserved | used: Option<Bytes> });
fields!(EventBatch { events: Vec<Event>, next: Cursor, missed: u64 });

const _: [Bytes; 3] = [Bytes(1), Bytes::mib(1), Bytes::gib(1)];
const _: fn() -> Timestamp = Timestamp::now;
const _: fn(&Reading) -> Option<Bytes> = Reading::pressing;

const _: fn(&Event) -> Timestamp = Event::time;
const _: fn(&Event) -> &str = Event::event_type;
const _: fn(&Event) -> Reading = Event::reading;
const _: fn(&Event) -> Option<&str> = Event::context;
const _: fn(&Event) -> Option<Bytes> = Event::limit;
const _: [fn(&Event) -> String; 2] = [Event::device_label, Event::to_json];

const _: fn(SessionBuilder, Duration) -> SessionBuilder = SessionBuilder::interval;
const _: fn(SessionBuilder, Backend) -> SessionBuilder = SessionBuilder::backend;
const _: fn(SessionBuilder, u32) -> SessionBuilder = SessionBuilder::pid;
const _: [fn(SessionBuilder, PathBuf) -> SessionBuilder; 2] = [SessionBuilder::follow, SessionBuilder::sink];
const _: fn(SessionBuilder) -> SessionBuilder = |builder| builder.follow("a").sink(String::new());
const _: fn(SessionBuilder, Thresholds) -> SessionBuilder = SessionBuilder::thresholds;
const _: fn(SessionBuilder, Identity) -> SessionBuilder = SessionBuilder::identity;
const _: fn(SessionBuilder, usize) -> SessionBuilder = SessionBuilder::event_capacity;
const _: fn(SessionBuilder) -> Result<TrackerSession, Error> = SessionBuilder::build;

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

const _: fn(Outcome) -> CallbackResult = |outcome| outcome;
const _: fn() -> SessionBuilder = TrackerSession::builder;
const _: fn(&TrackerSession) -> Result<(), Error> = TrackerSession::start;
const _: [fn(&TrackerSession); 2] = [TrackerSession::stop, TrackerSession::clear_events];
const _: fn(&TrackerSession) -> bool = TrackerSession::is_running;
const _: fn(&TrackerSession, Cursor) -> EventBatch = TrackerSession::poll;
const _: fn(&TrackerSession, Cursor, usize) -> EventBatch = TrackerSession::poll_at_most;
const _: fn(&TrackerSession) -> Statistics = TrackerSession::statistics;
const _: fn(&TrackerSession, Duration) -> Vec<Timeline> = TrackerSession::timeline;
const _: fn(&TrackerSession) -> Option<String> = TrackerSession::device_label;
const _: fn(&TrackerSession) -> Option<SessionSummary> = TrackerSession::summary;
const _: fn(&TrackerSession) -> Vec<String> = TrackerSession::warnings;
const _: fn(&TrackerSession) -> Thresholds = TrackerSession::thresholds;
const _: fn(&TrackerSession, Thresholds) -> Result<(), Error> = TrackerSession::set_thresholds;
const _: for<'a> fn(&'a TrackerSession, &str) -> Phase<'a> = TrackerSession::phase;
const _: fn(&TrackerSession) -> CallbackId = |session| session.on_alert(|_: &Alert| Outcome::Ok(()));
const _: fn(&TrackerSession) -> CallbackId = |session| session.on_cleanup(|_: CleanupLevel| Outcome::Ok(()));
const _: fn(&TrackerSession, CallbackId) = TrackerSession::remove_callback;
const _: fn(&TrackerSession, CleanupLevel) -> Result<Option<Bytes>, Error> = TrackerSession::clean_up;
const _: fn(&TrackerSession, &'static str) -> Result<usize, Error> = TrackerSession::export;
const _: fn(&TrackerSession, PathBuf) -> Result<usize, Error> = TrackerSession::export;

// Programs match on these without a wildcard, so they can have no new case.
const _: fn(Severity) = |(Severity::Info | Severity::Warning | Severity::Critical)| ();
const _: fn(CleanupLevel) = |(CleanupLevel::Standard | CleanupLevel::Aggressive)| ();
const _: fn(Level) -> Result<f64, Bytes> = |level| match level {
    Level::Percent(percent) => Ok(percent),
    Level::Size(size) => Err(size),
};

const _: [Backend; 7] = [
    Backend::Auto,
    Backend::Nvidia,
    Backend::Amd,
    Backend::Intel,
    Backend::Tpu,
    Backend::Apple,
    Backend::Cpu,
];

fn assert_names<T: Copy + Serialize>(cases: &[T], name: fn(T) -> &'static str, names: &str) {
    let names: Vec<_> = names.split(' ').collect();
    assert_eq!(cases.iter().copied().map(name).collect::<Vec<_>>(), names);
    assert_eq!(json!(cases), json!(names));
}

#[test]
fn enumerations_keep_their_names_and_order() {
    use AlertKind::{Collector, Died, Fragmentation, Leak, Oom, Pressure, Silent};
    use SessionStatus::{Completed, Incomplete, Interrupted, Running};

    let severities = [Severity::Info, Severity::Warning, Severity::Critical];
    assert_names(&severities, Severity::name, "info warning critical");
    let kinds = [Pressure, Leak, Fragmentation, Silent, Oom, Died, Collector];
    assert_names(&kinds, AlertKind::name, "pressure leak fragmentation silent oom died collector");
    assert!(severities.is_sorted() && kinds.is_sorted());
    assert_names(
        &[CleanupLevel::Standard, CleanupLevel::Aggressive],
        CleanupLevel::name,
        "standard aggressive",
    );
    let statuses = [Running, Completed, Interrupted, Incomplete];
    assert_names(&statuses, SessionStatus::name, "running completed interrupted incomplete");
}

#[test]
fn sizes_and_levels_are_parsed_and_shown_as_before() {
    assert_eq!(["70GiB", "70 gb", "71680M"].map(str::parse), [const { Ok(Bytes::gib(70)) }; 3]);
    assert_eq!(["85", "85%"].map(str::parse), [const { Ok(Level::Percent(85.0)) }; 2]);
    assert_eq!("1GiB".parse(), Ok(Level::Size(Bytes(1 << 30))));
    assert_eq!([Bytes::gib(70).to_string(), Level::Percent(85.0).to_string()], ["70.0 GiB", "85 %"]);
    let defaults = Thresholds::default().levels;
    assert_eq!([defaults.warn, defaults.critical], [80.0, 95.0].map(Level::Percent));
}

#[test]
fn what_a_program_serialised_reads_back_the_same() {
    fn assert_reads_back<T: Serialize + DeserializeOwned>(stored: &Value) {
        assert_eq!(changed_values("", stored, &json!(T::deserialize(stored).unwrap())), [""; 0]);
    }
    assert_reads_back::<Alert>(&json_file(&released("alert.json")));
    assert_reads_back::<Thresholds>(&json_file(&released("control.json"))["status"]["answer"]["thresholds"]);
    assert_reads_back::<SessionSummary>(&json_file(&released("sink/manifest.json"))["sessions"][0]);
    assert_reads_back::<Identity>(&json!({"job_id": "7", "rank": 3, "local_rank": 1, "world_size": 4}));
}
