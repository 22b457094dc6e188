//! The metrics that are read, and their series joined into a row for each device.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::{Labels, Series, moment};
use crate::model::{Bytes, Device, Extras, Identity, Origin, Pool, Reading, SessionId, Timestamp};
use crate::output::metrics;

pub const DCGM_USED: &str = "DCGM_FI_DEV_FB_USED";
/// DCGM writes "no value" as a number from here up.
const DCGM_BLANK: f64 = 2_147_483_632.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exporter {
    Ours,
    Dcgm,
}

/// What one moment's series say about one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Values {
    reading: Reading,
    limit: Option<Bytes>,
    /// What the driver keeps for itself: neither used nor free, and not an allocator's "reserved".
    drivers_share: Option<Bytes>,
}

type Slot = fn(&mut Values) -> &mut Option<Bytes>;

pub struct Metric {
    pub name: &'static str,
    pub exporter: Exporter,
    /// Whether it shows that its exporter is there. Those come first.
    pub leads: bool,
    /// The function that keeps a step's fullest moment.
    pub summary: &'static str,
    /// `None` if only its labels matter.
    slot: Option<Slot>,
}

const fn metric(
    exporter: Exporter,
    name: &'static str,
    leads: bool,
    summary: &'static str,
    slot: Option<Slot>,
) -> Metric {
    Metric { name, exporter, leads, summary, slot }
}

#[rustfmt::skip]
pub const METRICS: &[Metric] = &[
    metric(Exporter::Ours, metrics::USED, true, "max_over_time", Some(|values| &mut values.reading.used)),
    metric(Exporter::Ours, metrics::ALLOCATED, true, "max_over_time", Some(|values| &mut values.reading.allocated)),
    metric(Exporter::Ours, metrics::INFO, true, "max_over_time", None),
    metric(Exporter::Ours, metrics::RESERVED, false, "max_over_time", Some(|values| &mut values.reading.reserved)),
    metric(Exporter::Ours, metrics::INACTIVE, false, "min_over_time", Some(|values| &mut values.reading.inactive)),
    metric(Exporter::Ours, metrics::CAPACITY, false, "max_over_time", Some(|values| &mut values.reading.total)),
    metric(Exporter::Ours, metrics::LIMIT, false, "max_over_time", Some(|values| &mut values.limit)),
    metric(Exporter::Dcgm, DCGM_USED, true, "max_over_time", Some(|values| &mut values.reading.used)),
    metric(Exporter::Dcgm, "DCGM_FI_DEV_FB_FREE", false, "min_over_time", Some(|values| &mut values.reading.free)),
    metric(Exporter::Dcgm, "DCGM_FI_DEV_FB_RESERVED", false, "max_over_time", Some(|values| &mut values.drivers_share)),
];

impl Values {
    /// The counters and the limit, if there is a figure to chart.
    pub fn figures(self) -> Option<(Reading, Option<Extras>)> {
        let mut reading = self.reading;
        reading.pressing()?;
        let reach = reading.used.zip(reading.free).map(|(used, free)| used.saturating_add(free));
        let whole = reach.map(|reach| self.drivers_share.map_or(reach, |share| reach.saturating_add(share)));
        reading.total = reading.total.or(whole).or(self.limit);
        let cap = self.limit.filter(|_| self.limit != reading.total);
        Some((reading, cap.map(|_| Extras { cap, ..Extras::default() })))
    }
}

/// What tells one device from another. A pod's labels, which come and go, are left out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Exporter, String);

#[derive(Debug, Default)]
pub struct Row {
    labels: Labels,
    pub values: BTreeMap<Timestamp, Values>,
    /// When the values of an instant query were really scraped.
    pub scraped: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Table(pub BTreeMap<Key, Row>);

impl Table {
    pub fn has(&self, exporter: Exporter) -> bool {
        self.0.keys().any(|key| key.0 == exporter)
    }

    /// The metrics of which every measured device here has one.
    pub fn leading(&self) -> Vec<&'static Metric> {
        METRICS
            .iter()
            .filter(|metric| metric.leads && metric.slot.is_some() && self.has(metric.exporter))
            .collect()
    }

    pub fn add(&mut self, metric: &Metric, found: Vec<Series>) {
        let (unit, blank) = match metric.exporter {
            Exporter::Ours => (1.0, i64::MAX as f64),
            Exporter::Dcgm => (Bytes::mib(1).as_f64(), DCGM_BLANK),
        };
        for Series { labels, points } in found {
            let row = self.0.entry(Key::of(metric.exporter, &labels)).or_default();
            row.labels.extend(labels);
            let Some(slot) = metric.slot else { continue };
            for (time, value) in points.into_iter().filter(|(_, value)| (0.0..blank).contains(value)) {
                // The same card comes twice when two servers scrape it or two pods share it.
                slot(row.values.entry(time).or_default()).get_or_insert(Bytes((value * unit) as u64));
            }
        }
    }

