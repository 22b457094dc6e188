//! The metrics that are read, and their series joined into a row for each device.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::api::{Labels, MetricSeries, moment};
use crate::model::{Bytes, Device, Extras, Identity, Memory, Origin, Pool, Reading, SessionId, Timestamp};
use crate::output::metrics;

pub const DCGM_USED: &str = "DCGM_FI_DEV_FB_USED";
/// DCGM writes "no value" as a number from here up.
const DCGM_BLANK: f64 = 2_147_483_632.0;
/// MIG slices are numbered from here. DCGM gives their instance ids, which pass 10 and are not the
/// slots by which our own collector numbers them.
const FIRST_SLICE: i32 = 100_000;
const MOST: &str = "max_over_time";
const LEAST: &str = "min_over_time";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExporterKind {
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

type ValueSlot = fn(&mut Values) -> &mut Option<Bytes>;

pub struct Metric {
    pub name: &'static str,
    pub exporter: ExporterKind,
    /// Whether it shows that its exporter is there. Those come first.
    pub leads: bool,
    /// The function that keeps a step's fullest moment.
    pub summary: &'static str,
    /// `None` if only its labels matter.
    slot: Option<ValueSlot>,
}

const fn metric(
    exporter: ExporterKind,
    name: &'static str,
    leads: bool,
    summary: &'static str,
    slot: Option<ValueSlot>,
) -> Metric {
    Metric { name, exporter, leads, summary, slot }
}

#[rustfmt::skip]
pub const METRICS: &[Metric] = &[
    metric(ExporterKind::Ours, metrics::USED, true, MOST, Some(|values| &mut values.reading.used)),
    metric(ExporterKind::Ours, metrics::ALLOCATED, true, MOST, Some(|values| &mut values.reading.allocated)),
    metric(ExporterKind::Ours, metrics::INFO, true, MOST, None),
    metric(ExporterKind::Ours, metrics::RESERVED, false, MOST, Some(|values| &mut values.reading.reserved)),
    metric(ExporterKind::Ours, metrics::INACTIVE, false, LEAST, Some(|values| &mut values.reading.inactive)),
    metric(ExporterKind::Ours, metrics::CAPACITY, false, MOST, Some(|values| &mut values.reading.total)),
    metric(ExporterKind::Ours, metrics::LIMIT, false, MOST, Some(|values| &mut values.limit)),
    metric(ExporterKind::Dcgm, DCGM_USED, true, MOST, Some(|values| &mut values.reading.used)),
    metric(ExporterKind::Dcgm, "DCGM_FI_DEV_FB_FREE", false, LEAST, Some(|values| &mut values.reading.free)),
    metric(ExporterKind::Dcgm, "DCGM_FI_DEV_FB_RESERVED", false, MOST, Some(|values| &mut values.drivers_share)),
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
pub struct DeviceKey(ExporterKind, String);

#[derive(Debug, Default)]
pub struct MetricRow {
    labels: Labels,
    pub values: BTreeMap<Timestamp, Values>,
    /// When the values of an instant query were really scraped.
    pub scraped: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct MetricTable(pub BTreeMap<DeviceKey, MetricRow>);

impl MetricTable {
    pub fn has(&self, exporter: ExporterKind) -> bool {
        self.0.keys().any(|key| key.0 == exporter)
    }

    /// The metrics of which every measured device here has one.
    pub fn leading(&self) -> Vec<&'static Metric> {
        METRICS
            .iter()
            .filter(|metric| metric.leads && metric.slot.is_some() && self.has(metric.exporter))
            .collect()
    }

    pub fn add(&mut self, metric: &Metric, found: Vec<MetricSeries>) {
        let (unit, blank) = match metric.exporter {
            ExporterKind::Ours => (1.0, i64::MAX as f64),
            ExporterKind::Dcgm => (Bytes::mib(1).as_f64(), DCGM_BLANK),
        };
        for MetricSeries { labels, points } in found {
            let row = self.0.entry(DeviceKey::of(metric.exporter, &labels)).or_default();
            row.labels.extend(labels);
            let Some(slot) = metric.slot else { continue };
            for (time, value) in points.into_iter().filter(|(_, value)| (0.0..blank).contains(value)) {
                // The same card comes twice when two servers scrape it or two pods share it.
                let (kept, size) = (slot(row.values.entry(time).or_default()), Bytes((value * unit) as u64));
                let fuller = if metric.summary == LEAST { Bytes::min } else { Bytes::max };
                *kept = Some(kept.map_or(size, |kept| fuller(kept, size)));
            }
        }
    }

    /// Takes in the answer to `timestamp(metric)`.
    pub fn date(&mut self, metric: &Metric, found: Vec<MetricSeries>) {
        for MetricSeries { labels, points } in found {
            if let (Some(row), [(asked, seconds)]) =
                (self.0.get_mut(&DeviceKey::of(metric.exporter, &labels)), &points[..])
            {
                let scraped = moment(*seconds);
                let plausible = (asked.minus(Duration::from_hours(24))..=*asked).contains(&scraped);
                row.scraped = row.scraped.max(plausible.then_some(scraped));
            }
        }
    }
}

/// Leaves out each pod's share of a card where the card's own figure is there too. Older exporters
/// have no such figure, and repeat the card's for each pod.
pub fn drop_pods_shares(metric: &Metric, found: &mut Vec<MetricSeries>) {
    if metric.name == DCGM_USED {
        let is_a_pods = |series: &MetricSeries| label(&series.labels, &["vgpu", "pod_uid"]).is_some();
        let card = |series: &MetricSeries| DeviceKey::of(ExporterKind::Dcgm, &series.labels);
        let whole: BTreeSet<_> = found.iter().filter(|series| !is_a_pods(series)).map(card).collect();
        found.retain(|series| !is_a_pods(series) || !whole.contains(&card(series)));
    }
}

/// The first of these labels that is there. Prometheus renames one that a target's own displaces.
fn label<'a>(labels: &'a Labels, names: &[&str]) -> Option<&'a str> {
    let find = |name: &str| labels.get(name).map(String::as_str).filter(|value| !value.is_empty());
    names.iter().find_map(|name| find(&format!("exported_{name}")).or_else(|| find(name)))
}

