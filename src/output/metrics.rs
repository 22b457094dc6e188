//! The page that Prometheus scrapes. An unknown value is an absent series.

mod server;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

pub use server::serve;

use crate::model::text::clean;
use crate::model::{Bytes, Health, Now, Origin, Outlook, Pool, SeriesId, Severity};
use crate::store::{Point, Series, Store};

pub const ALLOCATED: &str = "stormlog_memory_allocated_bytes";
pub const RESERVED: &str = "stormlog_memory_reserved_bytes";
pub const INACTIVE: &str = "stormlog_memory_inactive_bytes";
pub const USED: &str = "stormlog_memory_used_bytes";
pub const LIMIT: &str = "stormlog_memory_limit_bytes";
pub const CAPACITY: &str = "stormlog_memory_capacity_bytes";
pub const INFO: &str = "stormlog_device_info";

/// How long an overdue series keeps its last figures: long enough for a scrape to see how it ended.
const GRACE: Duration = Duration::from_mins(1);

type Gauge = (&'static str, &'static str, fn(&SeriesMetrics) -> Option<f64>);

#[rustfmt::skip]
const GAUGES: &[Gauge] = &[
    (ALLOCATED, "Bytes in live tensors; on a host, the working set.", |of| bytes(of.point?.allocated)),
    (RESERVED, "Bytes that the allocator holds, its cache included.", |of| bytes(of.point?.reserved)),
    (INACTIVE, "Free bytes trapped in the allocator's split blocks.", |of| bytes(of.point.and(of.inactive))),
    (USED, "The device's own figure for memory in use.", |of| bytes(of.point?.used)),
    (LIMIT, "How far allocated, or else used, can grow.", |of| bytes(of.point?.limit)),
    (CAPACITY, "The device's size.", |of| bytes(of.point.and(of.capacity))),
    ("stormlog_memory_peak_bytes", "The most that was allocated, or else used, in this session.", |of| bytes(of.peak)),
    ("stormlog_memory_fill_ratio", "Allocated, or else used, over the limit.", |of| of.point?.share()),
    ("stormlog_memory_fragmentation_ratio", "From 0 (none) to 1.", |of| of.point.and(of.fragmentation)),
    ("stormlog_memory_leak_bytes_per_second", "Sustained growth; 0 once memory is known to be steady.", |of| match of.point.and(Some(of.outlook))? {
        Outlook::Growing { bytes_per_s, .. } => Some(bytes_per_s),
        Outlook::Steady => Some(0.0),
        Outlook::Unknown => None,
    }),
    ("stormlog_time_to_oom_seconds", "When a leak will reach the limit; absent without one.",
        |of| of.point.and(of.outlook.forecast()).map(|forecast| forecast.likely.as_secs_f64())),
    ("stormlog_alert_state", "The worst alert that is up: 0 none, 1 warning, 2 critical.",
        |of| Some(of.alert.map_or(0, |severity| severity as u8).into())),
    ("stormlog_collector_health", "0 healthy, 1 degraded, 2 unhealthy.", |of| Some((of.health as u8).into())),
    ("stormlog_sample_age_seconds", "The age of the latest sample.", |of| of.age.map(|age| age.as_secs_f64())),
];

fn bytes(size: Option<Bytes>) -> Option<f64> {
    size.map(Bytes::as_f64)
}

/// One series' state, copied out so that the page is written without holding the session.
#[derive(Clone, Debug)]
pub struct SeriesMetrics {
    origin: Arc<Origin>,
    point: Option<Point>,
    inactive: Option<Bytes>,
    capacity: Option<Bytes>,
    peak: Option<Bytes>,
    fragmentation: Option<f64>,
    outlook: Outlook,
    alert: Option<Severity>,
    health: Health,
    age: Option<Duration>,
    stale: bool,
    stopped: bool,
}

impl SeriesMetrics {
    /// Every current series. `judge` gives a series' outlook and its worst alert.
    pub fn of(store: &Store, judge: impl Fn(SeriesId) -> (Outlook, Option<Severity>)) -> Vec<Self> {
        let now = Now::read();
        store
            .current()
            .map(|series| Self::new(series, store.has_stopped(series), judge(series.id), now))
            .collect()
    }

    fn new(series: &Series, stopped: bool, (outlook, alert): (Outlook, Option<Severity>), now: Now) -> Self {
        let current = series.current();
        Self {
            origin: Arc::clone(&series.origin),
            point: current.point,
            inactive: current.reading.inactive,
            capacity: current.reading.total,
            peak: series.totals.map(|totals| totals.peak),
            fragmentation: current.fragmentation,
            outlook,
            alert,
            health: series.health,
            age: series.age(now),
            stale: series.is_stale(now),
            stopped,
        }
    }