    /// Takes in the answer to `timestamp(metric)`.
    pub fn date(&mut self, metric: &Metric, found: Vec<Series>) {
        for Series { labels, points } in found {
            if let (Some(row), [(asked, seconds)]) =
                (self.0.get_mut(&Key::of(metric.exporter, &labels)), &points[..])
            {
                let scraped = moment(*seconds);
                let plausible = (asked.minus(Duration::from_hours(24))..=*asked).contains(&scraped);
                row.scraped = row.scraped.max(plausible.then_some(scraped));
            }
        }
    }
}

/// The first of these labels that is there. Prometheus renames one that a target's own displaces.
fn label<'a>(labels: &'a Labels, names: &[&str]) -> Option<&'a str> {
    let find = |name: &str| labels.get(name).map(String::as_str).filter(|value| !value.is_empty());
    names.iter().find_map(|name| find(&format!("exported_{name}")).or_else(|| find(name)))
}

fn host(exporter: Exporter, labels: &Labels) -> &str {
    let names: &[_] = match exporter {
        Exporter::Ours => &["host"],
        Exporter::Dcgm => &["node", "kubernetes_node", "Hostname", "hostname", "host"],
    };
    let instance =
        label(labels, &["instance"]).map(|both| both.rsplit_once(':').map_or(both, |(host, _)| host));
    label(labels, names).or(instance).unwrap_or("unknown")
}

impl Key {
    fn of(exporter: Exporter, labels: &Labels) -> Self {
        let parts: &[&[&str]] = match exporter {
            Exporter::Ours => &[&["device"], &["rank"], &["job_id"], &["instance"]],
            Exporter::Dcgm => &[&["gpu"], &["GPU_I_ID"], &["UUID", "instance"]],
        };
        let parts = parts.iter().map(|names| label(labels, names).unwrap_or_default());
        Self(exporter, [host(exporter, labels)].into_iter().chain(parts).collect::<Vec<_>>().join("/"))
    }

    pub fn exporter(&self) -> Exporter {
        self.0
    }

    /// Each device is a session of its own, since nothing says which began and ended together.
    pub fn origin(&self, row: &Row) -> Origin {
        let text = |name| label(&row.labels, &[name]);
        let number = |name| text(name)?.parse::<u32>().ok();
        let (device, identity) = match self.0 {
            Exporter::Ours => {
                let rank = number("rank").unwrap_or(0);
                let world_size = number("world_size").unwrap_or(1).max(rank.saturating_add(1));
                let job_id = text("job_id").map(str::to_owned);
                (our_device(&row.labels), Identity { job_id, rank, local_rank: 0, world_size })
            }
            Exporter::Dcgm => (dcgm_device(&row.labels), Identity::default()),
        };
        Origin {
            session: SessionId::Named(format!("prometheus/{}", self.1).into()),
            host: host(self.0, &row.labels).to_owned(),
            pid: -1,
            identity,
            device,
            collector: "stormlog_tui.prometheus".to_owned(),
            interval: Duration::ZERO,
        }
    }
}

/// Works from the `device` label alone where the info metric has been dropped.
fn our_device(labels: &Labels) -> Device {
    let text = |name| label(labels, &[name]);
    let short = text("device").unwrap_or("cpu");
    let (backend, index) = short.rsplit_once(':').unwrap_or(("", short));
    let mut device = Device {
        id: text("index").unwrap_or(index).parse().unwrap_or(-1),
        pool: match text("pool").unwrap_or(short) {
            "host" => Pool::Host,
            "shm" => Pool::Shm,
            _ => Pool::Device,
        },
        backend: text("backend").unwrap_or(backend).to_owned(),
        name: text("name").map(str::to_owned),
        uuid: text("uuid").map(str::to_owned),
        ..Device::default()
    };
    device.label =
        Some(short.to_owned()).filter(|short| *short != device.label() && short.parse::<i32>().is_err());
    device
}

fn dcgm_device(labels: &Labels) -> Device {
    let text = |name| label(labels, &[name]);
    let id = text("gpu").and_then(|index| index.parse().ok()).unwrap_or(0);
    let name = text("modelName").map(|model| match text("GPU_I_PROFILE") {
        Some(profile) => format!("{model} MIG {profile}"),
        None => model.to_owned(),
    });
    Device {
        id,
        backend: "cuda".to_owned(),
        label: text("GPU_I_ID").map(|slice| format!("mig:{id}.{slice}")),
        name,
        uuid: text("UUID").map(str::to_owned),
        ..Device::default()
    }
}