fn host(exporter: ExporterKind, labels: &Labels) -> &str {
    let names: &[_] = match exporter {
        ExporterKind::Ours => &["host"],
        ExporterKind::Dcgm => &["node", "kubernetes_node", "Hostname", "hostname", "host"],
    };
    let instance =
        label(labels, &["instance"]).map(|both| both.rsplit_once(':').map_or(both, |(host, _)| host));
    label(labels, names).or(instance).unwrap_or("unknown")
}

impl DeviceKey {
    pub fn of(exporter: ExporterKind, labels: &Labels) -> Self {
        let parts: &[&[&str]] = match exporter {
            ExporterKind::Ours => &[&["device"], &["rank"], &["job_id"], &["instance"]],
            ExporterKind::Dcgm => &[&["gpu"], &["GPU_I_ID"], &["UUID", "instance"]],
        };
        let parts = parts.iter().map(|names| label(labels, names).unwrap_or_default());
        Self(exporter, [host(exporter, labels)].into_iter().chain(parts).collect::<Vec<_>>().join("/"))
    }

    pub fn exporter(&self) -> ExporterKind {
        self.0
    }

    /// Each device is a session of its own, since nothing says which began and ended together.
    pub fn origin(&self, row: &MetricRow) -> Origin {
        let text = |name| label(&row.labels, &[name]);
        let number = |name| text(name)?.parse::<u32>().ok();
        let (device, identity) = match self.0 {
            ExporterKind::Ours => {
                let rank = number("rank").unwrap_or(0);
                let world_size = number("world_size").unwrap_or(1).max(rank.saturating_add(1));
                let job_id = text("job_id").map(str::to_owned);
                (our_device(&row.labels), Identity { job_id, rank, local_rank: 0, world_size })
            }
            ExporterKind::Dcgm => (dcgm_device(&row.labels), Identity::default()),
        };
        Origin {
            session: SessionId::Named(format!("prometheus/{}", self.1).into()),
            host: host(self.0, &row.labels).to_owned(),
            pid: -1,
            identity,
            run: None,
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
    let id = text("index").unwrap_or(index).parse().unwrap_or(-1);
    let pool = match text("pool").unwrap_or(short) {
        "host" => Pool::Host,
        "shm" => Pool::Shm,
        _ => Pool::Device,
    };
    let mut device = Device {
        id,
        memory: Memory::from_stored(pool, id, text("name")),
        slice_of: Device::card_in_label(short),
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
    let number = |name| text(name)?.parse::<u16>().ok().map(i32::from);
    let card = number("gpu").unwrap_or(0);
    let id = number("GPU_I_ID").map_or(card, |instance| FIRST_SLICE + 100 * card + instance);
    let name = text("modelName").map(|model| match text("GPU_I_PROFILE") {
        Some(profile) => format!("{model} MIG {profile}"),
        None => model.to_owned(),
    });
    Device {
        id,
        backend: "cuda".to_owned(),
        slice_of: text("GPU_I_ID").map(|_| card),
        label: text("GPU_I_ID").map(|slice| format!("mig:{card}.{slice}")),
        name,
        uuid: text("UUID").map(str::to_owned),
        ..Device::default()
    }
}