    fn labels(&self) -> String {
        let Origin { host, device, identity, .. } = &*self.origin;
        let job_id = identity.job_id.as_deref().unwrap_or_default();
        labels(&[
            ("host", host),
            ("device", &device.label()),
            ("rank", &identity.rank.to_string()),
            ("job_id", job_id),
        ])
    }

    fn details(&self) -> String {
        let Origin { device, identity, .. } = &*self.origin;
        let pool = match device.memory.pool() {
            Pool::Device => "device",
            Pool::Host => "host",
            Pool::Shm => "shm",
        };
        labels(&[
            ("index", &device.id.to_string()),
            ("pool", pool),
            ("backend", &device.backend),
            ("name", device.name.as_deref().unwrap_or_default()),
            ("uuid", device.uuid.as_deref().unwrap_or_default()),
            ("world_size", &identity.world_size.to_string()),
        ])
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        format!("{name}=\"{}\"", clean(value).replace('\\', "\\\\").replace('"', "\\\""))
    };
    pairs.iter().map(pair).collect::<Vec<_>>().join(",")
}

/// The text format, version 0.0.4. `uptime` is how long the server has run.
fn page(mut all: Vec<SeriesMetrics>, uptime: Duration) -> String {
    all.retain_mut(|figures| {
        let expired = figures.stale && figures.age.is_some_and(|age| age.min(uptime) > GRACE);
        figures.point.take_if(|_| expired);
        !(expired && figures.stopped)
    });
    // Labels must be unique. Of two sessions on one device, the live one wins, then the fuller.
    all.sort_by_key(|figures| (!figures.stale, figures.point.and_then(|point| point.pressing())));
    let unique: BTreeMap<_, _> = all.into_iter().map(|figures| (figures.labels(), figures)).collect();

    let mut page = String::new();
    let mut family = |name: &str, help: &str, samples: &mut dyn Iterator<Item = (String, f64)>| {
        for (place, (labels, value)) in samples.filter(|(_, value)| value.is_finite()).enumerate() {
            if place == 0 {
                writeln!(page, "# HELP {name} {help}\n# TYPE {name} gauge").ok();
            }
            writeln!(page, "{name}{{{labels}}} {value}").ok();
        }
    };
    for (name, help, value) in GAUGES {
        family(name, help, &mut unique.iter().filter_map(|(labels, of)| Some((labels.clone(), value(of)?))));
    }
    let mut details = unique.iter().map(|(labels, of)| (format!("{labels},{}", of.details()), 1.0));
    family(INFO, "What each device is.", &mut details);
    let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
    family("stormlog_build_info", "The version of stormlog-tui.", &mut [(version, 1.0)].into_iter());
    page
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Event, EventKind, SessionId};
    use crate::testing::{at, now_at, origin, sample};

    /// The page `seconds` after the events arrived.
    fn page_after(seconds: f64, events: &[Event]) -> String {
        let mut store = Store::new(Bytes::mib(1));
        for event in events {
            store.record(event, now_at(0.0), true);
        }
        let figures = |series| {
            SeriesMetrics::new(series, store.has_stopped(series), (Outlook::Unknown, None), now_at(seconds))
        };
        page(store.current().map(figures).collect(), Duration::from_secs_f64(seconds))
    }

    #[test]
    fn outside_text_stays_inside_its_label() {
        let hostile = Arc::new(Origin { host: "a\"} 1\nfake{b=\"\\".into(), ..(*origin(1)).clone() });
        let expected = r#"stormlog_memory_allocated_bytes{host="a\"} 1 fake{b=\"\\",device="cuda:1",rank="1",job_id="pretrain"} 1048576"#;
        assert!(page_after(0.0, &[sample(&hostile, 0.0, 1)]).lines().any(|line| line == expected));
    }

    #[test]
    fn two_sessions_on_one_device_give_one_series() {
        let twin = Arc::new(Origin { session: SessionId::Named("twin".into()), ..(*origin(0)).clone() });
        let page = page_after(0.0, &[sample(&origin(0), 0.0, 2), sample(&twin, 0.0, 1)]);
        let values: Vec<_> = page.lines().filter(|line| line.starts_with(ALLOCATED)).collect();
        assert!(matches!(values[..], [only] if only.ends_with(" 2097152")), "{values:?}");
    }

    #[test]
    fn figures_that_are_no_longer_known_are_absent() {
        let after = |seconds, kind| {
            page_after(seconds, &[sample(&origin(0), 0.0, 1), Event::new(at(0.1), kind, origin(0))])
        };
        let failed = after(0.0, EventKind::CollectorDegraded);
        assert!(!failed.contains(ALLOCATED) && failed.contains("stormlog_collector_health{"));
        let silent = after(90.0, EventKind::Start);
        assert!(!silent.contains(ALLOCATED) && silent.contains("\"} 90\n"));
        assert!(after(30.0, EventKind::Stop).contains(ALLOCATED));
        assert!(!after(90.0, EventKind::Stop).contains("host="));
    }
}
